"""The tensors that each format takes.

This repeats the arithmetic of the library's `rt_quantized_layout`, because under `torch.compile` a size may be a
symbol, which C cannot take. A test holds the two together.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rtkernels import _native
from rtkernels._frameworks import dtype_name
from rtkernels._types import Error, ErrorKind

Format = Literal["none", "int4", "mxfp8", "mxfp4", "nvfp4"]
ScaleLayout = Literal["strided", "swizzled", "packed"]


class TensorLayout(NamedTuple):
    """A tensor that is yet to be allocated."""

    dtype: str
    """The type's name in PyTorch, such as "float8_e4m3fn"."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    nbytes: int
    """To allocate, with any padding that a matrix product may read."""


class QuantizedLayout(NamedTuple):
    q: TensorLayout
    scales: TensorLayout


class FormatFacts(NamedTuple):
    per_byte: int
    """The columns in one element of q."""
    group: int
    """The columns that share a scale, or 0 if the caller chooses."""
    q_types: tuple[str, ...]
    """The first of each list of types is the default."""
    scale_types: tuple[str, ...]


_E4M3, _E2M1X2, _E8M0, _F32, _U8 = "float8_e4m3fn", "float4_e2m1fn_x2", "float8_e8m0fnu", "float32", "uint8"
_FP8 = (_E4M3, "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_FORMATS = {
    "none": FormatFacts(1, 0, (*_FP8, "int8"), (_F32, _E8M0)),
    "int4": FormatFacts(2, 0, (_U8,), (_F32,)),
    "mxfp8": FormatFacts(1, 32, (_E4M3, "float8_e5m2", _U8), (_E8M0, _U8)),
    "mxfp4": FormatFacts(2, 32, (_E2M1X2, _U8), (_E8M0, _U8)),
    "nvfp4": FormatFacts(2, 16, (_E2M1X2, _U8), (_E4M3, _U8)),
}
_TORCH_NAMES = {name: torch_name for _, name, torch_name, _ in _native.dtypes()}
_SHORT_NAMES = {torch_name: name for name, torch_name in _TORCH_NAMES.items()}

_TILE_ROWS, _TILE_GROUPS = 128, 4  # Of the swizzled layout.
_EXPONENTS_IN_A_WORD = 4
_COLUMN_ALIGNMENT = 4  # Rows. DeepGEMM loads a column of scales with TMA, which needs strides of 16 bytes.


def quantized_layout(
    shape: Sequence[int],
    *,
    format: Format | None = None,
    group: int = 0,
    scale_layout: ScaleLayout = "strided",
    dtype: object = None,
    scale_dtype: object = None,
    per_matrix: bool = False,
) -> QuantizedLayout:
    """The q and scales for an input of this shape, laid out as matrix products take them.

    `dtype` is the type of q, and `scale_dtype` that of the scales: a name such as "e5m2", or a type of PyTorch or
    NumPy. By default they are the format's or the layout's, and otherwise e4m3 and f32. With `per_matrix`, each matrix
    of the last two axes has its scales laid out by themselves, as a grouped product takes them.
    """
    if len(shape) == 0 or any(isinstance(size, float) or size < 0 for size in shape):
        raise _invalid(
            "quantized_layout", f"shape is {list(shape)}; it should be [..., n], with no negative size or float"
        )
    layout = layout_for("quantized_layout", shape, format, group, scale_layout, dtype, scale_dtype, per_matrix)
    if scale_layout == "packed" and not per_matrix and math.prod(shape[:-1]) > math.prod(shape[-2:-1]):
        raise ambiguous_batch("quantized_layout")
    return layout


def ambiguous_batch(op: str) -> Error:
    choices = "set per_matrix for a product of each matrix, or merge the leading axes for one product of all the rows"
    return _invalid(op, f"the input is a batch of matrices and scale_layout is packed; {choices}")


