#!/usr/bin/env bash
# Uses the library as others would, from outside the tree: an installed prefix that has been moved, through its CMake
# package and through pkg-config, and then FetchContent from a git URL. Each runs a transpose.
set -euo pipefail
build=$(realpath "$1")
tree=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export RTK_CACHE_DIR=$scratch/cache

cmake --install "$build" --prefix first >/dev/null
mv first moved
moved/bin/rtk run transpose_copy dtype=f32 m=300 n=200

cp -r "$tree/examples" examples
cmake -S examples -B found -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" >/dev/null
cmake --build found --target example_transpose >/dev/null
found/example_transpose

libraries=$(dirname "$(find "$scratch/moved" -name librtkernels.so)")
# shellcheck disable=SC2046  # pkg-config prints several words.
cc -std=c99 -pedantic -Wall -Werror examples/from_c.c -o from_c $(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs rtkernels)
LD_LIBRARY_PATH=$libraries ./from_c

if ! git -C "$tree" rev-parse HEAD >/dev/null 2>&1; then
  echo "SKIPPED: FetchContent, since this tree is not a git checkout"
  exit 0
fi
mkdir fetching
cat >fetching/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(fetching CXX)
include(FetchContent)
FetchContent_Declare(rtkernels GIT_REPOSITORY "file://$tree" GIT_TAG $(git -C "$tree" rev-parse HEAD) SOURCE_DIR "$scratch/source" BINARY_DIR "$scratch/source/build")
FetchContent_MakeAvailable(rtkernels)
add_executable(transpose ../examples/transpose.cpp)
target_link_libraries(transpose PRIVATE rtkernels::rtkernels \${CMAKE_DL_LIBS})
END
cmake -S fetching -B fetched -G Ninja -DCMAKE_BUILD_TYPE=Unoptimised >/dev/null
cmake --build fetched --target transpose >/dev/null
fetched/transpose
