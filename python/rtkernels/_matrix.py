"""The matrix of signs that a rotation mixes with. docs/rotations.md defines the transform and the default matrices."""

import array
import functools
import operator
import sys
import zlib
from collections.abc import Sequence
from typing import Any, Self

from rtkernels import _native
from rtkernels._types import Error, ErrorKind, Tensor

_MOST_ROWS = 256


class HadamardMatrix:
    """K by K entries of 1 or -1, with orthogonal rows and K at most 256. It fits widths of K times a power of two.

    `signs` is nested lists or tuples, or a tensor in host memory of any integer or floating type. They are copied, and
    a matrix never changes. Matrices with equal signs are equal, and share their kernels.
    """

    # The name is the whole state, so pickle needs no help, and torch.compile guards on it. The extension reads it too.
    _matrix_name: str

    def __init__(self, signs: Sequence[Sequence[float]] | Tensor) -> None:
        # DLPack cannot carry all of NumPy's types and byte orders, and the library takes no negative strides.
        numpy = sys.modules.get("numpy")
        if numpy is not None and isinstance(signs, numpy.ndarray) and signs.ndim == 2:
            self._matrix_name = _name_of_rows(numpy.asarray(signs))
        elif hasattr(signs, "__dlpack__"):
            self._matrix_name = _native.matrix_from_tensor(signs)
        elif isinstance(signs, list | tuple):
            self._matrix_name = _name_of_rows(signs)
        else:
            raise _invalid(f"signs is a {type(signs).__name__}; it must be nested lists, or a tensor in host memory")

    @classmethod
    def factor(cls, dense: Any) -> tuple[Any, Self]:
        """Takes apart a checkpoint's dense rotation, the W of `x @ W`, into `pre` and the smallest matrix.

        `dense` is a tensor of PyTorch or NumPy, and `pre` comes back as one of the same kind, in f32. Rotating with the
        two at W's width is that product, scaled to keep lengths.
        """
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch is not None and isinstance(dense, torch.Tensor):
            pre = torch.empty(dense.shape[:1], dtype=torch.float32, device="cpu")
            name = _native.matrix_factor(dense.detach().cpu(), pre)
            return pre.to(dense.device), cls._named(name)
        if numpy is None or not isinstance(dense, numpy.ndarray):
            raise _invalid(f"dense is a {type(dense).__name__}; it must be a tensor of PyTorch or NumPy")
        pre = numpy.empty(dense.shape[:1], numpy.float32)
        return pre, cls._named(_native.matrix_factor(numpy.ascontiguousarray(dense), pre))

    @classmethod
    def for_width(cls, width: int) -> Self:
        """The one that a rotation of this width takes by default. For a power of two that is [[1]]."""
        return cls._named(default_name(operator.index(width)))

    @classmethod
    def parse(cls, name: str) -> Self:
        """The matrix that has this `name`."""
        if not isinstance(name, str):
            raise TypeError(f"HadamardMatrix.parse: name is a {type(name).__name__}; it must be a str")
        return cls._named(canonical_name(name))

    @classmethod
    def _named(cls, name: str) -> Self:
        matrix = object.__new__(cls)
        matrix._matrix_name = name
        return matrix

    @property
    def name(self) -> str:
        """As it follows `matrix=` in problem text. It spells the signs out, so it means the same in any process."""
        return self._matrix_name

    @property
    def order(self) -> int:
        """K, the number of rows."""
        return int(self._matrix_name.split(":")[0])

    @property
    def signs(self) -> list[list[int]]:
        """The rows, as new lists."""
        return _native.matrix_signs(self._matrix_name)

    @property
    def T(self) -> Self:
        """The transpose. Rotating with it undoes a rotation with this matrix."""
        return self._named(transposed_name(self._matrix_name))

    def __eq__(self, other: object) -> bool:
        return self._matrix_name == other._matrix_name if isinstance(other, HadamardMatrix) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._matrix_name)

    def __repr__(self) -> str:
        return f"<HadamardMatrix of order {self.order}, checksum {zlib.crc32(self._matrix_name.encode()):08x}>"


_remembered_default = functools.cache(_native.matrix_for_width)
_remembered_transpose = functools.cache(_native.matrix_transposed)


# torch.compile cannot trace the extension, so rtkernels.torch has it run these three plain functions as it traces.
def default_name(width: int) -> str:
    if width.bit_length() > 63:
        raise TypeError(f"HadamardMatrix.for_width: width is {width}; it must be an int of 64 bits")
    return _remembered_default(width)


def canonical_name(name: str) -> str:
    return _native.matrix_parse(name)


def transposed_name(name: str) -> str:
    return _remembered_transpose(name)


def _invalid(message: str) -> Error:
    return Error(ErrorKind.invalid_argument, f"HadamardMatrix: {message}")


def _name_of_rows(rows: Any) -> str:
    for at, row in enumerate(rows):
        if not isinstance(row, list | tuple) and getattr(row, "ndim", 0) != 1:
            raise _invalid(f"row {at} is a {type(row).__name__}; it must be a list of numbers")
        if len(row) != len(rows[0]):
            raise _invalid(f"the matrix is not square: row {at} has {len(row)} entries, but row 0 has {len(rows[0])}")
    # The library checks the shape too, but a layer's whole rotation, given by mistake, would take long to convert.
    shape = len(rows), len(rows[0]) if len(rows) else 0
    if shape[0] != shape[1]:
        raise _invalid(f"the matrix is not square: it has shape {list(shape)}")
    if not 1 <= len(rows) <= _MOST_ROWS:
        raise _invalid(f"the matrix has {len(rows)} rows; it should have from 1 to {_MOST_ROWS}")
    entries = array.array("d")
    for at, row in enumerate(rows):
        for column, entry in enumerate(row.tolist() if hasattr(row, "tolist") else row):
            try:
                entries.append(entry)
            except (TypeError, ValueError, OverflowError):
                where = f"in row {at}, column {column}"
                raise _invalid(f"the matrix has {entry!r:.40} {where}; every entry should be exactly 1 or -1") from None
    return _native.matrix_from_entries(entries, len(rows))
