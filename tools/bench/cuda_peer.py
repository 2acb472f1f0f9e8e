"""Launches two_launch.cu through CuPy, on PyTorch's current stream."""

import functools
from pathlib import Path

import cupy
import numpy
import torch

THREADS = 256


@functools.cache
def _kernel(name: str) -> cupy.RawKernel:
    return cupy.RawKernel(Path(__file__).with_name("two_launch.cu").read_text(), name, options=("--std=c++17",))


def _launch(name: str, *tensors: torch.Tensor) -> None:
    rows, quads = tensors[0].shape[0], tensors[0].shape[1] // 4
    arguments = (*(numpy.uint64(tensor.data_ptr()) for tensor in tensors), numpy.int32(quads))
    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        _kernel(name)((-(-quads // THREADS), rows), (THREADS,), arguments)


def quantize(x: torch.Tensor, q: torch.Tensor, scales: torch.Tensor, s: torch.Tensor, r: torch.Tensor) -> None:
    amax = torch.zeros_like(scales)
    _launch("find_amax", x, s, r, amax)
    _launch("write_fp8", x, s, r, amax, q, scales)


def rotate(x: torch.Tensor, out: torch.Tensor, s: torch.Tensor, r: torch.Tensor) -> None:
    _launch("rotate_then_scale", x, s, r, out)
