"""What Python's calls demand, what the operators still take from exported programs, and what the log says."""

import io
import logging
import math
import os
import subprocess
import sys

import pytest
import torch

import rtkernels
import rtkernels.torch as rt
from compiling import assert_all_same, quick_compiler  # noqa: F401
from oracle import assert_same_bytes, random
from rtkernels.torch import functional

SWIZZLED = {"scale_layout": "swizzled"}


@pytest.mark.parametrize("module", [rtkernels, rt])
def test_options_with_no_safe_default_are_demanded(device, module):
    x, q, scales = random(2, 16), torch.empty(2, 8, dtype=torch.uint8), torch.empty(2, 1, dtype=torch.uint8)
    with pytest.raises(TypeError, match="eps is None"):
        module.rms_norm(x, x[0], torch.empty_like(x), eps=None)
    with pytest.raises(rtkernels.Error, match=r"needs inv_scale.*ModelOpt"):
        module.quantize(x, q, scales, format="nvfp4")
    with pytest.raises(rtkernels.Error, match="needs inv_scale"):
        module.dequantize(q, scales, x, format="nvfp4")
    with pytest.raises(rtkernels.Error, match="needs clamp"):
        module.act_and_mul(x, x, torch.empty_like(x), activation="swiglu_oai")


def test_the_operators_give_them_the_meaning_that_exported_programs_rely_on(device):
    x, out = random(2, 16), torch.empty(2, 16, dtype=torch.bfloat16)
    q, scales = torch.empty(2, 8, dtype=torch.uint8), torch.empty(2, 1, dtype=torch.uint8)
    options = {"format": "nvfp4", "scale_layout": "strided", "inv_scale": torch.ones(1)}
    expected = functional.quantize(x, dtype=torch.uint8, scale_dtype=torch.uint8, **options)
    torch.ops.rtkernels.quantize(x, q, scales, 0, 0.0, False, [0], "nvfp4")
    assert_all_same((q, scales), expected)
    torch.ops.rtkernels.dequantize(q, scales, out, [0], "nvfp4")
    assert_same_bytes(out, functional.dequantize(q, scales, **options))
    torch.ops.rtkernels.act_and_mul(x, x, out, [0], "swiglu_oai", 0.0)
    assert_same_bytes(out, functional.act_and_mul(x, x, activation="swiglu_oai", clamp=math.inf))
    torch.ops.rtkernels.rms_norm(x, x[0], out, [0], None, None, None, 1.0)
    assert_same_bytes(out, functional.rms_norm(x, x[0], weight_offset=1.0))


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_an_allocating_call_demands_a_block_formats_layout(device, format):
    with pytest.raises(rtkernels.Error, match=r"needs scale_layout.*swizzled.*AMD"):
        functional.quantize(random(128, 128), format=format)


@pytest.mark.parametrize("options", [{"format": "mxfp8", **SWIZZLED}, {"group": 128, "scale_layout": "packed"}])
@pytest.mark.parametrize("shape", [(4, 6, 1024), (2, 3, 100, 128)])
def test_a_batchs_scales_are_those_of_each_matrix_alone(device, options, shape):
    x, rule = random(*shape), {} if "format" in options else {"pow2": True}
    q, scales = functional.quantize(x, per_matrix=True, **options, **rule)
    for at, matrix in enumerate(x.flatten(0, -3)):
        alone = functional.quantize(matrix, **options, **rule)
        assert_all_same((q.flatten(0, -3)[at], scales.flatten(0, len(shape) - 3)[at]), alone)
    restored = functional.dequantize(q, scales, per_matrix=True, **options)
    assert_same_bytes(restored.flatten(0, -3)[-1], functional.dequantize(*alone, **options))


def test_packed_scales_of_a_batch_have_deepgemms_strides_or_are_refused(device):
    options = {"group": 128, "pow2": True, "scale_layout": "packed"}
    assert functional.quantize(random(4, 6, 1024), per_matrix=True, **options)[1].stride() == (16, 1, 8)
    with pytest.raises(rtkernels.Error, match="set per_matrix"):
        functional.quantize(random(4, 6, 1024), **options)


