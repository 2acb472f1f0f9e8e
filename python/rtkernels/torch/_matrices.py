"""Carries a Hadamard matrix through an operator's schema, as its name."""

import functools

from rtkernels import _matrix
from rtkernels._matrix import HadamardMatrix

# This stands in for a name in the backward pass of a rotation that was given no matrix. In a compiled graph the width
# may be a symbol, so which matrix is its default is known only when the graph runs.
_TRANSPOSED_DEFAULT = "default.T"

# This lets a compiled function use `matrix.T`, `for_width` and `parse`. It is the mark that
# `torch.compiler.assume_constant_result` sets, but calling that would import the whole compiler, which takes seconds.
for _function in (_matrix.canonical_name, _matrix.default_name, _matrix.transposed_name):
    vars(_function)["_dynamo_marked_constant"] = True


def name_if_given(op: str, matrix: HadamardMatrix | None) -> tuple[str, ...]:
    """An operator's `matrix` argument, or nothing, because the dispatcher converts each argument that is given."""
    if matrix is None:
        return ()
    if not isinstance(matrix, HadamardMatrix):
        raise TypeError(f"{op}: matrix is a {type(matrix).__name__}; it must be an rtkernels.HadamardMatrix")
    return (matrix.name,)


def name_of_transpose(name: str | None = None) -> str | None:
    """The `matrix` argument of the rotation that is the adjoint of one with this argument."""
    if name is None:
        return _TRANSPOSED_DEFAULT
    return None if name == _TRANSPOSED_DEFAULT else _matrix.transposed_name(name)


@functools.lru_cache(maxsize=1024)
def matrix_named(name: str, width: int | None) -> HadamardMatrix | None:
    """The matrix that an operator's argument stands for. A power of two needs none to be transposed."""
    if name != _TRANSPOSED_DEFAULT:
        return HadamardMatrix.parse(name)
    default = HadamardMatrix.for_width(width or 1)
    return None if default.order == 1 else default.T
