#!/usr/bin/env bash
# Builds the last commit from its git URL, by CMake's FetchContent and by pip, and runs a transpose with each.
set -euo pipefail
tree=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export RTK_CACHE_DIR=$scratch/cache

mkdir fetching
cat >fetching/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(fetching CXX)
include(FetchContent)
FetchContent_Declare(rtkernels GIT_REPOSITORY "file://$tree" GIT_TAG $(git -C "$tree" rev-parse HEAD))
FetchContent_MakeAvailable(rtkernels)
add_executable(transpose "$tree/examples/transpose.cpp")
target_link_libraries(transpose PRIVATE rtkernels::rtkernels \${CMAKE_DL_LIBS})
END
cmake -S fetching -B fetched -G Ninja -DCMAKE_BUILD_TYPE=Unoptimised >/dev/null
cmake --build fetched --target transpose >/dev/null
fetched/transpose

"$tree/.deps/python/bin/python" -m venv venv
CMAKE_ARGS=-DCMAKE_CXX_FLAGS_RELEASE=-O0 venv/bin/pip install -q numpy "git+file://$tree"
venv/bin/python - <<'END'
import numpy, rtkernels
a, b = numpy.arange(6.0).reshape(2, 3), numpy.empty((3, 2))
rtkernels.transpose_copy(a, b)
assert (b == a.T).all()
print("the installed package transposes")
END
