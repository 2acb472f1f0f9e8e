"""The ops as `torch.ops.rtkernels.*`, for torch.compile and torch.export, behind the signatures of `rtkernels`.

They always run on PyTorch's current stream, so they take no `stream`. `functional` has the forms that return
their results.
"""

from rtkernels.torch import _ops, functional
from rtkernels.torch._collectives import all_reduce, all_reduce_rmsnorm, communicator
from rtkernels.torch._ops import *  # noqa: F403
from rtkernels.torch._recipe import Recipe
from rtkernels.torch._template import Template

__all__ = ["Recipe", "Template", "all_reduce", "all_reduce_rmsnorm", "communicator", "functional"]
__all__ += _ops.__all__