class FourBits(torch.nn.Module):
    def forward(self, x, inv_scale):
        mx = functional.quantize(x, format="mxfp4", **SWIZZLED)
        nv = functional.quantize(x, format="nvfp4", inv_scale=inv_scale, pad_rows=4, **SWIZZLED)
        return *mx, *nv, functional.dequantize(*mx, format="mxfp4", **SWIZZLED)


def as_bytes(tensors):
    return [tensor.view(torch.uint8) for tensor in tensors]


def test_four_bit_formats_work_when_deterministic_and_through_a_saved_program(device):
    inputs = random(6, 64), torch.ones(1)
    expected = FourBits()(*inputs)
    torch.use_deterministic_algorithms(True)
    try:
        assert_all_same(FourBits()(*inputs), expected)
        assert_all_same(torch.compile(FourBits(), fullgraph=True)(*inputs), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.export.save(torch.export.export(FourBits(), inputs), saved := io.BytesIO())
    with torch.device("cpu"):
        program = torch.export.load(io.BytesIO(saved.getvalue()))
    assert_all_same(as_bytes(program.module()(*inputs)), as_bytes(expected))


def test_padded_rows_export_with_a_named_dimension(device):
    class Padded(torch.nn.Module):
        def forward(self, x):
            q, scales = functional.quantize(x, dtype=torch.int8, pad_rows=32)
            return (q.float() * scales)[: x.shape[0]]

    program = torch.export.export(Padded(), (random(5, 64),), dynamic_shapes=({0: torch.export.Dim("m")},))
    for x in (random(3, 64), random(32, 64), random(70, 64)):
        assert_same_bytes(program.module()(x), Padded()(x))


def test_mistaken_calls_are_told_what_would_be_right(cpu):
    with pytest.raises(TypeError, match="returns its results, so it takes no out"):
        functional.rms_norm(torch.ones(4), torch.ones(4), out=torch.ones(4))
    with pytest.raises(TypeError, match="takes no scales"):
        functional.quantize(torch.ones(4), scales=torch.ones(1))
    with pytest.raises(TypeError, match="problem is a list; it takes one line"):
        rtkernels.report.bench(["copy dtype=u8 n=16"])


def test_a_fallback_is_one_warning_with_its_manifest_line(cuda, caplog):
    rtkernels.warm_up("transpose_add dtype=f64 m=64 n=64", cuda)
    rtkernels.freeze()
    caplog.clear()  # Of the warning that a backend has no compiler, for one.
    try:
        for _ in range(2):
            rtkernels.transpose_add(torch.ones(63, 65, dtype=torch.float64), torch.ones(65, 63, dtype=torch.float64))
    finally:
        rtkernels.unfreeze()
    ((name, level, message),) = caplog.record_tuples
    assert (name, level) == ("rtkernels", logging.WARNING)
    assert message.endswith("manifest: transpose_add dtype=f64 m=63 n=65")


@pytest.mark.parametrize("has_handler", [False, True])
@pytest.mark.parametrize("fault", ["useless bundle", "damaged bundle", "unusable cache"])
def test_a_bundle_or_cache_that_does_not_serve_is_one_warning(cpu, tmp_path, fault, has_handler):
    rtkernels.precompile("copy dtype=u8 n=16", "cpu", tmp_path)
    variable, path, words = {
        "useless bundle": ("RTK_BUNDLE", tmp_path, "needs this line: transpose_copy dtype=f32 m=2 n=3"),
        "damaged bundle": ("RTK_BUNDLE", tmp_path / "absent", "index.json"),
        "unusable cache": ("RTK_CACHE_DIR", tmp_path / "index.json" / "cache", "in memory only"),
    }[fault]
    program = f"""
import logging, numpy, rtkernels
if {has_handler}: logging.basicConfig(format="handled %(message)s")
for _ in range(2): rtkernels.transpose_copy(numpy.ones((2, 3), "f"), numpy.ones((3, 2), "f"))
"""
    environment = os.environ | {variable: str(path)}
    (line,) = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    ).stderr.splitlines()
    assert words in line and line.startswith("handled") == has_handler
