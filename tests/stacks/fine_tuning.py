"""What the tests of LLaMA-Factory and ms-swift share. Both fine-tune all weights, from their command lines."""

import json

import tiny
import torch
from shell import run

STEPS = 4
# Both commands take these options of transformers' Trainer.
OPTIONS = {
    "output_dir": "output",
    "max_steps": STEPS,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 1,
    "learning_rate": 3e-3,
    "logging_steps": 1,
    "dataloader_num_workers": 0,
    "report_to": "none",
}
TOLERANCES = {"float32": {"atol": 1e-4, "rtol": 1e-4}, "bfloat16": {"atol": 0, "rtol": 0.02}}
EVERY_LAYER = {
    "RmsNorm",
    "RmsNormGrad",
    "RotaryPositionEmbedding",
    "RotaryPositionEmbeddingGrad",
    "SwiGlu",
    "SwiGluGrad",
}
ROUTING = {"MoeTokenPermute", "MoeTokenPermuteGrad", "MoeTokenUnpermute", "MoeTokenUnpermuteGrad"}
FUSED = {"qwen3": EVERY_LAYER, "qwen3_moe": EVERY_LAYER | ROUTING | {"GroupedMatmulV5"}}


def save_model_and_data(folder, model):
    model.save_pretrained(folder / "model")
    tiny.tokenizer().save_pretrained(folder / "model")
    rows = [{"instruction": question, "input": "", "output": answer} for question, answer in tiny.sums(16)]
    (folder / "sums.json").write_text(json.dumps(rows))


def history(folder, device, command, options, **variables):
    """Runs the command, and returns the loss and the norm of the gradient at each step."""
    words = [word for name, value in (OPTIONS | options).items() for word in (f"--{name}", value)]
    if device == "cpu":  # with no NPU in sight, the command keeps transformers' own layers
        run(folder, *command, *words, "--use_cpu", True, ASCEND_RT_VISIBLE_DEVICES="", **variables)
    else:  # with more devices in sight, it would use them all
        traced = "aclnn-gpu", "run", "--trace", "trace.json", "--"
        run(folder, *traced, *command, *words, ASCEND_RT_VISIBLE_DEVICES="0", **variables)
    state = json.loads((folder / f"output/checkpoint-{STEPS}/trainer_state.json").read_text())
    steps = [entry for entry in state["log_history"] if "loss" in entry]
    assert len(steps) == STEPS
    return {name: [step[name] for step in steps] for name in ("loss", "grad_norm")}


def operators(folder):
    """Those that the command has run on the device."""
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return {event["name"].removeprefix("aclnn") for event in events if event.get("cat") == "device"}


def assert_fused_run_agrees(folder, architecture, dtype, found, expected):
    assert FUSED[architecture] <= operators(folder)
    torch.testing.assert_close(found, expected, **TOLERANCES[dtype])
