"""Finds the NVRTC and NCCL that NVIDIA's wheels bring, as PyTorch's do."""

import ctypes
import os
import sys
from pathlib import Path

_NVRTC_13 = "cu13/lib/libnvrtc.so.13"
_PLACES = {
    "RTK_NVRTC_PATH": (_NVRTC_13, "cuda_nvrtc/lib/libnvrtc.so.12"),
    "RTK_NCCL_PATH": ("nccl/lib/libnccl.so.2", "cu13/lib/libnccl.so.2"),
}


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _driver_is_before_13() -> bool:
    """Such a driver cannot load what NVRTC 13 emits. Asking does not initialise CUDA."""
    try:
        driver = ctypes.CDLL(os.environ.get("RTK_CUDA_DRIVER_PATH") or "libcuda.so.1")
    except OSError:
        return False
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value < 13000


def library_paths() -> dict[str, str]:
    """Paths by environment variable, except where the variable is set or the process has a copy already."""
    found = {}
    for variable, places in _PLACES.items():
        if os.environ.get(variable) or any(_is_loaded(Path(place).name) for place in places):
            continue
        # The current folder is on sys.path in an interactive session, and is no place to load libraries from.
        paths = (str(Path(root, "nvidia", place)) for root in sys.path if os.path.isabs(root) for place in places)
        usable = (p for p in paths if os.path.isfile(p) and not (p.endswith(_NVRTC_13) and _driver_is_before_13()))
        if path := next(usable, None):
            found[variable] = path
    return found
