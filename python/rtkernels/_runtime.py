"""The process-wide runtime: its options and counters, and a server's life cycle.

A problem is text, such as "transpose_copy dtype=bf16 m=50304 n=768". A device is "cpu", "cuda:0", "hip:0" or a
torch.device. None, or a GPU with no index, means PyTorch's current one if it has started; None is otherwise the best.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, overload

from rtkernels import _native
from rtkernels._frameworks import device_text
from rtkernels._types import choose, listed, one_problem

Path = str | os.PathLike[str]

_LOG_LEVELS = {"debug": 1, "info": 2, "warn": 3, "error": 4, "off": 5}


@dataclass(frozen=True)
class Stats:
    compiles: int
    disk_hits: int
    loads: int
    launches: int
    fallbacks: int
    bad_indices: int = 0
    """Entries of a table on a GPU that kernels have skipped, since they made no sense."""
    refusals: int = 0
    """Calls that a frozen runtime had no kernel for."""
    stalls: int = 0
    """Calls that waited for a compiler, the disk cache or a bundle."""
    stall_seconds: float = 0.0
    stand_ins: int = 0
    """Calls that another kernel served while their own was compiled in the background."""
    fell_back: list[str] = field(default_factory=list, hash=False)
    """The manifest lines of the calls that `fallbacks` counts."""


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    kernel: str


@dataclass(frozen=True)
class WarmUpResult:
    problems: int
    compiled: int
    cached: int
    cache_problem: str = ""
    """Why the disk cache could not keep the kernels for the next start; empty if it could."""


@dataclass(frozen=True)
class TuneResult:
    config: str
    default_us: float
    best_us: float
    tried: int
    skipped: int = 0
    """Configs that did not fit, did not compile or gave a wrong result."""
    skip_reasons: str = ""
    """A line for each of those, "<config>: <why>", up to 2 KiB. The log has them in full."""
    problem: str = ""
    """With its token count."""


def _relay(progress: Callable[[Progress], object] | None) -> Callable[[int, int, str], object]:
    return lambda done, total, kernel: None if progress is None else progress(Progress(done, total, kernel))


def configure(
    *,
    cache_dir: Path = "",
    cache_max_mb: int = 0,
    cache_trust: bool | None = None,
    log_level: Literal["debug", "info", "warn", "error", "off"] | None = None,
    num_threads: int = 0,
    cuda_driver_path: Path = "",
    nvrtc_path: Path = "",
    hip_runtime_path: Path = "",
    hiprtc_path: Path = "",
    llvm_plugin_path: Path = "",
    tuning_file: Path = "",
    bundle: Path = "",
    nccl_path: Path = "",
    background_compile: bool | None = None,
) -> None:
    """Sets what the RTK_* variables can. An option that is left out keeps its present value."""
    level = 0 if log_level is None else choose("configure: log_level", log_level, _LOG_LEVELS)
    paths = (
        cuda_driver_path,
        nvrtc_path,
        hip_runtime_path,
        hiprtc_path,
        llvm_plugin_path,
        tuning_file,
        bundle,
        nccl_path,
    )
    texts = [os.fspath(path) for path in paths]
    _native.configure(os.fspath(cache_dir), cache_max_mb, cache_trust, level, num_threads, background_compile, *texts)


def stats() -> Stats:
    """Counts since the process began."""
    return Stats(*_native.stats())


def warm_up(
    problems: Iterable[str], device: object = None, *, progress: Callable[[Progress], object] | None = None
) -> WarmUpResult:
    """Compiles in parallel and loads every kernel that these problems can ask for. If `progress` raises, it stops."""
    return WarmUpResult(
        *_native.warm_up(listed("warm_up", "problems", problems), device_text(device), _relay(progress))
    )


def precompile(
    problems: Iterable[str],
    targets: Iterable[str],
    folder: Path,
    *,
    progress: Callable[[Progress], object] | None = None,
) -> WarmUpResult:
    """Writes a bundle for architectures such as "sm_90a" into `folder`, or adds to the one there. It needs no GPU."""
    lines, names = listed("precompile", "problems", problems), listed("precompile", "targets", targets)
    return WarmUpResult(*_native.precompile(lines, names, os.fspath(folder), _relay(progress)))


@overload
def autotune(  # type: ignore[overload-overlap]
    problem: str,
    device: object = None,
    *,
    seconds: float = 0.0,
    progress: Callable[[Progress], object] | None = None,
    tokens: Iterable[int] = (),
) -> TuneResult: ...
@overload
def autotune(
    problem: Iterable[str],
    device: object = None,
    *,
    seconds: float = 0.0,
    progress: Callable[[Progress], object] | None = None,
    tokens: Iterable[int] = (),
) -> list[TuneResult]: ...
def autotune(
    problem: str | Iterable[str],
    device: object = None,
    *,
    seconds: float = 0.0,
    progress: Callable[[Progress], object] | None = None,
    tokens: Iterable[int] = (),
) -> TuneResult | list[TuneResult]:
    """Finds the fastest config of a problem, or of each line of a manifest, on buffers of its own, and loads it.

    It is recorded for later processes unless the problem has config fields. An open token count is tuned at each of
    `tokens`, or from 1 to 8192. A manifest gives a result for each, and one line the last. `seconds` is for each line,
    and `progress` counts milliseconds of them all. If it raises, the problems that were finished keep their records.
    """
    options = device_text(device), seconds, list(tokens), _relay(progress)
    if isinstance(problem, str):
        return TuneResult(*_native.autotune(problem, *options))
    return [TuneResult(*result) for result in _native.autotune_all(listed("autotune", "problem", problem), *options)]


def at_token_counts(line: str, tokens: Iterable[int] = ()) -> list[str]:
    """What a line is timed on: itself, or if its token count is open, a problem for each of `tokens` or of a ladder."""
    return _native.at_token_counts(one_problem("at_token_counts", line), list(tokens))


def freeze() -> None:
    """Loads what calls have asked for. Until `unfreeze`, nothing compiles, loads or touches the disk."""
    _native.freeze()


def unfreeze() -> None:
    """Lets calls compile and load again."""
    _native.unfreeze()


def is_frozen() -> bool:
    """Whether `freeze` is in force."""
    return _native.is_frozen()


def used_problems() -> list[str]:
    """The manifest that would have warmed up this process's calls, with their token counts left open."""
    return _native.used_problems()


def read_manifest(path: Path, *, sized: bool = False) -> list[str]:
    """The problems of a file, in canonical spelling. With `sized`, one that leaves a size out is refused."""
    return _native.read_manifest(os.fspath(path), sized)


def write_manifest(path: Path, problems: Iterable[str]) -> None:
    """Replaces the file, whole or not at all."""
    _native.write_manifest(os.fspath(path), listed("write_manifest", "problems", problems))
