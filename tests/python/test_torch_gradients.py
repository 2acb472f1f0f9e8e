"""However a gradient is asked for, it is the true one or an error."""

import functools
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import rtkernels
import rtkernels.torch as rt
from rtkernels.torch import functional

SYLVESTER = [[1.0, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]


def rotation(x, pre, post):
    return functional.transpose(functional.hadamard(x, width=4, pre=[pre], post=[post]))


def as_a_product(x, pre, post):
    return ((x * pre) @ torch.tensor(SYLVESTER) / 2 * post).T


def test_forward_mode_of_a_rotation(device):
    rotate = functools.partial(functional.hadamard, width=4)
    assert torch.func.jvp(rotate, (torch.ones(4),), (torch.ones(4),))[1].tolist() == [2, 0, 0, 0]
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(rotate(forward_ad.make_dual(torch.ones(4), torch.ones(4)))).tangent.tolist() == [
            2,
            0,
            0,
            0,
        ]


@pytest.mark.parametrize("jacobian", [torch.func.jacfwd, torch.func.jacrev])
def test_the_jacobians_of_the_linear_ops_are_those_of_a_product(device, jacobian):
    inputs = torch.randn(3, 4), torch.randn(4), torch.randn(4)
    torch.testing.assert_close(jacobian(rotation, (0, 1, 2))(*inputs), jacobian(as_a_product, (0, 1, 2))(*inputs))


def into_a_fresh_tensor(module):
    def function(w):
        module.hadamard(w, y := torch.empty_like(w), width=4)
        return y

    return function


def in_place(module):
    def function(w):
        module.hadamard(y := w * 1, y, width=4)
        return y

    return function


def into_a_part(w):
    rtkernels.copy(w[:2], (y := torch.zeros_like(w))[2:])
    return y


def through_static_int8(w):
    q, _ = functional.quantize(w, dtype=torch.int8, inv_scale=(one := torch.ones(1)))
    return functional.dequantize(q.view(1, 4), None, dtype=w.dtype, inv_scale=one)[0]


WITHOUT_GRADIENT = {
    "fresh": into_a_fresh_tensor(rt),
    "static int8": through_static_int8,
    "norm": lambda w: functional.rms_norm(w, torch.ones(4)),
    "plain, fresh": into_a_fresh_tensor(rtkernels),
    "plain, in place": in_place(rtkernels),
    "plain, a part": into_a_part,
}


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_a_result_with_no_gradient_is_no_constant(device, name):
    function, w = WITHOUT_GRADIENT[name], torch.ones(4, requires_grad=True)
    ways = [function] if "plain" in name else [function, torch.compile(function, fullgraph=True, backend="aot_eager")]
    for way in ways:
        with pytest.raises(rtkernels.Error, match="has no gradient"):
            (way(w) + w).sum().backward()
    with forward_ad.dual_level(), pytest.raises(rtkernels.Error, match="has no gradient"):
        function(forward_ad.make_dual(torch.ones(4), torch.ones(4)))
    if "plain" not in name:
        with pytest.raises(rtkernels.Error, match="has no gradient"):
            torch.func.jvp(function, (torch.ones(4),), (torch.ones(4),))


def test_a_buffer_that_is_written_again_and_again_keeps_no_earlier_step_alive(device):
    w, buffer, steps = torch.ones(4, requires_grad=True), torch.zeros(4), []
    for _ in range(3):
        x = torch.ones(4, requires_grad=True)
        steps.append(weakref.ref(x))
        rtkernels.rms_norm(x, w, torch.empty(4), residual=buffer)
    assert [step() is not None for step in steps] == [False, False, True]
    assert buffer.tolist() == [3] * 4


def test_selective_checkpointing_may_save_an_operator(device):
    def step(x):
        rt.hadamard(x.detach(), constant := torch.full_like(x, 99), width=4)
        return functional.hadamard(x, width=4).square() + constant * x

    context = functools.partial(create_selective_checkpoint_contexts, [torch.ops.rtkernels.hadamard.default])
    x = torch.tensor([[1.0, 2, 3, 4]], requires_grad=True)
    checkpoint(step, x, use_reentrant=False, context_fn=context).sum().backward()
    assert x.grad.tolist() == [[2 + 5, 4 - 1, 6 - 2, 8 + 0]]
