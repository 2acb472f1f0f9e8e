"""The ops. Inputs come first, then outputs, then the op's options, then how to launch."""

from collections.abc import Sequence
from typing import Literal, Unpack

from rtkernels import _native
from rtkernels._types import Launch, Tensor, choose

ReduceOp = Literal["add", "min", "max"]

_REDUCE_OPS = {"add": 0, "min": 1, "max": 2}

# In the order of the C ABI's numbers: the library's spelling, and that of PyTorch and NumPy.
_SPELLINGS = (
    ("u8", "uint8"),
    ("i8", "int8"),
    ("i16", "int16"),
    ("i32", "int32"),
    ("i64", "int64"),
    ("e4m3", "float8_e4m3fn"),
    ("e5m2", "float8_e5m2"),
    ("e4m3fnuz", "float8_e4m3fnuz"),
    ("e5m2fnuz", "float8_e5m2fnuz"),
    ("f16", "float16"),
    ("bf16", "bfloat16"),
    ("f32", "float32"),
    ("f64", "float64"),
)
_DTYPES = {name: code for code, names in enumerate(_SPELLINGS, 1) for name in names}


def transpose_copy(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst[j, i] = src[i, j], for any type and any non-negative strides, with an optional leading batch dimension."""
    _native.transpose_copy(src, dst, launch)


def transpose_add(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst[j, i] += src[i, j], rounded once, for f16, bf16, f32 and f64."""
    _native.transpose_add(src, dst, launch)


def transpose_quantize(
    src: Tensor,
    q: Tensor | None,
    q_t: Tensor | None,
    *,
    inv_scale: Tensor | None = None,
    amax: Tensor | None = None,
    **launch: Unpack[Launch],
) -> None:
    """q = fp8(src * inv_scale), and q_t its transpose, from one read. max |src| is folded into `amax`."""
    _native.transpose_quantize(src, q, q_t, inv_scale, amax, launch)


def hadamard(
    x: Tensor,
    out: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    post: Sequence[Tensor] = (),
    scale: float = 0.0,
    **launch: Unpack[Launch],
) -> None:
    """out = H(x * pre * scale) * post, over each run of `width` columns. `out` may be `x`.

    `pre` and `post` each hold up to two vectors, with a factor for every column. A `scale` of 0 is 1 / sqrt(width).
    """
    _native.hadamard(x, out, width, pre, post, scale, launch)


def hadamard_quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    width: int,
    pre: Sequence[Tensor] = (),
    scale: float = 0.0,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """Rotates as `hadamard` does, and quantises as `quantize` does, in one launch."""
    _native.hadamard_quantize(x, q, scales, width, pre, scale, group, amax_floor, bool(pow2), launch)


def quantize(
    x: Tensor,
    q: Tensor,
    scales: Tensor,
    *,
    group: int = 0,
    amax_floor: float = 0.0,
    pow2: bool = False,
    **launch: Unpack[Launch],
) -> None:
    """q * scales is x, to the precision of q's fp8 type.

    `group` columns share a scale (0: the whole row), and their largest magnitude counts as at least `amax_floor`.
    With `pow2`, scales are rounded up to powers of two.
    """
    _native.quantize(x, q, scales, group, amax_floor, bool(pow2), launch)


def copy(src: Tensor, dst: Tensor, **launch: Unpack[Launch]) -> None:
    """dst = src, for up to five axes with any non-negative strides."""
    _native.copy(src, dst, launch)


def reduce_into(src: Tensor, dst: Tensor, op: ReduceOp, **launch: Unpack[Launch]) -> None:
    """dst = op(dst, src), for f16, bf16, f32 and i32."""
    _native.reduce_into(src, dst, choose("reduce_into: op", op, _REDUCE_OPS), launch)


def grouped_transpose(
    table: Tensor, *, dtype: object, workspace: Tensor | None = None, **launch: Unpack[Launch]
) -> None:
    """Transposes every matrix of a table on the device, in one launch.

    `table` is i64 of shape [count, 6]. A row holds the source's address, the destination's, m, n, and the two row
    strides in elements. `dtype` is that of the matrices: a name such as "bf16", or a type of PyTorch or NumPy.
    """
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    _native.grouped_transpose(table, choose("grouped_transpose: dtype", name, _DTYPES), workspace, launch)
