"""Runs a Llama-style model with quantised weights and activations, and prints its error against bf16.

docs/layers.md describes the options, and has the figures for every format.
"""

import argparse
import sys
from pathlib import Path
from typing import Literal

import accuracy
import architecture
import decoder
import torch
from attention import CACHES, CacheFormat
from recipe import FORMATS, Recipe, has_product
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

import rtkernels

MOST_TOKENS = 1024  # Of the text. With a vocabulary of 128,000, one model's predictions for them take 0.5 GB.


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} should be a whole number from 1")
    return int(text)


def width(text: str) -> int | Literal["row"]:
    return "row" if text == "row" else positive(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("model", help="a name on the Hugging Face Hub, or a folder")
    add("--format", choices=FORMATS, default="int8", help="of both weights and activations")
    add("--width", type=width, default=64, help="of the rotation: 1 for none, or 'row' for each row's whole length")
    add("--cache", choices=CACHES, default="bf16", help="the type of the paged keys and values")
    add("--rotate-cache", action="store_true", help="rotate each head before it is cached")
    add("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu", help="to run on")
    add("--prompt", default="Why is the sky blue?", help="what to generate from")
    add("--new-tokens", type=positive, default=48, help="the most tokens to generate")
    add("--text", type=Path, default=Path(__file__).with_name("sample.txt"), help="a file to measure the error on")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch finds no GPU")
    return options


def read_config(model: str) -> PretrainedConfig:
    try:
        return AutoConfig.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read a model from the folder or the Hub name {model}: {error}") from error


def encode_prompt(tokenizer: PreTrainedTokenizerBase, prompt: str) -> torch.Tensor:
    if tokenizer.chat_template is None:
        return torch.tensor(tokenizer(prompt).input_ids)
    chat = [{"role": "user", "content": prompt}]
    return torch.tensor(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True).input_ids)


def generate(model: PreTrainedModel, prompt: torch.Tensor, count: int) -> torch.Tensor:
    """Takes the likeliest token at each step, so that two models' texts differ only where the models do."""
    ends, kept = torch.tensor(model.generation_config.eos_token_id or []).flatten().tolist(), None
    tokens, new = prompt, prompt
    while len(tokens) < len(prompt) + count and (new is prompt or new.item() not in ends):
        positions = torch.arange(len(tokens) - len(new), len(tokens), device=prompt.device)
        result = model(new[None], position_ids=positions[None], past_key_values=kept, use_cache=True)
        new, kept = result.logits[0, -1:].argmax(-1), result.past_key_values
        tokens = torch.cat([tokens, new])
    return tokens[len(prompt) :]


def run(options: argparse.Namespace) -> None:
    device = torch.device(options.device)
    recipe = Recipe(options.format, options.width, has_product(options.format, device))
    cache = CacheFormat(options.cache, options.rotate_cache)

    # All that can be refused comes before the weights, which may take minutes to download.
    config = read_config(options.model)
    architecture.check(config, recipe, cache)
    tokenizer = AutoTokenizer.from_pretrained(options.model, trust_remote_code=False)
    text = torch.tensor(tokenizer(options.text.read_text("utf-8")).input_ids[:MOST_TOKENS], device=device)
    prompt = encode_prompt(tokenizer, options.prompt).to(device)
    if len(text) < 2:
        raise ValueError(f"the model's tokenizer finds fewer than two tokens in {options.text}")
    if len(prompt) == 0:
        raise ValueError("the model's tokenizer finds no token in the prompt")
    warmed = rtkernels.warm_up(architecture.manifest(config, recipe, cache), device)
    print(f"Warm-up on {device}: {warmed.compiled} kernels compiled, {warmed.cached} cached")

    model = AutoModelForCausalLM.from_pretrained(options.model, config=config, dtype=torch.bfloat16).to(device)
    exact = accuracy.predictions(model, text)
    print(f"\nbf16:\n{tokenizer.decode(generate(model, prompt, options.new_tokens), skip_special_tokens=True)}")

    decoder.convert(model, recipe, cache, text, max(len(text), len(prompt) + options.new_tokens))
    rtkernels.freeze()
    before = rtkernels.stats()
    predicted = accuracy.predictions(model, text)
    print(f"\n{recipe.format}, width {recipe.width}, {'native' if recipe.native else 'dequantised'} products:")
    print(tokenizer.decode(generate(model, prompt, options.new_tokens), skip_special_tokens=True))
    after = rtkernels.stats()

    print(f"\nOver {len(exact)} tokens of {options.text.name}, against bf16:")
    print(f"  mean KL         {accuracy.mean_kl(exact, predicted):.4g}")
    print(f"  same top token  {accuracy.agreement(exact, predicted):.1%}")
    print(
        f"  perplexity      {accuracy.perplexity(predicted, text):.2f} (bf16: {accuracy.perplexity(exact, text):.2f})"
    )
    print(
        f"While frozen: {after.launches - before.launches} launches, {after.compiles - before.compiles} compiles, "
        f"{after.fallbacks - before.fallbacks} fallbacks"
    )


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        with torch.no_grad():
            run(options)
    except (OSError, ValueError, SafetensorError, rtkernels.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
