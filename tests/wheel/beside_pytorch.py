"""Tries the installed wheel beside PyTorch, imported in the order of the arguments. tests/wheel.sh runs it."""

import importlib
import runpy
import sys
import unittest
from pathlib import Path

modules = {}
for name in sys.argv[1:]:
    modules[name] = importlib.import_module(name)
    if name == "rtkernels":
        modules[name].report.info()  # This loads the compilers, which must not bring a libstdc++ that PyTorch rejects.
torch, rtkernels = modules["torch"], modules["rtkernels"]
expect = unittest.TestCase()
EXAMPLE = Path(__file__).parents[2] / "examples/python/softmax_kernel.py"


def check_exceptions():
    """The wheel has a C++ runtime of its own, and PyTorch has the system's. Each must catch what it throws."""
    for _ in range(2):
        with expect.assertRaisesRegex(rtkernels.Error, "no_such_op"):
            rtkernels.report.explain("no_such_op m=1", "sm_90a")
        with expect.assertRaisesRegex(RuntimeError, "must match"):
            torch.ones(2) + torch.ones(3)
        # PyTorch throws this one while the extension is on the stack.
        with expect.assertRaisesRegex(rtkernels.Error, "DLPack"):
            rtkernels.copy(torch.ones(2, 2).to_sparse(), torch.ones(2, 2))


def check_readme_call(device):
    x, residual = torch.randn(2, 64, 1024, dtype=torch.bfloat16, device=device)
    weight = torch.randn(1024, dtype=torch.bfloat16, device=device)
    total = x + residual

    step = importlib.import_module("rtkernels.torch").Recipe("add_residual | rms_norm | rotate width=128 | quantize")
    residual, q, scales = step(x, residual=residual, weight=weight)

    rotation = torch.ones(1, 1)
    while len(rotation) < 128:
        rotation = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5, rotation)
    normed = torch.nn.functional.rms_norm(total.float(), [1024], weight.float(), eps=1e-6).cpu()
    wanted = (normed.view(-1, 128) @ rotation).view(64, 1024)
    error = ((q.float() * scales).cpu() - wanted).norm() / wanted.norm()
    assert torch.equal(residual, total)
    assert error < 2**-4, error  # That is the most that rounding to e4m3's three bits can give.


def check_template(device):
    softmax = runpy.run_path(str(EXAMPLE))["softmax"]
    x = torch.randn(64, 4000, device=device)
    y = torch.empty_like(x)
    softmax(x, 0.5, y)
    torch.testing.assert_close(y, torch.softmax(x * 0.5, dim=1), rtol=1e-4, atol=0)


assert Path(rtkernels.__file__).is_relative_to(sys.prefix), rtkernels.__file__
order = " before ".join(modules)
torch.manual_seed(0)

for backend in rtkernels.report.info()["backends"]:
    device = "cpu" if backend["name"] == "cpu" else "cuda"  # PyTorch's name for a GPU of either maker.
    reason = backend.get("devices_missing") or backend.get("compiler_missing")
    if not reason and device == "cuda" and not torch.cuda.is_available():
        reason = "this PyTorch has no GPU support"
    if reason:
        print(f"SKIPPED: the calls on {backend['name']}: {reason}")
    else:
        check_readme_call(device)
        check_template(device)
        print(f"ok: the README's call and a Python template on {backend['name']}, with {order}")

check_exceptions()
print(f"ok: exceptions, with {order}")
