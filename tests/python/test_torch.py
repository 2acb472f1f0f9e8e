"""rtkernels.torch in eager code: the operators' schemas, what autograd sees of them, and the examples."""

import contextlib
import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import oracle
import rtkernels
import rtkernels.torch as rt
from oracle import FP8, assert_same_bytes, random
from rtkernels import _native
from rtkernels.torch import _library

EXAMPLES = Path(__file__).parents[2] / "examples/python"
LAUNCH = [0] * 8
MATRIX = rtkernels.HadamardMatrix.for_width(12)
WRAPPED = set(rt.__all__) - {"Recipe", "Template", "communicator", "functional"}


def samples(key):
    x, out, q = random(8, 128), random(8, 128), random(8, 128, dtype=FP8)
    scales, vector = torch.zeros(8, 1), random(128)
    return {
        "transpose_copy": (x, random(128, 8)),
        "transpose_add": (x, random(128, 8)),
        "transpose_quantize": (x, q, None, torch.ones(1), torch.zeros(1)),
        "hadamard": (x, out, 128, [vector], [], 0.0),
        "hadamard_quantize": (x, q, scales, 128, [vector], 0.0, 0, 0.0, False),
        "quantize": (x, q, scales, 0, 0.0, False),
        "dequantize": (q, scales + 1, out),
        "tensor_scale": (x, torch.zeros(1)),
        "rms_norm": (x, vector, out),
        "rms_norm_quantize": (x, vector, q, scales),
        "act_and_mul": (x, random(8, 128), out),
        "act_and_mul_quantize": (x, random(8, 128), q, scales),
        "copy": (x, out),
        "reduce_into": (x, out, "max"),
        "all_reduce": (key, x, out, "automatic"),
        "all_reduce_rmsnorm": (key, x, random(8, 128), vector, out, 1e-6, q, scales, "automatic"),
    }


@pytest.fixture
def comparable_fp8(monkeypatch):
    """opcheck finds mutations with torch.allclose, which has no fp8 kernel."""
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.double(), b.double(), **options))


@pytest.mark.parametrize("name", sorted(WRAPPED))
def test_opcheck(device, name, comparable_fp8):
    with rtkernels.Communicator(rank=0, world=1, capacity=4096, device=device) as alone:
        results = torch.library.opcheck(getattr(torch.ops.rtkernels, name), (*samples(alone._key)[name], LAUNCH))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["rms_norm", "rms_norm_out_of_place"])
def test_opcheck_with_a_residual(device, name):
    x, residual, out, summed = random(4, 8, 128).unbind()
    norm = (1e-5, residual.clone(), summed.clone() if name != "rms_norm" else None, 1.0, False)
    arguments = (x.clone(), random(128), out.clone(), LAUNCH, *norm, 32, [random(32)], 0.0)
    assert set(torch.library.opcheck(getattr(torch.ops.rtkernels, name), arguments).values()) == {"SUCCESS"}


class Recorder(TorchDispatchMode):
    """Keeps the arguments of the last operator, by name, and does not run it."""

    def __torch_dispatch__(self, operator, types, values=(), keywords=None):
        self.given = {argument.name: value for argument, value in zip(operator._schema.arguments, values, strict=False)}


