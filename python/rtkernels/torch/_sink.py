"""Allocates the q and scales of a functional quantiser, for any format, and with any rows of padding."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from rtkernels._layout import Format, ScaleLayout, TensorLayout, ambiguous_batch, dense_strides, layout_for, round_up
from rtkernels._ops import Formula, ScaleRounding
from rtkernels._types import Error, ErrorKind
from rtkernels.torch._exponents import is_e8m0
from rtkernels.torch._gradients import no_gradient
from rtkernels.torch._launch import TracedLaunch
from rtkernels.torch._namespace import define
from rtkernels.torch._shapes import is_known, refuse_outputs, require_tensor, with_leading_axes

# It is None only after a static quantiser. With Any in place of None, a type checker lets other callers use it freely.
Scales: TypeAlias = Tensor | Any

# Working a layout out takes about a quarter of a small eager call. Symbolic sizes cannot be keys.
_remembered_layout = functools.lru_cache(maxsize=1024, typed=True)(layout_for)


class QuantizeOptions(TracedLaunch, total=False):
    """The keywords of every functional quantiser. All but the first three are those of `rtkernels.quantize`."""

    dtype: torch.dtype | None
    """The type of q. By default it is the format's, or else `torch.float8_e4m3fn`."""
    scale_dtype: torch.dtype | None
    """The type of the scales. By default it is the format's or the layout's, or else `torch.float32`."""
    pad_rows: int
    """Above 0, the results are matrices, with rows of zeros added up to a multiple of this."""
    group: int
    amax_floor: float
    pow2: bool
    format: Format | None
    scale_layout: ScaleLayout
    """mxfp8, mxfp4 and nvfp4 need it, since a product cannot tell that their scales are in another layout."""
    scale_rounding: ScaleRounding
    inv_scale: Tensor | None
    """With no `format`, this makes the quantiser static, and the scales that it returns are None."""
    amax_ceiling: float
    q_max: float
    formula: Formula
    per_matrix: bool


class Sink:
    """A quantiser's outputs. The op is called with `q`, `scales` and `options`, and then the caller gets `results`."""

    def __init__(
        self,
        op: str,
        rows: Tensor,
        /,
        *,
        dtype: torch.dtype | None = None,
        scale_dtype: torch.dtype | None = None,
        pad_rows: int = 0,
        **options: Any,
    ) -> None:
        refuse_outputs(op, options)
        self._op, self.options = op, options
        format, inv_scale = options.get("format"), options.get("inv_scale")
        if inv_scale is not None:
            require_tensor(op, "inv_scale", inv_scale)
        is_plain = format in (None, "none")
        is_static = is_plain and inv_scale is not None
        if is_static and scale_dtype is not None:
            raise Error(
                ErrorKind.invalid_argument, f"{op}: scale_dtype is given, but with inv_scale there are no scales"
            )
        if not isinstance(pad_rows, int) or pad_rows < 0:
            raise Error(ErrorKind.invalid_argument, f"{op}: pad_rows is {pad_rows!r}; it must be a count of rows, or 0")

        layout, per_matrix = _layout_asked_for(op, rows, pad_rows, options)
        is_exporting = torch.compiler._is_exporting_flag  # Under torch.compile, PyTorch 2.11's function says True.
        if is_exporting and format in ("mxfp8", "mxfp4") and layout != "packed":
            scale_dtype = scale_dtype or torch.uint8  # PyTorch 2.11 cannot save a program with e8m0.
        # PyTorch can neither fill nor store a new tensor of e2m1x2, which it would when deterministic or exporting.
        self._q_type = None
        if format in ("mxfp4", "nvfp4") and (
            torch.compiler.is_compiling() or torch.are_deterministic_algorithms_enabled()
        ):
            if dtype == torch.float4_e2m1fn_x2 or (dtype is None and not is_exporting):
                self._q_type = torch.float4_e2m1fn_x2
            dtype = torch.uint8 if dtype in (None, torch.float4_e2m1fn_x2) else dtype

        choices = (format, options.get("group", 0), layout, dtype, scale_dtype, per_matrix)
        has_plain_sizes = type(rows) is Tensor and not torch.compiler.is_compiling()
        layout_of = _remembered_layout if has_plain_sizes else layout_for
        q, scales = layout_of(op, rows.shape, *choices)
        self._is_swizzled = layout == "swizzled"
        self._padded: tuple[Tensor, Scales] | None = None
        if pad_rows == 0:
            self.q, self.scales = (
                _empty(rows, q),
                None if is_static else _empty(rows, scales if per_matrix else _without_gaps(scales)),
            )
            return
        count = math.prod(rows.shape[:-1])
        all_q, all_scales = layout_of(op, (round_up(count, pad_rows), rows.shape[-1]), *choices)
        padded_q, self.q = _with_padding(rows, all_q, q.shape)
        if is_static:
            self._padded, self.scales = (padded_q, None), None
            return
        padded_scales, part = _with_padding(rows, all_scales, scales.shape)
        self._padded = padded_q, padded_scales
        # Only with a format does the op take bytes in place of e8m0.
        self.scales = part.view(padded_scales.dtype) if is_plain and is_e8m0(padded_scales) else part

    def results(self, x: Tensor) -> tuple[Tensor, Scales]:
        """q and scales. Unless they are padded, they have the leading axes of x."""
        if self._padded is not None:
            q, scales = self._padded
            if is_e8m0(scales):
                no_gradient(self._op, scales, self.scales)
        else:
            q, scales = with_leading_axes(self.q, x), self.scales
            if scales is not None and self._is_swizzled and scales.dim() > 1:
                scales = scales.view(*x.shape[:-2], scales.shape[-1])
            elif scales is not None and not self._is_swizzled:
                scales = with_leading_axes(scales, x)
        return q if self._q_type is None else q.view(self._q_type), scales


