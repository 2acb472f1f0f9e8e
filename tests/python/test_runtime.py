"""A server's life cycle, reports, the command, and what importing the package does."""

import concurrent.futures
import json
import subprocess
import sys
import time

import pytest
import torch

import rtkernels
from rtkernels import _wheels
from rtkernels._frameworks import device_text

PROBLEM = "transpose_copy dtype=f32 m=64 n=128"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_warm_up_then_freeze(device):
    steps = []
    result = rtkernels.warm_up([PROBLEM], device, progress=steps.append)
    assert result.problems == 1
    assert steps[-1].done == steps[-1].total == result.compiled + result.cached
    src, dst, before = torch.randn(64, 128), torch.empty(128, 64), rtkernels.stats()
    rtkernels.freeze()
    try:
        assert rtkernels.is_frozen()
        rtkernels.transpose_copy(src, dst)
        with pytest.raises(rtkernels.Error) as raised:
            rtkernels.transpose_add(src.double(), dst.double())
    finally:
        rtkernels.unfreeze()
    assert raised.value.kind is rtkernels.ErrorKind.frozen
    assert torch.equal(dst, src.T)
    assert rtkernels.stats().compiles == before.compiles


def test_a_gpu_with_no_index_is_pytorchs_current_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 63)
    for hip, name in ((None, "cuda:63"), ("6.3", "hip:63")):
        monkeypatch.setattr(torch.version, "hip", hip)
        assert {device_text(device) for device in (None, "cuda", torch.device("cuda"))} == {name}
        assert device_text(torch.device("cpu")) == "cpu"


def test_hip_is_not_taken_for_the_gpu_of_a_cuda_pytorch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 63)
    monkeypatch.setattr(torch.version, "hip", None)
    assert [device_text(device) for device in ("hip", "hip:1")] == ["hip", "hip:1"]


def test_a_warm_up_says_why_the_cache_kept_nothing(cpu, tmp_path):
    (tmp_path / "file").touch()
    program = f"""
import sys, rtkernels
rtkernels.configure(cache_dir=sys.argv[1])
print(rtkernels.warm_up([{PROBLEM!r}], "cpu").cache_problem)"""
    assert str(tmp_path / "file") in python("-c", program, tmp_path / "file/cache")
    assert rtkernels.warm_up([PROBLEM], cpu).cache_problem == ""


def test_progress_may_stop_a_search(device):
    with pytest.raises(ZeroDivisionError):
        rtkernels.autotune(PROBLEM, device, progress=lambda step: 1 / 0)


def test_progress_may_stop_a_warm_up(device):
    with pytest.raises(ZeroDivisionError):
        rtkernels.warm_up([PROBLEM], device, progress=lambda step: 1 / 0)


def test_used_problems_round_trip_through_a_manifest(device, tmp_path):
    rtkernels.transpose_copy(torch.empty(64, 128), torch.empty(128, 64))
    used = rtkernels.used_problems()
    assert any(problem.startswith("transpose_copy") for problem in used)
    rtkernels.write_manifest(tmp_path / "kernels.txt", used)
    assert rtkernels.read_manifest(tmp_path / "kernels.txt") == used


def test_a_recorded_line_is_tuned_benched_and_bundled_as_it_is(device, tmp_path):
    x = torch.ones(5, 1096, dtype=torch.float16)
    for tokens in (1, 5):
        rtkernels.hadamard(x[:tokens], x[:tokens], width=8)
    lines = [line for line in rtkernels.used_problems() if "n=1096" in line]
    assert lines == ["hadamard dtype=f16 heads=1 n=1096 width=8"]

    problems = rtkernels.at_token_counts(lines[0], [2, 40])
    results = rtkernels.autotune(lines, device, seconds=0.1, tokens=[2, 40])
    assert (
        [result.problem for result in results]
        == problems
        == [f"hadamard dtype=f16 m={m} n=1096 width=8" for m in (2, 40)]
    )
    assert all(result.tried > 0 for result in results)
    assert rtkernels.autotune(lines[0], device, seconds=0.1, tokens=[2]).problem == problems[0]

    rtkernels.precompile(lines, [device], tmp_path)
    assert rtkernels.report.bundle(tmp_path)["missing"] == []
    assert rtkernels.report.bundle(tmp_path, ["copy dtype=u8 n=64"])["missing"][0]["problem"] == "copy dtype=u8 n=64"


