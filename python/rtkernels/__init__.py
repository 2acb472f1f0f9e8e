"""Memory-bound GPU and CPU kernels, compiled on demand, cached and tuned.

Every op takes DLPack tensors, writes into the outputs that it is given, and runs on the framework's current stream.
"""

from rtkernels import _native, _ops, _wheels, report
from rtkernels._communicator import Communicator, all_reduce, all_reduce_rmsnorm
from rtkernels._layout import QuantizedLayout, TensorLayout, quantized_layout
from rtkernels._matrix import HadamardMatrix
from rtkernels._ops import *  # noqa: F403
from rtkernels._recipe import Recipe
from rtkernels._runtime import (
    Progress,
    Stats,
    TuneResult,
    WarmUpResult,
    at_token_counts,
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
from rtkernels._template import Choice, Geometry, Template
from rtkernels._types import Config, Error, ErrorKind, Launch, Tensor

__all__ = [
    "Choice",
    "Communicator",
    "Config",
    "Error",
    "ErrorKind",
    "Geometry",
    "HadamardMatrix",
    "Launch",
    "Progress",
    "QuantizedLayout",
    "Recipe",
    "Stats",
    "Template",
    "Tensor",
    "TensorLayout",
    "TuneResult",
    "WarmUpResult",
    "all_reduce",
    "all_reduce_rmsnorm",
    "at_token_counts",
    "autotune",
    "configure",
    "freeze",
    "is_frozen",
    "precompile",
    "quantized_layout",
    "read_manifest",
    "report",
    "stats",
    "unfreeze",
    "used_problems",
    "warm_up",
    "write_manifest",
]
__all__ += _ops.__all__

__version__ = _native.version()

if _paths := _wheels.library_paths():
    configure(nvrtc_path=_paths.get("RTK_NVRTC_PATH", ""), nccl_path=_paths.get("RTK_NCCL_PATH", ""))
