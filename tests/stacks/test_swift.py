"""`swift sft`, which puts fused NPU kernels into the model by default, against the same command on the CPU device."""

from functools import cache

import pytest
import tiny
from fine_tuning import FUSED, TOLERANCES, assert_fused_run_agrees, history, save_model_and_data


def trained(folder, architecture, device, dtype, sizes=None, **others):
    save_model_and_data(folder, tiny.model(architecture, sizes))
    options = {
        "tuner_type": "full",
        "model": "model",
        "model_type": architecture,
        "template": "qwen3_nothinking",
        "dataset": "sums.json",
        "torch_dtype": dtype,
        "bf16": dtype == "bfloat16",
        "fp16": False,
        "gradient_checkpointing": device == "npu",  # torch_npu makes it need an NPU
        "add_version": False,
        "check_model": False,  # which would report the run to ModelScope
    }
    return history(folder, device, ["swift", "sft"], options | others)


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    return cache(lambda architecture: trained(tmp_path_factory.mktemp("cpu"), architecture, "cpu", "float32"))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("architecture", FUSED)
def test_sft(tmp_path, on_the_cpu, architecture, dtype):
    found = trained(tmp_path, architecture, "npu", dtype)
    assert_fused_run_agrees(tmp_path, architecture, dtype, found, on_the_cpu(architecture))


def test_its_own_fault_with_square_expert_weights(tmp_path_factory):
    """It tells from their shape whether to transpose them. docs/stacks.md lists this."""

    def losses(device, **options):
        square = {"moe_intermediate_size": tiny.COMMON["hidden_size"] // 2}
        return trained(tmp_path_factory.mktemp(device), "qwen3_moe", device, "float32", square, **options)["loss"]

    expected = losses("cpu")
    assert losses("npu") != pytest.approx(expected, abs=1e-2)
    assert losses("npu", enable_npu_model_patch=False) == pytest.approx(expected, abs=1e-4)
