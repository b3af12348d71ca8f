"""`aclnn-gpu run`, and the pytest plugin."""

import importlib.metadata
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from aclnn_gpu.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent.parent
RACY = """
import os, sys
from aclnn_gpu import acl
acl.aclrtSetDevice(0)
address, _ = acl.aclrtMalloc(64, 0)
streams = [acl.aclrtCreateStream()[0], None]
acl.aclnnInplaceFracGetWorkspaceSize(acl.aclCreateTensor([1], 0, None, 0, 2, None, address))
for stream in streams[: int(sys.argv[1])] * 3:
    acl.aclrtMemsetAsync(address, 64, 0, 64, stream)
acl.aclrtSynchronizeDevice()
sys.exit(3)
"""


def check(tmp_path, *command):
    status = main(["run", "--report", str(tmp_path / "report"), "--", *map(str, command)])
    return status, [json.loads(line) for line in (tmp_path / "report").read_text().splitlines()]


def test_an_error_in_a_child_process_gives_66(tmp_path, capfd):
    status, found = check(tmp_path, "sh", "-c", '"$@"; true', "sh", sys.executable, "-c", RACY, 2)
    assert (status, found[0]["kind"], found[0]["count"]) == (66, "race", 5)
    assert found[0]["operations"][1]["site"] == "<string>:9"
    assert capfd.readouterr().err.count("[race]") == 1


@pytest.mark.parametrize(("option", "status"), [("--check", 0), ("--check-nan", 66)])
def test_a_nan_that_nobody_waited_for(capfd, option, status):
    code = "import aclnn_gpu as ag\nx = ag.asarray([0.0] * 200_000)\nx / x"
    assert main(["run", option, "--", sys.executable, "-c", code]) == status
    assert ("writes out, on stream 0 of device 0, at <string>:3" in capfd.readouterr().err) == bool(status)


def test_warnings_leave_the_status_alone(tmp_path):
    status, found = check(tmp_path, sys.executable, "-c", RACY, 1)
    assert (status, [f["kind"] for f in found]) == (3, ["leaked-memory", "leaked-stream", "leaked-executor"])


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_a_forked_child_reports_at_its_end(tmp_path, is_imported_first):
    code = (
        "import aclnn_gpu.acl\n" * is_imported_first
        + f"""if True:
        import multiprocessing
        multiprocessing.get_context("fork").Process(target=exec, args=({RACY!r}, {{}})).start()
    """
    )
    assert len(check(tmp_path, sys.executable, "-c", code, 1)[1]) == 3


def test_a_forked_child_does_not_count_its_parents_repeats(tmp_path):
    fork = "import multiprocessing; multiprocessing.get_context('fork').Process().start()"
    _, found = check(tmp_path, sys.executable, "-c", RACY.replace("sys.exit(3)", fork), 2)
    assert [finding["count"] for finding in found if finding["kind"] == "race"] == [5]


def test_a_c_program_is_told_its_lines(sdk, tmp_path):
    command = [
        sys.executable,
        "-m",
        "aclnn_gpu",
        "run",
        "--check",
        sdk.build(ROOT / "examples/c/mistakes/race.cpp", tmp_path),
    ]
    done = sdk.run(*command, check=False)
    assert done.returncode == 66
    assert "race.cpp:21, in main" in done.stderr
    assert done.stderr.endswith("errors: 1, warnings: 0, repeats: 0\n")


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        (["--check"], 1, "COMMAND is missing"),
        (["--trace", "/no/such/file", "true"], 1, "--trace is /no/such/file"),
        (["--", "no-such-program"], 127, "'no-such-program'"),
        (["--check", "--", "sh", "-c", "kill -9 $$"], 137, ""),
    ],
)
def test_statuses(capfd, arguments, status, phrase):
    assert main(["run", *arguments]) == status
    assert phrase in capfd.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1], ids=lambda number: number.name)
