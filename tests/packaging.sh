#!/usr/bin/env bash
# Uses the library as others would, from outside the tree: an installed prefix that has been moved, through its CMake
# package and through pkg-config. Each runs a transpose, and the README's program is built as it stands.
set -euo pipefail
build=$(realpath "$1")
tree=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export RTK_CACHE_DIR=$scratch/cache

cmake --install "$build" --prefix first >/dev/null
mv first moved
diff -r "$tree/templates" moved/share/rtkernels/templates
moved/bin/rtk run transpose_copy dtype=f32 m=300 n=200

cp -r "$tree/examples" examples
cmake -S examples -B found -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" >/dev/null
cmake --build found --target example_transpose >/dev/null
found/example_transpose

libraries=$(dirname "$(find "$scratch/moved" -name librtkernels.so)")
read -ra flags < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs rtkernels)
cc -std=c99 -pedantic -Wall -Werror examples/from_c.c -o from_c "${flags[@]}"
LD_LIBRARY_PATH=$libraries ./from_c

sed -n '/^```cpp$/,/^```$/{/^```/d;p}' "$tree/README.md" >readme.cpp
c++ -std=c++20 -Wall -Werror readme.cpp -o readme "${flags[@]}"
diff <(sed -n 's|.*// Prints ||p' readme.cpp) <(LD_LIBRARY_PATH=$libraries ./readme)
