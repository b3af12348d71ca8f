"""trl's trainers against the same trainers on the CPU device."""

import tiny
import torch
from datasets import Dataset
from peft import LoraConfig
from trainers import arguments, history, supervised
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

F32 = {"atol": 1e-4, "rtol": 1e-4}
BF16 = {"atol": 0, "rtol": 0.02}


def lora(dropout=0.0):
    return LoraConfig(r=4, target_modules="all-linear", lora_dropout=dropout)


def assert_devices_agree(trainer_on, tolerance):
    found, expected = history(trainer_on("npu"), "npu"), history(trainer_on("cpu"), "cpu")
    assert min(expected["grad_norm"]) > 0.01
    torch.testing.assert_close(found, expected, **tolerance)


def test_sft_with_lora(tmp_path):
    assert_devices_agree(lambda device: supervised(tiny.model(), tmp_path, device, lora()), F32)


def test_sft_with_lora_and_flash_attention(tmp_path):
    def trainer_on(device):
        attention = "flash_attention_2" if device == "npu" else "sdpa"
        model = tiny.model(dtype=torch.bfloat16, attn_implementation=attention)
        return supervised(model, tmp_path, device, lora(), bf16=True)

    assert_devices_agree(trainer_on, BF16)


def test_a_resumed_run_with_dropout_is_exact(tmp_path):
    def run(name, checkpoint=None):
        model = tiny.model(dtype=torch.bfloat16, attn_implementation="flash_attention_2")
        trainer = supervised(model, tmp_path / name, "npu", lora(dropout=0.3), bf16=True, save_steps=2)
        return history(trainer, "npu", checkpoint), trainer.model.state_dict()

    torch.testing.assert_close(run("whole"), run("resumed", f"{tmp_path}/whole/checkpoint-2"), atol=0, rtol=0)


def test_dpo(tmp_path):
    rows = [{"prompt": question, "chosen": answer, "rejected": "No idea."} for question, answer in tiny.sums(16)]

    def trainer_on(device):
        config, data = arguments(DPOConfig, tmp_path, device), Dataset.from_list(rows)
        return DPOTrainer(
            tiny.model(), args=config, train_dataset=data, processing_class=tiny.tokenizer(), peft_config=lora()
        )

    assert_devices_agree(trainer_on, F32)


def test_grpo(tmp_path):
    """The devices draw different random numbers, so the CPU's trainer is handed the completions sampled on the NPU."""
    sampled = []

    def reward(completion_ids, **_):
        return [sum(ids) / 100 for ids in completion_ids]

    def trainer_on(device):
        model = tiny.model()
        generate = model.generate

        def record(*inputs, **options):
            sampled.append(generate(*inputs, **options))
            return sampled[-1]

        model.generate = record if device == "npu" else lambda *_, **__: sampled.pop(0).cpu()
        config = arguments(GRPOConfig, tmp_path, device, num_generations=2, max_completion_length=6)
        data = Dataset.from_list([{"prompt": question} for question, _ in tiny.sums(16)])
        return GRPOTrainer(model, reward, config, train_dataset=data, processing_class=tiny.tokenizer())

    assert_devices_agree(trainer_on, F32)
    assert not sampled
