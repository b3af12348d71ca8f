"""Tiny random models of many families, each with its inputs and, where it takes them, labels."""

import torch
import transformers as t

TEXT = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = TEXT | LAYERS | {"num_key_value_heads": 2}


def text(is_padded=True):
    ids, mask = torch.randint(3, 99, (2, 12)), torch.ones(2, 12, dtype=torch.long)
    mask[0, 9:] = not is_padded
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def images(size):
    return {"pixel_values": torch.randn(3, 3, size, size), "labels": torch.tensor([1, 0, 1])}


def whisper():
    sizes = {
        f"{half}_{name}": n
        for half in ("encoder", "decoder")
        for name, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 48))
    }
    config = t.WhisperConfig(
        d_model=32, num_mel_bins=8, max_source_positions=10, decoder_start_token_id=1, **TEXT | sizes
    )
    return t.WhisperForConditionalGeneration(config), {
        "input_features": torch.randn(2, 8, 20),
        "labels": text()["labels"],
    }


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 4}
    config = t.Wav2Vec2Config(num_conv_pos_embedding_groups=2, **TEXT | LAYERS | convolutions)
    return t.Wav2Vec2ForCTC(config), {"input_values": torch.randn(2, 300), "labels": torch.randint(1, 99, (2, 5))}


def unet():
    import diffusers  # which only this model needs

    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    model = diffusers.UNet2DModel(block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, **blocks)
    return model, {"sample": torch.randn(2, 3, 8, 8), "timestep": torch.tensor([3, 700])}


MODELS = {
    "llama": lambda: (t.LlamaForCausalLM(t.LlamaConfig(**DECODER)), text(is_padded=False)),
    "llama, eager attention": lambda: (
        t.LlamaForCausalLM(t.LlamaConfig(attn_implementation="eager", **DECODER)),
        text(),
    ),
    "gpt2": lambda: (t.GPT2LMHeadModel(t.GPT2Config(n_embd=32, n_layer=2, n_head=4, **TEXT)), text()),
    "bert": lambda: (t.BertForMaskedLM(t.BertConfig(**TEXT | LAYERS)), text()),
    "t5": lambda: (
        t.T5ForConditionalGeneration(
            t.T5Config(d_model=32, d_kv=8, d_ff=48, num_layers=2, decoder_start_token_id=0, **TEXT)
        ),
        text(),
    ),
    "mixtral": lambda: (
        t.MixtralForCausalLM(t.MixtralConfig(num_local_experts=4, **DECODER)),
        text(),
    ),
    "resnet": lambda: (
        t.ResNetForImageClassification(
            t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
        ),
        images(32),
    ),
    "vit": lambda: (t.ViTForImageClassification(t.ViTConfig(image_size=16, patch_size=4, **LAYERS)), images(16)),
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "unet": unet,
}


def make(name):
    torch.manual_seed(0)
    return MODELS[name]()


def on_npu(inputs):
    return {name: tensor.npu() for name, tensor in inputs.items()}
