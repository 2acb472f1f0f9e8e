"""What the plug-in does while a worker starts: before it makes its model, after that, and around its warm-up."""

import functools
from collections.abc import Callable
from typing import Any

import rtkernels
from rtkernels.vllm._internals import engine
from rtkernels.vllm._report import standing_aside, summary

_COMPILED = "norms, activations, quantisers and attention's input"


@functools.cache
def install() -> None:
    with standing_aside("everything"):
        engine.around_worker("compile_or_warm_up_model", _warm_up)
        engine.around_worker("load_model", _load_model)


def _check_backend() -> None:
    name = engine.platform()
    backend = next(backend for backend in rtkernels.report.info()["backends"] if backend["name"] == name)
    if reason := backend.get("devices_missing") or backend.get("compiler_missing"):
        raise RuntimeError(reason)


@functools.cache
def _mark_functions() -> None:
    from rtkernels.vllm import _markers

    _markers.mark_functions()


def _load_model(worker: engine.Worker, load: Callable[[], Any]) -> Any:
    # These import much of PyTorch and vLLM, which only a worker needs.
    from rtkernels.vllm import _experts, _fusion, _markers
    from rtkernels.vllm._internals import experts, layers

    config, can_run, noting_load = worker.config, False, None
    with standing_aside("everything"):
        _check_backend()
        can_run = True
        with standing_aside(_COMPILED):
            load_and_list = layers.listing_layers(load)
            _fusion.install(config)
            _mark_functions()
            noting_load = load_and_list
    result, custom_ops = (load(), []) if noting_load is None else noting_load()
    for layer in custom_ops:
        _markers.mark(layer)
    with standing_aside("attention's input"):
        _markers.mark_attention(config, custom_ops)
    with standing_aside("experts"):
        for layer in engine.named_layers(config) if can_run else ():
            with standing_aside("experts"):
                if experts.is_experts(layer, config):
                    _experts.take_over(layer)
    return result


def _warm_up(worker: engine.Worker, warm_up: Callable[[], Any]) -> Any:
    """vLLM has run the model once, to measure its memory, so most lines are known before it captures any graph."""
    _warm_kernels()
    result = warm_up()
    with standing_aside("warming up"):
        if summary.lacked_cache:
            worker.run_dummy_step()
    summary.log(_warm_kernels())
    return result


def _warm_kernels() -> int:
    with standing_aside("warming up"):
        if lines := rtkernels.used_problems():
            warmed = rtkernels.warm_up(lines, engine.platform())
            return warmed.compiled + warmed.cached
    return 0
