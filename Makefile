# make demo    set up, build, and run a softmax and a matmul: on the GPU if there is one, else on the CPU
# make test    set up, build, and run the tests; TARGET=sm_80, gfx942, cpu, cuda or hip picks another target
# make test-explorer   the explorer's tests that need Chromium and a Jupyter kernel, which it installs
# make test-amd   the tests on each kind of simulated AMD GPU; ROCm, which it installs, reads every code object
# make wheel   a wheel for this system, in .whl/
# make release an sdist and a manylinux wheel, in dist/
# make lint    formatters, linters and the type checker
# make sanitize, make coverage   the tests (or TESTS=...) under ASan and UBSan; the line coverage of csrc/
# make libfuzzer   fuzz the readers of IR, PTX and stored files, for FUZZ_SECONDS each
VENV ?= .venv
TARGET ?= sm_90
TESTS ?= tests
# The other tests are about NVIDIA's code, or choose their own targets.
ON_CPU := $(if $(filter cpu%,$(TARGET)),tests/cpu tests/language tests/fuzz)
ON_AMD := $(if $(filter gfx% hip,$(TARGET)),tests/language tests/fuzz tests/codegen)
AMD_TARGETS ?= gfx90a gfx942 gfx950 gfx1100 gfx1201
AMD_TESTS ?= tests/language tests/fuzz tests/codegen
FUZZ_SECONDS ?= 60
JOBS ?= $(shell nproc)
PYTHON := $(VENV)/bin/python
export PYTHONPATH := $(CURDIR)/python

.PHONY: build demo test test-explorer test-amd sanitize coverage libfuzzer wheel release lint setup clean

build: setup
	@$(MAKE) -s -f build.mk -j$(JOBS) PYTHON=$(PYTHON)

demo: build
	$(PYTHON) tutorials/02_softmax.py
	$(PYTHON) tutorials/03_matmul.py

test: build
	$(PYTHON) -m pytest -q -n $(JOBS) --target=$(TARGET) $(or $(ON_CPU),$(ON_AMD),tests)

test-explorer: build
	@command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null || \
	    sh scripts/setup.sh apt chromium-headless-shell fonts-dejavu-core
	@$(PYTHON) -m pip install -q --disable-pip-version-check --no-compile ipykernel nbclient
	$(PYTHON) -m pytest -q tests/explorer/check_page.py tests/explorer/check_notebook.py

test-amd: export ROCM_PATH := $(CURDIR)/.deps/hip
test-amd: build
	@test -e .deps/hip/lib/libamdhip64.so || sh scripts/setup.sh conda .deps/hip hip-runtime-amd rocm-device-libs
	$(PYTHON) -m pytest -q tests/runtime/test_hip_runtime.py -k real_runtime
	@rm -rf build/code-objects
	for target in $(AMD_TARGETS); do \
	    $(PYTHON) -m pytest -q -n $(JOBS) --target=$$target --code-objects=build/code-objects $(AMD_TESTS) || exit; done
	$(PYTHON) tests/code_objects.py build/code-objects

sanitize coverage: setup
	PYTHON=$(PYTHON) JOBS=$(JOBS) sh scripts/instrumented.sh $@ -n $(JOBS) --target=$(TARGET) $(TESTS)

libfuzzer: build
	PYTHON=$(PYTHON) JOBS=$(JOBS) sh scripts/libfuzzer.sh $(FUZZ_SECONDS)

# setuptools never drops a deleted module from its staging folder, so that goes; the objects in build/release stay.
wheel: setup
	@rm -rf build/lib.* build/bdist.* .whl/tilepy-*.whl
	@PYTHONPATH= $(PYTHON) -m pip wheel -q --disable-pip-version-check --no-deps --no-build-isolation -w .whl .
	@ls -lh .whl/tilepy-*.whl

release:
	@sh scripts/release.sh

lint: setup $(VENV)/.lint-tools
	@VENV=$(VENV) JOBS=$(JOBS) sh scripts/lint.sh

setup: $(VENV)/.test-tools
	@sh scripts/setup.sh llvm

$(VENV)/.test-tools: scripts/requirements-test.txt
	@sh scripts/setup.sh venv $(VENV)
	@touch $@

$(VENV)/.lint-tools: scripts/requirements-lint.txt | $(VENV)/.test-tools
	@$(PYTHON) -m pip install -q --disable-pip-version-check -r $<
	@touch $@

clean:
	rm -rf build dist .whl python/tilepy/_core.abi3.so python/tilepy.egg-info
