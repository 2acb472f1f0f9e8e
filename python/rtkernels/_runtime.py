"""The process-wide runtime: its options and counters, and a server's life cycle.

A problem is text, such as "transpose_copy dtype=bf16 m=50304 n=768". A device is "cpu", "cuda:0", "hip:0" or a
torch.device. None, or a GPU with no index, means PyTorch's current one if it has started; None is otherwise the best.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from rtkernels import _native
from rtkernels._frameworks import device_text
from rtkernels._types import choose, one_problem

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


def _listed(call: str, what: str, texts: str | Iterable[str]) -> list[str]:
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str | bytes) else [texts]
    for text in listed:
        if not isinstance(text, str):
            hint = "; read_manifest gives a file's lines" if isinstance(text, os.PathLike) else ""
            raise TypeError(f"{call}: {what} has a {type(text).__name__}; it takes a str, or a list of them{hint}")
    return listed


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
    _native.configure(os.fspath(cache_dir), cache_max_mb, cache_trust, level, num_threads, *texts)


def stats() -> Stats:
    """Counts since the process began."""
    return Stats(*_native.stats())


def warm_up(
    problems: Iterable[str], device: object = None, *, progress: Callable[[Progress], object] | None = None
) -> WarmUpResult:
    """Compiles in parallel and loads every kernel that these problems can ask for. If `progress` raises, it stops."""
    return WarmUpResult(
        *_native.warm_up(_listed("warm_up", "problems", problems), device_text(device), _relay(progress))
    )


def precompile(
    problems: Iterable[str],
    targets: Iterable[str],
    folder: Path,
    *,
    progress: Callable[[Progress], object] | None = None,
) -> WarmUpResult:
    """Writes a bundle for architectures such as "sm_90a" into `folder`, or adds to the one there. It needs no GPU."""
    lines, names = _listed("precompile", "problems", problems), _listed("precompile", "targets", targets)
    return WarmUpResult(*_native.precompile(lines, names, os.fspath(folder), _relay(progress)))


def autotune(
    problem: str, device: object = None, *, seconds: float = 0.0, progress: Callable[[Progress], object] | None = None
) -> TuneResult:
    """Finds the problem's fastest config on buffers of its own and loads it.

    It is recorded for later processes unless the problem has config fields. `progress` counts milliseconds of the
    budget. If it raises, the search stops and nothing is recorded.
    """
    return TuneResult(
        *_native.autotune(one_problem("autotune", problem), device_text(device), seconds, _relay(progress))
    )


def freeze() -> None:
    """Once this returns, nothing compiles, loads or touches the disk until `unfreeze`."""
    _native.freeze()


def unfreeze() -> None:
    """Lets calls compile and load again."""
    _native.unfreeze()


def is_frozen() -> bool:
    """Whether `freeze` is in force."""
    return _native.is_frozen()


def used_problems() -> list[str]:
    """A problem for each kernel that this process's calls have asked for: the manifest that would have warmed it up."""
    return _native.used_problems()


def read_manifest(path: Path, *, sized: bool = False) -> list[str]:
    """The problems of a file, in canonical spelling. With `sized`, one that leaves a size out is refused."""
    return _native.read_manifest(os.fspath(path), sized)


def write_manifest(path: Path, problems: Iterable[str]) -> None:
    """Replaces the file, whole or not at all."""
    _native.write_manifest(os.fspath(path), _listed("write_manifest", "problems", problems))