def layout_for(
    op: str,
    shape: Sequence[int],
    format: Format | None,
    group: int,
    scale_layout: ScaleLayout,
    dtype: object,
    scale_dtype: object,
    per_matrix: bool,
) -> QuantizedLayout:
    """The same, with errors that name `op`."""
    facts, leading, n = facts_of(op, format), tuple(shape[:-1]), shape[-1]
    group = _group_of(op, format, facts, group)
    if (multiple := facts.group or facts.per_byte) > 1 and n % multiple != 0:
        raise _invalid(op, f"a row has {n} columns; format={format} needs a multiple of {multiple}")
    q_type = _choose_type(op, "dtype", dtype, facts.q_types)
    scale_type = _choose_type(op, "scale_dtype", scale_dtype, _scale_types(op, format, facts, q_type, scale_layout))
    q = _contiguous(q_type, (*leading, n // facts.per_byte))
    batch = leading[:-1] if per_matrix else ()
    one = _scales(scale_type, leading[len(batch) :], n, group, scale_layout)
    if not batch:
        return QuantizedLayout(q, one)
    strides = dense_strides(batch, one.nbytes // _bytes_of(scale_type))
    return QuantizedLayout(
        q, TensorLayout(one.dtype, batch + one.shape, strides + one.strides, math.prod(batch) * one.nbytes)
    )


def facts_of(op: str, format: Format | None) -> FormatFacts:
    name = "none" if format is None else format
    if name not in _FORMATS:
        raise _invalid(op, f"format is {format!r}; it must be one of {', '.join(_FORMATS)}")
    return _FORMATS[name]


def dense_strides(shape: Sequence[int], innermost: int = 1) -> tuple[int, ...]:
    strides = [innermost] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def round_up(size: int, multiple: int) -> int:
    """In this form, PyTorch can tell that a symbolic result is no less than `size`."""
    return size + -size % multiple


def _divide_up(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


def _invalid(op: str, message: str) -> Error:
    return Error(ErrorKind.invalid_argument, f"{op}: {message}")


def _group_of(op: str, format: Format | None, facts: FormatFacts, group: int) -> int:
    if group is None or isinstance(group, (float, str)):
        raise _invalid(op, f"group is {group!r}; it must be an int")
    if group == 0:
        return facts.group
    if facts.group != 0 and group != facts.group:
        raise _invalid(op, f"group is {group}; with format={format} it must be {facts.group}, or 0")
    if facts.group == 0 and (not 32 <= group <= 2**30 or group & (group - 1) != 0):
        raise _invalid(op, f"group is {group}; it must be a power of two from 32 to 2**30, or 0 for the whole row")
    return group


def _choose_type(op: str, name: str, given: object, accepted: Sequence[str]) -> str:
    if given is None:
        return accepted[0]
    chosen = dtype_name(given)
    chosen = _TORCH_NAMES.get(chosen, chosen)
    if chosen not in accepted:
        names = ", ".join([_SHORT_NAMES[each] for each in accepted])
        raise _invalid(
            op, f"{name} is {_SHORT_NAMES.get(chosen, chosen)}; with these options it must be one of {names}"
        )
    return chosen


def _scale_types(op: str, format: Format | None, facts: FormatFacts, q_type: str, layout: str) -> Sequence[str]:
    types = (_F32,) if q_type == "int8" else facts.scale_types
    if layout == "strided":
        return types
    if layout not in ("swizzled", "packed"):
        raise _invalid(op, f"scale_layout is {layout!r}; it must be one of strided, swizzled, packed")
    if layout == "packed" and _E8M0 in types:
        return ("int32",)
    if layout == "swizzled" and types != (_F32,):
        return [each for each in types if each != _F32]
    holder = "an i8 q" if q_type == "int8" else f"format={format}"
    wanted = "exponents" if layout == "packed" else "scales of one byte"
    raise _invalid(op, f"scale_layout={layout} holds {wanted}, but {holder} has {_SHORT_NAMES[types[0]]} scales")


def _bytes_of(scale_type: str) -> int:
    return 4 if scale_type in (_F32, "int32") else 1


def _contiguous(dtype: str, shape: tuple[int, ...], element_bytes: int = 1) -> TensorLayout:
    return TensorLayout(dtype, shape, dense_strides(shape), math.prod(shape) * element_bytes)


def _scales(dtype: str, leading: tuple[int, ...], n: int, group: int, layout: ScaleLayout) -> TensorLayout:
    groups, element_bytes = _divide_up(n, group) if group else 1, _bytes_of(dtype)
    if layout == "swizzled":
        return _contiguous(dtype, (round_up(math.prod(leading), _TILE_ROWS) * round_up(groups, _TILE_GROUPS),))
    if layout == "strided" and (group == 0 or element_bytes == 1):
        return _contiguous(dtype, (*leading, groups), element_bytes)
    columns = _divide_up(groups, _EXPONENTS_IN_A_WORD) if layout == "packed" else groups
    stride = round_up(math.prod(leading), _COLUMN_ALIGNMENT)
    return TensorLayout(dtype, (*leading, columns), (*dense_strides(leading), stride), columns * stride * element_bytes)
