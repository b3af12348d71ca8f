"""A card is seldom at hand, so what would waste its time must show without one."""

import json
import math
import os
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import pytest

from bench.pool import Pool
from tools.gpu_check.parts import PARTS, ROUNDS, Part
from tools.gpu_check.records import verdict

ROOT = Path(__file__).parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]  # they depend on no back end, so once is enough

WORKER = """
    import functools, os, subprocess, sys, time
    from bench.pool import Ready, serve

    faults = []

    def settle():
        assert not faults

    def job(name):
        start = time.monotonic()
        if name == "fail":
            raise ValueError("a wrong result")
        if name == "crash":
            os._exit(7)
        if name == "fault":
            faults.append(name)
        if name == "hang":
            helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
            yield {"case": "helper", "pid": helper.pid}
            helper.wait()
        time.sleep(0.3 * (name == "slow"))
        checking = start, time.monotonic()
        yield Ready({"case": name, "error": 0})
        start = time.monotonic()
        time.sleep(600 if name == "stall" else 0.02)
        yield {"case": name, "target": None, "ours": 1.0, "checking": checking, "timing": (start, time.monotonic())}

    serve({name: functools.partial(job, name) for name in sys.argv[1:]}, settle)
"""


def pooled(names, **options):
    command = [sys.executable, "-c", textwrap.dedent(WORKER), *names.split()]
    return {result["case"]: result for result in Pool(command, ENVIRONMENT, **options).results()}


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_each_part_names_what_exists():
    for part in PARTS.values():
        for word in part.arguments:
            path, _, test = word.rpartition("=")[2].partition("::")
            path = path.replace(".", "/") + ".py" if path.startswith("bench.") else path
            if path.startswith(("tests", "tools", "bench")):
                assert (ROOT / path).exists()
                assert not test or f"def {test}(" in (ROOT / path).read_text()


def test_each_round_has_the_time_and_the_parts_that_the_manual_gives():
    page = (ROOT / "docs/performance.md").read_text()
    for name, parts in ROUNDS.items():
        assert sum(part.seconds for part in parts.values()) == 8 * 60
        for part in parts:
            assert f"| `{name}` | `{part}` | {parts[part].seconds} |" in page


def test_cases_are_checked_together_and_timed_alone():
    results = pooled("slow a b c d", size=3)
    assert list(results) == ["slow", "a", "b", "c", "d"]
    assert results["a"]["checking"][0] < results["slow"]["checking"][1]
    for timed in results.values():
        start, end = timed["timing"]
        spans = [other[key] for other in results.values() if other is not timed for key in ("checking", "timing")]
        assert all(last <= start or end <= first for first, last in spans)


def test_a_case_that_fails_crashes_or_faults_costs_only_itself():
    results = pooled("fail a crash b fault c")
    assert [name for name in results if "ours" in results[name]] == ["a", "b", "c"]
    assert results["fail"]["failed"] == "ValueError: a wrong result"
    assert "status 7" in results["crash"]["failed"] and "failed" in results["fault"]


def test_a_case_that_hangs_is_ended_with_what_it_started():
    results = pooled("hang a", patience=2)
    assert "hung" in results["hang"]["failed"] and "ours" in results["a"]
    assert not is_running(results["helper"]["pid"])


def test_a_case_that_stalls_leaves_time_for_the_rest():
    results = pooled("stall a b", size=2, deadline=time.monotonic() + 4)
    assert "unfinished" in results["stall"] and "error" in results["stall"], "it was checked, but not timed"
    assert "ours" in results["a"] and "ours" in results["b"]


def test_at_the_deadline_every_case_is_accounted_for():
    names = [f"case-{number}" for number in range(200)]  # which take 4 s
    results = pooled(" ".join(names), deadline=time.monotonic() + 1)
    assert "unfinished" in results[names[-1]] and set(names) <= set(results)


def test_a_worker_that_cannot_start_is_a_failure():
    results = list(Pool([sys.executable, "-c", "exit(3)"], ENVIRONMENT).results())
    assert verdict(results) == "FAILED: 1 failed"


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([], "FAILED: nothing was run"),
        ([{"skipped": "no card"}] * 2, "skipped: no card"),
        ([{}, {"skipped": "no card"}], "passed: 1 passed, 1 skipped"),
        ([{}, {"unfinished": "", "count": 5}], "UNFINISHED: 1 passed, 5 unfinished"),
        ([{"failed": ""}, {"unfinished": ""}], "FAILED: 1 failed, 1 unfinished"),
    ],
)
def test_only_what_ran_to_its_end_has_passed(results, expected):
    assert verdict(results) == expected


