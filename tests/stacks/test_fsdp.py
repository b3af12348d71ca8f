"""FSDP2 and distributed checkpoints, under torchrun."""

from launching import JOBS, assert_trained_as_on_the_cpu, launch, spare_port


def test_training_resumes_from_a_distributed_checkpoint(tmp_path):
    address = "--master-addr", "127.0.0.1", "--master-port", spare_port()
    reports = launch(tmp_path, "torchrun", "--nproc-per-node", 2, *address, JOBS / "sharded.py")
    assert [found["device"] for found in reports] == ["npu:0", "npu:1"]
    assert len(list(tmp_path.glob("checkpoint/*.distcp"))) == 2
    assert_trained_as_on_the_cpu(reports)
