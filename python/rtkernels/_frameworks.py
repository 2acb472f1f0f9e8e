"""What the extension asks about PyTorch and CuPy. Neither is imported here: whoever has a tensor has done that."""

import sys
from typing import Any

from rtkernels._types import Error, ErrorKind

_CUDA_DEVICES = (2, 13)
_ROCM_DEVICE = 10
_NO_SYNCHRONISATION = -1
_LEGACY_CUDA_STREAM = 1


def current_stream(tensor: Any, device_index: int) -> int:
    """The handle of the current stream of a GPU tensor's framework; the default stream for an unknown framework."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return int(torch._C._cuda_getCurrentRawStream(device_index))
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(tensor, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(device_index).ptr)
    return 0


def device_text(device: object) -> str:
    """The library's name for a device; empty for the best one present."""
    name = "" if device is None else str(device)
    torch = sys.modules.get("torch")
    if torch is None:
        return name
    if name in ("", "cuda", "hip") and torch.cuda.is_initialized():
        name = f"cuda:{torch.cuda.current_device()}"
    return name.replace("cuda", "hip") if torch.version.hip else name  # PyTorch calls AMD's cards "cuda" too.


def stream_handle(stream: Any) -> int:
    for handle in (stream, getattr(stream, "cuda_stream", None), getattr(stream, "ptr", None)):
        if isinstance(handle, int) and 0 <= handle < 2**64:
            return handle
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise Error(ErrorKind.invalid_argument, f"stream is {stream!r}; it must be a PyTorch or CuPy stream, or a handle")


def to_capsule(tensor: Any, stream: int | None) -> object:
    """Exports a tensor whose type has no C exchange API."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return torch._C._to_dlpack(tensor)

    # A framework whose current stream is unknown is told ours, so that it orders its pending work before the launch.
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(tensor, cupy.ndarray):
        stream = _NO_SYNCHRONISATION
    elif (device := tensor.__dlpack_device__()[0]) in _CUDA_DEVICES:
        stream = stream or _LEGACY_CUDA_STREAM
    elif device != _ROCM_DEVICE:
        stream = None
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        return tensor.__dlpack__(stream=stream)
