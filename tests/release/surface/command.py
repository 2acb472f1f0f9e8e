"""`rtk`: its commands and flags, and the exit status and JSON fields of command lines that use them all."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rtkernels
from surface.compare import Description, losses

PROBLEM = "transpose_copy dtype=f32 m=64 n=48"

# They run in this order in one folder, so the last `explain` finds what `tune` recorded. Lines are only ever added.
COMMAND_LINES = [
    "rtk info --json",
    "RTK_CACHE_DIR= XDG_CACHE_HOME= HOME= rtk --json info",
    f"rtk run {PROBLEM} --config 'block_m=32 block_n=32' --device cpu --json",
    "rtk run 'transpose_copy dtype=f32 m=0 n=48' --json",
    "rtk run all_reduce dtype=f32 n=64 world=1 --json",
    f"rtk explain {PROBLEM} --config num_warps=4 --target sm_90a --json",
    f"rtk explain {PROBLEM} --target gfx942 --json",
    "rtk bench manifest.txt --json",
    "rtk warm manifest.txt --json",
    "rtk precompile manifest.txt --target sm_80 --target sm_90a --out bundle --json",
    "rtk tune manifest.txt --seconds 30 --json",
    f"rtk explain {PROBLEM} --json",
    "rtk cache list --json",
    "rtk cache verify --json",
    "rtk cache prune --json",
    "rtk cache clear --json",
    "rtk --version",
    "rtk run no_such_op",
    "rtk warm no_such_file.txt",
    f"rtk run {PROBLEM} --device cuda:0",
    "rtk run rms_norm_quantize dtype=bf16 m=2 n=384 width=384 residual=true format=mxfp4 --json",
    "RTK_CACHE_DIR=manifest.txt/cache rtk warm manifest.txt --json",
    "rtk bundle list bundle --json",
    "rtk bundle verify bundle manifest.txt --target sm_90a --json",
    "rtk explain 'layer_norm | quantize dtype=bf16 m=2 n=384' --target sm_90a --brief --json",
]

# The fields depend on what a machine has. With these missing, every machine has the CPU and NVRTC and no more.
HIDDEN = ["RTK_CUDA_DRIVER_PATH", "RTK_HIP_RUNTIME_PATH", "RTK_HIPRTC_PATH"]


def why_not() -> str | None:
    """Why this machine cannot run the command lines, if it cannot."""
    backends = [backend for backend in rtkernels.report.info()["backends"] if backend["name"] != "hip"]
    return next((backend["compiler_missing"] for backend in backends if "compiler_missing" in backend), None)


def fields(value: Any, path: str = "") -> set[str]:
    """The path and type of all that a JSON value holds, such as ".backends[].name: str"."""
    if isinstance(value, dict):
        return {field for key in value for field in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}: list", *(field for item in value for field in fields(item, f"{path}[]"))}
    return {f"{path}: {'null' if value is None else type(value).__name__}"}


def describe(rtk: Path) -> Description:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "manifest.txt").write_text(PROBLEM + "\n")
        environment = os.environ | dict.fromkeys(HIDDEN, f"{folder}/missing.so")
        environment |= {"RTK_CACHE_DIR": f"{folder}/cache", "RTK_TUNING_FILE": "", "RTK_BUNDLE": ""}
        environment["PATH"] = f"{rtk.parent}:{environment['PATH']}"

        def run(line: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, text=True)

        def outcome(line: str) -> Description:
            result = run(line)
            printed = json.loads(result.stdout) if "--json" in line and result.stdout else {}
            return {"status": result.returncode, "fields": sorted(fields(printed))}

        def flags(command: str) -> list[str]:
            return sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", run(f"{command} --help").stdout)))

        listing = run("rtk --help").stdout.lower().partition("subcommands:")[2]
        commands = ["rtk", *(f"rtk {name}" for name in re.findall(r"^  (\w+)", listing, re.MULTILINE))]
        return {
            "flags": {command: flags(command) for command in commands},
            "runs": {line: outcome(line) for line in COMMAND_LINES},
        }


def documented(described: Description, manual: str) -> Description:
    """Keeps the JSON fields that the manual's page on `rtk` names. The others may change."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))

    def narrowed(run: Description) -> Description:
        shown = [field for field in run["fields"] if words.issuperset(re.findall(r"\.(\w+)", field))]
        return run | {"fields": shown}

    return described | {"runs": {line: narrowed(run) for line, run in described["runs"].items()}}


def breaks(recorded: Description, today: Description) -> Iterator[str]:
    return losses(recorded, today)
