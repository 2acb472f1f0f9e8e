"""The ops. Inputs come first, then outputs, then the op's options, then how to launch.

Each call spells its arguments out as one tuple. Unpacking shared options into it would cost 0.2 us.
"""

from collections.abc import Sequence
from typing import Literal, Unpack

from rtkernels._frameworks import dtype_name
from rtkernels._layout import Format, ScaleLayout
from rtkernels._matrix import HadamardMatrix
from rtkernels._native import call, find
from rtkernels._types import Launch, Tensor

__all__ = [
    "act_and_mul",
    "act_and_mul_quantize",
    "copy",
    "dequantize",
    "grouped_transpose",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "reduce_into",
    "rms_norm",
    "rms_norm_quantize",
    "tensor_scale",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
]

Activation = Literal["silu", "gelu_tanh", "swiglu_oai", "gelu", "relu2", "quick_gelu", "sigmoid"]
Formula = Literal["ratio", "reciprocal", "divide"]
ReduceOp = Literal["add", "min", "max"]
ScaleRounding = Literal["up", "down", "even"]

_TRANSPOSE_COPY = find("transpose_copy")
_TRANSPOSE_ADD = find("transpose_add")
_TRANSPOSE_QUANTIZE = find("transpose_quantize")
_HADAMARD = find("hadamard")
_HADAMARD_QUANTIZE = find("hadamard_quantize")
_QUANTIZE = find("quantize")
_DEQUANTIZE = find("dequantize")
_TENSOR_SCALE = find("tensor_scale")
_RMS_NORM = find("rms_norm")
_RMS_NORM_QUANTIZE = find("rms_norm_quantize")
_ACT_AND_MUL = find("act_and_mul")
_ACT_AND_MUL_QUANTIZE = find("act_and_mul_quantize")
_COPY = find("copy")
_REDUCE_INTO = find("reduce_into")
_GROUPED_TRANSPOSE = find("grouped_transpose")


