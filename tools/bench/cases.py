"""What is measured: each case is a problem, its tensors, our call, the peers' calls and a target."""

import dataclasses
import functools
import importlib
from collections.abc import Callable

import torch

import rtkernels
from harness import Buffers, Kernel

Tensor = torch.Tensor
FP8 = torch.float8_e4m3fn
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "e4m3": FP8}
COMPILED = "torch.compile"


@dataclasses.dataclass
class Case:
    name: str
    problem: str
    tensors: Callable[[], Buffers]
    ours: Kernel
    peers: dict[str, Kernel]  # The one under COMPILED is yet to be compiled.
    target: float | None = None  # As a fraction of copy.
    lead: tuple[str, float] | None = None  # How many times faster than a peer.


def random(dtype: str, *shape: int) -> Tensor:
    if dtype == "e4m3":
        return torch.randint(0, 0x7F, shape, dtype=torch.uint8).view(FP8)
    return torch.randn(shape, dtype=DTYPES[dtype])


def _lazy(module: str, name: str, **options: object) -> Kernel:
    """A peer whose library may be missing, which then fails that peer alone."""
    return lambda *tensors: getattr(importlib.import_module(module), name)(*tensors, **options)


def _copy_transposed(src: Tensor, dst: Tensor) -> None:
    dst.copy_(src.T)


def _add_transposed(src: Tensor, dst: Tensor) -> None:
    dst.add_(src.T)


def transpose(kind: str, dtype: str, m: int, n: int, target: float | None = None) -> Case:
    plain = _add_transposed if kind == "add" else _copy_transposed
    return Case(
        f"{kind} {dtype} {m}x{n}",
        f"transpose_{kind} dtype={dtype} m={m} n={n}",
        lambda: (random(dtype, m, n), random(dtype, n, m)),
        getattr(rtkernels, f"transpose_{kind}"),
        {"eager": plain, COMPILED: plain, "triton": _lazy("triton_peer", "transpose", add=kind == "add")},
        target,
    )


