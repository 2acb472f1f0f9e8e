"""What the extension asks about frameworks. None is imported here: whoever has a tensor has done that."""

import collections
import functools
import logging
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

from rtkernels import _native
from rtkernels._types import Error, ErrorKind

_CUDA_DEVICES = (2, 13)
_ROCM_DEVICE = 10
_NO_SYNCHRONISATION = -1
_LEGACY_CUDA_STREAM = 1

# Their arrays are immutable, but their DLPack capsules do not always say so.
_IMMUTABLE_PACKAGES = ("jax", "jaxlib", "tensorflow", "pyarrow")

_BYTE_TYPES = {f"torch.{torch_name}": code for code, _, torch_name, size in _native.dtypes() if size == 1}

_logger = logging.getLogger("rtkernels")

# Events, each with the arrays that a kernel may be reading until then.
_in_use: collections.deque[tuple[Any, object]] = collections.deque()
_in_use_lock = threading.Lock()

# rtkernels.torch._gradients keeps it. The extension only looks whether it is empty.
histories_of_codes: dict[int, Any] = {}


def write_log(level: int, message: str) -> None:
    """The library has applied RTK_LOG, so only a level that is set on this very logger filters further."""
    record = _logger.makeRecord(_logger.name, 10 * level, "", 0, message, (), None)
    if record.levelno < _logger.level or record.levelno <= _logger.manager.disable:
        return
    if _logger.hasHandlers():
        _logger.handle(record)
    else:
        print(f"[rtkernels] [{record.levelname.lower()}] {message}", file=sys.stderr)


def record_write(op: str, written: Sequence[Any], read: Sequence[Any]) -> None:
    from rtkernels.torch import _gradients

    _gradients.record_write(op, written, read)


def refuse_tangents(op: str, tensors: Sequence[Any]) -> None:
    from rtkernels.torch import _gradients

    _gradients.refuse_tangents(op, tensors)


def _is_cupy(tensor: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(tensor, cupy.ndarray)


@functools.lru_cache
def is_immutable(tensor_type: type) -> bool:
    return any(base.__module__.partition(".")[0] in _IMMUTABLE_PACKAGES for base in tensor_type.__mro__)


def has_memory(tensor: Any) -> bool:
    """False for a PyTorch tensor that wraps others, is fake or has had its storage freed, and for any view of one."""
    with sys.modules["torch"]._C.DisableTorchFunction():
        return bool(tensor.numel() == 0 or tensor.data_ptr() > tensor.storage_offset() * tensor.element_size())


def current_stream(tensor: object, device_index: int) -> int | None:
    """For a GPU tensor whose type has no C exchange API: its framework's current stream, if that has one."""
    return int(sys.modules["cupy"].cuda.get_current_stream(device_index).ptr) if _is_cupy(tensor) else None


def gpu_of_managed(tensor: object) -> int:
    """Managed memory is on no GPU in particular. CuPy says which it was allocated for, and PyTorch which is in use."""
    device = getattr(tensor, "device", None)
    for index in (getattr(device, "id", None), getattr(device, "index", None)):
        if isinstance(index, int):
            return index
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        raise ValueError("it is in managed memory, and does not say which GPU it is for")
    return int(torch.cuda.current_device())


def keep_until_done(arrays: object, stream: int, device_index: int) -> None:
    """JAX does not know when a kernel has read its array, and would give the memory to another once that is dropped."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and torch.cuda.is_initialized():
        theirs = torch.cuda.ExternalStream(stream, device_index) if stream else torch.cuda.default_stream(device_index)
        with torch.cuda.stream(theirs):
            if torch.cuda.is_current_stream_capturing():
                return  # A graph's inputs are the caller's to keep, in any framework.
        is_done = theirs.record_event().query
    elif cupy is not None:
        with cupy.cuda.Device(device_index):
            theirs = cupy.cuda.ExternalStream(stream) if stream else cupy.cuda.Stream.null
            if stream and theirs.is_capturing():
                return
            is_done = functools.partial(getattr, theirs.record(), "done")
    else:
        return
    with _in_use_lock:
        while _in_use and _in_use[0][0]():
            _in_use.popleft()
        _in_use.append((is_done, arrays))


def interrupt_raises() -> bool:
    """Whether Ctrl-C would raise KeyboardInterrupt in this thread."""
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return is_default and threading.current_thread() is threading.main_thread()


def dtype_name(dtype: object) -> str:
    """The name of a type of PyTorch, NumPy, CuPy or JAX. A name is left as it is."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def device_text(device: object) -> str:
    """The library's name for a device; empty for the best one present."""
    name = "" if device is None else str(device)
    torch = sys.modules.get("torch")
    if torch is None:
        return name
    kind = "hip" if torch.version.hip else "cuda"
    name = name.replace("cuda", kind)  # PyTorch calls AMD's GPUs "cuda" too.
    if name in ("", kind) and torch.cuda.is_initialized():
        return f"{kind}:{torch.cuda.current_device()}"
    return name


def stream_handle(stream: Any) -> int:
    for handle in (stream, getattr(stream, "cuda_stream", None), getattr(stream, "ptr", None)):
        if isinstance(handle, int) and 0 <= handle < 2**64:
            return handle
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise Error(ErrorKind.invalid_argument, f"stream is {stream!r}; it must be a PyTorch or CuPy stream, or a handle")


def old_pytorch_capsule(tensor: Any) -> tuple[object, int]:
    """Exports a tensor of a PyTorch that has no C exchange API, with its rt_dtype, or 0 if the capsule has the type.

    Such a PyTorch's DLPack has no floats of 8 bits or fewer, so those types go as bytes.
    """
    torch = sys.modules["torch"]
    dtype = tensor.dtype
    if dtype.itemsize == 1 and dtype.is_floating_point and (code := _BYTE_TYPES.get(str(dtype))):
        return torch._C._to_dlpack(tensor.view(torch.uint8)), code
    return torch._C._to_dlpack(tensor), 0


def to_capsule(tensor: Any, stream: int | None) -> object:
    """Exports a tensor of any framework but PyTorch."""
    # A framework whose current stream is unknown is told ours, so that it orders its pending work before the launch.
    if _is_cupy(tensor):
        stream = _NO_SYNCHRONISATION
    elif (device := tensor.__dlpack_device__()[0]) in _CUDA_DEVICES:
        stream = stream or _LEGACY_CUDA_STREAM
    elif device != _ROCM_DEVICE:
        stream = None
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        return tensor.__dlpack__(stream=stream)
