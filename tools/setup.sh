#!/usr/bin/env bash
# Installs what librtkernels needs on Debian or Ubuntu, and says what it installs. What is present is left alone.
#
#   tools/setup.sh build   the compiler, the header libraries, LLVM, and NVRTC if an NVIDIA driver has none that suits it
#   tools/setup.sh test    also the test libraries, the sanitizers, NVRTC, and hipRTC if conda is at hand
#   tools/setup.sh python  also a Python environment with PyTorch, pytest, ruff and mypy
#   tools/setup.sh vllm    also a second Python environment, with vLLM (9 GB)
#   tools/setup.sh lint    also clang-format and clang-tidy
#   tools/setup.sh wheel   what `build` installs, and from conda-forge a compiler for glibc 2.28 and a second Python
#
# Libraries that have no Debian package go to .deps/, and .deps/env says where they are.
set -euo pipefail
cd "$(dirname "$0")/.."
level=${1:-build}
for_wheel=
[ "$level" != wheel ] || { level=build && for_wheel=1; }
deps=$PWD/.deps
conda=$(command -v micromamba mamba conda | head -n 1 || true)
mkdir -p "$deps"

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
is_installed() { dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'; }
has_library() { /sbin/ldconfig -p | grep -F "$1" >/dev/null; }

updated=
update() {
  [ -n "$updated" ] || as_root apt-get update -qq
  updated=1
}

install() {
  local missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing with apt: ${missing[*]}"
  update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_wheel FOLDER PACKAGE
install_wheel() {
  python3 -m pip --version >/dev/null 2>&1 || install python3-pip
  echo "Installing with pip into .deps/: $2"
  python3 -m pip install -q --target "$deps/$1" "$2"
}

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu. docs/building.md lists what to install." >&2
  exit 1
fi

llvm=
for version in 22 21 20 19; do
  is_installed "libclang-$version-dev" || update
  if apt-cache show "libclang-$version-dev" 2>/dev/null | grep '^Package' >/dev/null; then llvm=$version && break; fi
done

packages=(python3 g++ cmake ninja-build ccache pkg-config libspdlog-dev libxxhash-dev nlohmann-json3-dev libcli11-dev)
if [ -n "$llvm" ]; then
  packages+=("llvm-$llvm-dev" "libclang-$llvm-dev" "libclang-cpp$llvm-dev")
elif [ "$level" = build ]; then
  echo "This release has no LLVM 19 or later, so the CPU backend is left out."
else
  echo "The tests need LLVM 19 or later, which this release does not have." >&2
  exit 1
fi
[ "$level" = build ] || packages+=(git libgtest-dev libboost-context-dev "clang-$llvm" "libclang-rt-$llvm-dev")
[ "$level" != lint ] || packages+=("clang-format-$llvm" "clang-tidy-$llvm")
install "${packages[@]}"
echo "export LLVM_SUFFIX=-$llvm" >"$deps/env"

if [ ! -e "$deps/nvtx/nvidia/nvtx/include/nvtx3/nvToolsExt.h" ]; then
  install_wheel nvtx nvidia-nvtx-cu12 || echo "There is no NVTX header, so profilers will show no ranges."
fi

if [ "$level" != build ] || [ -n "$for_wheel" ] || has_library libcuda.so.1; then
  nvrtc=$(tools/find_nvrtc.sh)
  if [ -z "$nvrtc" ]; then
    nvrtc=$deps/nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
    [ -e "$nvrtc" ] || install_wheel nvrtc nvidia-cuda-nvrtc-cu12 || echo "There is no NVRTC; its tests will be skipped."
  fi
  [ ! -e "$nvrtc" ] || echo "export RTK_NVRTC_PATH='$nvrtc'" >>"$deps/env"
fi

# The tests also compile with the oldest NVRTC that the manual claims.
if [ "$level" != build ]; then
  oldest=$deps/oldest-nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
  [ -e "$oldest" ] || install_wheel oldest-nvrtc nvidia-cuda-nvrtc-cu12==12.4.127 || echo "Its test will be skipped."
  [ ! -e "$oldest" ] || echo "export RTK_TEST_OLDEST_NVRTC='$oldest'" >>"$deps/env"
fi

# A shell that has read .deps/env names the copy in .deps/, which is not the machine's own ROCm.
[ "${ROCM_PATH:-}" != "$deps/rocm" ] || unset ROCM_PATH
if [ "$level" != build ] && ! compgen -G "${ROCM_PATH:-/opt/rocm}/lib/libhiprtc.so.[67]" >/dev/null; then
  hiprtc=$deps/rocm/lib/libhiprtc.so.6
  if [ ! -e "$hiprtc" ] && [ -n "$conda" ] && [ "$llvm" != 19 ]; then
    echo "Installing from conda-forge into .deps/: hip-runtime-amd rocm-comgr (450 MB)"
    "$conda" create -y -q -p "$deps/rocm" -c conda-forge hip-runtime-amd=6.3.3 rocm-comgr >/dev/null || true
  fi
  if [ -e "$hiprtc" ]; then
    echo "export ROCM_PATH='$deps/rocm'" >>"$deps/env"
  else
    echo "There is no hipRTC (it takes ROCm, or conda and an LLVM other than 19); its tests will be skipped."
  fi
fi

if [ -n "$for_wheel" ] && [ ! -e "$deps/manylinux/complete" ]; then
  if [ -z "$conda" ]; then
    echo "The wheel's compiler comes from conda-forge. Install micromamba, mamba or conda first." >&2
    exit 1
  fi
  toolchain=(gxx_impl_linux-64=12 sysroot_linux-64=2.28 python=3.12 pip spdlog=1.15 cli11 nlohmann_json xxhash)
  echo "Installing from conda-forge into .deps/: ${toolchain[*]}; python=3.14"
  rm -rf "$deps/manylinux" "$deps/newer-python"
  "$conda" create -y -q -p "$deps/manylinux" -c conda-forge "${toolchain[@]}" >/dev/null
  # This file makes conda's compiler write the environment's path into all that it links.
  rm "$deps"/manylinux/lib/gcc/*/*/specs
  "$conda" create -y -q -p "$deps/newer-python" -c conda-forge python=3.14 pip >/dev/null
  echo "Installing with pip into .deps/: build auditwheel patchelf abi3audit"
  "$deps/manylinux/bin/python" -m pip install -q --root-user-action=ignore build auditwheel patchelf abi3audit
  touch "$deps/manylinux/complete"
fi

# The file `complete` lists the wheels, so that an environment gains one that is added here. torchao is pinned
# because the tests show where its casts differ from ours. It does not depend on PyTorch, and so cannot replace it.
wheels=(numpy matplotlib pytest pytest-xdist ruff mypy nanobind scikit-build-core apache-tvm-ffi torchao==0.18.0
  transformers uv)
if [[ $level =~ python|lint|vllm ]] && ! grep -qsxF "${wheels[*]}" "$deps/python/complete"; then
  if [ ! -e "$deps/python/complete" ]; then
    if [ -n "$conda" ]; then
      echo "Installing from conda-forge into .deps/: python pytorch-cpu"
      "$conda" create -y -q -p "$deps/python" -c conda-forge python=3.12 pip pytorch-cpu >/dev/null
    else
      install python3-venv python3-dev
      python3 -m venv "$deps/python"
    fi
  fi
  echo "Installing with pip into .deps/, where missing: ${wheels[*]} torch"
  "$deps/python/bin/python" -m pip install -q --root-user-action=ignore "${wheels[@]}" torch
  echo "${wheels[*]}" >"$deps/python/complete"
fi

# vLLM pins its own PyTorch. uv installs its 200 wheels in a tenth of pip's time.
wheels=(vllm==0.36.0 pytest pytest-xdist)
if [ "$level" = vllm ] && ! grep -qsxF "${wheels[*]}" "$deps/vllm/complete"; then
  echo "Installing with uv into .deps/: ${wheels[*]}"
  "$deps/python/bin/uv" venv -q --clear -p "$deps/python/bin/python" "$deps/vllm"
  "$deps/python/bin/uv" pip install -q -p "$deps/vllm" "${wheels[@]}"
  echo "${wheels[*]}" >"$deps/vllm/complete"
fi
