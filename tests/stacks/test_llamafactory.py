"""`llamafactory-cli train` with its fused NPU kernels, against the same command on the CPU device."""

import json
from functools import cache

import pytest
import tiny
from fine_tuning import FUSED, TOLERANCES, assert_fused_run_agrees, history, save_model_and_data


def trained(folder, architecture, device, dtype):
    save_model_and_data(folder, tiny.model(architecture))
    (folder / "dataset_info.json").write_text(json.dumps({"sums": {"file_name": "sums.json"}}))
    # It always imports torchaudio, which only audio needs, and PyPI has no build of that for PyTorch's CPU build.
    (folder / "torchaudio.py").touch()
    options = {
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "full",
        "model_name_or_path": "model",
        "template": "qwen3_nothink",
        "dataset_dir": ".",
        "dataset": "sums",
        "bf16": dtype == "bfloat16",
        "disable_gradient_checkpointing": device == "cpu",  # torch_npu makes it need an NPU
        "use_v1_kernels": device == "npu",
    }
    return history(folder, device, ["llamafactory-cli", "train"], options, PYTHONPATH=str(folder))


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    return cache(lambda architecture: trained(tmp_path_factory.mktemp("cpu"), architecture, "cpu", "float32"))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("architecture", FUSED)
def test_sft(tmp_path, on_the_cpu, architecture, dtype):
    found = trained(tmp_path, architecture, "npu", dtype)
    assert_fused_run_agrees(tmp_path, architecture, dtype, found, on_the_cpu(architecture))
