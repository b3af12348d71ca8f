"""Runs transformers' and trl's trainers in this process, on either device."""

import tiny
from accelerate.state import AcceleratorState
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

STEPS = 4


def arguments(kind, folder, device, **options):
    AcceleratorState._reset_state(reset_partial_state=True)  # it would keep the device of the last trainer
    quiet = {"report_to": [], "disable_tqdm": True, "logging_steps": 1}
    training = {"max_steps": STEPS, "per_device_train_batch_size": 4, "learning_rate": 3e-3, "bf16": False}
    return kind(str(folder), use_cpu=device == "cpu", **quiet | training | options)


def history(trainer, device, checkpoint=None):
    """Trains, and returns the loss and the norm of the gradient at each step."""
    trainer.train(resume_from_checkpoint=checkpoint)
    assert trainer.model.device.type == device
    steps = [entry for entry in trainer.state.log_history if "loss" in entry]
    assert len(steps) == STEPS
    return {name: [step[name] for step in steps] for name in ("loss", "grad_norm")}


def supervised(model, folder, device, adapter=None, **options):
    data = Dataset.from_list([{"prompt": question, "completion": answer} for question, answer in tiny.sums(16)])
    config = arguments(SFTConfig, folder, device, **options)
    return SFTTrainer(model, config, train_dataset=data, processing_class=tiny.tokenizer(), peft_config=adapter)
