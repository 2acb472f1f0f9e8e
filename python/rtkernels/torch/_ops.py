"""The operators behind the typed signatures of `rtkernels`. Each passes its arguments on in the schema's order."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor

from rtkernels._layout import Format, ScaleLayout
from rtkernels._matrix import HadamardMatrix
from rtkernels._ops import Activation, Formula, ReduceOp, ScaleRounding
from rtkernels.torch._defaults import require_clamp, require_eps, require_global_scale
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._library import operators
from rtkernels.torch._matrices import name_if_given

__all__ = [
    "act_and_mul",
    "act_and_mul_quantize",
    "copy",
    "dequantize",
    "hadamard",
    "hadamard_quantize",
    "quantize",
    "reduce_into",
    "rms_norm",
    "rms_norm_quantize",
    "transpose_add",
    "transpose_copy",
    "transpose_quantize",
]


def _unless_defaults(
    op: str,
    format: Format | None,
    scale_layout: ScaleLayout,
    scale_rounding: ScaleRounding,
    inv_scale: Tensor | None,
    amax_ceiling: float,
    q_max: float,
    formula: Formula,
    matrix: HadamardMatrix | None,
    per_matrix: bool,
) -> tuple[object, ...]:
    """A quantiser's last options, or none if all are defaults, because the dispatcher converts each that is given."""
    choices, limits = (format, scale_layout, scale_rounding, formula), (amax_ceiling, q_max, per_matrix)
    if inv_scale is None and matrix is None and choices == (None, "strided", "up", "ratio") and limits == (0, 0, False):
        return ()
    require_global_scale(op, format, inv_scale)
    last: tuple[object, ...] = name_if_given(op, matrix)
    if per_matrix:
        last = (True,) if op == "quantize" else (*(last or (None,)), True)
    return format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, *last


def transpose_copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_copy`."""
    operators.transpose_copy(src, dst, pack(**launch))


def transpose_add(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.transpose_add`."""
    operators.transpose_add(src, dst, pack(**launch))


def transpose_quantize(
    src: Tensor,
    q: Tensor | None,
    q_t: Tensor | None,
    *,
    inv_scale: Tensor | None = None,
    amax: Tensor | None = None,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.transpose_quantize`."""
    operators.transpose_quantize(src, q, q_t, inv_scale, amax, pack(**launch))


def hadamard(
    x: Tensor,
    out: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    matrix: HadamardMatrix | None = None,
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.hadamard`."""
    operators.hadamard(x, out, width, list(pre), list(post), scale, pack(**launch), *name_if_given("hadamard", matrix))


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.hadamard_quantize`."""
    op = "hadamard_quantize"
    later = _unless_defaults(
        op, format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix, per_matrix
    )
    operators.hadamard_quantize(x, q, scales, width, list(pre), scale, group, amax_floor, pow2, pack(**launch), *later)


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.quantize`."""
    later = _unless_defaults(
        "quantize", format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, None, per_matrix
    )
    operators.quantize(x, q, scales, group, amax_floor, pow2, pack(**launch), *later)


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.dequantize`."""
    require_global_scale("dequantize", format, inv_scale)
    operators.dequantize(q, scales, out, pack(**launch), format, group, scale_layout, inv_scale, per_matrix)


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.rms_norm`."""
    norm = (require_eps("rms_norm", eps), residual, residual_out, weight_offset, round_before_weight)
    rotation = (width, list(pre), scale, *name_if_given("rms_norm", matrix))
    operators.rms_norm(x, weight, out, pack(**launch), *norm, *rotation)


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.rms_norm_quantize`."""
    op = "rms_norm_quantize"
    norm = (require_eps(op, eps), residual, residual_out, weight_offset, round_before_weight)
    later = _unless_defaults(
        op, format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix, per_matrix
    )
    rotation, quantiser = (width, list(pre), scale), (group, amax_floor, pow2, *later)
    operators.rms_norm_quantize(x, weight, q, scales, pack(**launch), out, *norm, *rotation, *quantiser)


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.act_and_mul`."""
    rotation = (width, list(pre), scale, *name_if_given("act_and_mul", matrix))
    operators.act_and_mul(
        gate, up, out, pack(**launch), activation, require_clamp("act_and_mul", activation, clamp), *rotation
    )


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.act_and_mul_quantize`."""
    op = "act_and_mul_quantize"
    later = _unless_defaults(
        op, format, scale_layout, scale_rounding, inv_scale, amax_ceiling, q_max, formula, matrix, per_matrix
    )
    rotation, quantiser = (width, list(pre), scale), (group, amax_floor, pow2, *later)
    operators.act_and_mul_quantize(
        gate, up, q, scales, pack(**launch), activation, require_clamp(op, activation, clamp), *rotation, *quantiser
    )


def copy(src: Tensor, dst: Tensor, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.copy`."""
    operators.copy(src, dst, pack(**launch))


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[TracedLaunch]) -> None:
    """See `rtkernels.reduce_into`."""
    operators.reduce_into(src, dst, op, pack(**launch))