def run_parts(folder, parts, seconds=math.inf, wheels=(), patience=60):
    """In a new process, since a session ends all of its process's children."""
    code = f"""
        import pathlib, time
        from math import inf
        from tools.gpu_check import __main__ as main, session
        from tools.gpu_check.parts import Part

        main.adopt_orphans()
        session._SLOW_PATIENCE, folder, parts = {patience}, pathlib.Path({str(folder)!r}), {parts!r}
        records = main.Records(folder / "out", list(parts))
        runner = main.Session(records, folder, {list(map(str, wheels))}, is_offline=True, is_hurried=True)
        main.run(parts, runner, records, time.monotonic() + {seconds})
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], env=ENVIRONMENT, check=True)
    lines = (folder / "out/summary.txt").read_text().splitlines()[-len(parts) :]
    return {line[:14].strip(): line[14:].rpartition(" (")[0] for line in lines}


def program(code, **options):
    return Part("program", ["-c", code], 1, **options)


def test_an_overrun_leaves_later_parts_their_time_and_a_quiet_machine(tmp_path):
    orphan = f"import os; os.system('setsid sleep 600 & echo $! >{tmp_path}/pid')"
    parts = {
        "endless": program("import time; time.sleep(600)"),
        "litter": program(orphan),
        "llama": PARTS["llama"]._replace(seconds=0),
        "nccl": PARTS["nccl"]._replace(seconds=0),
        "timed": Part("cases", ["-c", textwrap.dedent(WORKER), "a"], 3),
    }
    found = run_parts(tmp_path, parts, seconds=6)
    assert found.pop("timed").startswith("passed: 1 passed")
    assert found == {
        "endless": "UNFINISHED: 1 unfinished",
        "litter": "passed: 1 passed",
        "llama": "skipped: it downloads, and this run is offline",
        "nccl": "skipped: it needs two cards",
    }
    assert not is_running(int((tmp_path / "pid").read_text()))
    assert json.loads((tmp_path / "out/timings.json").read_text())["runs"][0]["results"][0]["ours"] == 1


def test_a_test_that_fails_hangs_or_faults_the_card_costs_only_itself(tmp_path):
    (tests := tmp_path / "test_some.py").write_text(
        textwrap.dedent("""
            import sys, time, types, pytest

            def test_fault():
                runtime = types.SimpleNamespace(deviceSynchronize=lambda: 1 / 0)
                sys.modules["cupy"] = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
                assert False

            def test_after_the_fault(): assert "cupy" not in sys.modules
            def test_hang(): time.sleep(600)
            def test_wrong(): assert 1 + 1 == 3
            def test_skip(): pytest.skip("no reason")
            def test_right(): pass
        """)
    )
    found = run_parts(tmp_path, {"some": Part("tests", [str(tests), f"--rootdir={tmp_path}"], 1, 1)}, patience=1)
    assert found == {"some": "FAILED: 2 passed, 3 failed, 1 skipped"}
    assert "test_wrong: assert (1 + 1) == 3" in (tmp_path / "out/summary.txt").read_text()


def test_carried_wheels_reach_only_what_goes_through_torch_npu(tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "torch_npu-1-py3-none-any.whl", "w") as archive:
        archive.writestr("torch_npu.py", "IS_CARRIED = True")
        for name, text in [
            ("METADATA", "Metadata-Version: 2.1\nName: torch_npu\nVersion: 1\nRequires-Dist: torch==0+cpu\n"),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ]:
            archive.writestr(f"torch_npu-1.dist-info/{name}", text)
    code = "from torch_npu import IS_CARRIED"
    found = run_parts(tmp_path, {"npu": program(code, through_npu=True), "plain": program(code)}, wheels=[wheel])
    assert found == {"npu": "passed: 1 passed", "plain": "FAILED: 1 failed"}


def test_an_error_anywhere_counts():
    torch = pytest.importorskip("torch")
    from bench.accuracy import error

    expected = [torch.full((10_000,), 2.0), torch.ones(4)]
    assert error([expected[0], torch.tensor([1, 1, 1, 2.0])], expected) == pytest.approx(1 / 2)
    assert error([expected[0], torch.tensor([1, 1, 1, math.nan])], expected) == math.inf
    (one_off := expected[0].clone())[-1] = 0
    assert [error([one_off], expected[:1], order) for order in (2, math.inf)] == pytest.approx([0.01, 1])