def test_growing_batches_stall_once_and_never_change_a_byte(cuda):
    x, weight = torch.randn(9000, 2560, dtype=torch.float16), torch.randn(2560, dtype=torch.float16)
    outputs = [torch.empty_like(x[:tokens]) for tokens in (1, 7, 50, 200, 900, 3000, 9000)]
    step = rtkernels.Recipe('rms_norm | map f="v * 2560"')  # No other test has loaded a kernel that could stand in.
    before = rtkernels.stats()
    rtkernels.configure(background_compile=True)
    try:
        for out in outputs:
            step(x[: len(out)], weight=weight, out=out)
        rtkernels.freeze()
        best = torch.empty_like(x)
        step(x, weight=weight, out=best)
    finally:
        rtkernels.unfreeze()
        rtkernels.configure(background_compile=False)
    after = rtkernels.stats()
    assert (after.stalls - before.stalls, after.fallbacks - before.fallbacks) == (1, 0)
    assert after.stand_ins > before.stand_ins
    assert all(torch.equal(out, best[: len(out)]) for out in outputs)


def test_other_threads_run_during_a_compile(device):
    x, before, ticks = torch.zeros(2, 64, dtype=torch.float16), rtkernels.stats(), 0
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(rtkernels.hadamard, x, x, width=32)
        while not call.done():
            time.sleep(0.001)
            ticks += 1
    call.result()
    assert rtkernels.stats().compiles > before.compiles
    assert ticks > 3


def test_autotune_and_reports(device):
    problem = "transpose_copy dtype=i16 m=512 n=512"
    steps = []
    tuned = rtkernels.autotune(problem, device, seconds=0.01, progress=steps.append)
    assert {step.total for step in steps} == {10}
    assert len(tuned.skip_reasons.splitlines()) == tuned.skipped
    assert tuned.tried >= 1
    assert tuned.best_us > 0
    assert rtkernels.report.explain(problem, device)["origin"] == "exact"
    assert rtkernels.report.explain(problem, device)["config"] == tuned.config
    assert rtkernels.report.run(problem, device)["ok"]


def test_precompile(tmp_path):
    cuda = next(backend for backend in rtkernels.report.info()["backends"] if backend["name"] == "cuda")
    if not cuda["compiler"]:
        pytest.skip(cuda["compiler_missing"])
    assert rtkernels.precompile([PROBLEM], ["sm_80"], tmp_path).compiled > 0
    assert any(tmp_path.iterdir())


def test_the_command():
    assert json.loads(python("-m", "rtkernels", "info", "--json"))["version"] == rtkernels.__version__


def test_importing_needs_no_framework():
    assert python("-c", "import sys, rtkernels; print({'torch', 'numpy', 'cupy'} & set(sys.modules))") == "set()\n"


def test_a_wheels_library_yields_to_the_variable_and_to_a_loaded_copy(tmp_path, monkeypatch):
    library = tmp_path / "nvidia/nccl/lib/libnccl.so.2"
    library.parent.mkdir(parents=True)
    library.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("RTK_NCCL_PATH", raising=False)
    monkeypatch.setattr(_wheels, "_is_loaded", lambda name: True)
    assert "RTK_NCCL_PATH" not in _wheels.library_paths()
    monkeypatch.setattr(_wheels, "_is_loaded", lambda name: False)
    assert _wheels.library_paths()["RTK_NCCL_PATH"] == str(library)
    monkeypatch.setenv("RTK_NCCL_PATH", "elsewhere")
    assert "RTK_NCCL_PATH" not in _wheels.library_paths()
