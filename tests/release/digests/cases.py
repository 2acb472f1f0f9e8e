"""The calls whose output a release records. The C++ files beside this one give the fields their meanings.

Types, widths and options are compiled into a kernel, and each kernel costs a compile. So every value of each appears,
but they are paired off rather than multiplied. Sizes and fills cost nothing, and are multiplied.
"""

from collections.abc import Iterator
from itertools import cycle, product

WIDE = ["f16", "bf16", "f32"]
FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
EVERY_TYPE = ["u8", "i8", "i16", "i32", "i64", *FP8, *WIDE, "f64"]
FILLS = ["tiny", "huge", "zero", "special", "bits"]

# Several whole tiles; ragged tiles; a batch with no contiguous axis; a few columns.
MATRICES = [
    "m=256 n=384",
    "m=131 n=203 layout=unaligned",
    "batch=3 m=48 n=80 layout=padded",
    "batch=2 m=37 n=21 layout=strided",
    "m=1000 n=3",
]

# These can be read back with the same options.
READ_BACK = [
    "out=e4m3 group=128",
    "out=i8",
    "format=int4 group=64",
    "format=mxfp8",
    "format=mxfp4 scale_layout=swizzled",
    "format=nvfp4 inv_scale=3.7",
    "format=mxfp8 out=e5m2 scale_layout=packed",
    "out=e4m3 inv_scale=37.3",
]
FORMATS = [
    *READ_BACK,
    "out=i8 inv_scale=21.5",
    "out=e4m3 group=128 pow2=1 scale_layout=packed amax_floor=1e-4",
    "out=e4m3fnuz q_max=224 amax_ceiling=5 formula=divide",
    "format=mxfp4 scale_rounding=down",
    "format=mxfp4 scale_rounding=even",
    "format=mxfp8 scale_rounding=down",
    "format=nvfp4 scale_layout=swizzled",
]


def with_fills(case: str) -> list[str]:
    return [case, *(f"{case} fill={fill}" for fill in FILLS)]


def moves() -> Iterator[str]:
    for op in ["transpose_copy", "copy"]:
        yield from (f"{op} dtype={dtype} {MATRICES[0]} fill=bits" for dtype in EVERY_TYPE)
        for dtype, matrix in product(["u8", "bf16", "f32", "f64"], MATRICES[1:]):
            yield f"{op} dtype={dtype} {matrix} fill=bits"
    for dtype in EVERY_TYPE:
        yield f"grouped_transpose dtype={dtype} count=3 m=64 n=192 step=64 fill=bits"
        yield f"grouped_transpose dtype={dtype} count=9 m=1 n=150 step=17 layout=unaligned fill=bits"


def updates() -> Iterator[str]:
    ops = [f"transpose_add dtype={dtype}" for dtype in [*WIDE, "f64"]]
    ops += [f"reduce_into dtype={dtype} op={op}" for dtype, op in product([*WIDE, "i32"], ["add", "min", "max"])]
    for op, matrix in zip(ops, cycle(MATRICES[1:])):
        yield from with_fills(f"{op} m=80 n=144")
        yield f"{op} {matrix}"


def transpose_quantize() -> Iterator[str]:
    options = cycle(
        ["inv_scale=37.3 amax=0", "only=q amax=5.5", "only=q_t inv_scale=0.013", "amax=1e30", "inv_scale=9e3"]
    )
    for (dtype, out), option in zip(product(WIDE, FP8), options, strict=False):
        yield from with_fills(f"transpose_quantize dtype={dtype} out={out} {option} m=80 n=144")
    yield from (f"transpose_quantize dtype=bf16 out=e4m3 inv_scale=61.7 amax=0 {matrix}" for matrix in MATRICES)


def hadamard() -> Iterator[str]:
    types = cycle(product(WIDE, WIDE))
    options = cycle(
        [
            "",
            "pre0=f32",
            "post0=f16 scale=0.3",
            "pre0=bf16 pre1=f16 post0=f32 post1=bf16",
            "pre0=f16 pre1=f32 scale=-1.7",
            "post0=bf16 post1=f32",
            "scale=1",
        ]
    )
    for width in (2**log for log in range(16)):
        (dtype, out), n = next(types), max(2 * width, 384) if width != 256 else 768
        case = f"hadamard dtype={dtype} out={out} m={9 if width < 2048 else 2} n={n} width={width} {next(options)}"
        yield from with_fills(case) if width < 2048 else [case]
    for dtype, layout in zip(WIDE, ["", "layout=padded", "layout=unaligned"], strict=True):
        yield from with_fills(f"hadamard dtype={dtype} in_place=1 m=67 n=640 width=128 pre0=f32 post0=f16 {layout}")


