"""Tiny random models in the forms that vLLM loads, each with the model of transformers that it must agree with."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

VOCABULARY, RANK = 384, 8
_SHARED = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
_EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 2, "norm_topk_prob": True}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 128}
CONFIGS = {
    "dense": transformers.Qwen3Config(**_SHARED, **_GROUPED),
    "experts": transformers.Qwen3MoeConfig(**_SHARED, **_GROUPED, **_EXPERTS, num_experts=4),
    "latent": transformers.DeepseekV3Config(
        **_SHARED,
        **_EXPERTS,
        num_key_value_heads=4,
        q_lora_rank=128,
        n_routed_experts=4,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        topk_method="noaux_tc",  # these two are read only by vLLM
        scoring_func="sigmoid",
    ),
}


def saved(kind, folder, dtype):
    """The reference computes in f32, on weights that `dtype` holds exactly."""
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind])
    if kind == "latent":  # or rounding decides between two experts for one token, by how the requests are batched
        model.model.layers[1].mlp.gate.e_score_correction_bias[1::2] = 1
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def quantise(folder, is_static=False):
    """Rewrites a checkpoint in the W8A8 form of ModelSlim. Returns the model with the weights as they are rounded."""
    weights, rounded = load_file(folder / "model.safetensors"), {}
    description = dict.fromkeys(weights, "FLOAT")
    for name, weight in list(weights.items()):
        rounded[name] = weight.float()
        if not name.endswith("_proj.weight"):
            continue
        scale = (weight.abs().amax(1, keepdim=True) / 127).to(weight.dtype)
        parts = {"weight": (weight / scale.float()).round().clamp(-127, 127).to(torch.int8)}
        parts |= {"weight_scale": scale, "weight_offset": torch.zeros_like(scale)}
        if is_static:
            step = torch.tensor([1 / 16])  # activations stay below 8
            parts |= {"input_scale": step, "input_offset": step * 0, "deq_scale": scale.float().flatten() * step}
            parts["quant_bias"] = torch.zeros(len(scale), dtype=torch.int32)
        rounded[name] = parts["weight"] * scale.float()
        for part, tensor in parts.items():
            weights[key := name.removesuffix("weight") + part] = tensor
            description[key] = "W8A8" if is_static else "W8A8_DYNAMIC"
    save_file(rounded, folder / "model.safetensors")
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    save_file(weights, folder / "model.safetensors")
    (folder / "quant_model_description.json").write_text(json.dumps(description))
    return reference


def adapt(model, folder):
    """Saves a LoRA adapter in the form of PEFT, and adds it to the model's weights."""
    factors, targets = {}, ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
    for name, layer in model.named_modules():
        if name.rpartition(".")[2] in targets:
            a, b = (torch.randn(shape).half() / 8 for shape in [(RANK, layer.in_features), (layer.out_features, RANK)])
            factors |= {f"base_model.model.{name}.lora_A.weight": a, f"base_model.model.{name}.lora_B.weight": b}
            layer.weight.data += b.float() @ a.float()
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