def _layout_asked_for(op: str, rows: Tensor, pad_rows: int, options: Mapping[str, Any]) -> tuple[ScaleLayout, bool]:
    """`scale_layout` and `per_matrix`. Where a product could misread the scales, the caller has to have chosen."""
    layout, per_matrix = options.get("scale_layout"), bool(options.get("per_matrix"))
    if layout is None and options.get("format") in ("mxfp8", "mxfp4", "nvfp4"):
        choices = '"swizzled" for torch._scaled_mm on NVIDIA\'s GPUs, "strided" on AMD\'s, or "packed" for DeepGEMM'
        raise Error(ErrorKind.invalid_argument, f"{op}: format={options['format']} needs scale_layout: {choices}")
    if per_matrix and pad_rows:
        raise Error(ErrorKind.invalid_argument, f"{op}: per_matrix contradicts pad_rows, which gives one matrix")
    if layout == "packed" and not (per_matrix or pad_rows) and rows.dim() > 2 and not is_known(rows.shape[0] == 1):
        raise ambiguous_batch(op)
    return layout or "strided", per_matrix


def _empty(like: Tensor, layout: TensorLayout) -> Tensor:
    return like.new_empty_strided(layout.shape, layout.strides, dtype=getattr(torch, layout.dtype))


def _without_gaps(layout: TensorLayout) -> TensorLayout:
    """The columns of f32 scales follow one another directly, as `torch._scaled_mm` insists.

    A gap that only some counts of rows leave would also make Inductor compile a second graph for those.
    """
    if layout.dtype != "float32" or layout.strides[-1] == 1:
        return layout
    strides = (*layout.strides[:-1], math.prod(layout.shape[:-1]))
    return TensorLayout(layout.dtype, layout.shape, strides, math.prod(layout.shape) * 4)


def _with_padding(like: Tensor, layout: TensorLayout, written: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A new matrix, and the view of its first rows that has the shape `written`. The other rows are zeros.

    Swizzled scales are a vector instead, and those of the first rows are its beginning. A view of e8m0 is given as
    bytes, because Inductor cannot write to that type.
    """
    dtype = getattr(torch, layout.dtype)
    as_bytes = dtype == torch.float8_e8m0fnu
    # The memory is flat, because a compiler compares the sizes of a view with those of a base that has as many axes.
    memory = torch.empty(layout.nbytes // dtype.itemsize, dtype=torch.uint8 if as_bytes else dtype, device=like.device)
    whole = memory.as_strided(layout.shape, layout.strides)
    if whole.dim() == 1:
        count, strides = written[0], layout.strides
    else:
        count, strides = math.prod(written[:-1]), (*dense_strides(written[:-1], layout.strides[0]), layout.strides[1])
    (torch.ops.rtkernels.zero_from.default if torch.compiler.is_compiling() else _zero_from)(whole, count)
    return whole.view(dtype) if as_bytes else whole, memory.as_strided(written, strides)


def _zero_from(tensor: Tensor, start: int) -> None:
    """Sets every byte of tensor[start:] to 0, as bytes, because PyTorch cannot fill all of the one-byte types."""
    if start < tensor.shape[0]:
        (tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor)[start:].zero_()


# As an operator, it hides the types from a compiler, and also the slice, whose length of 0 or 1 would need a new graph.
define(
    "zero_from(Tensor(a!) tensor, SymInt start) -> ()",
    _zero_from,
    lambda tensor, start: None,
    torch.Tag.needs_exact_strides,
)
