"""Which NVRTC is taken, where there are several or only an old one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rtkernels import _wheels

FIND_NVRTC = Path(__file__).parents[2] / "tools" / "find_nvrtc.sh"


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def build(library, source):
    subprocess.run(["cc", "-shared", "-o", library, "-xc", "-"], input=source, text=True, check=True)


@pytest.mark.parametrize(("driver", "wanted"), [(12080, "libnvrtc.so.12"), (13000, "libnvrtc.so.13")])
def test_of_two_wheels_the_one_whose_code_the_driver_loads_is_taken(tmp_path, monkeypatch, driver, wanted):
    touch(tmp_path / "nvidia/cu13/lib/libnvrtc.so.13")
    touch(tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    build(tmp_path / "driver.so", f"int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}")
    monkeypatch.setenv("RTK_CUDA_DRIVER_PATH", str(tmp_path / "driver.so"))
    monkeypatch.delenv("RTK_NVRTC_PATH", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(_wheels, "_is_loaded", lambda name: False)
    assert Path(_wheels.library_paths()["RTK_NVRTC_PATH"]).name == wanted


@pytest.mark.parametrize(
    ("installed", "driver", "wanted"),
    [
        (["11.2.152"], "12.8", None),
        (["12.0.140"], "12.8", None),
        (["13.0.88"], "12.8", None),
        (["13.0.88", "12.9.86"], "12.8", "libnvrtc.so.12"),
        (["12.0.140", "13.0.88"], "13.0", "libnvrtc.so.13"),
        (["13.0.88"], None, "libnvrtc.so.13"),
    ],
)
def test_set_up_takes_an_installed_nvrtc_only_if_it_works(tmp_path, installed, driver, wanted):
    listing = ""
    for version in installed:
        major, minor, _ = version.split(".")
        library = tmp_path / f"libnvrtc.so.{major}"
        build(library, f"int nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = {minor}; return 0; }}")
        listing += f"echo '\t{library.name} (libc6,x86-64) => {library}'\n"
    for name, body in {
        "ldconfig": listing,
        "nvidia-smi": f"echo CUDA Version: {driver}" if driver else "false",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_HOME": str(tmp_path)}
    found = subprocess.run([FIND_NVRTC], env=environment, capture_output=True, text=True, check=True).stdout.strip()
    assert found == (str(tmp_path / wanted) if wanted else "")
