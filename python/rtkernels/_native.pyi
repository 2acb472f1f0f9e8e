from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from rtkernels._types import Launch

_Progress: TypeAlias = Callable[[int, int, str], object]
_WarmedUp: TypeAlias = tuple[int, int, int, str]
_Tuned = tuple[str, float, float, int, int, str, str]

class Parameter:
    name: str
    kind: Literal[
        "tensor",
        "vectors",
        "tensor_map",
        "integer",
        "flag",
        "real",
        "choice",
        "dtype",
        "scalar",
        "lamport",
        "communicator",
        "matrix",
    ]
    access: Literal["read", "written", "updated", "scratch"]
    keyword: bool
    optional: bool
    default: int | float | bool | str | tuple[()] | None
    """None for a tensor, and for what is not optional. A real is the f32 that the library uses."""
    defaults_to: int | None
    """The position of the input that is written if this output is left out."""
    choices: tuple[str, ...]

class Op:
    text: str
    name: str
    parameters: list[Parameter]

def from_recipe(text: str, /) -> Op: ...
def call_recipe(op: Op, positional: tuple[object, ...], keywords: dict[str, Any], /) -> None: ...
def call_eagerly(op: Op, positional: tuple[object, ...], keywords: dict[str, Any], /) -> bool: ...
def allocate_and_call(
    op: Op,
    positional: tuple[object, ...],
    keywords: dict[str, Any],
    results: tuple[int, ...],
    types: tuple[int, ...],
    /,
) -> tuple[Any, ...] | None: ...
def find(name: str, /) -> Op: ...
def ops() -> list[Op]: ...
def dtypes() -> list[tuple[int, str, str, int]]:
    """Each type's rt_dtype, name, name in PyTorch and NumPy, and bytes."""

def call(
    op: Op, arguments: tuple[object, ...], launch: Launch | Sequence[int], algorithm: str = "automatic", /
) -> None:
    """The arguments are in the order of the parameters. None, or a missing tail, leaves optional ones out.

    A choice or a type is its name, a communicator is its Rank, a Lamport view is a Communicator, and a matrix is a
    HadamardMatrix. In place of the keywords, `launch` may be the list [max_sms, pdl, block_m, block_n, num_warps,
    num_stages, num_ctas, tma]. A collective's `algorithm` is a launch option, as in C, and no parameter. The version of
    each PyTorch tensor that the op writes goes up, and autograd learns that the op has no gradient.
    """

def register_template(
    name: str,
    file: str,
    gpu_source: str,
    cpu_source: str,
    arguments: str,
    space: Sequence[Sequence[int]],
    geometry: Callable[[dict[str, int]], tuple[int, int]],
    replace: bool,
    /,
) -> Op:
    """A config is the list of its fields. `geometry` gives blocks and shared bytes; the caller must keep it alive."""

# These take and give a Hadamard matrix as its name.
def matrix_from_tensor(signs: object, /) -> str: ...
def matrix_from_entries(entries: Sequence[float], order: int, /) -> str: ...
def matrix_factor(dense: object, pre: object, /) -> str: ...
def matrix_for_width(width: int, /) -> str: ...
def matrix_parse(name: str, /) -> str: ...
def matrix_transposed(name: str, /) -> str: ...
def matrix_signs(name: str, /) -> list[list[int]]: ...

class Rank:
    def __init__(
        self,
        rank: int,
        world: int,
        capacity: int,
        device: str,
        all_gather: Callable[[bytes], Sequence[bytes]] | None,
        buffers: Sequence[int],
        timeout_seconds: float,
        nccl: int,
    ) -> None: ...
    def path(self, payload_bytes: int, /) -> int: ...
    def check(self) -> None: ...
    def abort(self) -> None: ...
    def reset(self) -> None: ...

def buffer_bytes(world: int, capacity: int, /) -> int: ...
def version() -> str: ...
def configure(
    cache_dir: str,
    cache_max_mb: int,
    cache_trust: bool | None,
    log_level: int,
    num_threads: int,
    background_compile: bool | None,
    /,
    *paths: str,
) -> None: ...
def stats() -> tuple[int, int, int, int, int, int, int, int, float, int, list[str]]: ...
def warm_up(problems: list[str], device: str, progress: _Progress, /) -> _WarmedUp: ...
def precompile(problems: list[str], targets: list[str], folder: str, progress: _Progress, /) -> _WarmedUp: ...
def autotune(problem: str, device: str, seconds: float, tokens: list[int], progress: _Progress, /) -> _Tuned: ...
def autotune_all(
    lines: list[str], device: str, seconds: float, tokens: list[int], progress: _Progress, /
) -> list[_Tuned]: ...
def at_token_counts(line: str, tokens: list[int], /) -> list[str]: ...
def freeze() -> None: ...
def unfreeze() -> None: ...
def is_frozen() -> bool: ...
def used_problems() -> list[str]: ...
def read_manifest(path: str, sized: bool, /) -> list[str]: ...
def write_manifest(path: str, problems: list[str], /) -> None: ...
def report_info() -> str: ...
def report_cache(action: str, /) -> str: ...
def report_bundle(folder: str, lines: list[str] | None, targets: list[str], /) -> str: ...
def report_run(problem: str, device: str, check: bool, /) -> str: ...
def report_explain(problem: str, target: str, /) -> str: ...
