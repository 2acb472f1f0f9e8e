"""The `rtk` command."""

import os
import signal
import sys
from pathlib import Path

from rtkernels import _native
from rtkernels._wheels import library_paths


def _llvm_search_path() -> dict[str, str]:
    """conda's Python looks for libraries in its own lib folder. If LLVM is there, `rtk` has to look there too."""
    folder = Path(sys.base_prefix, "lib")
    if not any(folder.glob("libclang-cpp.so.*")):
        return {}
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)]))}


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    program = Path(_native.__file__).with_name("rtk")
    os.execve(program, ["rtk", *sys.argv[1:]], {**os.environ, **library_paths(), **_llvm_search_path()})