def quantize() -> Iterator[str]:
    options = cycle(
        [
            "",
            "group=128 scales=column_major",
            "pow2=1",
            "group=32 pow2=1 amax_floor=1e-4",
            "amax_floor=7.9",
            "group=64 amax_floor=12",
            "group=512",
        ]
    )
    rotations = cycle(
        ["width=128 pre0=f32 pre1=f16", "width=16", "width=512 scale=0.3", "width=64 pre0=bf16", "width=2"]
    )
    for dtype, out in product(WIDE, FP8):
        yield from with_fills(f"quantize dtype={dtype} out={out} m=19 n=512 {next(options)}")
        yield from with_fills(f"hadamard_quantize dtype={dtype} out={out} m=19 n=512 {next(rotations)} {next(options)}")
    # On a GPU a row fits one block up to 32,768 columns and one cluster up to 163,840. A longer one is computed twice.
    for shape in [
        "m=300 n=1024",
        "m=5 n=5120 layout=padded",
        "m=3 n=40960",
        "m=2 n=196608",
        "m=7 n=384 layout=unaligned",
    ]:
        yield f"quantize dtype=bf16 out=e4m3 {shape}"
        yield f"hadamard_quantize dtype=bf16 out=e4m3 width=128 pre0=f32 pre1=f16 {shape}"
    yield from (f"quantize dtype=f16 out=e4m3 m=11 n={n}" for n in [1, 77, 4099])
    yield "hadamard_quantize dtype=f16 out=e4m3 m=3 n=8192 width=4096 group=128"
    yield "hadamard_quantize dtype=bf16 out=e5m2 m=2 n=32768 width=32768"
    # A multiplier's last bit shows only where a product is at a tie, which takes short mantissas and many maxima.
    for dtype, shape in product(["f16", "bf16"], ["m=3000 n=32", "m=200 n=512 group=32"]):
        yield f"quantize dtype={dtype} out=e4m3 {shape}"
        yield f"hadamard_quantize dtype={dtype} out=e4m3 width=4 {shape}"


def formats() -> Iterator[str]:
    for format, dtype in zip(FORMATS, cycle(WIDE)):
        yield from with_fills(f"quantize dtype={dtype} m=19 n=576 {format}")
    for format, dtype in zip(READ_BACK, cycle(WIDE)):
        yield f"dequantize dtype={dtype} m=19 n=576 {format} fill=bits"
    for formula in ["ratio", "reciprocal", "divide"]:
        yield f"quantize dtype=bf16 out=e4m3 m=3000 n=32 formula={formula}"
    yield "transpose_quantize dtype=bf16 out=e4m3 batch=3 m=37 n=80 inv_scale=each amax=each"


def matrices() -> Iterator[str]:
    """The first widths reach each of Paley's constructions, so that the default matrices are pinned too."""
    for width, dtype in zip([12, 20, 28, 576, 2880, 3584, 5120, 14336, 18944], cycle(WIDE)):
        yield f"hadamard dtype={dtype} out={dtype} m=3 n={max(width, 420)} width={width}"
    yield from with_fills("hadamard dtype=bf16 out=f32 m=9 n=192 width=64 matrix=4:0563 pre0=f16 post0=f32 repeats=1")
    yield from with_fills("hadamard_quantize dtype=bf16 out=i8 m=9 n=768 width=384")
    yield from with_fills("hadamard_quantize dtype=bf16 m=9 n=576 width=32 format=mxfp4")


def fused() -> Iterator[str]:
    norms = ["", "residual=1 eps=1e-5", "residual=1 residual_out=1 weight_offset=1", "round_before_weight=1 width=32"]
    for (dtype, weight), norm in zip([*zip(WIDE, WIDE, strict=True), ("bf16", "f32")], norms, strict=True):
        yield from with_fills(f"rms_norm dtype={dtype} weight={weight} out={dtype} m=9 n=2880 {norm}")
    for dtype, activation in product(WIDE, ["silu", "gelu_tanh", "swiglu_oai clamp=7"]):
        yield from with_fills(f"act_and_mul dtype={dtype} out={dtype} m=64 n=1024 activation={activation}")
    for sink in ["out=e4m3", "out=i8 width=128 pre0=f32", "out=e4m3 group=128", "format=nvfp4 inv_scale=3.7 width=16"]:
        yield from with_fills(f"rms_norm_quantize dtype=bf16 weight=bf16 residual=1 m=9 n=1152 {sink}")
        yield from with_fills(f"act_and_mul_quantize dtype=bf16 m=9 n=1152 {sink}")
    # A sum's order must not depend on how a row is shared out: among lanes, in a block, in a cluster, or in chunks.
    for shape in ["batch=5 m=7 n=128 layout=padded", "m=7 n=1076", "m=300 n=4096", "m=3 n=40960", "m=2 n=196608"]:
        yield f"rms_norm_quantize dtype=bf16 weight=bf16 out=e4m3 residual=1 normed=1 {shape}"
    yield "act_and_mul_quantize dtype=bf16 out=i8 m=3 n=14336 width=14336"
    yield "act_and_mul dtype=f16 out=f16 m=9 n=2880 activation=swiglu_oai clamp=7 layout=strided"


