"""The values that cross the package's surface."""

import dataclasses
import enum
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypedDict


class Tensor(Protocol):
    """Anything that speaks DLPack: a tensor of PyTorch, CuPy, NumPy and others."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class ErrorKind(enum.Enum):
    invalid_argument = 1
    unavailable = 2
    compile = 3
    device = 4
    io = 5
    out_of_memory = 6
    internal = 7
    frozen = 8
    cancelled = 9
    timeout = 10


class Error(RuntimeError):
    """Its message names the op, the argument, the value, and what would be accepted."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        self.args = (kind, message)  # PyTorch's compiler cannot trace a call of the base class.
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Triton's names and meanings. A field left at zero is chosen for the caller. It changes speed, never results."""

    block_m: int = 0
    block_n: int = 0
    num_warps: int = 0
    num_stages: int = 0
    num_ctas: int = 0
    tma: int = 0


class Launch(TypedDict, total=False):
    """The keywords that every op takes after its own."""

    stream: Any
    """A stream of PyTorch or CuPy, or a raw handle. By default, the current stream of the first tensor's framework."""
    config: Config | None
    max_sms: int
    """Occupy at most this many multiprocessors, or CPU threads."""
    pdl: bool
    """Programmatic dependent launch, on devices that have it."""


def choose(what: str, name: str, codes: Mapping[str, int]) -> int:
    """The C ABI's number for a name."""
    if name not in codes:
        raise Error(ErrorKind.invalid_argument, f"{what} is {name!r}; it must be one of {', '.join(codes)}")
    return codes[name]


def one_problem(call: str, problem: object) -> str:
    if not isinstance(problem, str):
        raise TypeError(
            f"{call}: problem is a {type(problem).__name__}; it takes one line of text, so call it for each"
        )
    return problem


def listed(call: str, what: str, texts: str | Iterable[str]) -> list[str]:
    given = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    for text in given:
        if not isinstance(text, str):
            hint = "; read_manifest gives a file's lines" if isinstance(text, os.PathLike) else ""
            raise TypeError(f"{call}: {what} has a {type(text).__name__}; it takes a str, or a list of them{hint}")
    return given
