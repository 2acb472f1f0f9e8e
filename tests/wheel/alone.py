"""Tries the installed wheel with no other package present. tests/wheel.sh runs it."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import rtkernels

PROBLEM = "rms_norm_quantize dtype=bf16 m=16 n=1024 width=128"
PACKAGE = Path(rtkernels.__file__).parent


def rtk(*arguments, status=0, **variables):
    command = [Path(sys.prefix, "bin", "rtk"), *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout) if status == 0 else done.stdout + done.stderr


def check_nvrtc(**variables):
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.json")
        rtkernels.write_manifest(manifest, [PROBLEM])
        result = rtk("precompile", manifest, "--target", "sm_90a", "--out", Path(folder, "bundle"), **variables)
    assert result["compiled"] > 0, result


def check_missing_llvm(**variables):
    message = rtk("run", PROBLEM, "--device", "cpu", status=1, **variables)
    assert re.search(r"needs LLVM \d+.*install libclang-cpp\d+", message), message


def loads(library):
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


assert PACKAGE.is_relative_to(sys.prefix), PACKAGE

check_nvrtc()
assert "sm_90a" in rtkernels.report.explain(PROBLEM, "sm_90a")["assembly"]
print("ok: NVRTC compiles for sm_90a, from rtk and from Python")

plugin = PACKAGE / "librtkernels_llvm.so"
if loads(plugin):
    assert rtk("run", PROBLEM, "--device", "cpu")["ok"]
    assert rtkernels.report.run(PROBLEM, "cpu")["ok"]
    print("ok: the CPU's result matches the reference, from rtk and from Python")
else:
    check_missing_llvm()
    print("SKIPPED: the CPU's result, since this machine lacks the wheel's LLVM; the error says so")

# The loader stops at an empty file of the right name, so this stands for a machine without LLVM.
with tempfile.TemporaryDirectory() as folder:
    Path(folder, re.search(rb"libclang-cpp\.so[.\d]+", plugin.read_bytes())[0].decode()).touch()
    check_missing_llvm(LD_LIBRARY_PATH=folder)
    check_nvrtc(LD_LIBRARY_PATH=folder, RTK_CACHE_DIR=str(Path(folder, "cache")))
print("ok: without LLVM, NVRTC still compiles and the CPU's error says what to install")

for backend in rtk("info")["backends"]:
    if backend["name"] == "cpu":
        continue
    if reason := backend.get("devices_missing") or backend.get("compiler_missing"):
        print(f"SKIPPED: a run on {backend['name']}: {reason}")
    else:
        assert rtk("run", PROBLEM, "--device", f"{backend['name']}:0")["ok"]
        print(f"ok: the result on {backend['name']} matches the reference")
