#!/usr/bin/env bash
# Prints the path of an installed NVRTC that will do here, or nothing. It has to be 12.8 or later, which knows every
# architecture that the tests compile for, and of no later major version than the driver, which could not load its code.
set -euo pipefail
PATH=$PATH:/sbin
driver=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p' || true)

installed() {
  ldconfig -p | sed -n 's/.*libnvrtc\.so\.[0-9]* .*=> //p'
  compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so.1[0-9]" || true
}

while read -r library; do
  # The link leads to a file such as libnvrtc.so.12.8.93.
  [[ $(readlink -f "$library") =~ \.so\.([0-9]+)\.([0-9]+) ]] || continue
  major=${BASH_REMATCH[1]} minor=${BASH_REMATCH[2]}
  if ((major * 100 + minor >= 1208 && major <= ${driver:-major})); then echo "$library" && break; fi
done < <(installed)
