"""The ops as `torch.ops.rtkernels.*`, for torch.compile and torch.export, behind the signatures of `rtkernels`.

They always run on PyTorch's current stream, so they take no `stream`. `functional` has the forms that return
their results.
"""

from rtkernels.torch import functional
from rtkernels.torch._collectives import all_reduce, all_reduce_rmsnorm, communicator
from rtkernels.torch._ops import (
    copy,
    hadamard,
    hadamard_quantize,
    quantize,
    reduce_into,
    transpose_add,
    transpose_copy,
    transpose_quantize,
)

__all__ = [
    "all_reduce",
    "all_reduce_rmsnorm",
    "communicator",
    "copy",
    "functional",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "reduce_into",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
]
