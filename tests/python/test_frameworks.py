"""NumPy and older producers of DLPack; PyTorch's streams and graphs."""

import ctypes
import sys
import types
import weakref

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


def test_tensors_of_frameworks_on_different_streams_are_refused(cuda):
    cupy = pytest.importorskip("cupy")
    src, dst, stream = cupy.ones((4, 4), "f"), torch.zeros(4, 4), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for tensors in [(src, dst), (dst, src)]:
            with pytest.raises(rtkernels.Error, match="current streams differ"):
                rtkernels.copy(*tensors)
        with cupy.cuda.ExternalStream(stream.cuda_stream):
            rtkernels.copy(src, dst)
        assert dst.sum() == 16


def test_an_input_with_no_stream_follows_the_outputs_and_is_kept_until_it_has_been_read(cuda):
    values, dst, stream = torch.ones(4, 4), torch.zeros(4, 4), torch.cuda.Stream()
    rtkernels.copy(values, dst)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        dst.zero_()
        kept = weakref.ref(src := OldProducer(values))
        rtkernels.copy(src, dst)
        del src
        assert kept() is not None
        assert dst.sum() == 16
        rtkernels.copy(OldProducer(values), dst)
        assert kept() is None


def test_managed_memory_is_on_the_gpu_that_its_array_names(cpu):
    class Managed:
        """Its capsule says what CuPy's does: managed memory, of device 0."""

        device = types.SimpleNamespace(id=3)

        def __dlpack_device__(self):
            return 13, 0

        def __dlpack__(self, **options):
            capsule = numpy.ones(4, "f").__dlpack__()
            get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
                ("PyCapsule_GetPointer", ctypes.pythonapi)
            )
            ctypes.c_int.from_address(get(capsule, b"dltensor") + 8).value = 13
            return capsule

    with pytest.raises(rtkernels.Error, match="src is on cuda:3"):
        rtkernels.copy(Managed(), numpy.ones(4, "f"))


READS_EARLY = r"""
extern "C" __global__ void read_early(const uint4* weights, uint4* seen, int count) {
  for (int at = count - 1 - blockIdx.x * blockDim.x - threadIdx.x; at >= 0; at -= gridDim.x * blockDim.x)
    seen[at] = __ldcg(weights + at);
  asm volatile("griddepcontrol.wait;" ::: "memory");
}"""


@pytest.mark.parametrize("op", ["dequantize", "hadamard", "copy"])
def test_another_librarys_dependent_launch_reads_no_stale_weights(cuda, op):
    cupy, driver = pytest.importorskip("cupy"), pytest.importorskip("cuda.bindings.driver")
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no dependent launch")
    x = random(1024, 4096)
    q, scales, weights, seen = x.to(torch.float8_e4m3fn), torch.ones(1024), torch.empty_like(x), torch.empty_like(x)
    write = {
        "dequantize": lambda: rtkernels.dequantize(q, scales, weights, max_sms=16),
        "hadamard": lambda: rtkernels.hadamard(x, weights, width=64, max_sms=16),
        "copy": lambda: rtkernels.copy(x, weights, max_sms=16),
    }[op]
    kernel, attribute, config = (
        cupy.RawKernel(READS_EARLY, "read_early"),
        driver.CUlaunchAttribute(),
        driver.CUlaunchConfig(),
    )
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY, config.blockDimZ = (
        64,
        1,
        1,
        256,
        1,
        1,
    )
    config.attrs, config.numAttrs = [attribute], 1
    arguments = (weights.data_ptr(), seen.data_ptr(), x.nbytes // 16), (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        config.hStream = driver.CUstream(stream.cuda_stream)
        for _ in range(3):
            torch.cuda._sleep(BUSY_CYCLES)
            weights.zero_()
            write()
            assert driver.cuLaunchKernelEx(config, kernel.kernel.ptr, arguments, 0) == (driver.CUresult.CUDA_SUCCESS,)
            assert_same_bytes(seen, weights)