def test_a_signal_is_passed_on(number):
    code = f"""if True:
        import os, signal, sys, time
        signal.signal({number}, lambda *_: sys.exit(9))
        time.sleep(0.2)
        os.kill(os.getppid(), {number})
        time.sleep(30)
    """
    command = [sys.executable, "-m", "aclnn_gpu", "run", sys.executable, "-c", code]
    assert subprocess.run(command, env=os.environ | {"ASCEND_HOME_PATH": "/"}).returncode == 9


@pytest.mark.parametrize(("command", "status"), [("true", 0), ("false", 1)])
def test_with_no_compiler_a_failure_ends_with_what_to_install(tmp_path, command, status):
    environment = os.environ | {"CC": "no-such-cc", "ACLNN_GPU_CACHE_DIR": str(tmp_path), "ASCEND_HOME_PATH": ""}
    done = subprocess.run([sys.executable, "-m", "aclnn_gpu", "run", command], env=environment, capture_output=True)
    assert (done.returncode, b"on Debian, gcc" in done.stderr) == (status, bool(status))


def test_a_trace(tmp_path, capfd):
    path = tmp_path / "trace.json"
    assert main(["run", "--check", "--trace", str(path), sys.executable, str(ROOT / "examples/overlap.py")]) == 0
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"].split()[0] for event in events if event["ph"] == "M"}
    assert sorted(tracks.values()) == ["host", "stream", "stream"]
    kernels = [event for event in events if event["name"] == "aclnnInplaceFrac" and event["ph"] == "X"]
    assert len(kernels) == 8 and all(event["dur"] > 0 and tracks[event["tid"]] == "stream" for event in kernels)
    assert kernels[0]["args"]["inputRef"].startswith("ACL_FLOAT [1048576]") and kernels[0]["args"]["bytes"] == 2**23
    starts, ends = ({event["id"]: event for event in events if event["ph"] == phase} for phase in "sf")
    assert len(starts) == 16
    assert all(start["tid"] != ends[k]["tid"] and start["ts"] <= ends[k]["ts"] for k, start in starts.items())
    summary = capfd.readouterr().err
    assert "aclnn-gpu warning" not in summary
    assert next(line for line in summary.splitlines() if "aclnnInplaceFrac" in line).split()[1] == "8"


def run_pytest(tmp_path, tests, *options, launcher=()):
    (tmp_path / "test_it.py").write_text(tests)
    command = [*launcher, sys.executable, "-m", "pytest", "-q", "-rA", "--tb=short", *options]
    if not is_installed():
        command += ["-p", "aclnn_gpu.pytest_plugin"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300).stdout
    outcomes = [line.split()[:2] for line in output.splitlines() if line.startswith(("PASSED ", "FAILED ", "ERROR "))]
    return sorted((name.rpartition("test_")[2], outcome) for outcome, name in outcomes), output


def is_installed():
    return bool(importlib.metadata.entry_points(group="pytest11", name="aclnn-gpu"))


def test_the_plugin_loads_nothing_unless_it_is_used(tmp_path):
    tests = "import sys\ndef test_idle(): assert sum(name.split('.')[0] == 'aclnn_gpu' for name in sys.modules) == 2"
    assert run_pytest(tmp_path, tests)[0] == [("idle", "PASSED")]