@pytest.mark.parametrize("name", sorted(WRAPPED))
def test_a_wrapper_has_the_plain_signature_and_passes_each_argument_on(name):
    def signature(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert signature(getattr(rt, name)) == signature(getattr(rtkernels, name))
    parameters = _native.find(name).parameters
    flags = [parameter.name for parameter in parameters if parameter.kind == "flag"]
    for true_flag in flags or [None]:
        given, expected = {}, {"launch": [3, 1, 16, 0, 0, 0, 0, -1]}
        for at, parameter in enumerate(parameters, 1):
            tensor = torch.zeros(at)
            values = {"tensor": tensor, "vectors": [tensor], "flag": parameter.name == true_flag, "choice": str(at)}
            value = given[parameter.name] = values.get(parameter.kind, at)
            expected[{"communicator": "key", "op": "reduction"}.get(parameter.name, parameter.name)] = value
            if parameter.kind == "matrix":
                given[parameter.name], expected[parameter.name] = MATRIX, MATRIX.name
            if parameter.kind == "communicator":
                given[parameter.name] = SimpleNamespace(_key=at)
                given["algorithm"] = expected["algorithm"] = "two_shot"
        with Recorder() as recorder:
            getattr(rt, name)(**given, max_sms=3, pdl=True, config=rtkernels.Config(block_m=16, tma=-1))
        if expected.get("per_matrix") is False:
            recorder.given.setdefault("per_matrix", False)  # The dispatcher drops defaults from the end.
        assert recorder.given == expected  # Tensors in a container are equal if they are the same object.


@pytest.mark.parametrize("name", ["quantize", "hadamard_quantize", "rms_norm_quantize", "act_and_mul_quantize"])
def test_a_quantiser_passes_on_any_one_of_its_later_options_and_otherwise_none(name):
    parameters = _native.find(name).parameters
    required = {
        p.name: torch.zeros(1) if p.kind == "tensor" else 1 for p in parameters if not p.optional or not p.keyword
    }
    later = parameters[[parameter.name for parameter in parameters].index("pow2") + 1 :]
    with Recorder() as recorder:
        getattr(rt, name)(**required)
    assert later and not {parameter.name for parameter in later} & set(recorder.given)
    needs = {"nvfp4": {"inv_scale": torch.ones(1)}}
    for parameter in later:
        others = {"real": 2.0, "flag": True, "tensor": torch.ones(1), "matrix": MATRIX}
        value = parameter.choices[-1] if parameter.choices else others[parameter.kind]
        with Recorder() as recorder:
            getattr(rt, name)(**required, **{parameter.name: value}, **needs.get(value, {}))
        assert recorder.given[parameter.name] == (MATRIX.name if value is MATRIX else value)


def test_every_op_that_takes_only_tensors_and_numbers_is_an_operator():
    names = {op.name for op in _native.ops() if not op.name.startswith("user.")}
    assert {name for name in names if not hasattr(torch.ops.rtkernels, name)} == {"grouped_transpose"}


def test_options_follow_launch_and_an_input_that_stands_in_for_an_output_is_written(monkeypatch):
    def parameter(name, kind="tensor", access="read", keyword=True, defaults_to=None):
        return SimpleNamespace(**locals(), optional=keyword)

    parameters = [
        parameter("x", keyword=False),
        parameter("out", access="written", keyword=False),
        parameter("eps", "real"),
        parameter("residual"),
        parameter("residual_out", access="written", defaults_to=3),
        parameter("pre", "vectors"),
    ]
    _library.Operator(SimpleNamespace(name="described", parameters=parameters))
    operator = torch.ops.rtkernels.described.default
    assert str(operator._schema) == (
        "rtkernels::described(Tensor x, Tensor(a1!) out, SymInt[] launch, float? eps=None, Tensor(a4!)? residual=None, "
        "Tensor(a5!)? residual_out=None, Tensor[]? pre=None) -> ()"
    )
    calls = []
    monkeypatch.setattr(_native, "call", lambda op, values, launch: calls.append((values, launch)))
    x, out, residual = torch.ones(1), torch.ones(1), torch.ones(1)
    operator(x, out, LAUNCH, residual=residual, residual_out=out)
    assert calls == [((x, out, 1e-6, residual, out), LAUNCH)]


@pytest.fixture(params=["direct", "dispatched"])
def either_way(request, cpu):
    """A default device is a mode, which sends calls through the dispatcher."""
    with torch.device(cpu) if request.param == "dispatched" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_eager_call_passes_the_dispatcher_by(cpu, monkeypatch, mode):
    monkeypatch.setattr(_library.operators.hadamard.__self__, "_overload", None)
    x, pre = random(8, 128), torch.nn.Parameter(random(128))
    with mode():
        out = torch.empty_like(x)
        rt.hadamard(x, out, width=64, pre=[pre], max_sms=1)
    assert_same_bytes(out, oracle.hadamard(x, 64, [pre.detach()]).bfloat16())


def test_a_call_that_pytorch_has_a_part_in_is_dispatched(cpu):
    x, out = torch.ones(1, 4), torch.zeros(1, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        rt.copy(x, out)
    assert "rtkernels::copy" in [event.name for event in profile.events()]
    assert "rtkernels.copy" in make_fx(lambda a, b: rt.copy(a, b))(x, out).code
    rt.copy(torch.full((1, 4), 1j).conj().imag, out)
    assert out.tolist() == [[-1] * 4]
    rt.hadamard(x, out, width=1, pre=[TwoTensor(x[0] * 2, x[0] * 2)])
    assert out.tolist() == [[2] * 4]
    assert rt.functional.quantize(x.to("meta"))[1].is_meta


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_an_operator_runs_in_any_mode_and_raises_the_librarys_errors(either_way, mode):
    with mode():
        x, out = random(8, 128), random(8, 128)
        rt.hadamard(x, out, width=64)
        assert_same_bytes(out, oracle.hadamard(x, 64).bfloat16())
        with pytest.raises(rtkernels.Error, match="max_sms"):
            rt.hadamard(x, out, width=64, max_sms=-1)


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda y: rt.hadamard(y, y, width=4),
        lambda y: rt.copy(torch.ones(2), y[0, 2:]),
        lambda y: rt.copy(torch.ones(1, 2), y.chunk(2, 1)[0]),
        lambda y: rt.transpose_add(torch.ones(4, 1), y),
        lambda y: rt.rms_norm(torch.ones(1, 4), torch.ones(4), torch.empty(1, 4), residual=y),
        lambda y: rt.quantize(torch.ones(4, 8), torch.empty(4, 8, dtype=FP8), y[0]),
    ],
)
def test_backward_through_an_overwritten_tensor_is_an_error(either_way, overwrite):
    w = torch.ones(1, 4, requires_grad=True)
    y = w * 1
    overwrite(y)
    with pytest.raises(rtkernels.Error, match="has no gradient"):
        y.sum().backward()
    assert w.grad is None


