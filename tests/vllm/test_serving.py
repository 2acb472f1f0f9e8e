"""The plug-in in a real `vllm serve` on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from models import TINY, log_probabilities, quantize_checkpoint, tiny
from server import serve

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANDOM_PROMPTS = torch.randint(512, (2, 200), generator=torch.Generator().manual_seed(0)).tolist()


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Servers with the plug-in and without share it, as a user's would."""
    return tmp_path_factory.mktemp("cache")


def error_of(server, prompts, exact):
    return (server.log_probabilities(prompts) - exact).abs().mean().item()


def check_a_step(server, prompt):
    """The summary is true of a real request, which compiles and loads nothing."""
    before = server.counters()
    server.complete(prompt, 1)
    after = server.counters()
    assert after == before | {"launches": before["launches"] + sum(server.summary().values())}


def test_without_the_variable_nothing_is_imported():
    script = """
import importlib.metadata, sys
(entry,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="rtkernels")
entry.load()()
assert not {"torch", "rtkernels", "vllm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={})


def test_smollm2_in_fp8_is_fused_throughout_and_as_accurate_as_stock(cache, tmp_path):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16)
    except OSError as error:
        pytest.skip(f"cannot download {SMOL}: {error}")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    quantize_checkpoint(tmp_path)
    text = tokenizer(" ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())).input_ids
    prompts = [text[first : first + 250] for first in range(0, 2000, 250)]
    exact = log_probabilities(model, prompts)
    layers = model.config.num_hidden_layers

    with serve(tmp_path, cache) as stock:
        assert stock.summary() == {} and stock.counters()["launches"] == 0
        stock_error = error_of(stock, prompts, exact)
    for compile_cache in ("cold", "warm"):
        with serve(tmp_path, cache, RTK_VLLM="1") as server:
            assert ("the plug-in's pass ran" in server.log()) == (compile_cache == "cold")
            # No quantiser follows the model's last norm, and Inductor joins it to the scaling of the product before it.
            assert server.summary() == {
                "rms_norm | quantize": 1,
                "add_residual | rms_norm | quantize": 2 * layers - 1,
                "act_and_mul | quantize": layers,
                "quantize": layers,
            }
            check_a_step(server, prompts[0][:77])
            if compile_cache == "cold":
                error = error_of(server, prompts, exact)
                print(f"mean error of a log-probability: {error:.4f}, and stock vLLM's {stock_error:.4f}")
                assert error < 1.1 * stock_error
                assert "five" in server.complete("One, two, three, four,", 2)["text"]


def test_a_native_qwen3_with_static_scales_keeps_the_users_own_pass(cache, tmp_path):
    model = tiny("qwen3", **TINY)
    model.save_pretrained(tmp_path)
    quantize_checkpoint(tmp_path, input_scale=0.05)
    exact = log_probabilities(model, RANDOM_PROMPTS)
    passes = {f"post_grad_custom_{when}_pass": f"users_passes.{when}" for when in ("pre", "post")}
    with serve(
        tmp_path, cache, f"--compilation-config={json.dumps({'inductor_passes': passes})}", RTK_VLLM="1"
    ) as server:
        assert server.summary() == {
            "rms_norm | quantize": 1,
            "add_residual | rms_norm | quantize": 3,
            "add_residual | rms_norm": 1,
            "act_and_mul | quantize": 2,
            "quantize": 2,
            "query: rms_norm | rope ; key: rms_norm | rope | store ; value: store": 2,
        }
        check_a_step(server, RANDOM_PROMPTS[0])
        assert "the user's pre pass ran" in server.log() and "the user's post pass ran" in server.log()
        assert error_of(server, RANDOM_PROMPTS, exact) < 0.15


def test_a_gemma_on_a_release_whose_activation_no_longer_fits(cache, tmp_path):
    model = tiny("gemma3_text", **TINY, query_pre_attn_scalar=64, sliding_window=256)
    model.save_pretrained(tmp_path)
    quantize_checkpoint(tmp_path)
    exact = log_probabilities(model, RANDOM_PROMPTS)
    with serve(tmp_path, cache, RTK_VLLM="1") as server:
        assert server.summary()["act_and_mul | quantize"] == 2
        assert sum(count for call, count in server.summary().items() if "rms_norm | quantize" in call) == 4
        assert "leaves" not in server.log()
        check_a_step(server, RANDOM_PROMPTS[0])
        assert error_of(server, RANDOM_PROMPTS, exact) < 0.15

    script = tmp_path / "later_release.py"
    script.write_text("""
from vllm.model_executor.layers.activation import GeluAndMul
original = GeluAndMul.forward_native
GeluAndMul.forward_native = lambda self, x, limit=None: original(self, x)
""")
    with serve(tmp_path, cache, RTK_VLLM="1", WORKER_SCRIPT=script, VLLM_DISABLE_COMPILE_CACHE="1") as server:
        assert server.log().count("rtkernels leaves activations to vLLM") == 1
        assert not any("act_and_mul" in call for call in server.summary()) and server.summary()
        assert error_of(server, RANDOM_PROMPTS, exact) < 0.15


def test_a_model_with_nothing_to_fuse_is_left_alone(cache, tmp_path):
    model = tiny("opt", hidden_size=128, ffn_dim=256, num_hidden_layers=2, num_attention_heads=2, vocab_size=512)
    model.save_pretrained(tmp_path)
    with serve(tmp_path, cache, RTK_VLLM="1") as server:
        assert error_of(server, RANDOM_PROMPTS, log_probabilities(model, RANDOM_PROMPTS)) < 0.03
        assert "rtkernels makes 0 calls" in server.log() and server.counters()["launches"] == 0
