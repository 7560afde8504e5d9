# Builds the extension in place, in parallel and incrementally: make -f build.mk -j
PYTHON ?= .venv/bin/python
LLVM_CONFIG ?= llvm-config-22
BUILD ?= build/dev
OUTPUT ?= python/tilepy/_core.abi3.so
OPT ?= -O1 -g1
WERROR ?= -Werror

SOURCES := $(wildcard csrc/*/*.c)
OBJECTS := $(SOURCES:csrc/%.c=$(BUILD)/%.o)
PYTHON_INCLUDES := $(shell $(PYTHON) -c 'import sysconfig, numpy; print("-isystem", sysconfig.get_path("include"), "-isystem", numpy.get_include())')
FLAGS := -std=gnu11 $(OPT) -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow $(WERROR) -Icsrc \
    -isystem $(shell $(LLVM_CONFIG) --includedir) $(PYTHON_INCLUDES) -DPy_LIMITED_API=0x030B0000
LLVM_LIBRARIES := -L$(shell $(LLVM_CONFIG) --libdir) $(filter-out -lPolly%,$(shell $(LLVM_CONFIG) --link-static --libs nvptx passes linker bitreader irreader))

$(OUTPUT): $(OBJECTS)
	$(CC) -shared -B$(shell $(LLVM_CONFIG) --bindir) -fuse-ld=lld -o $@.new $^ $(LLVM_LIBRARIES) -lstdc++ -lz -lzstd -lm -ldl -lpthread \
	    -Wl,--version-script=csrc/launcher/exports.map -Wl,--gc-sections $(LDFLAGS)
	mv $@.new $@

$(BUILD)/%.o: csrc/%.c
	@mkdir -p $(@D)
	@echo CC $<
	@$(CC) $(FLAGS) -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)
