"""vLLM's worker and its compiler."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

from rtkernels.vllm._internals.lookup import Layer, find
from rtkernels.vllm._report import LeftAlone

# ---- The worker.


class Worker:
    def __init__(self, theirs: Any) -> None:
        self._theirs, self.config = theirs, theirs.vllm_config

    def run_dummy_step(self) -> None:
        """It has the caches, and writes nothing to them."""
        self._theirs.execute_dummy_batch()


def around_worker(method: str, hook: Callable[[Worker, Callable[[], Any]], Any]) -> None:
    """Has every kind of worker call `hook(worker, original)` in place of that method."""
    wrapper = find("v1.worker.worker_base:WorkerWrapperBase")
    getattr(find("v1.worker.worker_base:WorkerBase"), method)
    own = vars(wrapper).get(method)

    def hooked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        original = getattr(self.worker, method) if own is None else functools.partial(own, self)
        return hook(Worker(self.worker), functools.partial(original, *arguments, **keywords))

    setattr(wrapper, method, hooked)


def platform() -> str:
    """The library's backend for vLLM's device."""
    current = find("platforms:current_platform")
    if not (current.is_cuda() or current.is_cpu()):
        raise LeftAlone(f"the plug-in has not been run on {current.device_name}")
    if find("envs:VLLM_BATCH_INVARIANT"):
        raise LeftAlone("VLLM_BATCH_INVARIANT asks for vLLM's own bits")
    return "cuda" if current.is_cuda() else "cpu"


@functools.cache
def _forward_context_module() -> Any:
    return importlib.import_module("vllm.forward_context")


def forward_context() -> object:
    """A new object for each forward pass, and None outside one."""
    return getattr(_forward_context_module(), "_forward_context", None)


def named_layers(config: Any) -> list[Layer]:
    """Those that an operator finds by their names: attention, and experts."""
    return list(config.compilation_config.static_forward_context.values())


# ---- The compiler.


@dataclasses.dataclass(frozen=True)
class TheirFusions:
    """The passes of vLLM's that do what a recipe cannot."""

    all_reduce: bool = False
    attention: bool = False


def their_fusions(config: Any) -> TheirFusions:
    passes = config.compilation_config.pass_config
    is_parallel = config.parallel_config.tensor_parallel_size > 1
    return TheirFusions(
        bool(is_parallel and (passes.fuse_allreduce_rms or passes.enable_sp)), bool(passes.fuse_attn_quant)
    )


def inductor_options(config: Any) -> dict[str, Any]:
    """They are part of the key of vLLM's compile cache. A model reads them when it is made."""
    compilation = config.compilation_config
    if compilation.mode != find("config:CompilationMode").VLLM_COMPILE or compilation.backend != "inductor":
        raise LeftAlone("vLLM does not compile this model with Inductor")
    options: dict[str, Any] = compilation.inductor_compile_config
    return options


def is_all_reduce(operator: str) -> bool:
    return operator.startswith("vllm.all_reduce")


def is_attention(operator: str) -> bool:
    return operator.startswith("vllm.unified_") and "attention" in operator