@pytest.mark.parametrize("options", [(), ("--aclnn-check", "--aclnn-check-nan")])
def test_the_plugin_fails_the_test_at_fault(tmp_path, options):
    tests = """
import ctypes
import aclnn_gpu as ag
from aclnn_gpu import acl

def test_error(acl_stream):
    weights, out = ag.asarray([1.0, -1.0]), ag.asarray([0])
    codes = ((weights, acl.ACL_FLOAT), (out, acl.ACL_INT64))
    tensors = [acl.aclCreateTensor(x.shape, code, None, 0, 2, None, x.data_ptr()) for x, code in codes]
    size, executor, _ = acl.aclnnMultinomialGetWorkspaceSize(tensors[0], 1, True, 0, 0, tensors[1])
    assert acl.aclnnMultinomial(acl.aclrtMalloc(size + 1, 0)[0], size, executor, acl_stream) == 0

def test_race(acl_stream):
    address, _ = acl.aclrtMalloc(8, 0)
    assert acl.aclrtMemsetAsync(address, 8, 0, 8, acl_stream) == acl.aclrtMemsetAsync(address, 8, 0, 8, None) == 0

def test_pinned():
    acl.aclrtSetDevice(0)
    (address, _), (host, _) = acl.aclrtMalloc(8, 0), acl.aclrtMallocHost(8)
    acl.aclrtMemset(host, 8, 0, 8)
    acl.aclrtMemcpyAsync(address, 8, host, 8, 1, None)
    ctypes.memset(host, 1, 8)

def test_nan():
    ag.asarray([1.0]) / 0

def test_fine(acl_device):
    assert acl.aclrtGetDevice() == (acl_device, 0)
"""
    outcomes, output = run_pytest(tmp_path, tests, *options)
    checked = "FAILED" if options else "PASSED"
    assert dict(outcomes) == {"error": "FAILED", "fine": "PASSED", "nan": checked, "pinned": checked, "race": checked}
    assert len(outcomes) == 5
    assert "left an asynchronous error behind" in output and "row 0" in output


def test_the_plugin_shares_its_findings_with_the_launcher(tmp_path):
    tests = "def test_nan():\n    import aclnn_gpu as ag\n    ag.asarray([1.0]) / 0"
    launcher = (sys.executable, "-m", "aclnn_gpu", "run", "--check-nan", "--report", "report", "--")
    assert run_pytest(tmp_path, tests, "--aclnn-check-nan", launcher=launcher)[0] == [("nan", "FAILED")]
    assert json.loads((tmp_path / "report").read_text())["kind"] == "infinity"


def test_each_test_is_blamed_for_all_that_it_left_and_for_nothing_else(tmp_path):
    tests = """
import aclnn_gpu as ag
from aclnn_gpu import acl

def hold(stream):
    assert acl.aclrtStreamWaitEvent(stream, acl.aclrtCreateEventWithFlag(acl.ACL_EVENT_SYNC)[0]) == 0

def fail_later(stream, why):
    assert acl.aclrtLaunchHostFunc(stream, lambda _: {}[why], None) == 0

def test_held_and_failing(acl_stream):
    hold(acl_stream)
    assert 1 == 2

def test_held(acl_device):
    hold(None)

def test_halting(acl_device):
    acl.aclrtSetDevice(0)  # so that the context outlives the test
    stream, _ = acl.aclrtCreateStream()
    acl.aclrtSetStreamFailureMode(stream, acl.ACL_STOP_ON_FAILURE)
    fail_later(stream, "halting")

def test_fine(acl_stream):
    assert acl.aclrtMemsetAsync(acl.aclrtMalloc(8, 0)[0], 8, 0, 8, acl_stream) == 0

def test_capturing(acl_stream):
    acl.aclmdlRICaptureBegin(acl_stream, 0)

def test_three_errors(acl_stream):
    fail_later(acl_stream, "first")
    acl.aclrtCreateContext(0)
    fail_later(None, "second")
    ag.multinomial(ag.asarray([1.0, -1.0]), 1)

def test_without_fixtures():
    ag.multinomial(ag.asarray([1.0, -1.0]), 1)

def test_fine_again(acl_device):
    assert ag.asarray([1]).tolist() == [1]
"""
    outcomes, output = run_pytest(tmp_path, tests)
    assert [name for name, outcome in outcomes if outcome == "PASSED"] == ["fine", "fine_again", "without_fixtures"]
    assert [outcome for _, outcome in outcomes].count("FAILED") == 5 == len(outcomes) - 3
    for phrase in ("1 == 2", "never recorded", "'halting'", "never ended", "'first'", "'second'", "negative"):
        assert phrase in output
