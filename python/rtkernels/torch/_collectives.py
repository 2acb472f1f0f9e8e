"""A communicator from a torch.distributed group, and the all-reduces as operators."""

import contextlib
from typing import Unpack

import torch
import torch.distributed
from torch import Tensor

from rtkernels._communicator import DEFAULT_EPS, Algorithm, Communicator, NcclUse
from rtkernels.torch._defaults import require_eps
from rtkernels.torch._launch import TracedLaunch, pack
from rtkernels.torch._library import operators


def communicator(
    group: "torch.distributed.ProcessGroup | None" = None,
    *,
    capacity: int,
    device: object = None,
    timeout_seconds: float = 0.0,
    nccl: NcclUse = "on_demand",
) -> Communicator:
    """Collective. The group, of any backend, carries only the set-up. `device` defaults to the current GPU, if any."""
    rank, world = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
    place = torch.device(device if device is not None else "cuda" if torch.cuda.is_available() else "cpu")
    if place.type == "cuda" and place.index is None:
        place = torch.device("cuda", torch.cuda.current_device())
    carrier = "cpu" if place.type == "cpu" or "gloo" in torch.distributed.get_backend(group) else place

    def all_gather(mine: bytes) -> list[bytes]:
        # At a reset, the current stream may hold a call that never ends.
        with contextlib.nullcontext() if carrier == "cpu" else torch.cuda.stream(torch.cuda.Stream(place)):
            sent = torch.tensor(list(mine), dtype=torch.uint8, device=carrier)
            received = [torch.empty_like(sent) for _ in range(world)]
            torch.distributed.all_gather(received, sent, group)
            return [bytes(part.tolist()) for part in received]

    return Communicator(
        rank=rank,
        world=world,
        capacity=capacity,
        device=place,
        all_gather=all_gather,
        timeout_seconds=timeout_seconds,
        nccl=nccl,
    )


def all_reduce(
    communicator: Communicator,
    x: Tensor,
    out: Tensor,
    *,
    algorithm: Algorithm = "automatic",
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.all_reduce`."""
    operators.all_reduce(communicator._key, x, out, algorithm, pack(**launch))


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
    **launch: Unpack[TracedLaunch],
) -> None:
    """See `rtkernels.all_reduce_rmsnorm`."""
    operators.all_reduce_rmsnorm(
        communicator._key,
        x,
        residual,
        weight,
        out,
        require_eps("all_reduce_rmsnorm", eps),
        q,
        scales,
        algorithm,
        pack(**launch),
    )
