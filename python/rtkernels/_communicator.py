"""Low-latency all-reduce for tensor parallelism."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Literal, Self, Unpack

from rtkernels import _native
from rtkernels._frameworks import device_text
from rtkernels._types import Error, ErrorKind, Launch, Tensor, choose

Algorithm = Literal["automatic", "one_shot", "two_shot"]
NcclUse = Literal["on_demand", "at_creation", "always", "never"]

DEFAULT_EPS = 1e-6
_ALL_REDUCE = _native.find("all_reduce")
_ALL_REDUCE_RMSNORM = _native.find("all_reduce_rmsnorm")
_NCCL_USES = {"on_demand": 0, "at_creation": 1, "always": 2, "never": 3}
_PATHS = {1: "one_shot", 2: "two_shot", 3: "nccl"}

# A traced graph holds only numbers and tensors, so it names a communicator by its key.
_keys = itertools.count()
_by_key: "weakref.WeakValueDictionary[int, Communicator]" = weakref.WeakValueDictionary()


class Communicator:
    """One rank. Every rank makes the same calls in the same order, one at a time.

    Making one is collective: if it fails on one rank, it raises on all. `capacity` is the largest payload in bytes
    that is not to go through NCCL. `all_gather` takes this rank's bytes and returns every rank's, in rank order.
    `buffers` holds the address of every rank's memory, if the caller has mapped it.
    """

    def __init__(
        self,
        *,
        rank: int,
        world: int,
        capacity: int,
        device: object,
        all_gather: Callable[[bytes], Sequence[bytes]] | None = None,
        buffers: Sequence[int] = (),
        timeout_seconds: float = 0.0,
        nccl: NcclUse = "on_demand",
    ) -> None:
        use = choose("Communicator: nccl", nccl, _NCCL_USES)
        self._rank: _native.Rank | None = _native.Rank(
            rank, world, capacity, device_text(device), all_gather, buffers, timeout_seconds, use
        )
        self.rank = rank
        self.world = world
        self._key = next(_keys)
        _by_key[self._key] = self

    @staticmethod
    def buffer_bytes(world: int, capacity: int) -> int:
        """The size of each of `buffers`, which are aligned to 256."""
        return _native.buffer_bytes(world, capacity)

    def path(self, payload_bytes: int) -> str:
        """The way that a payload goes, on every rank: "one_shot", "two_shot" or "nccl"."""
        return _PATHS[self._open().path(payload_bytes)]

    def check(self) -> None:
        """Raises if a call has timed out, the ranks' calls have differed, or this rank was aborted, until a `reset`.

        It does not wait for the device.
        """
        self._open().check()

    def abort(self) -> None:
        """Ends this rank's waits for its peers, with an error of kind `cancelled`. Any thread may call it."""
        self._open().abort()

    def reset(self) -> None:
        """Collective. Makes the communicator usable again, with the same addresses.

        Captured graphs stay valid, except for those with NCCL's calls if the ranks had made different numbers of them.
        """
        self._open().reset()

    def close(self) -> None:
        """Releases the buffers now, rather than when the object is collected."""
        self._rank = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> _native.Rank:
        if self._rank is None:
            raise Error(ErrorKind.invalid_argument, "the communicator is closed")
        return self._rank


def from_key(key: int) -> Communicator:
    communicator = _by_key.get(key)
    if communicator is None:
        raise Error(ErrorKind.invalid_argument, "the communicator that this graph was traced with no longer exists")
    return communicator


def all_reduce(
    communicator: Communicator, x: Tensor, out: Tensor, *, algorithm: Algorithm = "automatic", **launch: Unpack[Launch]
) -> None:
    """out = the sum of every rank's x, in f32 in rank order and rounded once. `out` may be `x`."""
    _native.call(_ALL_REDUCE, (communicator._open(), x, out), launch, algorithm)


def all_reduce_rmsnorm(
    communicator: Communicator,
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    out: Tensor,
    *,
    eps: float = DEFAULT_EPS,
    q: Tensor | None = None,
    scales: Tensor | None = None,
    algorithm: Algorithm = "automatic",
    **launch: Unpack[Launch],
) -> None:
    """residual += the sum of every rank's x; out = RMSNorm(residual) * weight, also quantised per row into `q`."""
    arguments = (communicator._open(), x, residual, weight, out, eps, q, scales)
    _native.call(_ALL_REDUCE_RMSNORM, arguments, launch, algorithm)
