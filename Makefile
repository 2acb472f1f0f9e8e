# Shortcuts that also install what they need. The build itself is CMake's; see docs/building.md.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
JOBS := $(shell nproc)
ENV := source .deps/env &&
CONFIGURE := cmake -S . -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --log-level=WARNING
CONFIGURE_TESTS := $(CONFIGURE) -B build -DBUILD_TESTING=ON -DRTK_CPU=ON -DRTK_WERROR=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
CTEST := ctest -j $(JOBS) --output-on-failure --no-tests=error --timeout 600

# The sanitizers watch host code. These tests spend their time in kernels, compilers and references instead.
NOT_SANITIZED := emulated|Offsets|CpuKernels|Architecture|Numbers|Shapes|Nvrtc|Hiprtc|example|Coverage|PutsEvery|^Options
NOT_SANITIZED := $(NOT_SANITIZED)|Reference/(transpose_copy|transpose_add|copy|reduce_into)|LeavesNoShape.*_quantize
NOT_SANITIZED := $(NOT_SANITIZED)|EverySliceOfAMatrix|ExpertsRowsAreScattered|EveryStageEquals
# These use threads only as the remaining tests do: to compile ahead, and to run a kernel on the CPU.
NOT_THREADED := ^(Conformance|Cli|TwoLlvms|Tuner|OddSides|Quantized|Rows|Mixing|Activations|EveryOp|Geometry)\.
NOT_THREADED := $(NOT_THREADED)|LeavesNoShape|EntryPoints|BadGenericArguments|TenThousandRecords|PastItsLimit|ManifestIsFull
NOT_THREADED := $(NOT_THREADED)|^(Indexed|Routing|Recipes|Stored|KernelNames)\.
# Compiling a kernel is much slower under a sanitizer, so these builds share the kernel cache of test-native.
SANITIZED := -DCMAKE_CXX_COMPILER=clang++$$LLVM_SUFFIX -DCMAKE_C_COMPILER=clang$$LLVM_SUFFIX -DCMAKE_BUILD_TYPE=Sanitized \
             -DCMAKE_CXX_FLAGS=-gline-tables-only -DRTK_TEST_CACHE=../build/test-cache

.PHONY: demo wheel package test test-native test-asan test-tsan test-packaging test-python test-vllm test-from-git \
        test-wheel lint clean
.NOTPARALLEL:

demo:
	tools/setup.sh build
	$(CONFIGURE) -B build-demo -DBUILD_TESTING=OFF
	cmake --build build-demo
	$(ENV) tools/demo.sh build-demo/bin/rtk

wheel:
	tools/setup.sh wheel
	tools/wheel.sh

test: test-native test-packaging test-python test-vllm test-asan test-tsan

test-native:
	tools/setup.sh test
	$(CONFIGURE_TESTS)
	cmake --build build
	$(ENV) $(CTEST) --test-dir build

test-packaging: test-native
	$(ENV) tests/packaging.sh build

# The compiler and flags are those of test-native, so that ccache has the library's objects.
package:
	tools/setup.sh python
	rm -rf .deps/wheel
	CXX=$${CXX:-c++} CMAKE_ARGS="-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DRTK_CPU=ON -DRTK_WERROR=ON" \
	  .deps/python/bin/python -m pip wheel -q --no-build-isolation --no-deps -w .deps/wheel .

test-python: package
	.deps/python/bin/python -m pip install -q --root-user-action=ignore --force-reinstall --no-deps .deps/wheel/*.whl
	$(ENV) .deps/python/bin/python -m pytest -q -n $(JOBS) --dist loadfile

test-vllm: package
	tools/setup.sh vllm
	.deps/python/bin/uv pip install -q -p .deps/vllm --reinstall --no-deps .deps/wheel/*.whl
	$(ENV) .deps/vllm/bin/python -m pytest -q -n 2 --dist worksteal tests/vllm

test-from-git:
	tools/setup.sh python
	$(ENV) tests/from_git.sh

test-wheel: wheel
	tools/setup.sh python
	$(ENV) tests/wheel.sh dist/*.whl .deps/python/bin/python .deps/newer-python/bin/python

test-asan:
	tools/setup.sh test
	$(ENV) $(CONFIGURE) -B build-asan $(SANITIZED) -DRTK_SANITIZE=address,undefined -DRTK_FUZZ=ON
	cmake --build build-asan --target rtk_tests rtk_fuzz
	$(ENV) $(CTEST) --test-dir build-asan -E '$(NOT_SANITIZED)'

test-tsan:
	tools/setup.sh test
	$(ENV) $(CONFIGURE) -B build-tsan $(SANITIZED) -DRTK_SANITIZE=thread
	cmake --build build-tsan --target rtk_tests
	$(ENV) $(CTEST) --test-dir build-tsan -E '$(NOT_SANITIZED)|$(NOT_THREADED)'

lint:
	tools/setup.sh lint
	$(CONFIGURE_TESTS)
	$(ENV) tools/lint.sh

clean:
	rm -rf build build-demo build-asan build-tsan dist .deps
