"""The ops as functions that allocate and return their results, and write to no argument.

A tensor may have any leading axes and any strides, and may be empty. docs/python.md has the layout of the scales.
"""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

import torch
from torch import Tensor

from rtkernels._layout import Format, ScaleLayout, dense_strides, facts_of
from rtkernels._matrix import HadamardMatrix
from rtkernels._ops import Activation
from rtkernels.torch import _ops
from rtkernels.torch._differentiable import rotated, transposed
from rtkernels.torch._eager import eager_first
from rtkernels.torch._exponents import is_e8m0
from rtkernels.torch._gradients import is_differentiating, no_gradient
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._matrices import name_if_given
from rtkernels.torch._route import route
from rtkernels.torch._shapes import (
    as_matrices,
    as_quantized_rows,
    as_rows,
    as_strided_rows,
    contiguous_vectors,
    empty_rows,
    one_for_each_matrix,
    refuse_outputs,
    require_tensor,
    with_leading_axes,
)
from rtkernels.torch._sink import QuantizeOptions, Scales, Sink

__all__ = [
    "QuantizeOptions",
    "act_and_mul",
    "act_and_mul_quantize",
    "dequantize",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "rms_norm",
    "rms_norm_quantize",
    "route",
    "tensor_scale",
    "transpose",
    "transpose_quantize",
]


def transpose(x: Tensor, **launch: Unpack[TracedLaunch]) -> Tensor:
    """`x.mT`, as a new contiguous tensor. It is differentiable."""
    refuse_outputs("transpose", launch)
    return with_leading_axes(transposed(as_matrices("transpose", x), pack(**launch)), x, 2)


def transpose_quantize(
    x: Tensor,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    inv_scale: Tensor | None = None,
    amax_per_matrix: bool = False,
    **launch: Unpack[TracedLaunch],
) -> tuple[Tensor, Tensor, Tensor]:
    """(q, q_t, amax): fp8(x * inv_scale), its transpose, and max |x| in f32. See `rtkernels.transpose_quantize`.

    `inv_scale` is one value, or has the leading axes of x. `amax` is one value, or with `amax_per_matrix` has them too.
    """
    refuse_outputs("transpose_quantize", launch)
    matrices = as_matrices("transpose_quantize", x)
    factors = one_for_each_matrix("transpose_quantize", "inv_scale", inv_scale, x)
    q, q_t = x.new_empty(matrices.shape, dtype=dtype), x.new_empty(matrices.mT.shape, dtype=dtype)
    amax = x.new_zeros(matrices.shape[:-2] if amax_per_matrix else (1,), dtype=torch.float32)
    _ops.transpose_quantize(matrices, q, q_t, inv_scale=factors, amax=amax, **launch)
    if amax_per_matrix and x.dim() > 3:
        amax = amax.view(x.shape[:-2])
    return with_leading_axes(q, x, 2), with_leading_axes(q_t, x, 2), amax


def _may_need_gradient(x: object = None, *others: object, pre: Any = (), post: Any = (), **options: object) -> bool:
    if not (isinstance(pre, (tuple, list)) and isinstance(post, (tuple, list))):
        return True
    return is_differentiating(*[tensor for tensor in (x, *pre, *post) if isinstance(tensor, Tensor)])


@eager_first("out", unless=_may_need_gradient)
def hadamard(
    x: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[TracedLaunch],
) -> Tensor:
    """H(x * pre * scale) * post, in x's type. It is differentiable in x and the vectors. See `rtkernels.hadamard`."""
    refuse_outputs("hadamard", launch)
    (rows,) = as_rows("hadamard", x=x)
    pre, post = contiguous_vectors("hadamard", "pre", pre), contiguous_vectors("hadamard", "post", post)
    options = (scale, pack(**launch), *name_if_given("hadamard", matrix))
    return with_leading_axes(rotated(rows, width, pre, post, *options), x)


@eager_first("q", "scales")
def hadamard_quantize(
    x: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **options: Unpack[QuantizeOptions],
) -> tuple[Tensor, Scales]:
    """(q, scales) of the rotated x, in one launch. See `rtkernels.hadamard_quantize`."""
    op = "hadamard_quantize"
    (rows,), pre = as_rows(op, options.get("per_matrix", False), x=x), contiguous_vectors(op, "pre", pre)
    sink = Sink(op, rows, **options)
    _ops.hadamard_quantize(rows, sink.q, sink.scales, width=width, pre=pre, scale=scale, matrix=matrix, **sink.options)
    return sink.results(x)


