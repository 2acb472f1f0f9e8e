#!/usr/bin/env bash
# tests/wheel.sh WHEEL PYTHON...
# Installs the wheel into a fresh environment of each Python, outside the checkout, and tries it there: first alone, and
# then beside that Python's PyTorch if it has one. It downloads nothing. Set RTK_NVRTC_PATH if NVRTC is hard to find.
set -euo pipefail
wheel=$(realpath "${1:?which wheel?}")
: "${2:?which Pythons?}"
checks=$(realpath "$(dirname "$0")/wheel")
unset PYTHONPATH RTK_LLVM_PLUGIN_PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

site_of() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

for base in "${@:2}"; do
  echo "== $("$base" --version)"
  folder=$(mktemp -d -p "$scratch")
  python=$folder/env/bin/python
  export RTK_CACHE_DIR=$folder/cache
  run() { (cd "$folder" && "$python" "$checks/$1" "${@:2}"); }

  "$base" -m venv --without-pip "$folder/env"
  "$base" -m pip --python "$python" install -q --no-index "$wheel"
  run alone.py

  if "$base" -m pip show -q torch 2>/dev/null; then
    site_of "$base" >"$(site_of "$python")/base.pth" # It comes after the environment's own packages.
    run beside_pytorch.py torch rtkernels
    run beside_pytorch.py rtkernels torch
  else
    echo "SKIPPED: the calls beside PyTorch, which this Python lacks"
  fi
done
