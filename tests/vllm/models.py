"""Checkpoints for the tests, and what Transformers makes of them in f32."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

TINY = dict(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
            head_dim=64, vocab_size=512, max_position_embeddings=512, tie_word_embeddings=False)  # fmt: skip


def tiny(kind, **options):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **options))
    for name, parameter in model.named_parameters():
        parameter.data += torch.randn_like(parameter) * (0.2 if "norm" in name else 0.04)
    return model.to(torch.bfloat16).eval()


def quantize_checkpoint(folder, input_scale=None):
    """Rewrites it with fp8 weights. Activations get a scale for each token, or the static one."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors[name].float()
        scales = (weight.abs().amax(1, keepdim=True) if input_scale is None else weight.abs().amax().reshape(1)) / 448
        tensors |= {name: (weight / scales).to(torch.float8_e4m3fn), f"{name}_scale": scales}
        if input_scale is not None:
            tensors[name.replace(".weight", ".input_scale")] = torch.tensor([input_scale])
    save_file(tensors, folder / "model.safetensors")

    fp8, is_dynamic = {"type": "float", "num_bits": 8, "symmetric": True}, input_scale is None
    scheme = {
        "targets": ["Linear"],
        "weights": fp8 | {"strategy": "channel" if is_dynamic else "tensor", "dynamic": False},
        "input_activations": fp8 | {"strategy": "token" if is_dynamic else "tensor", "dynamic": is_dynamic},
    }
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {"all": scheme},
    }
    (folder / "config.json").write_text(json.dumps(config))


@torch.no_grad()
def log_probabilities(model, prompts):
    """Of each token after the first."""
    tokens = torch.tensor(prompts)
    every = model.float()(tokens).logits[:, :-1].log_softmax(-1)
    return every.gather(2, tokens[:, 1:, None])[..., 0]
