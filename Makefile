# Every target installs what it needs into .venv. It takes Python 3.10+ and a C++20 compiler.
PYTHON ?= python3
CUDA ?= AUTO
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

CPP_FILES = $(shell git ls-files -co --exclude-standard '*.h' '*.c' '*.cpp' '*.cu' '*.cuh')
CONFIGURE = cmake -G Ninja -DTENSORBLAME_DEVELOPER=ON -DPython_EXECUTABLE=$(BIN)/python

comma := ,
build_sanitized = $(BIN)/$(CONFIGURE) -B build/$1 -DTENSORBLAME_SANITIZE=$2 --log-level=WARNING \
  -DCMAKE_CXX_FLAGS_RELEASE=-O1 && $(BIN)/cmake --build build/$1 --target tensorblame_tests

.PHONY: demo test install test-cpp test-sanitizers test-python test-interop test-arm lint format fuzz bench gpu-deps gpu-check
.NOTPARALLEL:

# Finding the fault is status 1, and here that is success.
demo: install
	@echo "==> Running examples/train.py, which has a bug"
	cd examples && $(BIN)/tensorblame run -- python train.py; test $$? -eq 1

test: .venv/test.installed test-cpp test-sanitizers test-python

.venv/%.installed: requirements/%.txt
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

# The NEON kernels, from an x86-64 machine with Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm: .venv/demo.installed
	$(BIN)/$(CONFIGURE) -B build/arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	$(BIN)/cmake --build build/arm --target tensorblame_tests
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/cpp/tensorblame_tests

# It needs Clang 16 or later with libFuzzer. What it finds goes into build/fuzz/found.
FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 300
FUZZ_CORPORA ?= headers pickle protobuf traces rules slices
fuzz: .venv/test.installed
	$(BIN)/$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF \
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

gpu-deps: install
	rm -rf build/gpu-deps
	$(BIN)/python -m pip download --quiet --python-version 3.10 --only-binary :all: \
	  -d build/gpu-deps -r requirements/gpu.txt
	tar -cJf build/gpu-deps/prefix.tar.xz -C build/dev/deps include lib/libz.a

# It uses $(PYTHON)'s own PyTorch and no network. Our files and the build's go into build/gpu.
gpu-check: export PATH := $(CURDIR)/build/gpu/python/bin:$(PATH)
gpu-check: export TENSORBLAME_REQUIRE_GPU := 1
gpu-check:
	mkdir -p build/gpu/prefix && tar -xf build/gpu-deps/prefix.tar.xz -C build/gpu/prefix
	$(PYTHON) cmake/layered_venv.py build/gpu/python
	python -m pip install --quiet --no-index -f build/gpu-deps -r requirements/gpu.txt
	python -m pip install --quiet --no-build-isolation --no-deps -Cbuild-dir=build/gpu/build \
	  -Ccmake.define.TENSORBLAME_DEVELOPER=ON -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=OFF \
	  -Ccmake.define.TENSORBLAME_CUDA=ON -Ccmake.define.TENSORBLAME_DEPS_PREFIX=$(CURDIR)/build/gpu/prefix .
	cmake --build build/gpu/build --target tensorblame_tests
	build/gpu/build/tests/cpp/tensorblame_tests
	for tool in memcheck racecheck; do compute-sanitizer --tool $$tool --error-exitcode 1 \
	  build/gpu/build/tests/cpp/tensorblame_tests --test-case='*many blocks*,*sketch follows*,*tells long*' || exit; done
	python -m pytest -q tests/gpu
	python bench/gpu.py
