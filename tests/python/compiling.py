"""What the tests that use Inductor share."""

import pytest
import torch
import torch._inductor.config

from oracle import assert_same_bytes

# Probing for vector instructions, and precompiling headers, take far longer than compiling these few small kernels.
QUICK = {
    "cpp.vec_isa_ok": False,
    "cpp_cache_precompile_headers": False,
    "aot_inductor.precompile_headers": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "compile_threads": 1,
    "fx_graph_cache": False,  # Its key leaves out the Python code under test.
}


@pytest.fixture(autouse=True)
def quick_compiler():
    torch.compiler.reset()
    known = torch._inductor.config.get_config_copy()
    with torch._inductor.config.patch({name: value for name, value in QUICK.items() if name in known}):
        yield


def assert_all_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_same_bytes(got.detach(), wanted.detach())
        assert got.stride() == wanted.stride()


def counting(*shape):
    return torch.arange(1.0, 1 + torch.Size(shape).numel()).view(shape)