def test_a_parameter_can_be_written_and_an_input_keeps_its_gradient(either_way):
    w = torch.nn.Parameter(torch.zeros(2, 4))
    rt.copy(torch.ones(2, 4), w)
    rt.copy(torch.full((4,), 2.0), w[1])
    y, out = w * w, torch.empty(2, 4)
    rt.hadamard(y, out, width=4)
    y.sum().backward()
    assert w.is_leaf and w.grad.tolist() == [[2] * 4, [4] * 4]


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, lambda tensor: TwoTensor(tensor, tensor.clone())])
def test_overwriting_a_tensor_that_backward_needs_is_pytorchs_usual_error(either_way, wrap):
    saved = wrap(torch.ones(4))
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    rt.copy(torch.zeros(4), saved)
    assert not saved.any().item()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def make_layer():
    weight = torch.randn(256, 512)
    return runpy.run_path(EXAMPLES / "rotated_linear.py")["RotatedLinear"](weight), weight


def test_the_layer_is_close_to_exact_and_compiles_for_any_batch(device):
    layer, weight = make_layer()
    # For a CPU, Inductor would spend its time on the matrix product. test_torch_compile.py tests the ops under it.
    traced = torch.compile(layer, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager")
    for rows in (16, 48):
        x = random(rows, 512)
        exact = x.float() @ weight.T
        assert (layer(x) - exact).norm() < 0.05 * exact.norm()
        assert_same_bytes(traced(x), layer(x))


def test_the_layer_in_a_cuda_graph(cuda):
    (layer, _), x, graph = make_layer(), random(16, 512), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        out = layer(x)
    x.copy_(random(16, 512))
    graph.replay()
    assert_same_bytes(out, layer(x))


@pytest.mark.parametrize(("name", "printed"), [("transpose", "[[0.0, 3.0], [1.0"), ("rotated_linear", ": 0.0")])
def test_an_example_runs(cpu, capsys, name, printed):
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert printed in capsys.readouterr().out
