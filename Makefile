# CMake does the building. These targets also install what they need; see docs/building.md.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=

# Python packages go into .venv, unless PYTHON names an interpreter that has them already.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
packages = .venv/has-$(1)
endif

MAKEFLAGS += --no-print-directory
compile = cmake --build $(BUILD) --parallel $(JOBS)
in_checkout = PYTHONPATH=python KILN_LIBRARY=$(abspath $(BUILD))/lib/libkiln.so \
              KILN_COMMAND=$(abspath $(BUILD))/bin/kiln
ctest = cd $(BUILD) && ctest --output-on-failure --no-tests=error
pytest = $(in_checkout) $(PYTHON) -m pytest -q $(PYTEST_FLAGS)
tested_models = $(BUILD)/tested-models

.PHONY: all configure run-only install demo tools serve test test-build test-gpu test-sanitizers \
        test-arm test-random test-cluster test-endurance test-packaging \
        release-files fuzz lint format clean
.NOTPARALLEL:

all: configure
	$(compile) --target kiln kiln_cli kiln_tensorflow

configure:
	@scripts/need cc cmake
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS) >/dev/null

run-only:
	@$(MAKE) configure BUILD=$(BUILD)-run-only CMAKE_FLAGS='$(CMAKE_FLAGS) -DKILN_RUN_ONLY=ON'
	cmake --build $(BUILD)-run-only --parallel $(JOBS)

install: all
	cmake --install $(BUILD) --prefix '$(PREFIX)'
	@if [ -z '$(DESTDIR)' ] && [ "$$(id -u)" = 0 ]; then PATH=$$PATH:/sbin ldconfig; fi

demo: all $(call packages,demo)
	@$(in_checkout) $(PYTHON) examples/digits/demo.py $(BUILD)/digits.engine

tools: all $(call packages,tools)

serve: all $(call packages,serve)

test-build: configure
	@scripts/need g++ pkg-config
	$(compile)

test: test-build $(call packages,test)
	$(ctest) --parallel $(JOBS)
	$(pytest) --numprocesses $(JOBS) -p tests.fuzz.recording --seeds $(tested_models)

# Here a missing GPU is a failure, not a skip.
test-gpu: test-build $(call packages,test) $(call packages,cuda)
	export KILN_REQUIRE_GPU=1 && $(ctest) -R gpu
	$(pytest) -m on_device --device=cuda

# The sanitizers' tests and the fuzz targets share one build.
sanitized = BUILD=$(BUILD)-asan CC=clang \
            CMAKE_FLAGS='$(CMAKE_FLAGS) -DKILN_SANITIZE=ON -DKILN_FUZZ=ON'
test-sanitizers: $(call packages,test)
	@scripts/need clang
	@$(MAKE) test-build $(sanitized)
	scripts/test-sanitizers $(BUILD)-asan $(PYTHON) $(JOBS)

FUZZ_TARGETS ?= model engine arguments
FUZZ_SECONDS ?= 600
fuzz: test-build $(call packages,test)
	@scripts/need clang
	@[ -d $(tested_models) ] || $(MAKE) test
	@$(MAKE) configure $(sanitized)
	cmake --build $(BUILD)-asan --parallel $(JOBS) --target $(FUZZ_TARGETS:%=fuzz_%)
	@rm -rf $(BUILD)/fuzz-seeds
	$(in_checkout) $(PYTHON) -m tests.fuzz.seeds $(BUILD) $(FUZZ_SEEDS)
	scripts/fuzz $(BUILD)-asan $(BUILD)/fuzz-seeds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# The CPU's kernels, and engines that are built here, on an emulated 64-bit Arm.
arm_root = /usr/aarch64-linux-gnu
arm_tests = $(basename $(notdir $(wildcard tests/c/test_cpu_*.c)))
test-arm: all $(call packages,test)
	@scripts/need aarch64-linux-gnu-gcc qemu-aarch64
	@cmake -S . -B $(BUILD)-arm --log-level=WARNING $(CMAKE_FLAGS) \
	    -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake >/dev/null
	cmake --build $(BUILD)-arm --parallel $(JOBS) --target kiln_cli $(arm_tests)
	cd $(BUILD)-arm && KILN_UNDER_QEMU=1 \
	    ctest --output-on-failure --no-tests=error --parallel $(JOBS) -R test_cpu_
	KILN_ARM_COMMAND='qemu-aarch64 -L $(arm_root) $(BUILD)-arm/bin/kiln' \
	    $(pytest) tests/python/test_portability.py -k arm

SEEDS ?= 0..20000
test-random: all $(call packages,test)
	KILN_TEST_SEEDS=$(SEEDS) $(pytest) --numprocesses $(JOBS) tests/python/test_random_graphs.py

# Eight threads on each engine under TSan; then memory over a million runs and a thousand builds.
test-endurance: configure
	@$(MAKE) configure BUILD=$(BUILD)-tsan \
	    CMAKE_FLAGS='$(CMAKE_FLAGS) -DCMAKE_C_FLAGS=-fsanitize=thread -DCMAKE_C_FLAGS_RELEASE="-O1 -g1"'
	cmake --build $(BUILD)-tsan --parallel $(JOBS) --target faults_threads
	cd $(BUILD)-tsan && ctest --output-on-failure --no-tests=error -R test_faults_threads
	$(compile) --target faults_memory
	$(BUILD)/bin/faults_memory 1000000 1000 examples/digits/digits.onnx \
	    $(wildcard tests/released/*/control_flow-fp32-cpu.engine)

# What later releases are tested against. Once for each version, just before its release.
release-files: all $(call packages,test)
	$(in_checkout) sh -c 'PYTHONPATH=$$PYTHONPATH:tests/python $(PYTHON) tests/released/write.py'

# Minutes of load, and kills on a Ray cluster of two nodes on loopback.
test-cluster: all $(call packages,test)
	$(pytest) tests/python/slow_cluster.py

test-packaging:
	@scripts/need cc git python
	tests/packaging/check

lint: configure $(call packages,lint)
	@scripts/need git clang-format clang-tidy
	scripts/lint $(BUILD) $(PYTHON) $(JOBS)

format: $(call packages,lint)
	@scripts/need git clang-format
	git ls-files -z '*.[ch]' '*.[ch]pp' '*.cuh' | xargs -0 clang-format -i
	$(PYTHON) -m ruff format

clean:
	rm -rf $(BUILD) $(BUILD)-arm $(BUILD)-asan $(BUILD)-run-only $(BUILD)-tsan

.venv/bin/pip:
	@scripts/need python
	python3 -m venv .venv

.venv/has-%: pyproject.toml | .venv/bin/pip
	@echo "Installing the Python packages for '$*' into .venv"
	@.venv/bin/python scripts/requirements.py $* >$@.txt
	@.venv/bin/pip install --quiet --disable-pip-version-check -r $@.txt
	@mv $@.txt $@
