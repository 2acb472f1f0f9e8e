"""Measures every speed target beside its peers, in one run. With --load, it redraws saved results instead."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import charts
import render

SECTIONS = (
    "transposes",
    "hadamard",
    "rows",
    "tokens",
    "attention",
    "experts",
    "stages",
    "models",
    "draw",
    "copies",
    "python",
    "frozen",
    "cold",
    "disk",
    "stalls",
    "all_reduce",
    "host",
    "cpu",
    "sweep",
)
ON_CPU = ("draw", "copies", "python", "cold", "disk", "cpu")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu or cuda:N; by default the first GPU, or else the CPU")
    parser.add_argument("--only", metavar="SECTIONS", help=f"some of {','.join(SECTIONS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here, after every section")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw speeds as fractions of a copy's")
    parser.add_argument("--token-chart", type=Path, metavar="FILE.svg", help="draw the section tokens")
    parser.add_argument("--load", type=Path, metavar="FILE", help="print the tables of saved results; measure nothing")
    parser.add_argument("--seed", type=int, default=1, help="of the sections models and draw")
    parser.add_argument("--count", type=int, default=280, help="of the problems that each draws")
    parser.add_argument("--tuned", type=int, default=60, help="how many of the section models are also tuned")
    parser.add_argument("--host-bench", metavar="PATH", default=shutil.which("rtk_host_bench"))
    options = parser.parse_args()
    options.only = options.only and options.only.replace("-", "_").split(",")
    if unknown := set(options.only or ()) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    for name in ("count", "tuned"):
        if vars(options)[name] < 1:
            parser.error(f"--{name} is {vars(options)[name]}; it should be at least 1")
    if "host" in (options.only or ()) and not options.host_bench:
        parser.error("the section host needs --host-bench")
    return options


def choose_sections(options: argparse.Namespace, devices: dict[str, str]) -> list[str]:
    if options.only:
        return [name for name in SECTIONS if name in options.only]
    skipped = {name: "it is for a GPU" for name in SECTIONS if options.device == "cpu" and name not in ON_CPU}
    if not options.host_bench:
        skipped["host"] = "no --host-bench"
    if "cpu" not in devices:
        skipped["cpu"] = "no CPU backend"
    for name, reason in skipped.items():
        print(f"skipped {name}: {reason}")
    return [name for name in SECTIONS if name not in skipped]


def measure(options: argparse.Namespace) -> dict[str, Any]:
    # Imported late: they read the environment, and --load works without them.
    import torch

    import draw
    import kernels
    import layer_steps
    import model_draw
    import overheads
    import rows
    import rtkernels
    import stalls
    import sweep
    from harness import recorded

    backends = [backend for backend in rtkernels.report.info()["backends"] if backend["compiler"]]
    devices = {device["device"]: device["model"] for backend in backends for device in backend["devices"] or ()}
    options.device = options.device or ("cuda:0" if torch.cuda.is_available() else "cpu")
    options.device = "cuda:0" if options.device == "cuda" else options.device
    if options.device not in devices:
        sys.exit(f"cannot use {options.device}; `rtk info` says why")
    if options.device != "cpu":
        torch.cuda.set_device(options.device)
    about = {"model": devices[options.device], "rtkernels": rtkernels.__version__, "torch": torch.__version__}
    results: dict[str, Any] = {"about": about, "sections": {}, "seconds": {}}
    print(about)

    sections = choose_sections(options, devices)
    start = time.monotonic()
    with recorded({}, "compiling ahead"):
        kernels.fill_caches(sections, options.device)
    print(f"compiled ahead in {time.monotonic() - start:.0f} s", flush=True)
    for name in sections:
        start = time.monotonic()
        measured = results["sections"][name] = []
        failure = {"case": name}
        with recorded(failure, "section"):
            modules = (kernels, rows, layer_steps, model_draw, draw, overheads, stalls, sweep)
            measured.extend(next(vars(module)[name] for module in modules if callable(vars(module).get(name)))(options))
        if "errors" in failure:
            measured.append(failure)
        results["seconds"][name] = round(time.monotonic() - start, 1)
        print(f"\n## {name} ({results['seconds'][name]} s)\n{render.table(measured)}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    return results


def main() -> int:
    options = parse_options()
    if options.load:
        try:
            results = json.loads(options.load.read_text())
            print(render.markdown(results))
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"cannot read results from {options.load}: {error!r}")
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RTK_TUNING_FILE"] = f"{folder}/tuning.json"
            os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # Ranks on one GPU each need a queue of their own.
            os.environ["GPU_MAX_HW_QUEUES"] = "16"
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            results = measure(options)
    for path, draw in ((options.chart, charts.fractions_of_copy), (options.token_chart, charts.times_by_tokens)):
        try:
            if path:
                charts.save(draw(results), path)
        except (OSError, ValueError) as error:
            sys.exit(str(error))
    return int(any("errors" in row for rows in results["sections"].values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
