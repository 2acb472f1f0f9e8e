#!/usr/bin/env bash
# Builds an sdist, and from it a manylinux wheel, into dist/. It needs what `tools/setup.sh wheel` installs.
set -euo pipefail
cd "$(dirname "$0")/.."
toolchain=$PWD/.deps/manylinux
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The sdist is unpacked into a new folder each time. With paths relative to that folder, ccache knows its files again.
export TMPDIR=$scratch CCACHE_BASEDIR=$scratch
export PATH=$toolchain/bin:$PATH
export CC=x86_64-conda-linux-gnu-gcc CXX=x86_64-conda-linux-gnu-g++
export CMAKE_ARGS="-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DRTK_PORTABLE=ON -DRTK_CPU=ON"
unset CFLAGS CXXFLAGS LDFLAGS # A flag such as -march=native would tie the wheel to this machine.
python -m build --outdir "$scratch/built" -Cbuild-dir=build -Ccmake.define.CMAKE_INCLUDE_PATH="$toolchain/include"

# auditwheel refuses a symbol that glibc 2.28 or its libstdc++ lacks. LLVM, at some 200 MB, is left to the machine.
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --exclude 'libLLVM*' --exclude 'libclang-cpp*' \
  --wheel-dir "$scratch/audited" "$scratch"/built/*.whl
abi3audit --strict "$scratch"/audited/*.whl

mkdir -p dist
rm -f dist/rtkernels-*.whl dist/rtkernels-*.tar.gz
mv -v "$scratch"/built/*.tar.gz "$scratch"/audited/*.whl dist/
