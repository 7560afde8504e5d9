# Builds the extension in place, in parallel and incrementally: make -f build.mk -j
# The defaults are for development; setup.py asks for a release build.
PYTHON ?= .venv/bin/python
BUILD ?= build/dev
OUTPUT ?= python/tilepy/_core.abi3.so
OPT ?= -O1 -g1
WERROR ?= -Werror
STRIP_SYMBOLS ?=

LLVM_CONFIG := $(shell LLVM_CONFIG='$(LLVM_CONFIG)' sh scripts/find-llvm.sh)
ifeq ($(LLVM_CONFIG),)
$(error LLVM 22 was not found)
endif
LLVM_BIN := $(shell $(LLVM_CONFIG) --bindir)
LLVM_LIB := $(shell $(LLVM_CONFIG) --libdir)

SOURCES := $(sort $(wildcard csrc/*/*.c))
OBJECTS := $(SOURCES:csrc/%.c=$(BUILD)/%.o)
PYTHON_INCLUDES := $(shell $(PYTHON) -c 'import sysconfig, numpy; print("-isystem", sysconfig.get_path("include"), "-isystem", numpy.get_include())')
FLAGS := -std=gnu11 $(OPT) -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow $(WERROR) -Icsrc \
    -isystem $(shell $(LLVM_CONFIG) --includedir) $(PYTHON_INCLUDES) -DPy_LIMITED_API=0x030B0000

# conda-forge's LLVM may need a newer libstdc++ than the system has, so the archive installed beside it is linked in.
CXX_LIBRARY := $(or $(lastword $(wildcard $(LLVM_LIB)/gcc/*/*/libstdc++.a)),-lstdc++)
ZSTD_LIBRARY := $(or $(wildcard $(LLVM_LIB)/libzstd.a),-lzstd)
LLVM_LIBRARIES = -L$(LLVM_LIB) $(filter-out -lPolly%,$(shell $(LLVM_CONFIG) --link-static --libs nvptx amdgpucodegen amdgpuasmparser nativecodegen orcjit passes linker bitreader irreader))
LINKER := $(if $(wildcard $(LLVM_BIN)/ld.lld),-B$(LLVM_BIN) -fuse-ld=lld)

# The disk cache is keyed on this, so it covers all that decides the generated code.
BUILD_ID := $(shell { $(LLVM_CONFIG) --version; cat $(sort $(wildcard csrc/*/*)); } | sha256sum | cut -c1-64)

$(OUTPUT): $(OBJECTS) $(BUILD)/id-$(BUILD_ID).o
	@echo LINK $@
	@$(CC) -shared $(LINKER) -o $@.new $^ $(LLVM_LIBRARIES) $(CXX_LIBRARY) $(ZSTD_LIBRARY) -lz -lm -ldl -lpthread \
	    -Wl,--version-script=csrc/launcher/exports.map -Wl,--gc-sections $(if $(STRIP_SYMBOLS),-s) $(LDFLAGS)
	@mv $@.new $@

$(BUILD)/%.o: csrc/%.c
	@mkdir -p $(@D)
	@echo CC $<
	@$(CC) $(FLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/launcher/standalone_text.o: csrc/ir/plan.h csrc/ir/plan.c csrc/launcher/cuda_api.h csrc/launcher/standalone.h
$(BUILD)/launcher/standalone_text.o: export CCACHE_DISABLE = 1

$(BUILD)/id-$(BUILD_ID).o:
	@mkdir -p $(@D)
	@rm -f $(BUILD)/id-*.o
	@echo 'const char tp_build_id[] = "$(BUILD_ID)";' | $(CC) -fPIC -fvisibility=hidden -x c -c - -o $@

# For tools that parse the sources, such as clang-tidy.
.PHONY: flags
flags:
	@echo $(FLAGS)

-include $(OBJECTS:.o=.d)