@functools.cache
def sylvester_128(device: torch.device) -> Tensor:
    """PyTorch's fastest rotation is a product with this. Many CPUs only emulate a bf16 product."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]], device=device)
    return (functools.reduce(torch.kron, [pair] * 7) / 128**0.5).to(
        torch.float32 if device.type == "cpu" else torch.bfloat16
    )


def quantize_in_torch(v: Tensor, q: Tensor, scales: Tensor) -> None:
    groups = v.float().view(*scales.shape, -1)
    top = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    q.copy_((groups * (448 / top)).clamp(-448, 448).to(FP8).view(q.shape))
    scales.copy_(top.squeeze(-1) / 448)


def rotate_quantize(m: int, n: int, target: float | None = None, lead: float | None = None) -> Case:
    matrix = sylvester_128(torch.empty(0).device)

    def plain(x: Tensor, q: Tensor, scales: Tensor, s: Tensor, r: Tensor) -> None:
        quantize_in_torch(((x * s * r).to(matrix.dtype).view(-1, 128) @ matrix).view(x.shape), q, scales)

    return Case(
        f"rotate+quantize {m}x{n}",
        f"hadamard_quantize dtype=bf16 m={m} n={n} width=128 pre=f32,f16",
        lambda: (random("bf16", m, n), random("e4m3", m, n), random("f32", m, 1), random("f32", n), random("f16", n)),
        lambda x, q, scales, s, r, **how: rtkernels.hadamard_quantize(x, q, scales, width=128, pre=(s, r), **how),
        {"eager": plain, COMPILED: plain, "cuda": _lazy("cuda_peer", "quantize")},
        target,
        ("cuda", lead) if lead else None,
    )


def rotate_scale(m: int, n: int, target: float) -> Case:
    matrix = sylvester_128(torch.empty(0).device)

    def plain(x: Tensor, out: Tensor, s: Tensor, r: Tensor) -> None:
        out.copy_((x.to(matrix.dtype).view(-1, 128) @ matrix).view(x.shape) * (r * s))

    return Case(
        f"rotate+scale {m}x{n}",
        f"hadamard dtype=bf16 m={m} n={n} width=128 post=f16,f32",
        lambda: (random("bf16", m, n), random("bf16", m, n), random("f32", n), random("f16", n)),
        lambda x, out, s, r, **how: rtkernels.hadamard(x, out, width=128, post=(r, s), **how),
        {"eager": plain, COMPILED: plain, "cuda": _lazy("cuda_peer", "rotate")},
        target,
    )


def rotate(width: int, target: float) -> Case:
    n = max(width, 8192)
    m = 2**26 // n
    return Case(
        f"rotate width {width}",
        f"hadamard dtype=bf16 m={m} n={n} width={width}",
        lambda: (random("bf16", m, n), random("bf16", m, n)),
        functools.partial(rtkernels.hadamard, width=width),
        {},
        target,
    )


def quantize(m: int, n: int, group: int) -> Case:
    return Case(
        f"quantize per {group or 'row'} {m}x{n}",
        f"quantize dtype=bf16 m={m} n={n} group={group}",
        lambda: (random("bf16", m, n), random("e4m3", m, n), random("f32", m, n // (group or n))),
        functools.partial(rtkernels.quantize, group=group),
        {COMPILED: quantize_in_torch},
        0.92,
        (COMPILED, 1),
    )


def transpose_quantize(m: int, n: int) -> Case:
    def plain(src: Tensor, q: Tensor, q_t: Tensor, inv_scale: Tensor, amax: Tensor) -> None:
        narrow = (src.float() * inv_scale).clamp(-448, 448).to(FP8)
        q.copy_(narrow)
        q_t.copy_(narrow.T)
        amax.copy_(torch.maximum(amax, src.abs().amax()))

    return Case(
        f"transpose_quantize {m}x{n}",
        f"transpose_quantize dtype=bf16 m={m} n={n}",
        lambda: (random("bf16", m, n), random("e4m3", m, n), random("e4m3", n, m), torch.ones(1), torch.zeros(1)),
        lambda src, q, q_t, inv, amax, **how: rtkernels.transpose_quantize(
            src, q, q_t, inv_scale=inv, amax=amax, **how
        ),
        {COMPILED: plain},
        0.92,
        (COMPILED, 1),
    )


def transposes() -> list[Case]:
    return [
        transpose("copy", "bf16", 768, 50304, 0.97),
        transpose("copy", "bf16", 50304, 768, 0.97),
        transpose("copy", "bf16", 8192, 8192, 0.97),
        transpose("copy", "f32", 8192, 8192, 0.97),
        transpose("copy", "e4m3", 16384, 3072, 0.96),
        transpose("copy", "e4m3", 8192, 50304, 0.96),
        transpose("copy", "bf16", 2097152, 16, 0.95),
        transpose("copy", "bf16", 50257, 768, 0.90),
        transpose("copy", "bf16", 8191, 8193, 0.90),
        transpose("copy", "e4m3", 8191, 8193, 0.82),
        transpose("add", "bf16", 50304, 768, 0.97),
        transpose("add", "bf16", 50257, 768, 0.90),
        transpose("copy", "e4m3", 768, 3072),
        transpose("copy", "e4m3", 49152, 768),
        transpose("copy", "bf16", 1000, 1001),
        transpose("copy", "f32", 333, 777),
        transpose("copy", "bf16", 16, 2097152),
        transpose("add", "f32", 4096, 4096),
    ]


def rotations() -> list[Case]:
    return [
        rotate_quantize(8192, 17408, 0.92),
        rotate_quantize(8192, 5120, 0.93),
        rotate_quantize(8192, 8704, 0.93),
        rotate_quantize(512, 5120, lead=2.8),
        rotate_quantize(16, 17408, lead=2),
        rotate_quantize(1, 5120, lead=2),
        rotate_scale(8192, 17408, 0.95),
        *map(rotate, (128, 1024, 4096, 8192, 32768), (0.95, 0.95, 0.90, 0.90, 0.75)),
        quantize(8192, 7168, 0),
        quantize(8192, 7168, 128),
        transpose_quantize(8192, 8192),
    ]


def on_cpu() -> list[Case]:
    chosen = [
        transpose("copy", "bf16", 50304, 768, 0.5),
        transpose("copy", "f32", 4096, 4096, 0.5),
        transpose("copy", "e4m3", 8191, 8193, 0.5),
        transpose("add", "bf16", 50304, 768, 0.5),
        rotate_scale(2048, 5120, 0.5),
    ]
    leads = [(case, 2) for case in chosen] + [(rotate_quantize(2048, 5120, 0.5), 3)]
    return [
        dataclasses.replace(case, peers={"eager": case.peers["eager"]}, lead=("eager", lead)) for case, lead in leads
    ]