@eager_first("q", "scales")
def quantize(x: Tensor, **options: Unpack[QuantizeOptions]) -> tuple[Tensor, Scales]:
    """(q, scales), laid out as `rtkernels.quantized_layout` says. See `QuantizeOptions` and `rtkernels.quantize`."""
    (rows,) = as_rows("quantize", options.get("per_matrix", False), x=x)
    sink = Sink("quantize", rows, **options)
    _ops.quantize(rows, sink.q, sink.scales, **sink.options)
    return sink.results(x)


@eager_first("out")
def dequantize(
    q: Tensor,
    scales: Tensor | None,
    *,
    dtype: torch.dtype = torch.bfloat16,
    format: Format | None = None,
    group: int = 0,
    scale_layout: ScaleLayout = "strided",
    inv_scale: Tensor | None = None,
    per_matrix: bool = False,
    group_rows: int = 0,
    **launch: Unpack[TracedLaunch],
) -> Tensor:
    """q * scales, in `dtype`. The other options are those that the quantiser was given. See `rtkernels.dequantize`."""
    refuse_outputs("dequantize", launch)
    codes = _as_bytes(q, torch.float4_e2m1fn_x2) if format in ("mxfp4", "nvfp4") else q
    of_rows = _as_bytes(scales, torch.float8_e8m0fnu) if format in ("mxfp8", "mxfp4") else scales
    if of_rows is None or scale_layout == "swizzled":
        (rows,) = as_rows("dequantize", per_matrix, q=codes)
    elif group_rows > 1:
        (rows,), (of_rows,) = as_rows("dequantize", True, q=codes), as_strided_rows("dequantize", True, scales=of_rows)
    else:
        rows, of_rows = as_quantized_rows("dequantize", codes, of_rows)
    shape = (*rows.shape[:-1], rows.shape[-1] * facts_of("dequantize", format).per_byte)
    out = rows.new_empty_strided(shape, dense_strides(shape), dtype=dtype)
    _ops.dequantize(
        rows,
        of_rows,
        out,
        format=format,
        group=group,
        scale_layout=scale_layout,
        inv_scale=inv_scale,
        per_matrix=per_matrix,
        group_rows=group_rows,
        **launch,
    )
    if is_e8m0(scales):
        no_gradient("dequantize", out, scales)
    return with_leading_axes(out, q)


@eager_first("scale")
def tensor_scale(x: Tensor, *, q_max: float = 0.0, amax_floor: float = 0.0, **launch: Unpack[TracedLaunch]) -> Tensor:
    """max |x| / q_max, as one f32 for a recipe's `static_scale`. See `rtkernels.tensor_scale`."""
    (rows,) = as_rows("tensor_scale", x=x)
    scale = rows.new_empty(1, dtype=torch.float32)
    _ops.tensor_scale(rows, scale, q_max=q_max, amax_floor=amax_floor, **launch)
    return scale


class _NormOptions(TracedLaunch, total=False):
    """The keywords that have no bearing on how many tensors are returned."""

    eps: float
    weight_offset: float
    round_before_weight: bool
    width: int
    pre: Sequence[Tensor]
    scale: float
    matrix: HadamardMatrix | None


class _NormQuantizeOptions(_NormOptions, QuantizeOptions, total=False):
    pass


@overload
def rms_norm(x: Tensor, weight: Tensor, *, residual: None = None, **options: Unpack[_NormOptions]) -> Tensor: ...
@overload
def rms_norm(
    x: Tensor, weight: Tensor, *, residual: Tensor, **options: Unpack[_NormOptions]
) -> tuple[Tensor, Tensor]: ...
@eager_first("out", "residual_out")
def rms_norm(
    x: Tensor,
    weight: Tensor,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[TracedLaunch],
) -> Tensor | tuple[Tensor, Tensor]:
    """The norm in x's type or, with a `residual`, (norm, x + residual). See `rtkernels.rms_norm`."""
    refuse_outputs("rms_norm", launch)
    (rows, addend), pre = as_rows("rms_norm", x=x, residual=residual), contiguous_vectors("rms_norm", "pre", pre)
    out = empty_rows(rows)
    summed = None if residual is None else empty_rows(rows)
    _ops.rms_norm(
        rows,
        require_tensor("rms_norm", "weight", weight).contiguous(),
        out,
        eps=eps,
        residual=addend,
        residual_out=summed,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
        width=width,
        pre=pre,
        scale=scale,
        matrix=matrix,
        **launch,
    )
    return with_leading_axes(out, x) if summed is None else (with_leading_axes(out, x), with_leading_axes(summed, x))


