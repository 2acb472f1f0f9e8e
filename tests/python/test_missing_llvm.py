"""What a user of the CPU is told when its compiler does not load."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from rtkernels import _native

PACKAGE = Path(_native.__file__).parent


def error_of(program, **variables):
    command = [program, "run", "transpose_copy dtype=f32 m=8 n=8", "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 1
    return done.stderr


def test_the_error_names_the_llvm_that_the_plug_in_was_built_against(cpu, tmp_path):
    library = re.search(rb"libclang-cpp\.so\.(\d+)[.\d]*", (PACKAGE / "librtkernels_llvm.so").read_bytes())
    (tmp_path / library[0].decode()).touch()  # The loader stops at this empty file.
    message = error_of(PACKAGE / "rtk", LD_LIBRARY_PATH=str(tmp_path))
    assert f"needs LLVM {library[1].decode()}," in message
    assert f"install libclang-cpp{library[1].decode()} with apt" in message


def test_a_build_without_the_plug_in_says_how_to_get_it(tmp_path):
    for name in ("rtk", "librtkernels.so.1"):
        shutil.copy(PACKAGE / name, tmp_path)
    assert "build rtkernels where LLVM 19 or later" in error_of(tmp_path / "rtk")
