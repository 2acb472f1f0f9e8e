"""All that the plug-in knows of vLLM's internals. Each function raises if what it needs is no longer there."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock

from rtkernels.vllm._report import LeftAlone

Layer = Any  # A CustomOp: a module whose `forward` calls the method that it chose when it was made.


def _find(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(f"vllm.{module}"), name)


def _check_parameters(function: Callable[..., Any], *names: str) -> None:
    found = tuple(name for name in inspect.signature(function).parameters if name != "self")
    if found != names:
        raise TypeError(f"{function.__qualname__} takes {found}, and not {names}")


# ---- The worker.


def around_worker(method: str, hook: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Has every kind of worker call `hook(config, original)` in place of that method."""
    wrapper = _find("v1.worker.worker_base:WorkerWrapperBase")
    getattr(_find("v1.worker.worker_base:WorkerBase"), method)
    own = vars(wrapper).get(method)

    def hooked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        original = getattr(self.worker, method) if own is None else functools.partial(own, self)
        return hook(self.worker.vllm_config, functools.partial(original, *arguments, **keywords))

    setattr(wrapper, method, hooked)


def platform() -> str:
    """The library's backend for vLLM's device."""
    current = _find("platforms:current_platform")
    if not (current.is_cuda() or current.is_cpu()):
        raise LeftAlone(f"the plug-in has not been run on {current.device_name}")
    if _find("envs:VLLM_BATCH_INVARIANT"):
        raise LeftAlone("VLLM_BATCH_INVARIANT asks for vLLM's own bits")
    return "cuda" if current.is_cuda() else "cpu"


@functools.cache
def _forward_context_module() -> Any:
    return importlib.import_module("vllm.forward_context")


def forward_context() -> object:
    """A new object for each forward pass, and None outside one."""
    return getattr(_forward_context_module(), "_forward_context", None)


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
    if compilation.mode != _find("config:CompilationMode").VLLM_COMPILE or compilation.backend != "inductor":
        raise LeftAlone("vLLM does not compile this model with Inductor")
    options: dict[str, Any] = compilation.inductor_compile_config
    return options


def is_all_reduce(operator: str) -> bool:
    return operator.startswith("vllm.all_reduce")


def is_attention(operator: str) -> bool:
    return operator.startswith("vllm.unified_") and "attention" in operator


# ---- The layers.


def listing_layers(work: Callable[[], Any]) -> Callable[[], tuple[Any, list[Layer]]]:
    """The work, which then also returns the layers that it made. Quantisers are no submodules, so no walk finds them."""
    custom_op = _find("model_executor.custom_op:CustomOp")
    layers, original = [], custom_op.__init__

    def noting(self: Layer, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        layers.append(self)

    def listing() -> tuple[Any, list[Layer]]:
        with mock.patch.object(custom_op, "__init__", noting):
            return work(), layers

    return listing


def wrap_layer(layer: Layer, wrap: Callable[[Any], Any]) -> None:
    layer._forward_method = wrap(layer._forward_method)


def _is_a(layer: Layer, path: str, *parameters: str) -> bool:
    """A subclass counts, unless it computes something of its own."""
    if not any(base.__name__ == path.split(":")[1] for base in type(layer).__mro__):
        return False
    base = _find(f"model_executor.layers.{path}")
    _check_parameters(base.forward_native, *parameters)
    if type(layer).forward_native is not base.forward_native:
        raise LeftAlone(f"{type(layer).__name__} has a formula of its own")
    return True


def norm_stage(layer: Layer) -> str | None:
    """The stage that computes what the layer does with its `weight`, or None if it is no norm."""
    if _is_a(layer, "layernorm:GemmaRMSNorm", "x", "residual"):
        return f"rms_norm eps={layer.variance_epsilon} weight_offset=1"
    if not _is_a(layer, "layernorm:RMSNorm", "x", "residual"):
        return None
    if layer.variance_size_override is not None or not layer.has_weight:
        raise LeftAlone("they have no weight, or measure only part of a row")
    return f"rms_norm eps={layer.variance_epsilon}"


def activation_stage(layer: Layer) -> tuple[str, bool] | None:
    """The stage, and whether the gate's columns alternate with the others."""
    if _is_a(layer, "activation:SiluAndMul", "x"):
        return "act_and_mul", False
    if _is_a(layer, "activation:GeluAndMul", "x") and layer.approximate == "tanh":
        return "act_and_mul activation=gelu_tanh", False
    if _is_a(layer, "activation:SwigluOAIAndMul", "x") and layer.alpha == 1.702:
        return f"act_and_mul activation=swiglu_oai clamp={layer.limit}", True
    if "AndMul" in type(layer).__name__ or "MulAnd" in type(layer).__name__:
        raise LeftAlone(f"no stage computes {type(layer).__name__}")
    return None


@dataclasses.dataclass(frozen=True)
class Quantizer:
    stage: str
    is_static: bool = False
    scales: str = "rows"  # As _steps.py names the layouts.


def fp8_quantizer(layer: Layer) -> Quantizer | None:
    """vLLM's kernels and their PyTorch forms differ in the last bit, so it depends on which the layer would run."""
    if not _is_a(layer, "quantization.input_quant_fp8:QuantFP8", "x", "scale", "scale_ub", "use_triton"):
        return None
    is_kernel = getattr(layer._forward_method, "__func__", None) is type(layer).forward_cuda
    if layer.num_token_padding is not None:
        raise LeftAlone("their product wants padded rows")
    if layer.static:
        return Quantizer("quantize like=vllm_static", is_static=True)
    if not layer.is_group_quant:
        if not layer.use_per_token_if_dynamic:
            raise LeftAlone("they find one scale for a whole tensor")
        return Quantizer("quantize like=vllm_per_token" + "_pytorch" * (not is_kernel))
    stage = f"quantize like=vllm_per_group{'_pytorch' * (not is_kernel)}{'_ue8m0' * layer.use_ue8m0} group={layer.group_size}"
    formats = _find("utils.deep_gemm:DeepGemmQuantScaleFMT")
    if is_kernel and layer.use_ue8m0 and layer.use_deep_gemm_supported and formats.from_oracle() == formats.UE8M0:
        return Quantizer(f"{stage} scale_layout=packed", scales="packed")
    if not layer.column_major_scales:
        return Quantizer(stage)
    return Quantizer(stage, scales="aligned_columns" if is_kernel and layer.tma_aligned_scales else "columns")


def wrap_int8_quantizer(wrap: Callable[[Any], Any]) -> None:
    """It is a function, which its callers look up in its module."""
    module = importlib.import_module("vllm._custom_ops")
    _check_parameters(module.scaled_int8_quant, "input", "scale", "azp", "symmetric")
    module.scaled_int8_quant = wrap(module.scaled_int8_quant)  # type: ignore[attr-defined]


def unfuse_activations() -> None:
    """Newer releases call a kernel of their own for silu with some fp8 quantisers, and then neither layer runs."""
    try:
        table = _find("model_executor.layers.fusion.fused_act_quant:_FUSED_ACT_QUANT")
    except ModuleNotFoundError:
        return
    for activation, key in list(table):
        if activation.__name__ == "SiluAndMul" and "float8" in str(key.dtype):
            del table[activation, key]
