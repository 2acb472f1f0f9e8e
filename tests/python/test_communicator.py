"""Ranks as processes of a gloo group, and as threads with an exchange of their own."""

import concurrent.futures
import datetime
import gc
import threading
import time
import weakref

import pytest
import torch

import oracle
import rtkernels
import rtkernels.torch
from oracle import FP8, assert_same_bytes, random

WORLD = 2


def run_rank(rank, device, meeting_place):
    minute = datetime.timedelta(minutes=1)
    torch.distributed.init_process_group("gloo", meeting_place, minute, WORLD, rank)
    torch.manual_seed(0)
    parts, residual, weight = random(WORLD, 4, 256), random(4, 256), random(256)
    total = parts.float().sum(0).bfloat16()
    h = (total + residual).float()
    normed = h * (h.square().mean(1, keepdim=True) + 1e-5).rsqrt() * weight
    x, residual, weight = parts[rank].to(device), residual.to(device), weight.to(device)
    out, q, scales = torch.empty_like(x), torch.empty_like(x, dtype=FP8), torch.empty(4, 1, device=device)

    with rtkernels.torch.communicator(capacity=x.nbytes, device=device) as communicator:
        assert (communicator.rank, communicator.world) == (rank, WORLD)
        for algorithm in ("one_shot", "two_shot"):
            rtkernels.all_reduce(communicator, x, out.zero_(), algorithm=algorithm)
            assert_same_bytes(out, total)
        communicator.reset()
        rtkernels.torch.all_reduce_rmsnorm(communicator, x, residual, weight, out, eps=1e-5, q=q, scales=scales)
        assert_same_bytes(residual, h.bfloat16())
        torch.testing.assert_close(out.cpu(), normed.bfloat16())
        assert_same_bytes(q, oracle.quantize(out)[0])
        communicator.check()
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_two_processes_of_a_gloo_group(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = torch.multiprocessing.spawn(run_rank, (device, f"file://{tmp_path}/meeting"), WORLD, join=False)
    while not ranks.join():
        pass
    assert [process.exitcode for process in ranks.processes] == [0] * WORLD


def reduce_while_compiling(rank, device, meeting_place):
    """Only rank 0 compiles and loads, so the other is often in its kernel and waiting."""
    torch.distributed.init_process_group("gloo", meeting_place, datetime.timedelta(minutes=1), WORLD, rank)
    x = torch.ones(16, 4096, dtype=torch.bfloat16, device=device)
    out = torch.empty_like(x)
    with rtkernels.torch.communicator(capacity=x.nbytes, device=device) as communicator:
        for step in range(400):
            rtkernels.all_reduce(communicator, x, out)
            if rank == 0:
                rtkernels.torch.functional.quantize(x[: 1 + step % 16, : 1024 * (1 + step // 100)])
            time.sleep(0.01)
        communicator.check()
        assert (out == WORLD).all() and (rank != 0 or rtkernels.stats().loads > 8)
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_compiling_in_the_background_does_not_time_out_an_all_reduce(device, tmp_path, monkeypatch):
    if device == "cpu":
        pytest.skip("only kernels for a GPU compile in the background")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("RTK_BACKGROUND_COMPILE", "1")
    monkeypatch.setenv("RTK_CACHE_DIR", str(tmp_path / "cache"))
    torch.multiprocessing.spawn(reduce_while_compiling, (device, f"file://{tmp_path}/meeting"), WORLD)


def two_threads(timeout_seconds):
    slots, barrier = [b""] * WORLD, threading.Barrier(WORLD, timeout=60)

    def join(rank):
        def all_gather(mine):
            slots[rank] = mine
            barrier.wait()
            everyone = list(slots)
            barrier.wait()
            return everyone

        return rtkernels.Communicator(
            rank=rank, world=WORLD, capacity=4096, device="cpu", all_gather=all_gather, timeout_seconds=timeout_seconds
        )

    with concurrent.futures.ThreadPoolExecutor(WORLD) as pool:
        return list(pool.map(join, range(WORLD)))


def test_two_threads_and_a_timeout(cpu):
    first, _absent = two_threads(timeout_seconds=0.05)
    assert first.path(16) == "one_shot"
    with pytest.raises(rtkernels.Error) as raised:
        rtkernels.all_reduce(first, random(64), random(64))
        first.check()
    assert raised.value.kind is rtkernels.ErrorKind.timeout


@pytest.mark.parametrize(
    ("all_gather", "message"), [(lambda mine: 1 / 0, "ZeroDivision"), (lambda mine: [mine], "2 ranks")]
)
def test_a_broken_exchange_is_reported(device, all_gather, message):
    with pytest.raises(rtkernels.Error, match=message):
        rtkernels.Communicator(rank=0, world=WORLD, capacity=4096, device=device, all_gather=all_gather)


def test_another_thread_may_abort_a_wait(cpu):
    first, _absent = two_threads(timeout_seconds=60)
    threading.Timer(0.1, first.abort).start()
    with pytest.raises(rtkernels.Error) as raised:
        rtkernels.all_reduce(first, random(64), random(64))
    assert raised.value.kind is rtkernels.ErrorKind.cancelled


def test_an_unknown_algorithm_is_refused(cpu):
    alone = rtkernels.Communicator(rank=0, world=1, capacity=4096, device=cpu)
    with pytest.raises(rtkernels.Error, match=r"algorithm is 'ring'.*automatic, one_shot, two_shot"):
        rtkernels.all_reduce(alone, random(64), random(64), algorithm="ring")


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_an_interruption_of_the_exchange_comes_through(device, interruption):
    def all_gather(mine):
        raise interruption

    with pytest.raises(interruption):
        rtkernels.Communicator(rank=0, world=WORLD, capacity=4096, device=device, all_gather=all_gather)


def test_a_communicator_whose_exchange_refers_to_it_is_collected(device):
    class Owner:
        def __init__(self):
            self.communicator = rtkernels.Communicator(
                rank=0, world=1, capacity=4096, device=device, all_gather=self.all_gather
            )

        def all_gather(self, mine):
            return [mine]

    communicator = weakref.ref(Owner().communicator)
    gc.collect()
    assert communicator() is None


def test_a_closed_communicator_is_refused(device):
    with rtkernels.Communicator(rank=0, world=1, capacity=4096, device=device) as alone:
        alone.check()
    with pytest.raises(rtkernels.Error, match="closed"):
        rtkernels.all_reduce(alone, random(64), random(64))
