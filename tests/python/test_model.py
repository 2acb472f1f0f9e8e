"""The example that runs a Llama-style model: on a trained one, and on tiny ones with random weights."""

import dataclasses
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rtkernels
from conftest import require, require_fp8_product

transformers = pytest.importorskip("transformers")

EXAMPLE = Path(__file__).parents[2] / "examples/python/llama"
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The three lengths of rows differ, and none is a power of two.
TINY = {
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
}

# About twice the mean KL that each format gives on the tiny models.
MOST_KL = {"fp8": 0.008, "int8": 0.0008, "mxfp8": 0.01, "int4": 0.1, "mxfp4": 0.2, "nvfp4": 0.11}


def mean_kl(printed):
    """Also checks that the warm-up had loaded the very kernel that each call wanted."""
    assert re.search(r"While frozen: [1-9]\d* launches, 0 compiles, 0 fallbacks", printed)
    return float(re.search(r"mean KL +(\S+)", printed)[1])


def run_in_a_new_process(*arguments):
    """There, no kernel of an earlier test can make up for one that the example's manifest lacks."""
    command = [sys.executable, EXAMPLE / "run.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture
def trained():
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(TRAINED, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"])
    except OSError as error:
        pytest.skip(f"{TRAINED} cannot be downloaded: {error}")
    return TRAINED


@pytest.fixture(params=["cpu", "cuda"])
def where(request):
    """Unlike `device`, it is not made the default one, to which Transformers cannot load without Accelerate."""
    return require(request.param)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    yield importlib.import_module("run")
    rtkernels.unfreeze()


@pytest.fixture
def run(example, capsys):
    def printed_by(*arguments):
        rtkernels.unfreeze()
        example.main([*map(str, arguments), "--new-tokens=3"])
        return capsys.readouterr().out

    return printed_by


def save_tiny(folder, model_type="llama"):
    """Its tokens are bytes. Its layers outweigh its embeddings, and no norm's weight is 1, nor any bias 0."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=256, num_hidden_layers=2, initializer_range=0.06, **TINY
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            torch.nn.init.normal_(parameter, mean=0 if "bias" in name else 1, std=0.3)
    model.save_pretrained(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


def test_rotated_int8_is_close_to_bf16_on_a_trained_model_and_closer_than_unrotated(cpu, trained, run):
    common = (trained, "--device=cpu", "--format=int8")
    rotated = run_in_a_new_process(*common, "--width=64", "--prompt=What is the capital of France?", "--new-tokens=10")
    assert "Paris" in rotated.partition("int8, width 64")[2]
    assert 0 < mean_kl(rotated) < 0.01
    assert mean_kl(rotated) < mean_kl(run(*common, "--width=1"))


@pytest.mark.parametrize(("format", "width"), [*((format, 64) for format in MOST_KL), ("fp8", 1), ("int8", "row")])
def test_every_format_on_a_tiny_model(where, tiny, run, format, width):
    kl = mean_kl(run(tiny, f"--device={where}", f"--format={format}", f"--width={width}"))
    assert MOST_KL[format] / 8 < kl < MOST_KL[format]


@pytest.mark.parametrize("cache", ["--cache=fp8", "--cache=int8 --rotate-cache"])
def test_a_quantised_cache_adds_a_little_error(where, tiny, run, cache):
    exact = mean_kl(run(tiny, f"--device={where}"))
    assert exact < mean_kl(run(tiny, f"--device={where}", *cache.split())) < MOST_KL["fp8"]


def test_no_format_is_left_untested(example):
    assert set(example.FORMATS) == set(MOST_KL)


@pytest.mark.parametrize("model_type", ["mistral", "qwen2", "qwen3"])
def test_the_other_types_of_model(where, tmp_path, run, model_type):
    assert 0 < mean_kl(run(save_tiny(tmp_path, model_type), f"--device={where}")) < MOST_KL["int8"]


@pytest.mark.parametrize("format", ["fp8", "int8"])
@pytest.mark.parametrize("tokens", [1, 17, 130])
def test_native_products_agree_with_dequantised_ones(where, example, format, tokens):
    if format == "fp8":
        require_fp8_product(where)
    if where == "cuda" and not example.has_product(format, torch.device(where)):
        pytest.skip(f"PyTorch has no {format} product on this GPU")
    torch.manual_seed(0)
    linear = torch.nn.Linear(192, 128, device=where, dtype=torch.bfloat16)
    x = torch.randn(2, tokens, 192, device=where, dtype=torch.bfloat16)
    recipe = example.Recipe(format, 64, native=True)
    with torch.no_grad():
        native, dequantised = (
            example.decoder.OutputProjection(linear, each)(x).float()
            for each in (recipe, dataclasses.replace(recipe, native=False))
        )
    assert native.shape == (2, tokens, 128)
    assert (native - dequantised).norm() < 0.01 * dequantised.norm()


@pytest.mark.parametrize(
    ("changes", "option", "message"),
    [
        ({"model_type": "gemma"}, "--width=64", "type is gemma; it should be one of llama"),
        ({"hidden_act": "relu"}, "--width=64", "activation is relu"),
        ({"quantization_config": {"quant_method": "gptq"}}, "--width=64", "already quantised"),
        ({"intermediate_size": 200}, "--width=1", "192, 384 and 200 columns; .* multiples of 32"),
        ({}, "--width=128", "192, 384 and 320 columns; --width 128 should divide all three, as 64 does"),
        ({"intermediate_size": 11008}, "--width=row", "no default Hadamard matrix of width 11008; try --width 64"),
        ({}, "--text=/dev/null", "fewer than two tokens"),
        ({}, "--text=absent.txt", "No such file.*absent.txt"),
        ({}, "--prompt=", "no token in the prompt"),
    ],
)
def test_a_refusal_comes_before_the_weights_are_read(cpu, tiny, tmp_path, run, changes, option, message):
    folder = shutil.copytree(tiny, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(SystemExit, match=message):
        run(folder, "--device=cpu", option)


def test_a_missing_folder_and_damaged_weights_are_errors(cpu, tiny, tmp_path, run):
    folder = tmp_path / "model"
    with pytest.raises(SystemExit, match="cannot read a model from the folder or the Hub name"):
        run(folder, "--device=cpu")
    shutil.copytree(tiny, folder)
    os.truncate(folder / "model.safetensors", 5000)
    with pytest.raises(SystemExit, match="deserializing"):
        run(folder, "--device=cpu")


@pytest.mark.parametrize("width", ["0", "-64", "wide"])
def test_a_width_is_a_count_or_row(example, capsys, width):
    with pytest.raises(SystemExit):
        example.main(["model", f"--width={width}"])
    assert "should be a whole number from 1" in capsys.readouterr().err
