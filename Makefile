# Every target installs what it needs into .venv. It takes Python 3.10+ and GCC 16.
PYTHON ?= python3
CUDA ?= AUTO
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

CPP_FILES = $(shell git ls-files -co --exclude-standard '*.h' '*.c' '*.cpp' '*.cu' '*.cuh')
CONFIGURE = cmake -G Ninja -DTENSORBLAME_DEVELOPER=ON -DPython_EXECUTABLE=$(BIN)/python

comma := ,
build_sanitized = $(BIN)/$(CONFIGURE) -B build/$1 -DTENSORBLAME_SANITIZE=$2 --log-level=WARNING \
  -DCMAKE_CXX_FLAGS_RELEASE=-O0 && $(BIN)/cmake --build build/$1 --target tensorblame_tests

.PHONY: demo test install test-cpp test-sanitizers test-python test-interop test-arm lint format fuzz bench gpu-deps gpu-install gpu-check
.NOTPARALLEL:

# Finding the fault is status 1, and here that is success.
demo: install
	@echo "==> Running examples/train.py, which has a bug"
	cd examples && $(BIN)/tensorblame run -- python train.py; test $$? -eq 1

test: .venv/test.installed test-cpp test-sanitizers test-python

.venv/%.installed: requirements/%.txt requirements/build.txt
	@echo "==> Installing the packages of $< into .venv. With PyTorch, that is some gigabytes and minutes"
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python cmake/pip_progress.py -r $<
	@touch $@
.PRECIOUS: .venv/%.installed

install: .venv/demo.installed
	@echo "==> Building tensorblame. The first time, that takes about five minutes on two cores"
	@$(BIN)/python cmake/pip_progress.py --no-build-isolation --no-deps -Cbuild-dir=build/dev \
	  -Ccmake.define.TENSORBLAME_DEVELOPER=ON -Ccmake.define.TENSORBLAME_CUDA=$(CUDA) -Cinstall.strip=false .

test-cpp: install
	$(BIN)/cmake --build build/dev --target tensorblame_tests
	build/dev/tests/cpp/tensorblame_tests

test-sanitizers: .venv/demo.installed
	$(call build_sanitized,asan,address$(comma)undefined)
	build/asan/tests/cpp/tensorblame_tests
	$(call build_sanitized,tsan,thread)
	build/tsan/tests/cpp/tensorblame_tests --test-suite=threads

test-python: .venv/test.installed install
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup

# Large downloads: pretrained models, TensorFlow, MindSpore, and other versions of ggml, PyTorch and Python.
test-interop: .venv/interop.installed install
	$(BIN)/pytest -q tests/interop

# The NEON kernels, from an x86-64 machine with qemu-user. conda-forge's cross compiler lags its own GCC.
ARM := $(CURDIR)/build/arm-gcc
$(ARM): | .venv/demo.installed
	$(BIN)/python cmake/conda_prefix.py $@ 'gxx_impl_linux-aarch64 >=15' 'sysroot_linux-aarch64 >=2.34'

test-arm: $(ARM)
	$(BIN)/$(CONFIGURE) -B build/arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_CXX_COMPILER=$(ARM)/bin/aarch64-conda-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS='-static-libstdc++ -static-libgcc'
	$(BIN)/cmake --build build/arm --target tensorblame_tests
	qemu-aarch64 -L $(ARM)/aarch64-conda-linux-gnu/sysroot build/arm/tests/cpp/tensorblame_tests

# It needs Clang 22 or later with libFuzzer. What it finds goes into build/fuzz/found.
FUZZ_CXX ?= clang++-22
FUZZ_SECONDS ?= 300
FUZZ_CORPORA ?= headers pickle protobuf traces rules slices
fuzz: .venv/test.installed
	$(BIN)/$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF \
	  -DCMAKE_CXX_FLAGS=--gcc-install-dir=$(dir $(shell $(CXX) -print-libgcc-file-name)) \
	  -DTENSORBLAME_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_RELEASE='-O1 -g1 -fsanitize=fuzzer-no-link'
	$(BIN)/cmake --build build/fuzz --target tensorblame_fuzzer
	mkdir -p build/fuzz/found build/fuzz/corpus && $(BIN)/python tests/fuzz/seeds.py build/fuzz/corpus
	for corpus in $(FUZZ_CORPORA); do TMPDIR=/dev/shm build/fuzz/tests/fuzz/tensorblame_fuzzer \
	  -max_total_time=$(FUZZ_SECONDS) -timeout=10 -detect_leaks=0 -malloc_limit_mb=1024 -artifact_prefix=build/fuzz/found/ \
	  build/fuzz/corpus/$$corpus || exit; done

