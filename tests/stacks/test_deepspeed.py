"""DeepSpeed's launcher and its ZeRO stages."""

import pytest
from launching import JOBS, assert_trained_as_on_the_cpu, launch, spare_port


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    return launch(folder, "deepspeed", "--num_gpus", 2, "--master_port", spare_port(), JOBS / "zero.py")


def test_each_rank_has_a_device(reports):
    assert [(found["device"], found["backend"]) for found in reports] == [("npu:0", "hccl"), ("npu:1", "hccl")]


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero(reports, stage):
    assert_trained_as_on_the_cpu(reports, f"stage{stage}")
