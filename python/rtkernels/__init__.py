"""Memory-bound GPU and CPU kernels, compiled on demand, cached and tuned.

Every op takes DLPack tensors, writes into the outputs that it is given, and runs on the framework's current stream.
"""

from rtkernels import _native, _wheels, report
from rtkernels._communicator import Communicator, all_reduce, all_reduce_rmsnorm
from rtkernels._ops import (
    copy,
    grouped_transpose,
    hadamard,
    hadamard_quantize,
    quantize,
    reduce_into,
    transpose_add,
    transpose_copy,
    transpose_quantize,
)
from rtkernels._rows import act_and_mul, act_and_mul_quantize, rms_norm, rms_norm_quantize
from rtkernels._runtime import (
    Progress,
    Stats,
    TuneResult,
    WarmUpResult,
    autotune,
    configure,
    freeze,
    is_frozen,
    precompile,
    read_manifest,
    stats,
    unfreeze,
    used_problems,
    warm_up,
    write_manifest,
)
from rtkernels._types import Config, Error, ErrorKind, Launch, Tensor

__all__ = [
    "Communicator",
    "Config",
    "Error",
    "ErrorKind",
    "Launch",
    "Progress",
    "Stats",
    "Tensor",
    "TuneResult",
    "WarmUpResult",
    "act_and_mul",
    "act_and_mul_quantize",
    "all_reduce",
    "all_reduce_rmsnorm",
    "autotune",
    "configure",
    "copy",
    "freeze",
    "grouped_transpose",
    "hadamard",
    "hadamard_quantize",
    "is_frozen",
    "precompile",
    "quantize",
    "read_manifest",
    "reduce_into",
    "report",
    "rms_norm",
    "rms_norm_quantize",
    "stats",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
    "unfreeze",
    "used_problems",
    "warm_up",
    "write_manifest",
]

__version__ = _native.version()

if _paths := _wheels.library_paths():
    configure(nvrtc_path=_paths.get("RTK_NVRTC_PATH", ""), nccl_path=_paths.get("RTK_NCCL_PATH", ""))
