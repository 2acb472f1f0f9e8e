"""PyTorch's tensors that are more than an address and a shape, and what autograd learns of a write."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import rtkernels
from oracle import FP8, assert_same_bytes


def view_of_freed_storage():
    """As FSDP leaves a parameter between its uses."""
    tensor = torch.ones(2, 4)
    view = tensor[1:]
    tensor.untyped_storage().resize_(0)
    return view


def fake():
    with FakeTensorMode():
        return torch.ones(2, 4)[1:]


def far_into_a_wrapper():
    return torch.Tensor._make_wrapper_subclass(AsyncCollectiveTensor, (1, 4), strides=(4, 1), storage_offset=2**42)


WITHOUT_MEMORY = {
    "wrapper": lambda: AsyncCollectiveTensor(torch.ones(1, 4)),
    "view of a wrapper": lambda: AsyncCollectiveTensor(torch.ones(2, 4))[1:],
    "far into a wrapper": far_into_a_wrapper,
    "view of zeros": lambda: torch._efficientzerotensor(2, 4)[1:],
    "view of freed storage": view_of_freed_storage,
    "fake": fake,
    "functional": lambda: torch._to_functional_tensor(torch.ones(2, 4)[1:]),
}

NEGATED = {
    "imag": lambda: torch.full((1, 4), 1j).conj().imag,
    "contiguous": lambda: torch._neg_view(torch.ones(1, 4)),
    "parameter": lambda: torch.nn.Parameter(torch._neg_view(torch.ones(1, 4))),
}

PLACES = {
    "src": lambda tensor, plain: rtkernels.copy(tensor, plain),
    "dst": lambda tensor, plain: rtkernels.copy(plain, tensor),
    "pre": lambda tensor, plain: rtkernels.hadamard(plain, plain, width=4, pre=(plain[0].clone(), tensor)),
}


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_tensor_with_no_memory_is_refused(device, kind, place):
    with pytest.raises(rtkernels.Error, match=f"{place} (is a .* with no memory|cannot be shared)"):
        PLACES[place](WITHOUT_MEMORY[kind](), torch.ones(1, 4))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", NEGATED)
def test_a_negated_view_is_refused(kind, place):
    with pytest.raises(rtkernels.Error, match=f"{place} is a negated view"):
        PLACES[place](NEGATED[kind](), torch.ones(1, 4))


def test_a_tensor_within_vmap_is_refused():
    with pytest.raises(rtkernels.Error, match="src"):
        torch.vmap(lambda row: rtkernels.copy(row[1:], torch.empty(3)))(torch.ones(2, 4))


def test_subclasses_resolved_views_and_empty_tensors_are_taken(device):
    class Subclass(torch.Tensor):
        pass

    out = torch.zeros(2, 4).as_subclass(Subclass)
    rtkernels.copy(NEGATED["imag"]().resolve_neg(), out[1:])
    rtkernels.copy(torch.empty(0, 4), out[2:])
    assert out.tolist() == [[0] * 4, [-1] * 4]


@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz], ids=str)
def test_fp8_is_taken_with_any_strides(device, dtype):
    src = torch.arange(64, dtype=torch.uint8).view(dtype).view(8, 8)[1:, ::2]
    dst = torch.empty(4, 7, dtype=dtype)
    rtkernels.transpose_copy(src, dst)
    assert_same_bytes(dst, src.view(torch.uint8).T.contiguous().view(dtype))


@pytest.mark.parametrize("part", [lambda saved: saved, lambda saved: saved.detach()[1:]], ids=["whole", "view"])
def test_overwriting_a_saved_tensor_is_an_error_in_backward(device, part):
    saved = torch.ones(2, 4, requires_grad=True).exp()
    loss = saved.sum()
    rtkernels.copy(torch.zeros_like(part(saved)), part(saved))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_what_is_written_gets_a_new_version(device):
    src, inv_scale, amax = torch.ones(16, 16), torch.ones(1), torch.zeros(1)
    q = torch.empty(16, 16, dtype=FP8)
    rtkernels.transpose_quantize(src, q, None, inv_scale=inv_scale, amax=amax)
    assert [tensor._version for tensor in (src, inv_scale, q, amax)] == [0, 0, 1, 1]
    with pytest.raises(rtkernels.Error):
        rtkernels.copy(src, amax)
    assert amax._version == 1


def test_a_parameter_and_an_inference_tensor_may_be_written(device):
    parameter = torch.nn.Parameter(torch.zeros(2, 4))
    with torch.inference_mode():
        inferred = torch.zeros(2, 4)
    for out in (parameter, inferred):
        rtkernels.copy(torch.ones(2, 4), out)
        assert out.sum() == 8
    parameter.square().sum().backward()
    assert parameter.grad.unique().tolist() == [2]
