"""NumPy and older producers of DLPack; PyTorch's streams and graphs."""

import sys

import numpy
import pytest
import torch

import rtkernels
from oracle import assert_same_bytes, random

BUSY_CYCLES = 50_000_000


class OldProducer:
    """Speaks DLPack as it was before version 1."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_numpy_is_neither_copied_nor_kept(cpu):
    src, dst = numpy.arange(12, dtype=numpy.float32).reshape(3, 4), numpy.zeros((4, 3), numpy.float32)
    references = sys.getrefcount(dst)
    rtkernels.transpose_copy(src, dst)
    assert (dst == src.T).all()
    assert sys.getrefcount(dst) == references


def test_a_read_only_array_is_an_input_but_no_output(cpu):
    fixed, free = numpy.ones((4, 4), numpy.float32), torch.zeros(4, 4)
    fixed.flags.writeable = False
    rtkernels.transpose_copy(fixed, free)
    assert free.sum() == 16
    with pytest.raises(rtkernels.Error, match="dst is written, but this ndarray is read-only"):
        rtkernels.transpose_copy(free * 2, fixed)
    assert fixed.sum() == 16


def test_a_producer_from_before_dlpack_1(device):
    src, dst = random(67, 130), random(130, 67)
    rtkernels.transpose_copy(OldProducer(src), OldProducer(dst))
    assert_same_bytes(dst, src.T)


def test_a_parameter_is_taken_and_not_kept(device):
    src, dst = torch.nn.Parameter(random(67, 130)), random(130, 67)
    owners = dst._use_count()
    rtkernels.transpose_copy(src, dst)
    assert dst._use_count() == owners
    assert_same_bytes(dst, src.detach().T)


@pytest.mark.parametrize("named", [False, True])
def test_a_side_stream(cuda, named):
    src, dst, side = torch.zeros(64, 128), torch.zeros(128, 64), torch.cuda.Stream()
    rtkernels.transpose_copy(src, dst)
    src.fill_(0)  # Loads that kernel now: loading one may wait for the device.
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        src.fill_(1)
        if not named:
            rtkernels.transpose_copy(src, dst)
    if named:
        rtkernels.transpose_copy(src, dst, stream=side)
    torch.cuda.synchronize()
    assert dst.min() == 1


def test_a_cuda_graph(cuda):
    src, dst, graph = torch.ones(64, 128), torch.zeros(128, 64), torch.cuda.CUDAGraph()
    rtkernels.transpose_add(src, dst)
    with torch.cuda.graph(graph):
        rtkernels.transpose_add(src, dst)
    graph.replay()
    graph.replay()
    assert dst.unique().tolist() == [3]
