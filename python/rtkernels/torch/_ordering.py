"""Keeps every collective in a compiled graph, and in the order of the program, since the other ranks wait for it.

PyTorch never drops or reorders operators that have an effect, but those may not write to an argument. So a collective
stands between two that do nothing else, and is tied to them by a token that it is said to write.
"""

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

_library = torch.library.Library("rtkernels", "FRAGMENT")

for _schema, _kernel in [
    ("begin_collective(Tensor beside) -> Tensor", lambda beside: beside.new_empty(1)),
    ("end_collective(Tensor token) -> ()", lambda token: None),
]:
    _name = _library.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"rtkernels::{_name}", _kernel, lib=_library)
    _register_effectful_op(getattr(torch.ops.rtkernels, _name).default, _EffectType.ORDERED)

begin_collective = torch.ops.rtkernels.begin_collective.default
end_collective = torch.ops.rtkernels.end_collective.default
