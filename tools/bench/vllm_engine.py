"""One vLLM engine with four layers of a real model's sizes. vllm_steps.py starts many of them.

`vllm_engine.py CASE VARIANT FOLDER` starts, prints a line and waits for one, so that it has the GPU to itself while it
measures. It leaves result.json and a trace of each kind of step in the folder.
"""

import json
import os
import statistics
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from vllm import LLM, SamplingParams
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from vllm_cases import BATCHES, CONTEXT, PREFILL, READY, engine_options, model_config

STEPS = 15
WEIGHT_DEVIATION = 0.02  # That of a trained model's linear layers.
FP8_DEVIATION = 100  # The largest fp8 value is then 4.5 deviations out, as it is in a quantised checkpoint.


@torch.inference_mode()
def randomize(model: torch.nn.Module) -> None:
    """vLLM's dummy weights are all near zero. These depend only on their names, so every engine has the same."""
    for name, weight in model.named_parameters():
        generator = torch.Generator(weight.device).manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(weight.shape, generator=generator, device=weight.device)
        if weight.element_size() == 1:
            weight.copy_((noise * FP8_DEVIATION).clamp(-448, 448))
        elif "weight_scale" in name:
            weight.copy_((1 + noise / 10) * WEIGHT_DEVIATION / FP8_DEVIATION)
        elif "norm" in name:
            weight.copy_(1 + noise / 10)
        elif name.endswith("weight"):
            weight.copy_(noise * (1 if "embed" in name else WEIGHT_DEVIATION))


def prompts(count: int, length: int) -> list[dict[str, list[int]]]:
    tokens = torch.randint(3, 500, (count, length), generator=torch.Generator().manual_seed(count))
    return [{"prompt_token_ids": prompt} for prompt in tokens.tolist()]


def sampling(tokens: int, **options: Any) -> SamplingParams:
    return SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False, **options)


def forced_log_probabilities(llm: LLM) -> list[float]:
    """Of given tokens, both in prompts and while decoding. Greedy text could part ways on a last bit."""
    found = []
    for batch in BATCHES:
        forcing = [sampling(24, prompt_logprobs=0, logprobs=0, allowed_token_ids=[7 + at]) for at in range(batch)]
        for result in llm.generate(prompts(batch, 24), forcing, use_tqdm=False):
            tokens = [*result.prompt_token_ids[1:], *result.outputs[0].token_ids]
            choices = [*result.prompt_logprobs[1:], *result.outputs[0].logprobs]
            found += [choice[token].logprob for token, choice in zip(tokens, choices, strict=True)]
    return found


@contextmanager
def decoding(llm: LLM, batch: int) -> Iterator[None]:
    """Within it, each step of the engine decodes one token of each of so many requests."""
    names = [f"{os.urandom(8).hex()}-{at}" for at in range(batch)]
    for name, prompt in zip(names, prompts(batch, CONTEXT), strict=True):
        llm.llm_engine.add_request(name, prompt, sampling(400))
    while len(llm.llm_engine.step()) < batch:
        pass
    for _ in range(3):
        llm.llm_engine.step()
    yield
    llm.llm_engine.abort_request(names)


def graph_us(llm: LLM) -> float:
    """The time of the CUDA graph that the next step replays."""
    with mock.patch.object(
        torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=torch.cuda.CUDAGraph.replay
    ) as spy:
        llm.llm_engine.step()
    graph, times = spy.call_args.args[0], []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(40):
            graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / 40)
    return statistics.median(times)


@contextmanager
def traced(path: Path) -> Iterator[None]:
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=list(torch.profiler.supported_activities())) as profile:
        yield
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(path))


def measure(llm: LLM, folder: Path) -> dict[str, float]:
    result = {}
    # Once the profiler has attached, every launch is slower.
    for batch in BATCHES:
        with decoding(llm, batch):
            result[f"batch {batch}"] = graph_us(llm)
    for batch in BATCHES:
        with decoding(llm, batch), traced(folder / f"batch {batch}.json"):
            for _ in range(STEPS):
                llm.llm_engine.step()
    # Long products reach the card's power limit, and its clock takes a moment to settle.
    for _ in range(40):
        llm.generate(prompts(1, PREFILL), sampling(1), use_tqdm=False)
    with traced(folder / "prefill.json"):
        for _ in range(9):
            with torch.profiler.record_function("prefill"):
                llm.generate(prompts(1, PREFILL), sampling(1), use_tqdm=False)
    return result


def main(case: str, variant: str, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(model_config(case)))
    # vLLM 0.26 would open a TCP store on every interface.
    UniProcExecutor._distributed_args = lambda _: (f"file://{folder}/store", 0, 0)
    llm = LLM(str(folder), **engine_options(case, variant))
    llm.apply_model(randomize)
    result: dict[str, Any] = {"log_probabilities": forced_log_probabilities(llm), "card": torch.cuda.get_device_name()}
    llm.generate(prompts(1, PREFILL), sampling(1), use_tqdm=False)
    print(READY, flush=True)
    sys.stdin.readline()
    if variant != "fused":
        result |= measure(llm, folder)
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
