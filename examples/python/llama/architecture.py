"""What a model's config says: whether the example can run it, and which kernels it then needs."""

from attention import CacheFormat
from recipe import Recipe
from transformers import PretrainedConfig

import rtkernels

# Their decoder layers are Llama's, but for Qwen2's biases and Qwen3's norms of queries and keys.
MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")


def head_size(config: PretrainedConfig) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def row_lengths(config: PretrainedConfig) -> tuple[int, int, int]:
    """Of the rows that are quantised: the hidden state, attention's result and the MLP's activation."""
    return config.hidden_size, config.num_attention_heads * head_size(config), config.intermediate_size


def check(config: PretrainedConfig, recipe: Recipe, cache: CacheFormat) -> None:
    """Raises ValueError, with the reason, for a model or a width that the example cannot take."""
    if config.model_type not in MODEL_TYPES:
        raise ValueError(f"the model's type is {config.model_type}; it should be one of {', '.join(MODEL_TYPES)}")
    if config.hidden_act != "silu":
        raise ValueError(f"the model's activation is {config.hidden_act}; it should be silu")
    if getattr(config, "quantization_config", None):
        raise ValueError("the model is already quantised; name the one that it was made from")
    if cache.is_rotated and head_size(config).bit_count() != 1:
        raise ValueError(f"the model's heads have {head_size(config)} columns; --rotate-cache needs a power of two")
    lengths = row_lengths(config)
    listed = "the model's rows have {}, {} and {} columns".format(*lengths)
    if any(n % 32 for n in lengths):
        raise ValueError(f"{listed}; the formats' groups and the GPU's products need multiples of 32")
    widest = min(n & -n for n in lengths)  # The largest power of two that divides them all.
    for n in lengths:
        width = recipe.width_of(n)
        if n % width:
            raise ValueError(f"{listed}; --width {width} should divide all three, as {widest} does")
        try:
            rtkernels.HadamardMatrix.for_width(width)
        except rtkernels.Error as error:
            raise ValueError(f"there is no default Hadamard matrix of width {width}; try --width {widest}") from error


def manifest(config: PretrainedConfig, recipe: Recipe, cache: CacheFormat) -> list[str]:
    """A line for each call that the converted model makes."""
    return [
        *recipe.manifest(*row_lengths(config), config.rms_norm_eps),
        *cache.manifest(config, head_size(config)),
        f"rms_norm dtype=bf16 eps={config.rms_norm_eps} round_before_weight=true n={config.hidden_size} residual=true",
    ]