DENO := build/deno/bin/deno
export DENO_NO_UPDATE_CHECK := 1
$(DENO): | .venv/demo.installed
	$(BIN)/python cmake/conda_prefix.py build/deno 'deno ==2.8.0'

lint: .venv/test.installed install $(DENO)
	$(DENO) fmt --check --quiet && $(DENO) lint --quiet && $(DENO) check --quiet viewer/main.js
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python cmake/tidy.py build/dev

format: .venv/test.installed $(DENO)
	$(DENO) fmt --quiet
	$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff check --fix --quiet --exit-zero
	$(BIN)/ruff format --quiet

build/tensorflow:
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet tensorflow-cpu

bench: .venv/test.installed install | build/tensorflow
	$(BIN)/cmake --build build/dev --target benchmarks
	for benchmark in build/dev/bench/bench_*; do $$benchmark || exit; done
	$(BIN)/python bench/summarize.py
	$(BIN)/python bench/health.py build/tensorflow/bin/python
	$(BIN)/python bench/files.py
	$(BIN)/python bench/compare.py
	$(BIN)/python bench/matrix.py
	$(BIN)/python bench/commands.py
	$(BIN)/python bench/recording.py
	$(BIN)/python bench/long_run.py
	$(BIN)/python bench/viewer.py
	$(BIN)/python bench/ports.py

# All is built here, since a machine with a GPU seldom has GCC 16. GPU_PYTHON is that machine's version.
GPU_PYTHON ?= 3.12
GPU_BUILDER := build/python-$(GPU_PYTHON)-for-gpu/bin/python
$(GPU_BUILDER): | .venv/build.installed
	$(BIN)/python cmake/conda_prefix.py $(@D)/.. 'python $(GPU_PYTHON).* *_cp*' pip
	$@ -m pip install --quiet -r requirements/build.txt

gpu-deps: $(GPU_BUILDER)
	rm -rf build/gpu-deps && mkdir -p build/gpu-deps/lib
	$(GPU_BUILDER) -m pip wheel --quiet --no-build-isolation -w build/gpu-deps -Cbuild-dir=build/gpu-wheel \
	  -Ccmake.define.TENSORBLAME_CUDA=ON -Ccmake.define.TENSORBLAME_DEVELOPER=ON .
	$(GPU_BUILDER) -m pip download --quiet -d build/gpu-deps -r requirements/gpu.txt
	$(BIN)/cmake --build build/gpu-wheel --target tensorblame_tests
	strip -o build/gpu-deps/tensorblame_tests build/gpu-wheel/tests/cpp/tensorblame_tests
	for library in libstdc++.so.6 libgcc_s.so.1; do \
	  strip -o build/gpu-deps/lib/$$library $$($(CXX) -print-file-name=$$library) || exit; done

# These use $(PYTHON)'s own PyTorch and no network. What they install goes into build/gpu.
gpu-check gpu-install: export PATH := $(CURDIR)/build/gpu/bin:$(PATH)
gpu-check: export LD_LIBRARY_PATH := $(CURDIR)/build/gpu-deps/lib:$(LD_LIBRARY_PATH)
gpu-check: export TENSORBLAME_REQUIRE_GPU := 1
gpu-install:
	rm -rf build/gpu && $(PYTHON) cmake/layered_venv.py build/gpu
	python -m pip install --quiet --no-index -f build/gpu-deps -r requirements/gpu.txt tensorblame

gpu-check: gpu-install
	build/gpu-deps/tensorblame_tests
	for tool in memcheck racecheck; do compute-sanitizer --tool $$tool --error-exitcode 1 \
	  build/gpu-deps/tensorblame_tests --test-case='*many blocks*,*sketch follows*,*tells long*' || exit; done
	python -m pytest -q -n auto --maxprocesses 12 tests/gpu
	python bench/gpu.py
