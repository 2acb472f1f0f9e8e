"""The memory-bound steps of real layers: each one's recipe, its tensors, and its line for the library's own timer."""

import dataclasses
import functools
from collections.abc import Callable

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
PAGE = 16
POSITIONS = 32768

Tensors = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    text: str
    line: str  # It has {m} in the place of the token count.
    tensors: Callable[[int], Tensors]  # The inputs, and the outputs that a call cannot allocate.
    live: Callable[[int], float] = lambda m: 1.0  # The share of those tensors' bytes that a call moves.


def _line(text: str, words: str) -> str:
    return f"{text} {words} m={{m}}"


def _random(dtype: str, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=DTYPES[dtype])


def _scale() -> Tensor:
    return torch.full((1,), 0.02)


def rows(text: str, n: int, dtype: str = "bf16", vectors: str = "", name: str = "") -> Step:
    """A recipe on plain rows. `vectors` names its optional tensors, which have a value for each column."""
    stages = [stage.split()[0] for stage in text.split("|")]
    needed = {
        "rms_norm": "weight",
        "layer_norm": "weight",
        "sandwich_norm": "sandwich_weight",
        "modulate": "mod_scale mod_shift",
    }
    per_column = [*vectors.split(), *" ".join(needed.get(stage, "") for stage in stages).split()]
    is_interleaved, is_static = "swiglu_oai" in text, "nvfp4" in text or "vllm_static" in text

    def tensors(m: int) -> Tensors:
        made = {"x": _random(dtype, m, n)} | {own: _random(dtype, n) for own in per_column}
        if "act_and_mul" in stages:
            both = _random(dtype, m, 2 * n)
            made["x"], made["up"] = (both[:, ::2], both[:, 1::2]) if is_interleaved else both.chunk(2, 1)
        if "add_residual" in stages:
            made["residual"] = _random(dtype, m, n)
        return made | ({"static_scale": _scale()} if is_static else {})

    words = (
        [f"{own}={dtype}" for own in vectors.split()]
        + ["interleaved=true"] * is_interleaved
        + ["static_scale=true"] * is_static
    )
    return Step(name or f"{text}, {dtype} {n}", text, _line(text, f"dtype={dtype} n={n} {' '.join(words)}"), tensors)


@functools.cache
def _table(dtype: str, width: int, device: torch.device) -> Tensor:
    return _random(dtype, POSITIONS, width)