def transpose_copy(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst[j, i] = src[i, j], for any type and any non-negative strides, with an optional leading batch dimension."""
    call(_TRANSPOSE_COPY, (src, dst), launch)


def transpose_add(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst[j, i] += src[i, j], rounded once, for f16, bf16, f32 and f64."""
    call(_TRANSPOSE_ADD, (src, dst), launch)


def transpose_quantize(
    src: Tensor,
    q: Tensor | None,
    q_t: Tensor | None,
    *,
    inv_scale: Tensor | None = None,
    amax: Tensor | None = None,
    **launch: Unpack[Launch],
) -> None:
    """q = fp8(src * inv_scale), and q_t its transpose, from one read. max |src| is folded into `amax`.

    `inv_scale` and `amax` are each one f32, or a vector with one for each matrix of a batch.
    """
    call(_TRANSPOSE_QUANTIZE, (src, q, q_t, inv_scale, amax), launch)


def hadamard(
    x: Tensor,
    out: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[Launch],
) -> None:
    """out = H(x * pre * scale) * post, over each run of `width` columns. `out` may be `x`.

    `pre` and `post` each hold up to two vectors, with a factor for every column, or `width` factors that repeat.
    A `scale` of 0 is 1 / sqrt(width). `width` is the order of `matrix` times a power of two, and H is the Kronecker
    product of that matrix and Sylvester's. By default it is `HadamardMatrix.for_width(width)`.
    """
    call(_HADAMARD, (x, out, width, pre, post, scale, matrix), launch)


def hadamard_quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor | None,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    format: Format | None = None,
    scale_layout: ScaleLayout = "strided",
    scale_rounding: ScaleRounding = "up",
    inv_scale: Tensor | None = None,
    amax_ceiling: float = 0.0,
    q_max: float = 0.0,
    formula: Formula = "ratio",
    matrix: HadamardMatrix | None = None,
    per_matrix: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """Rotates as `hadamard` does, and quantises as `quantize` does, in one launch."""
    call(_HADAMARD_QUANTIZE, (x, q, scales, width, pre, scale, group, amax_floor, pow2, format, scale_layout,
                              scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix, per_matrix),
                              launch)  # fmt: skip


def quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor | None,
    *,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    format: Format | None = None,
    scale_layout: ScaleLayout = "strided",
    scale_rounding: ScaleRounding = "up",
    inv_scale: Tensor | None = None,
    amax_ceiling: float = 0.0,
    q_max: float = 0.0,
    formula: Formula = "ratio",
    per_matrix: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """q * scales is x, to the precision of the `format`. With none, q's type decides: any fp8, or i8.

    `group` columns share a scale (0: the format's group, or else the whole row), and their largest magnitude counts as
    at least `amax_floor` and at most `amax_ceiling`. With `pow2`, scales are rounded up to powers of two, and
    `scale_rounding` chooses an MX format's exponent. `q_max` replaces the largest magnitude of q's type, and `formula`
    says how a scale is applied.

    `inv_scale` is one f32: the global scale that nvfp4 needs or, if `scales` is None, the factor of a static quantiser.
    `quantized_layout` gives the tensors that a format and a `scale_layout` take. With `per_matrix`, each matrix of a
    batch has its scales laid out by themselves.
    """
    call(_QUANTIZE, (x, q, scales, group, amax_floor, pow2, format, scale_layout, scale_rounding, inv_scale,
                     amax_ceiling, q_max, formula, per_matrix), launch)  # fmt: skip


def dequantize(
    q: Tensor,
    scales: Tensor | None,
    out: Tensor,
    *,
    format: Format | None = None,
    group: int = 0,
    scale_layout: ScaleLayout = "strided",
    inv_scale: Tensor | None = None,
    per_matrix: bool = False,
    group_rows: int = 0,
    **launch: Unpack[Launch],
) -> None:
    """out = q * scales, in f16, bf16 or f32. The options are those that the quantiser was given.

    With `group_rows`, so many rows share their scales: an fp8 checkpoint's blocks are `group=128, group_rows=128`.
    """
    call(_DEQUANTIZE, (q, scales, out, format, group, scale_layout, inv_scale, per_matrix, group_rows), launch)


def tensor_scale(
    x: Tensor, scale: Tensor, *, q_max: float = 0.0, amax_floor: float = 0.0, **launch: Unpack[Launch]
) -> None:
    """scale = max |x| / q_max, as one f32 for a recipe's `static_scale`. A `q_max` of 0 means e4m3's 448."""
    call(_TENSOR_SCALE, (x, scale, q_max, amax_floor), launch)


def rms_norm(
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[Launch],
) -> None:
    """out = RMSNorm(x + residual) * (weight + weight_offset), rotated if `width` is above 1. `out` may be `x`.

    The sum goes to `residual_out`, or else back to `residual`. Gemma's `weight_offset` is 1. Llama rounds to the type
    of x before the weight too, which is `round_before_weight`.
    """
    call(_RMS_NORM, (x, weight, out, eps, residual, residual_out, weight_offset, round_before_weight, width, pre, scale,
                     matrix), launch)  # fmt: skip


def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    q: Tensor,
    scales: Tensor | None,
    *,
    out: Tensor | None = None,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    weight_offset: float = 0.0,
    round_before_weight: bool = False,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    format: Format | None = None,
    scale_layout: ScaleLayout = "strided",
    scale_rounding: ScaleRounding = "up",
    inv_scale: Tensor | None = None,
    amax_ceiling: float = 0.0,
    q_max: float = 0.0,
    formula: Formula = "ratio",
    matrix: HadamardMatrix | None = None,
    per_matrix: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """`rms_norm` and then `hadamard_quantize`, in one launch. `out` takes the norm's own result, not rotated."""
    call(_RMS_NORM_QUANTIZE, (x, weight, q, scales, out, eps, residual, residual_out, weight_offset,
                              round_before_weight, width, pre, scale, group, amax_floor, pow2, format, scale_layout,
                              scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix, per_matrix),
                              launch)  # fmt: skip


def act_and_mul(
    gate: Tensor,
    up: Tensor,
    out: Tensor,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[Launch],
) -> None:
    """out = act(gate) * up, rotated if `width` is above 1. `out` may be a `gate` with contiguous rows.

    The inputs may be two matrices, two halves of one, or its even and odd columns. A `clamp` above 0 first limits
    `gate` from above and `up` from both sides. swiglu_oai needs one: gpt-oss's 7, or infinity.
    """
    call(_ACT_AND_MUL, (gate, up, out, activation, clamp, width, pre, scale, matrix), launch)


def act_and_mul_quantize(
    gate: Tensor,
    up: Tensor,
    q: Tensor,
    scales: Tensor | None,
    *,
    activation: Activation = "silu",
    clamp: float = 0.0,
    width: int = 1,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    format: Format | None = None,
    scale_layout: ScaleLayout = "strided",
    scale_rounding: ScaleRounding = "up",
    inv_scale: Tensor | None = None,
    amax_ceiling: float = 0.0,
    q_max: float = 0.0,
    formula: Formula = "ratio",
    matrix: HadamardMatrix | None = None,
    per_matrix: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """`act_and_mul` and then `hadamard_quantize`, in one launch."""
    call(_ACT_AND_MUL_QUANTIZE, (gate, up, q, scales, activation, clamp, width, pre, scale, group, amax_floor, pow2,
                                 format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix,
                                 per_matrix), launch)  # fmt: skip


def copy(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst = src, for up to five axes with any non-negative strides."""
    call(_COPY, (src, dst), launch)


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[Launch]) -> None:
    """dst = op(dst, src), for f16, bf16, f32 and i32."""
    call(_REDUCE_INTO, (src, dst, op), launch)


def grouped_transpose(
    table: Tensor, *, dtype: object, workspace: Tensor | None = None, **launch: Unpack[Launch]
) -> None:
    """Transposes every matrix of a table on the device, in one launch.

    `table` is i64 of shape [count, 6]. A row holds the source's address, the destination's, m, n, and the two row
    strides in elements. `dtype` is that of the matrices: a name such as "bf16", or a type of PyTorch or NumPy.
    """
    call(_GROUPED_TRANSPOSE, (table, dtype_name(dtype), workspace), launch)