@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: None = None,
    return_norm: Literal[False] = False,
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Scales]: ...
@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: Tensor,
    return_norm: Literal[False] = False,
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Scales, Tensor]: ...
@overload
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    residual: None = None,
    return_norm: Literal[True],
    **options: Unpack[_NormQuantizeOptions],
) -> tuple[Tensor, Scales, Tensor]: ...
@overload
def rms_norm_quantize(
    x: Tensor, weight: Tensor, *, residual: Tensor, return_norm: Literal[True], **options: Unpack[_NormQuantizeOptions]
) -> tuple[Tensor, Scales, Tensor, Tensor]: ...
@eager_first("q", "scales", "out", "residual_out")
def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    *,
    return_norm: bool = False,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **options: Unpack[QuantizeOptions],
) -> tuple[Tensor, ...]:
    """(q, scales), then the unrotated norm if `return_norm`, then x + residual if there is a `residual`.

    See `rtkernels.rms_norm_quantize`.
    """
    op = "rms_norm_quantize"
    rows, addend = as_rows(op, options.get("per_matrix", False), x=x, residual=residual)
    pre = contiguous_vectors(op, "pre", pre)
    sink = Sink(op, rows, **options)
    out = empty_rows(rows) if return_norm else None
    summed = None if residual is None else empty_rows(rows)
    _ops.rms_norm_quantize(
        rows,
        require_tensor(op, "weight", weight).contiguous(),
        sink.q,
        sink.scales,
        out=out,
        eps=eps,
        residual=addend,
        residual_out=summed,
        weight_offset=weight_offset,
        round_before_weight=round_before_weight,
        width=width,
        pre=pre,
        scale=scale,
        matrix=matrix,
        **sink.options,
    )
    return *sink.results(x), *[with_leading_axes(result, x) for result in (out, summed) if result is not None]


@eager_first("out")
def act_and_mul(
    gate: Tensor,
    up: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[TracedLaunch],
) -> Tensor:
    """act(gate) * up, in their type. See `rtkernels.act_and_mul`."""
    refuse_outputs("act_and_mul", launch)
    (gates, ups), pre = as_strided_rows("act_and_mul", gate=gate, up=up), contiguous_vectors("act_and_mul", "pre", pre)
    out = empty_rows(gates)
    _ops.act_and_mul(
        gates, ups, out, activation=activation, clamp=clamp, width=width, pre=pre, scale=scale, matrix=matrix, **launch
    )
    return with_leading_axes(out, gate)


@eager_first("q", "scales")
def act_and_mul_quantize(
    gate: Tensor,
    up: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **options: Unpack[QuantizeOptions],
) -> tuple[Tensor, Scales]:
    """(q, scales) of act(gate) * up, in one launch. See `rtkernels.act_and_mul_quantize`."""
    op = "act_and_mul_quantize"
    gates, ups = as_strided_rows(op, options.get("per_matrix", False), gate=gate, up=up)
    pre = contiguous_vectors(op, "pre", pre)
    sink = Sink(op, gates, **options)
    _ops.act_and_mul_quantize(
        gates,
        ups,
        sink.q,
        sink.scales,
        activation=activation,
        clamp=clamp,
        width=width,
        pre=pre,
        scale=scale,
        matrix=matrix,
        **sink.options,
    )
    return sink.results(gate)


def _as_bytes(tensor: Any, dtype: torch.dtype) -> Any:
    """A tensor of that type as uint8, because PyTorch 2.8 cannot copy e2m1x2, and Inductor cannot copy e8m0."""
    return tensor.view(torch.uint8) if isinstance(tensor, Tensor) and tensor.dtype == dtype else tensor
