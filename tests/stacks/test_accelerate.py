"""accelerate's launcher, with no configuration file."""

from launching import JOBS, assert_trained_as_on_the_cpu, launch, spare_port


def test_two_processes(tmp_path):
    """If it counts only one device, it silently starts only one process."""
    options = "--num_processes", 2, "--main_process_port", spare_port()
    reports = launch(tmp_path, "accelerate", "launch", *options, JOBS / "accelerated.py")
    assert [(found["device"], found["kind"]) for found in reports] == [("npu:0", "MULTI_NPU"), ("npu:1", "MULTI_NPU")]
    assert_trained_as_on_the_cpu(reports)