def recipe(text: str, tensors: str) -> str:
    """A tensor is `name:type:shape`, and then `:limit` if it holds indices."""
    fields = []
    for name, dtype, shape, *limit in (tensor.split(":") for tensor in tensors.split()):
        fields += [f"{name}={dtype}", f"{name}.shape={shape}", *(f"{name}.below={one}" for one in limit)]
    return " ".join(["recipe", f"text={text.replace(' ', '~')}", *fields])


def stages() -> Iterator[str]:
    for dtype, activation in product(WIDE, ["gelu", "relu2", "quick_gelu", "sigmoid"]):
        yield from with_fills(recipe(f"act activation={activation}", f"x:{dtype}:64,1024 out:{dtype}:64,1024"))
    rows, vector = "bf16:9,1152", "bf16:1152"
    added = f"x:{rows} residual:{rows} residual_out:{rows}"
    for text, tensors in [
        ("layer_norm", "x:f16:9,1076 weight:f32:1076 bias:f16:1076 out:f16:9,1076"),
        (
            "sandwich_norm weight_offset=1 | add_residual wide=true | rms_norm",
            f"{added} sandwich_weight:{vector} out:{rows}",
        ),
        (
            "add_residual | layer_norm | modulate | quantize",
            f"{added} residual_gate:{vector} mod_scale:{rows} mod_shift:{vector} q:e4m3:9,1152 scales:f32:9,1",
        ),
        (
            'map f="where(v < 0, tanh(v * a), erf(v) + log(abs(v) + 1)) / max(sqrt(exp(a)), 1)"',
            "x:f32:9,512 a:f32:512 out:f32:9,512",
        ),
        ("quantize formula=divide", f"x:{rows} static_scale:f32:1 q:e4m3:9,1152"),
        ("gather", f"x:{rows} rows:i32:5:9 out:bf16:5,1152"),
        ("combine factor=2.5", f"x:bf16:40,1152 rows:i32:9,4:40 expert_weights:f32:9,4 shared:{rows} out:{rows}"),
        ("quantize group=128 scatter=true", f"x:{rows} expert_slots:i32:9,4:40 q:e4m3:40,1152 scales:f32:40,9"),
        ("act_and_mul", "x:f16:3,9,64 up:f16:3,9,64 counts:i32:3:10 out:f16:3,9,64"),
        ("rope style=interleaved offset=32", "x:f16:9,3,96 cos_sin:f32:50,64 positions:i32:9:50 out:f16:9,3,96"),
        (
            "query: rms_norm | rope style=neox ; key: rope style=neox | rotate width=64 | quantize to=i8 scatter=true",
            "query.x:bf16:9,4,64 query.weight:bf16:4,64 query.out:bf16:9,4,64 key.x:bf16:9,2,64 key.q:i8:3,4,2,64 "
            "key.scales:f32:3,4,2 cos_sin:bf16:50,64 positions:i32:9:50 slots:i32:9:12",
        ),
    ]:
        yield from with_fills(recipe(text, tensors))
    chosen = "weights:f32:40,4 ids:i32:40,4 rows:i32:40,4"
    for text, tensors in [
        ("renormalize=true layout=packed align=4", "logits:bf16:40,64 ends:i32:64"),
        ("renormalize=false layout=masked", "logits:f16:40,24 counts:i32:24"),
        (
            "renormalize=true scoring=sigmoid factor=2.5 groups=8 keep_groups=3 layout=sorted align=8",
            "logits:f32:40,32 bias:f32:32 sorted_ids:i32:384 block_experts:i32:48 padded_total:i32:1",
        ),
    ]:
        yield from with_fills(recipe(f"route k=4 {text}", f"{tensors} {chosen}"))
    yield from with_fills("tensor_scale dtype=bf16 m=300 n=1024")
    yield "tensor_scale dtype=f32 m=7 n=33 q_max=127 amax_floor=9"


def collectives() -> Iterator[str]:
    ranks = ["world=1", "world=2", "world=3 algorithm=one_shot", "world=4 algorithm=two_shot", "world=8 in_place=1"]
    for dtype in WIDE:
        yield from (f"all_reduce dtype={dtype} m=3 n=4099 {each}" for each in ranks)
        yield from with_fills(f"all_reduce dtype={dtype} m=1 n=2048 world=3")
        yield from (f"all_reduce_rmsnorm dtype={dtype} weight={dtype} m=5 n=5120 {each}" for each in ranks)
        yield from with_fills(f"all_reduce_rmsnorm dtype={dtype} weight=f32 q=e4m3 m=12 n=200 world=2")
    options = cycle(["eps=0", "eps=0.01 layout=unaligned", "layout=padded algorithm=two_shot"])
    for (dtype, q), option, n in zip(product(WIDE, FP8), options, cycle([8, 1001, 4096, 7168, 16400])):
        yield f"all_reduce_rmsnorm dtype={dtype} weight={dtype} q={q} m=3 n={n} world=2 {option}"


def cases() -> list[str]:
    groups = [moves, updates, transpose_quantize, hadamard, quantize, collectives, formats, matrices, fused, stages]
    return [" ".join(case.split()) for group in groups for case in group()]
