"""JAX, CuPy and producers with DLPack's C exchange API: what may be written, and on which stream."""

import ctypes
import os

import numpy
import pytest
import torch

import rtkernels

CUDA = 2
BUSY_CYCLES = 200_000_000


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with its DLTensor spelt out."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


Export = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p))
CurrentStream = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous_and_allocator", ctypes.c_void_p * 2),
        ("export", Export),
        ("import_and_borrow", ctypes.c_void_p * 2),
        ("current_stream", CurrentStream),
    )


def framework(stream):
    """A type of f32 tensors, like the given ones of PyTorch, on a GPU whose current stream is `stream`."""

    def export(tensor, out):
        out[0] = ctypes.addressof(tensor.managed)
        return 0

    def current_stream(device_type, index, out):
        out[0] = stream if (device_type, index) == (CUDA, 0) else 0
        return 0

    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi)
    )

    class Tensor:
        api = ExchangeApi(version=(1, 2), export=Export(export), current_stream=CurrentStream(current_stream))
        name = b"dlpack_exchange_api"
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(api), name, None)

        def __init__(self, like):
            shape = (ctypes.c_int64 * like.ndim)(*like.shape)
            self.managed = Managed(
                version=(1, 2), data=like.data_ptr(), device=(CUDA, 0), rank=like.ndim, dtype=(2, 32, 1, 0), shape=shape
            )

    return Tensor


class TellsItsStream:
    """Ends the call before anything is launched, with an error that has the stream that it was asked to order."""

    def __dlpack__(self, stream=None, **options):
        raise ValueError(f"stream {stream}")

    def __dlpack_device__(self):
        return CUDA, 0


def test_the_first_tensors_exchange_api_gives_the_stream():
    first = framework(stream=1234)(torch.empty(0))
    with pytest.raises(rtkernels.Error, match=r"dst .* stream 1234"):
        rtkernels.copy(first, TellsItsStream())
    with pytest.raises(rtkernels.Error, match=r"dst .* stream 99"):
        rtkernels.copy(first, TellsItsStream(), stream=99)


def test_a_producer_on_another_stream_is_refused():
    class Second(framework(stream=5678), TellsItsStream):
        pass

    with pytest.raises(rtkernels.Error, match=r"dst .* whose current streams differ"):
        rtkernels.copy(framework(stream=1234)(torch.empty(0)), Second(torch.empty(0)))


def test_an_op_runs_on_the_stream_of_an_exchange_api(cuda):
    src, dst, side = torch.zeros(64, 128), torch.zeros(128, 64), torch.cuda.Stream()
    wrap = framework(side.cuda_stream)
    rtkernels.transpose_copy(src, dst)
    src.fill_(0)  # These two load their kernels beforehand: loading one may wait for the device.
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        src.fill_(1)
    rtkernels.transpose_copy(wrap(src), wrap(dst))
    torch.cuda.synchronize()
    assert dst.min() == 1


@pytest.fixture
def to_jax(device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or else JAX takes most of the GPU's memory.
    jax = pytest.importorskip("jax")
    try:
        place = jax.devices(device)[0]
    except RuntimeError as error:
        pytest.skip(f"JAX has no such device: {error}")
    return lambda values, dtype="float32": jax.device_put(numpy.array(values, getattr(jax.numpy, dtype)), place)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_jax_array_is_an_input(to_jax, dtype):
    src, dst = to_jax([[1, 2, 3], [4, 5, 6]], dtype), torch.empty(3, 2, dtype=getattr(torch, dtype))
    rtkernels.transpose_copy(src, dst)
    assert dst.float().tolist() == [[1, 4], [2, 5], [3, 6]]


def test_what_jax_has_pending_comes_before_the_op(to_jax):
    dst = torch.zeros(1024, 1024)
    mean = to_jax(numpy.full((1024, 1024), 1 / 1024))
    src = to_jax(numpy.ones((1024, 1024)))
    rtkernels.transpose_copy(src @ mean * 2, dst)  # Compiles the three kernels.
    assert dst.unique().tolist() == [2]
    for _ in range(8):
        src = src @ mean * 2
    rtkernels.transpose_copy(src, dst)
    assert dst.unique().tolist() == [2**8]


@pytest.mark.parametrize(
    "call",
    [
        lambda array: rtkernels.copy(torch.ones(2, 4), array),
        lambda array: rtkernels.reduce_into(torch.ones(2, 4), array, "add"),
        lambda array: rtkernels.hadamard(array, array, width=4),
    ],
    ids=["written", "updated", "in place"],
)
def test_a_jax_array_is_no_output(to_jax, call):
    array = to_jax([[3] * 4] * 2)
    with pytest.raises(rtkernels.Error, match=r"(dst|out) is written, but a .*Array.* is immutable"):
        call(array)
    assert array.tolist() == [[3] * 4] * 2


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


def test_cupy_is_an_output_for_any_input(cupy):
    values = numpy.arange(64 * 128, dtype=numpy.float32).reshape(64, 128)
    for src in (cupy.asarray(values), torch.from_numpy(values).cuda()):
        whole = cupy.zeros((130, 64), cupy.float32)
        rtkernels.transpose_copy(src, whole[2:])
        assert (whole.get()[2:] == values.T).all() and not whole.get()[:2].any()


def test_cupy_on_its_current_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        src, dst = cupy.arange(64 * 128, dtype=cupy.float32).reshape(64, 128), cupy.zeros((128, 64), cupy.float32)
        rtkernels.transpose_add(src, dst)
        stream.begin_capture()
        rtkernels.transpose_add(src, dst)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert (dst.get() == 3 * src.get().T).all()
