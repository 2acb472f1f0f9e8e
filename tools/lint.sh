#!/usr/bin/env bash
# clang-format and clang-tidy on all C++, device code too; ruff on all Python; mypy on the package. Warnings are errors.
# It needs the compile commands in build/, which `make lint` writes.
set -euo pipefail
cd "$(dirname "$0")/.."
python=.deps/python/bin/python
tidy=("clang-tidy$LLVM_SUFFIX" --quiet)

$python -m ruff check
$python -m ruff format --check
$python -m mypy
git ls-files '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' | xargs "clang-format$LLVM_SUFFIX" --dry-run --Werror

# Device code is checked through a file that includes all of it, once for each platform.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
includes() { printf "#include \"$PWD/%s\"\n" "$@" | awk '!seen[$0]++' >"$scratch/all.cpp"; }
device() { "${tidy[@]}" --config-file=.clang-tidy "$scratch/all.cpp" -- -std=c++20 -w -Itemplates -Itests "$@"; }
mapfile -t cpu < <(git ls-files 'templates/*cpu.h' 'templates/rows/cpu/*')
mapfile -t gpu < <(git ls-files 'templates/*.cuh' tests/device/tma_kernels.cuh | grep -v common/hip.cuh)
includes templates/common/{cpu,reduce}.h "${cpu[@]}"
device
includes templates/common/{gpu.cuh,reduce.h}
device -x hip -nogpuinc -nogpulib --cuda-device-only --offload-arch=gfx942
includes tests/emulator/platform.cuh
device -DRT_WAVE_SIZE=32
includes tests/lint/cuda_builtins.h templates/common/gpu.cuh "${gpu[@]}"
device -x cuda -nogpuinc -nogpulib --cuda-device-only --offload-arch=sm_90a

nanobind=$($python -c 'import nanobind; print(nanobind.include_dir())')
headers=$($python -c 'import sysconfig; print(sysconfig.get_path("include"))')
dlpack=$($python -c 'import importlib.util as u; print(*u.find_spec("tvm_ffi").submodule_search_locations)')/include
git ls-files 'python/*.cpp' |
  xargs -P "$(nproc)" -I{} "${tidy[@]}" {} -- -std=c++20 -Iinclude -isystem "$nanobind" -isystem "$headers" \
    -isystem "$dlpack"
"${tidy[@]}" tests/fuzz/*.cpp -- -std=c++20 -Iinclude -Iruntime -Itemplates
git ls-files '*.c' '*.cpp' ':!python' ':!tests/fuzz' | xargs -P "$(nproc)" -n 4 "${tidy[@]}" -p build
