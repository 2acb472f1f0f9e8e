"""What `rtk --json` prints, as dictionaries."""

import json
import os
from collections.abc import Iterable
from typing import Any, Literal

from rtkernels import _native
from rtkernels._frameworks import device_text
from rtkernels._types import listed, one_problem

__all__ = ["bench", "bundle", "cache", "explain", "info", "run"]


def info() -> dict[str, Any]:
    """Backends, devices, ops and the cache folder."""
    return dict(json.loads(_native.report_info()))


def run(problem: str, device: object = None) -> dict[str, Any]:
    """Runs a problem on random data, compares the result with the op's reference, and times it beside a copy."""
    return dict(json.loads(_native.report_run(one_problem("run", problem), device_text(device), True)))


def bench(problem: str, device: object = None) -> dict[str, Any]:
    """The same without the comparison, which is the slow part."""
    return dict(json.loads(_native.report_run(one_problem("bench", problem), device_text(device), False)))


def explain(problem: str, target: object = None) -> dict[str, Any]:
    """The kernel that a problem gets on a device ("cuda:0") or an architecture ("sm_90a")."""
    return dict(json.loads(_native.report_explain(one_problem("explain", problem), device_text(target))))


def bundle(
    folder: str | os.PathLike[str], problems: Iterable[str] | None = None, targets: Iterable[str] = ()
) -> dict[str, Any]:
    """What a bundle holds, and what it lacks for these lines and targets. By default they are the bundle's own."""
    lines = None if problems is None else listed("bundle", "problems", problems)
    return dict(json.loads(_native.report_bundle(os.fspath(folder), lines, listed("bundle", "targets", targets))))


def cache(action: Literal["list", "verify", "prune", "clear"]) -> dict[str, Any]:
    """Looks after the disk cache."""
    return dict(json.loads(_native.report_cache(action)))
