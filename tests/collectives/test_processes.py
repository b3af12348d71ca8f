"""Faults and exits, with a process for each rank; and the C examples."""

import json
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from harness import run_python

from aclnn_gpu import acl

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples/c/hccl"
KILLED = -signal.SIGKILL

pytestmark = pytest.mark.slow
needs_gloo = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch, for its Gloo")


def assert_failed(outcome, status, *phrases):
    assert outcome[0] == 0, outcome
    assert outcome[1].startswith(f"{status} "), outcome
    assert all(phrase in outcome[1] for phrase in phrases), outcome


@needs_gloo
@pytest.mark.backend("cpu")
def test_jobs(tmp_path):
    """They are one test since they run at once, and mostly wait."""
    code = f"sys.path.append({str(HERE)!r}); import jobs; jobs.main(Path({str(tmp_path)!r}))"
    jobs = json.loads(run_python(code).stdout)

    for name, victim in (("a_rank_dies", 2), ("the_root_dies", 0), ("a_rank_with_children_dies", 1)):
        assert jobs[name].pop(victim)[0] == KILLED
        for outcome in jobs[name]:
            assert_failed(outcome, acl.HCCL_E_REMOTE, f"lost rank {victim}\n", f"rank {victim}: its process has ended")
    assert_failed(jobs["a_rank_leaves"][0], acl.HCCL_E_REMOTE, "rank 1: it has destroyed the communicator")
    for outcome in jobs["a_rank_never_arrives"][::2]:
        assert_failed(outcome, acl.HCCL_E_TIMEOUT, "rank 1 of 3 did not arrive", "HCCL_CONNECT_TIMEOUT")
    assert_failed(jobs["the_root_is_gone"][1], acl.HCCL_E_TCP_CONNECT, "the root, at port")
    for outcome in jobs["a_rank_is_late"]:
        assert_failed(outcome, acl.HCCL_E_TIMEOUT, "waited for rank 1 for 2 s", "collective 2, HcclAllReduce(count=4")
    assert_failed(jobs["a_rank_freezes"][0], acl.HCCL_E_TIMEOUT, "rank 1: it does not answer")

    calls = ["rank 0: HcclAllReduce(count=4, ", "rank 1: HcclAllReduce(count=5, ", "rank 2: HcclBarrier(), at "]
    for outcome in jobs["ranks_disagree"]:
        assert_failed(outcome, acl.HCCL_E_PARA, *calls)
    assert sum(errors.count("[ranks-disagree]") for *_, errors in jobs["ranks_disagree"]) == 1

    remedies = "HCCL_IF_BASE_PORT", "ACLNN_GPU_JOB"
    for name, reason in [
        ("a_copy_of_the_table", "read different files"),
        ("another_label", "MASTER_PORT is '1' for one"),
        ("another_name", "ACLNN_GPU_JOB is 'other' for one"),
        ("another_launcher", "different launchers"),
    ]:
        *ours, stranger = jobs[f"a_stranger_has_{name}"]
        assert ours == [[0, "2.0\n", ""]] * 2, name
        assert_failed(stranger, acl.HCCL_E_PARA, reason, *remedies)
    for outcome in jobs["a_rank_comes_twice"]:
        assert_failed(outcome, acl.HCCL_E_PARA, "two jobs may be mixed", *remedies)
    for outcome, status in zip(sorted(jobs["a_root_comes_twice"]), (1, 1, acl.HCCL_E_TCP_CONNECT), strict=True):
        assert_failed(outcome, status, "HCCL_IF_BASE_PORT")

    assert jobs["a_sender_exits_at_once"] == [[0, "1.0\n", ""], [0, "", ""]]
    for name, output in [
        ("both_exit_while_they_wait", ""),
        ("an_exit_handler_uses_it", "[2.0]\n"),
        ("ctrl_c", "[2.0]\n"),
        ("ranks_are_started_by_hand", "2.0\n"),
        ("machines_have_a_copy_each", "2.0\n"),
        ("a_named_job_has_copies", "2.0\n"),
        ("a_fork", "[4.0]\n"),
        ("listeners", "0100007F\n"),
    ]:
        assert jobs[name] == [[0, output, ""]] * 2, name


def test_without_pytorch():
    run_python("sys.modules['torch'] = None; refused(acl.HcclGetRootInfo(), 7, 'the extra `distributed`')")


def test_a_launcher_gets_a_device_for_each_rank():
    run_python("assert ok(acl.aclrtGetDeviceCount()) >= 9; Program(8).allocate(1)", LOCAL_WORLD_SIZE="9")


@needs_gloo
@pytest.mark.parametrize("source", [EXAMPLES / "threads.cpp", HERE.parent / "c/hccl.c"], ids=lambda path: path.name)
def test_program(sdk, tmp_path, source):
    done = sdk.run(sdk.build(source, tmp_path, "-lhccl", "-Wall", "-Wextra", "-Werror"))
    assert done.stdout == "ok\n"
    assert not [line for line in done.stderr.splitlines() if "go through Gloo" not in line]


@needs_gloo
def test_a_process_for_each_device_on_one_timeline(sdk, tmp_path):
    program, trace = sdk.build(EXAMPLES / "processes.c", tmp_path, "-lhccl"), tmp_path / "trace.json"
    assert sdk.run(sys.executable, "-m", "aclnn_gpu", "run", "--check", "--trace", trace, program).stdout == "ok\n"
    events = json.loads(trace.read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    spans = [event for event in events if (event["name"], event["ph"]) == ("HcclAllReduce", "X")]
    assert sorted(names[span["pid"]] for span in spans) == ["rank 0", "rank 1"]
    assert max(span["ts"] for span in spans) < min(span["ts"] + span["dur"] for span in spans)
    assert {"count": "8", "op": "SUM", "bytes": 64}.items() <= spans[0]["args"].items()
