"""`npu-smi` and the functions that tell how a device is used."""

import os
import re
import subprocess
import sys

import pytest
from harness import run_python

pytestmark = [pytest.mark.backend("cpu"), pytest.mark.slow]

SMI = """
def smi(*arguments):
    command = [sys.executable, "-m", "aclnn_gpu.cli.npu_smi", "info", *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "ASCEND_RT_VISIBLE_DEVICES"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
"""


def on_a_device_of_its_own(code, first):
    """Other tests' processes use the low ids."""
    physical_id = str(first + os.getpid() % 16)
    settings = {"ASCEND_RT_VISIBLE_DEVICES": physical_id, "ACLNN_GPU_CPU_DEVICES": ""}
    run_python(f"{SMI}\nID = {physical_id!r}\n{code}", ACLNN_GPU_MEMORY_LIMIT=str(400 << 20), **settings)


def smi(*arguments, **environment):
    command = [sys.executable, "-m", "aclnn_gpu.cli.npu_smi", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_process_is_shown_with_its_memory_while_it_has_the_device():
    code = r"""
import re
with Program() as program:
    program.allocate(100 << 20)
    ok(acl.aclrtFree(ok(acl.aclrtMalloc(50 << 20, 0))))
    if not os.fork():
        ok(acl.aclrtMalloc(200 << 20, 0))
        os._exit(0)
    os.wait()
    table = smi()
    assert re.search(rf"\| {ID} +910B1 +\| OK .*\n.* 100 +/ 400 ", table), table
    assert re.search(rf"\| {ID} +0 +\| {os.getpid()} +\| python\S* +\| 100 ", table), table
    assert {len(line) for line in table.splitlines()} == {98}
    assert re.search(r"HBM Usage Rate\(%\) +: 25\n", smi("-t", "usages", "-i", ID))
    assert re.search(rf"Process id:{os.getpid()} .* Process memory\(MB\):100\n", smi("-t", "proc-mem", "-i", ID))
    usage, count = ok(acl.aclrtGetMemUsageInfo(0, 128))
    assert (count, usage.name, usage.curMemSize >> 20, usage.memPeakSize >> 20) == (1, b"APP", 100, 150)
assert f"| {os.getpid()} " not in smi()
"""
    on_a_device_of_its_own(code, 32)


def test_utilisation_follows_the_kernels_and_not_the_host():
    code = """
import time
def busy():
    return ok(acl.aclrtGetDeviceUtilizationRate(0)).vectorUtilization
with Program() as program:
    x, out = program.tensor(np.ones((1024, 1024), np.float32)), program.output((1024, 1024), np.float32)
    sum(range(10**7))
    assert busy() == 0
    deadline = time.monotonic() + PATIENCE
    while busy() < 50:
        for _ in range(8):
            program.queue("Mm", x, x, out, 0)
        program.wait()
        assert time.monotonic() < deadline
    time.sleep(1)
    assert busy() <= 2
"""
    on_a_device_of_its_own(code, 48)


@pytest.mark.parametrize(
    ("soc", "fields"),
    [
        ("Ascend910B4", {"Chip Type": "Ascend", "Chip Name": "910B4"}),
        ("Ascend910_9391", {"NPU Name": "9391", "Chip Name": "Ascend910"}),
    ],
)
def test_the_board_gives_the_soc_as_build_scripts_put_it_together(soc, fields):
    lines = smi("info", "-t", "board", "-i", "0", "-c", "0", ACLNN_GPU_SOC=soc).stdout
    assert fields.items() <= dict(re.findall(r"\t(.*?) *: (.*)", lines)).items()


def test_lists():
    assert re.findall(r"NPU ID +: (\d+)", smi("info", "-l").stdout)[:2] == ["0", "1"]
    heading, first, *_ = (re.split(r"\s{2,}", line.strip()) for line in smi("info", "-m").stdout.splitlines())
    assert dict(zip(heading, first, strict=True))["Chip Name"] == "Ascend 910B1"
    assert "-i is 99; it must be one of 0, 1" in smi("info", "-t", "health", "-i", "99").stderr


def test_huaweis_command_is_not_hidden(tmp_path):
    (tmp_path / "Ascend/cann").mkdir(parents=True)
    (real := tmp_path / "npu-smi").write_text('#!/bin/sh\necho real "$@"\n')
    real.chmod(0o755)
    path = f"{os.path.dirname(sys.executable)}:{tmp_path}"
    assert smi("info", HOME=str(tmp_path), PATH=path, ASCEND_HOME_PATH="").stdout == "real info\n"
