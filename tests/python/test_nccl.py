"""Communicators whose graphs outlive them or whose peers never come, with NCCL over loopback on one GPU."""

import concurrent.futures
import datetime
import gc
import logging
import os
import threading
import time

import pytest
import torch

import rtkernels
import rtkernels.torch


def captured(work):
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def closes_under_a_graph(rank, join):
    communicator, x, out = join(), torch.ones(4096, device="cuda"), torch.empty(4096, device="cuda")
    graph = captured(lambda: rtkernels.all_reduce(communicator, x, out))
    communicator.close()
    x.fill_(3)
    graph.replay()
    assert out.tolist() == [6] * 4096
    kept = join()
    return kept, captured(lambda: rtkernels.all_reduce(kept, x, out)), x, out  # These live until the process ends.


def times_out(rank, join):
    communicator, x = join(timeout_seconds=1), torch.ones(4096, device="cuda")
    if rank == 0:
        rtkernels.all_reduce(communicator, x, x)
        assert x.isnan().all()
        with pytest.raises(rtkernels.Error, match="1 s for its peers in NCCL"):
            communicator.check()
    communicator.reset()
    rtkernels.all_reduce(communicator, x.fill_(1), x)
    assert x.tolist() == [2] * 4096


def is_aborted(rank, join):
    communicator, x = join(timeout_seconds=1000), torch.ones(4096, device="cuda")
    if rank == 0:
        rtkernels.all_reduce(communicator, x, x)
        communicator.abort()
        assert x.isnan().all()
    torch.distributed.barrier()


def times_out_in_a_replay(rank, join):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("rtkernels").addHandler(handler)
    communicator, x, out = join(timeout_seconds=1), torch.ones(4096, device="cuda"), torch.empty(4096, device="cuda")
    graph = captured(lambda: rtkernels.all_reduce(communicator, x, out))
    if rank == 0:
        graph.replay()
        assert out.isnan().all()
        time.sleep(0.2)
        assert len(lines) == 1 and "its peers in NCCL" in lines[0]
    communicator.reset()
    rtkernels.all_reduce(communicator, x, out)
    assert out.tolist() == [2] * 4096
    graph.replay()
    assert out.isnan().all()
    with pytest.raises(rtkernels.Error, match="from before the last reset"):
        communicator.check()
    torch.distributed.barrier()


def run_rank(rank, case, meeting_place):
    # NCCL takes two ranks on one GPU only if they seem to be on two hosts.
    os.environ |= {
        "NCCL_HOSTID": f"rank{rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",
        "NCCL_IB_DISABLE": "1",
    }
    torch.distributed.init_process_group("gloo", meeting_place, datetime.timedelta(minutes=1), 2, rank)
    run_rank.kept = case(rank, lambda **options: rtkernels.torch.communicator(capacity=0, nccl="always", **options))


@pytest.mark.parametrize("case", [closes_under_a_graph, times_out, is_aborted, times_out_in_a_replay])
def test_two_processes_end(cuda, case, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = torch.multiprocessing.spawn(run_rank, (case, f"file://{tmp_path}/meeting"), 2, join=False)
    deadline = time.monotonic() + 60
    try:
        while not ranks.join(1):
            assert time.monotonic() < deadline, "a rank hangs"
    finally:
        for process in ranks.processes:
            process.kill()


def test_a_graph_keeps_the_buffers_of_a_communicator_that_was_collected(cuda):
    def free_megabytes():
        return torch.cuda.mem_get_info()[0] >> 20

    x, out = torch.ones(4096), torch.empty(4096)
    communicators = [rtkernels.Communicator(rank=0, world=1, capacity=1 << 28, device=cuda)]
    graph = captured(lambda: rtkernels.all_reduce(communicators[0], x, out))
    communicators.clear()
    gc.collect()
    x.fill_(5)
    graph.replay()
    assert out.tolist() == [5] * 4096
    before, deadline = free_megabytes(), time.monotonic() + 10
    del graph
    while free_megabytes() < before + 1024:
        assert time.monotonic() < deadline, "the buffers are never freed"


def test_a_thread_that_closes_its_rank_lets_its_peer_make_the_last_call(cuda):
    barrier, parts = threading.Barrier(2), [b"", b""]
    streams, tensors = [torch.cuda.Stream() for _ in range(2)], [torch.ones(64) for _ in range(2)]
    for stream, tensor in zip(streams, tensors, strict=True):
        with torch.cuda.stream(stream):
            tensor.mul_(1)
        torch.cuda.synchronize()

    def run(rank):
        def all_gather(mine):
            parts[rank] = mine
            barrier.wait()
            gathered = list(parts)
            barrier.wait()
            return gathered

        options = {"capacity": 4096, "device": "cuda:0", "all_gather": all_gather, "timeout_seconds": 5}
        with rtkernels.Communicator(rank=rank, world=2, **options) as communicator:
            time.sleep(0.2 * rank)
            rtkernels.all_reduce(communicator, tensors[rank], tensors[rank], stream=streams[rank])

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    assert [tensor.tolist() for tensor in tensors] == [[2] * 64] * 2
