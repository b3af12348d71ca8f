"""The aclprof functions, and what msprof makes of their profiles."""

import csv
import json
import time
from pathlib import Path

import numpy as np
import pytest
from harness import Program, ok, refused

from aclnn_gpu import acl
from aclnn_gpu.cli import msprof
from aclnn_gpu.diagnostics import profile_reports
from aclnn_gpu.diagnostics.profiler import Activity, TaskType


def config_of(program, *devices):
    config = acl.aclprofCreateConfig(devices, acl.ACL_AICORE_NONE, None, acl.ACL_PROF_TASK_TIME)
    program.callback(acl.aclprofDestroyConfig, config)
    return config


def table(folder, name):
    (path,) = folder.rglob(f"{name}_*.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.two_devices
def test_a_profile_has_the_chosen_devices_tasks_between_start_and_stop(program, tmp_path):
    x, out = program.tensor(np.ones((3, 5), np.float16)), program.output((3, 5), np.float16)
    config, folder = config_of(program, 0), str(tmp_path / "new é")
    ok(acl.aclprofInit(folder, len(folder.encode())))
    program.run("Neg", x, out)
    before = time.time()
    ok(acl.aclprofStart(config))
    program.queue("Frac", x, out), program.queue("InplaceFrac", out)
    with Program(1) as other:
        other.run("InplaceNeg", other.tensor(np.float32([1])))
    ok(acl.aclrtSetCurrentContext(program.context))
    ok(acl.aclprofStop(config))
    after = time.time()
    program.run("Neg", x, out)
    ok(acl.aclprofFinalize())
    for _ in range(2):
        assert msprof.main(["--export=on", f"--output={folder}"]) == 0
    rows = table(tmp_path, "op_summary")
    assert [(row["Op Name"], row["Input Shapes"], row["Output Data Types"]) for row in rows] == [
        ("aclnnFrac", '"3,5"', "FLOAT16"),
        ("aclnnInplaceFrac", '"3,5"', "FLOAT16"),
    ]
    assert before - 0.01 < float(rows[0]["Task Start Time(us)"]) / 1e6 < after + 0.01
    assert [(row["OP Type"], row["Count"]) for row in table(tmp_path, "op_statistic")] == [("Frac", "2")]


def test_time_is_divided_into_computing_communication_and_rest(tmp_path):
    tasks = [(TaskType.KERNEL, 0, 4), (TaskType.COLLECTIVE, 3, 6), (TaskType.TRANSFER, 7, 8), (TaskType.KERNEL, 9, 10)]
    activities = [Activity("a", type, 0, 0, 1, 0, 1000 * a, 1000 * b, [], [], 0) for type, a, b in tasks]
    (timeline,) = profile_reports.export(tmp_path, activities).glob("*.json")
    totals = dict.fromkeys(["Computing", "Communication", "Communication(Not Overlapped)", "Free"], 0)
    for event in json.loads(timeline.read_text()):
        if event["name"] in totals:
            totals[event["name"]] += event["dur"]
    assert list(totals.values()) == [5, 3, 2, 3]


def test_refusals(program, tmp_path, capsys):
    config = config_of(program, 0)
    refused(acl.aclprofStart(config), 100043, "aclprofInit")
    refused(acl.aclprofInit(__file__, len(__file__)), 100003, "must be a folder")
    assert acl.aclprofCreateConfig([99], acl.ACL_AICORE_NONE, None, 0) is None
    assert "is 99" in acl.aclGetRecentErrMsg()
    ok(acl.aclprofInit(str(tmp_path), len(str(tmp_path))))
    refused(acl.aclprofInit(str(tmp_path), 1), 100042)
    refused(acl.aclprofStop(config), 100043)
    with pytest.raises(SystemExit):
        msprof.main(["--export=on", f"--output={tmp_path}"])
    assert "must hold a profile" in capsys.readouterr().err
    ok(acl.aclprofStart(config))
    refused(acl.aclprofStart(config), 100042)
    ok(acl.aclprofFinalize())


@pytest.mark.slow
def test_a_c_program_shares_and_is_profiled(sdk, tmp_path):
    program = sdk.build(Path(__file__).parents[1] / "c/sharing.c", tmp_path)
    assert sdk.run(program, tmp_path).stdout == "42\n"
    sdk.run("msprof", "--export=on", f"--output={tmp_path}")
    assert [row["kernel_name"] for row in table(tmp_path, "task_time")] == ["aclrtMemsetAsync"]
