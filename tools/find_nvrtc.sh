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

version_of() {
  python3 -c 'import ctypes as c, sys; v = c.c_int(), c.c_int()
c.CDLL(sys.argv[1]).nvrtcVersion(*map(c.byref, v)); print(v[0].value * 100 + v[1].value)' "$1" 2>/dev/null
}

while read -r library; do
  version=$(version_of "$library") || continue
  if ((version >= 1208 && version / 100 <= ${driver:-99})); then echo "$library" && break; fi
done < <(installed)
