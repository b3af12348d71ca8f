"""Tiny random models, and a tokenizer for them."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCABULARY = len(SPECIAL_TOKENS) + 256
# With weights of the usual size, every layer would add too little for an error in it to show.
COMMON = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2, "initializer_range": 0.08}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
ATTENTION = {"intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 48}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
LATENT_ATTENTION = {
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}
GROUPED_EXPERTS = EXPERTS | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
ARCHITECTURES = {
    "qwen3": ATTENTION,
    "qwen3_moe": ATTENTION | EXPERTS | {"num_experts": 4},
    "qwen3_next": ATTENTION | EXPERTS | LINEAR_ATTENTION | {"num_experts": 4, "shared_expert_intermediate_size": 32},
    "qwen3_5_text": ATTENTION | LINEAR_ATTENTION,
    "deepseek_v3": LATENT_ATTENTION | GROUPED_EXPERTS,
    "glm4_moe": ATTENTION | GROUPED_EXPERTS,
    "gemma3_text": ATTENTION | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt_oss": ATTENTION | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 6},
    "olmo2": ATTENTION,
    "phi3": ATTENTION,
    "mamba": {"state_size": 8},
}


def model(architecture="qwen3", sizes=None, **options):
    """On the CPU, with the same weights in every call and every process."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **COMMON, **TOKENS, **ARCHITECTURES[architecture] | (sizes or {}))
    return AutoModelForCausalLM.from_config(config, **options)


def tokens(*shape):
    return torch.randint(len(SPECIAL_TOKENS), VOCABULARY, shape, generator=torch.Generator().manual_seed(0))


def tokenizer():
    """It has a token for each byte, and those of Qwen's chat format."""
    names = SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({name: number for number, name in enumerate(names)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.add_special_tokens(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<|endoftext|>", eos_token="<|im_end|>")


def sums(count):
    """Questions and answers of several lengths, so that batches are padded."""
    return [(f"What is {7**n} + {n}?", f"It is {7**n + n}.") for n in range(count)]
