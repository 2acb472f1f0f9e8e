"""The `rtk` command."""

import os
import signal
import sys
from pathlib import Path

from rtkernels import _native
from rtkernels._wheels import library_paths


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    program = Path(_native.__file__).with_name("rtk")
    os.execve(program, ["rtk", *sys.argv[1:]], {**os.environ, **library_paths()})