def _indices(m: int, dtype: str, width: int) -> Tensors:
    positions = torch.randint(POSITIONS, (m,))
    return {
        "positions": positions,
        "cos_sin": _table(dtype, width, positions.device),
        "slots": torch.randperm(-(-m // PAGE) * PAGE)[:m],
    }


def attention(
    heads: int = 32,
    kv_heads: int = 8,
    n: int = 128,
    dtype: str = "bf16",
    norm: bool = True,
    cache: str = "fp8",
    fp8_q: bool = False,
) -> Step:
    """`cache` is bf16, fp8 with a static scale, or `rotated`: fp8 with a scale for each token and head."""
    turn = f"{'rms_norm | ' * norm}rope style=neox"
    sink = {"bf16": "store", "fp8": "quantize", "rotated": f"rotate width={n} | quantize"}[cache] + " scatter=true"
    query = turn + f" | rotate width={n}" * (cache == "rotated") + " | quantize" * fp8_q
    text = f"query: {query} ; key: {turn} | {sink} ; value: {sink}"
    static, sizes = " static_scale=true", f" dtype={dtype} n={n} heads="
    of_cache = static * (cache == "fp8") + f"{sizes}{kv_heads}"
    line = f"query: {query}{static * fp8_q} rotary={n}{sizes}{heads}"
    line += f" ; key: {turn} | {sink} rotary={n}{of_cache} ; value: {sink}"

    def tensors(m: int) -> Tensors:
        made, pages = _indices(m, dtype, n), (-(-m // PAGE), PAGE, kv_heads)
        parts = _random(dtype, m, heads + 2 * kv_heads, n).split([heads, kv_heads, kv_heads], 1)
        for branch, x in zip(("query", "key", "value"), parts, strict=True):
            own = {"x": x} | ({"weight": _random(dtype, n)} if norm and branch != "value" else {})
            if branch != "query":
                own |= {"out": x.new_empty(*pages, n)} if cache == "bf16" else {"q": x.new_empty(*pages, n, dtype=FP8)}
                own |= {"scales": torch.empty(pages)} if cache == "rotated" else {}
            if fp8_q if branch == "query" else cache == "fp8":
                own["static_scale"] = _scale()
            made |= {f"{branch}.{name}": tensor for name, tensor in own.items()}
        return made

    name = f"{heads} and {kv_heads} heads of {n}, {dtype}, {cache} cache" + ", no norm" * (not norm) + ", fp8 q" * fp8_q
    return Step(name, text, _line(line, of_cache), tensors)


def latent_attention(heads: int = 128, dtype: str = "bf16") -> Step:
    """DeepSeek's: the last 64 columns of q turn in place, and a token's 512 and 64 go to one row of an fp8 cache."""
    turn, sink = "rope style=interleaved", "quantize scatter=true"
    text = f"query: {turn} ; latent: rms_norm | {sink} ; rotary: {turn} | {sink}"
    line = (f"query: {turn} rotary=64 dtype={dtype} heads={heads} n=64 ; latent: rms_norm | {sink} static_scale=true "
            f"dtype={dtype} n=512 ; rotary: {turn} rotary=64 | {sink} static_scale=true")  # fmt: skip

    def tensors(m: int) -> Tensors:
        query, kv = _random(dtype, m, heads, 192)[..., 128:], _random(dtype, m, 576)
        cache = kv.new_empty(-(-m // PAGE), PAGE, 576, dtype=FP8)
        return _indices(m, dtype, 64) | {
            "query.x": query, "query.out": query, "latent.weight": _random(dtype, 512),
            "latent.x": kv[:, :512], "latent.q": cache[..., :512], "latent.static_scale": _scale(),
            "rotary.x": kv[:, 512:], "rotary.q": cache[..., 512:], "rotary.static_scale": _scale(),
        }  # fmt: skip

    return Step(f"latent rows and {heads} heads, {dtype}", text, _line(line, f"dtype={dtype} n=64"), tensors)


def route(
    experts: int,
    n: int,
    k: int = 8,
    dtype: str = "bf16",
    layout: str = "packed",
    skew: float = 0,
    grouped: bool = False,
    row_major: bool = False,
) -> Step:
    """With a `skew`, each expert's logits have a lead of that deviation, so that a few get most of the tokens.
    `row_major` gives the call scales in that order, where it would allocate column-major ones."""
    router = f"route k={k} renormalize=true layout={layout}" + " align=16" * (layout == "sorted")
    router += " scoring=sigmoid groups=8 keep_groups=4" * grouped
    recipe = "quantize group=128" + " scatter=true" * (layout != "sorted")

    def tensors(m: int) -> Tensors:
        logits = _random(dtype, m, experts) + skew * _random(dtype, experts)
        made = {"logits": logits, "x": _random(dtype, m, n)} | ({"bias": torch.randn(experts) / 10} if grouped else {})
        return made | ({"scales": torch.empty(m * k, n // 128)} if row_major else {})

    name = f"top {k} of {experts}, {layout}, {dtype} {n}" + ", skewed" * bool(skew) + ", grouped" * grouped
    name += ", row-major scales" * row_major
    line = f"{router} dtype={dtype} experts={experts}{' bias=f32' * grouped} m={{m}} ; {recipe} dtype={dtype} n={n}"
    return Step(name, f"{router} ; {recipe}", line, tensors)


def counted(experts: int, capacity: int, n: int) -> Step:
    """m is the count of live rows."""
    text = "act_and_mul | quantize group=128"

    def tensors(m: int) -> Tensors:
        gate, up = torch.empty(experts, capacity, 2 * n, dtype=torch.bfloat16).normal_().chunk(2, 2)
        return {"x": gate, "up": up, "counts": torch.full((experts,), m // experts, dtype=torch.int32)}

    line = f"{text} counts=true dtype=bf16 heads={experts} m={capacity} n={n}"
    return Step(
        f"silu and fp8 of {experts} x {capacity} rows of {n}", text, line, tensors, lambda m: m / experts / capacity
    )


def combine(n: int, k: int = 8, dtype: str = "bf16", sink: str = "quantize group=128") -> Step:
    text = f"combine | add_residual | rms_norm | {sink}"

    def tensors(m: int) -> Tensors:
        choices = {"rows": torch.randperm(m * k, dtype=torch.int32).view(m, k), "expert_weights": torch.rand(m, k)}
        return choices | {"x": _random(dtype, m * k, n), "residual": _random(dtype, m, n), "weight": _random(dtype, n)}

    return Step(
        f"combine {k}, add, norm, {sink}, {dtype} {n}",
        text,
        _line(text, f"k={k} rows=true expert_weights=f32 dtype={dtype} n={n}"),
        tensors,
    )
