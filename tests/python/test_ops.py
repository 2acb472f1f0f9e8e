"""Every op gives the bytes that plain PyTorch does."""

import pytest
import torch

import oracle
import rtkernels
from oracle import FP8, assert_same_bytes, random


@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2fnuz, torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_transpose_copy(device, dtype):
    src, dst = random(67, 130, dtype=dtype), torch.empty(130, 67, dtype=dtype)
    rtkernels.transpose_copy(src, dst)
    assert_same_bytes(dst, src.T)


def test_views_are_written_in_place_and_nothing_around_them(device):
    src, whole = random(2, 40, 50)[:, 3:, 1::2], random(2, 30, 60)
    expected = whole.clone()
    expected[:, 5:, 7:44] = src.mT
    rtkernels.transpose_copy(src, whole[:, 5:, 7:44])
    assert_same_bytes(whole, expected)


def test_launch_options_change_no_byte(device):
    src, dst = random(256, 384), random(384, 256)
    config = rtkernels.Config(block_m=64, block_n=128, num_warps=8, num_stages=2)
    rtkernels.transpose_copy(src, dst, config=config, max_sms=1, pdl=True)
    assert_same_bytes(dst, src.T)


def test_an_empty_tensor_launches_nothing(device):
    before = rtkernels.stats().launches
    rtkernels.transpose_copy(torch.empty(0, 4), torch.empty(4, 0))
    assert rtkernels.stats().launches == before


def test_transpose_add(device):
    src, dst = random(67, 130), random(130, 67)
    expected = dst + src.T
    rtkernels.transpose_add(src, dst)
    assert_same_bytes(dst, expected)


def test_transpose_quantize(device):
    src, q, q_t = random(64, 96), torch.empty(64, 96, dtype=FP8), torch.empty(96, 64, dtype=FP8)
    inv_scale, amax = torch.tensor([30.0]), torch.zeros(())
    rtkernels.transpose_quantize(src, q, None, inv_scale=inv_scale, amax=amax)
    rtkernels.transpose_quantize(src, None, q_t, inv_scale=inv_scale)
    expected = oracle.to_fp8(src.float() * inv_scale)
    assert_same_bytes(q, expected)
    assert_same_bytes(q_t, expected.T)
    assert amax == src.abs().max()


@pytest.mark.parametrize(("width", "scale"), [(128, 0.0), (1024, 0.25)])
def test_hadamard_in_place(device, width, scale):
    x = random(5, 2048)
    pre, post = [random(2048)], (random(2048, dtype=torch.float16), random(2048, dtype=torch.float32))
    expected = oracle.hadamard(x, width, pre, post, scale).bfloat16()
    rtkernels.hadamard(x, x, width=width, pre=pre, post=post, scale=scale)
    assert_same_bytes(x, expected)


QUANTISERS = [(FP8, {}), (torch.float8_e5m2, {"group": 128, "amax_floor": 20.0, "pow2": True})]


@pytest.mark.parametrize(("dtype", "options"), QUANTISERS)
def test_hadamard_quantize(device, dtype, options):
    x, pre = random(7, 640), (random(640, dtype=torch.float32), random(640, dtype=torch.float16))
    expected_q, expected_scales = oracle.quantize(oracle.hadamard(x, 128, pre), dtype, **options)
    q, scales = torch.empty(7, 640, dtype=dtype), torch.empty(expected_scales.shape)
    rtkernels.hadamard_quantize(x, q, scales, width=128, pre=pre, **options)
    assert_same_bytes(q, expected_q)
    assert_same_bytes(scales, expected_scales)


@pytest.mark.parametrize(("dtype", "options"), [*QUANTISERS, (torch.float8_e4m3fnuz, {})])
def test_quantize(device, dtype, options):
    x = random(7, 640)
    x[2] = 0
    expected_q, expected_scales = oracle.quantize(x, dtype, **options)
    q, scales = torch.empty(7, 640, dtype=dtype), torch.empty(expected_scales.shape)
    rtkernels.quantize(x, q, scales, **options)
    assert_same_bytes(q, expected_q)
    assert_same_bytes(scales, expected_scales)


def test_copy(device):
    src, dst = random(3, 4, 5, 6).permute(2, 0, 3, 1), random(5, 3, 6, 4)
    rtkernels.copy(src, dst)
    assert_same_bytes(dst, src)


@pytest.mark.parametrize(("op", "plain"), [("add", torch.add), ("min", torch.minimum), ("max", torch.maximum)])
def test_reduce_into(device, op, plain):
    src, dst = random(33, 65), random(33, 65)
    expected = plain(dst, src)
    rtkernels.reduce_into(src, dst, op)
    assert_same_bytes(dst, expected)


@pytest.mark.parametrize("dtype", ["bf16", torch.bfloat16])
def test_grouped_transpose(device, dtype):
    pairs = [(random(m, n), random(n, m)) for m, n in [(64, 128), (3, 200), (77, 5)]]
    table = [[src.data_ptr(), dst.data_ptr(), *src.shape, src.stride(0), dst.stride(0)] for src, dst in pairs]
    rtkernels.grouped_transpose(torch.tensor(table), dtype=dtype)
    for src, dst in pairs:
        assert_same_bytes(dst, src.T)


def test_row_scales_feed_scaled_mm(cuda):
    x, weight = random(32, 512), random(64, 512, dtype=FP8)
    q, scales = torch.empty(32, 512, dtype=FP8), torch.empty(32, 1)
    rtkernels.hadamard_quantize(x, q, scales, width=128)
    product = torch._scaled_mm(q, weight.T, scales, torch.ones(1, 64), out_dtype=torch.bfloat16)
    expected = q.float() * scales @ weight.float().T
    assert (product - expected).norm() < 0.01 * expected.norm()


def quantize_by_groups(x):
    m, n = x.shape
    q, scales = torch.empty(m, n, dtype=FP8), torch.empty(n // 128, m).T
    rtkernels.quantize(x, q, scales, group=128)
    return q, scales


def test_group_scales_may_be_column_major(device):
    x = random(128, 512)
    assert_same_bytes(quantize_by_groups(x)[1], oracle.quantize(x, group=128)[1])


def test_group_scales_feed_scaled_mm(cuda):
    if torch.cuda.get_device_capability() != (9, 0) or torch.torch_version.TorchVersion(torch.version.cuda) < "12.9":
        pytest.skip("torch._scaled_mm takes scales per group only on sm_90, from CUDA 12.9")
    q, scales = quantize_by_groups(random(128, 512))
    weight, weight_scales = quantize_by_groups(random(256, 512))
    product = torch._scaled_mm(q, weight.T, scales, weight_scales.T, out_dtype=torch.bfloat16)
    left, right = (v.float() * s.repeat_interleave(128, 1) for v, s in [(q, scales), (weight, weight_scales)])
    assert (product - left @ right.T).norm() < 0.01 * (left @ right.T).norm()
