"""Profilers, memory snapshots, and tensors between processes."""

import csv
import json
import pickle
import sys
import textwrap

import pytest
from test_programs import PRELUDE, command, run

STEP = """
model, x = torch.nn.Linear(24, 8).npu(), torch.ones(5, 24).npu()
model(x).relu().cpu()
"""


def rows(folder, name):
    (path,) = folder.rglob(name)
    return list(csv.DictReader(path.open()))


@pytest.mark.parametrize("queue", "01")
def test_the_wheels_profiler_gives_its_usual_reports(tmp_path, queue):
    code = f"""
        from torch_npu import profiler
        schedule = profiler.schedule(wait=1, warmup=1, active=2, repeat=1)
        with profiler.profile(schedule=schedule, on_trace_ready=profiler.tensorboard_trace_handler("{tmp_path}")) as p:
            for _ in range(5):
                model(x).relu().cpu()
                p.step()
    """
    done = run(STEP + textwrap.dedent(code), TASK_QUEUE_ENABLE=queue)
    assert "ERROR" not in done.stdout + done.stderr
    kernels = [(row["Step Id"], row["Name"], row["Output Shapes"]) for row in rows(tmp_path, "kernel_details.csv")]
    assert kernels == [(step, name, '"5,8"') for step in "23" for name in ("aclnnAddmm", "aclnnRelu")]
    linears = [row for row in rows(tmp_path, "operator_details.csv") if row["Name"] == "aten::linear"]
    assert [float(row["Device Total Duration(us)"]) > 0 for row in linears] == [True, True]
    assert [row["Step"] for row in rows(tmp_path, "step_trace_time.csv")] == ["2", "3"]
    events = json.loads(next(tmp_path.rglob("trace_view.json")).read_text())
    assert sum(event["name"] == "aclnnAddmm" and "Task Type" in event.get("args", {}) for event in events) == 2


def test_pytorchs_profiler_has_the_devices_kernels(tmp_path):
    code = f"""
        for name in "ab":
            with torch.profiler.profile() as profile:
                model(x).relu().cpu()
            profile.export_chrome_trace(f"{tmp_path}/{{name}}")
            model(x)
    """
    run(STEP + textwrap.dedent(code))
    for name in "ab":
        events = json.loads((tmp_path / name).read_text())["traceEvents"]
        kernels = [event for event in events if event.get("cat") == "kernel"]
        assert [event["name"] for event in kernels] == ["aclnnAddmm", "aclnnRelu"]
        call = next(event for event in events if event["name"] == "aten::addmm")
        assert call["ts"] < kernels[0]["ts"]
        assert sum(event["ph"] == "f" for event in events) >= 2


def test_a_memory_snapshot(tmp_path):
    run(f"""
        os.chdir("{tmp_path}")
        torch.npu.memory._record_memory_history(stacks="python")
        x = torch.ones(1 << 20, device="npu")
        torch.npu.memory._dump_snapshot("snapshot")
    """)
    (segment,) = pickle.loads((tmp_path / "snapshot").read_bytes())["segments"]
    assert segment["requested_size"] == 4 << 20
    assert "APP" in next(tmp_path.glob("*.csv")).read_text()


@pytest.mark.backend("cpu")
def test_utilization():
    run("""
        x = torch.ones(1024, 1024).npu()
        for _ in range(20):
            x @ x
        torch.npu.synchronize()
        assert 0 < torch.npu.utilization() <= 100
    """)


WEIGHT_SYNC = """
def actor(inbox, outbox):
    weights, updated = inbox.get(), inbox.get()
    for _ in range(3):
        inbox.get()
        updated.wait()
        outbox.put([weight.sum().item() for weight in weights])
    weights[0].fill_(-1)
    torch.npu.synchronize()


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    (process := context.Process(target=actor, args=(inbox, outbox))).start()
    weights = [torch.zeros(size, device="npu") for size in (3, 1 << 19, 5)]
    inbox.put(weights), inbox.put(updated := torch.npu.Event(interprocess=True))
    for step in range(1, 4):
        for weight in weights:
            weight += 1
        updated.record()
        inbox.put(step)
        assert outbox.get(timeout=150) == [3 * step, step << 19, 5 * step]
    process.join()
    assert (process.exitcode, weights[0].tolist(), weights[2].tolist()) == (0, [-1] * 3, [3] * 5)
"""


@pytest.mark.parametrize("expandable", [False, pytest.param(True, marks=pytest.mark.backend("cpu"))])
def test_weights_and_an_event_pass_to_another_process(tmp_path, expandable):
    (script := tmp_path / "script.py").write_text(PRELUDE + WEIGHT_SYNC)
    options = {"PYTORCH_NPU_ALLOC_CONF": f"expandable_segments:{expandable}"}
    done = command("run", "--check", "--", sys.executable, script, **options)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("call", "missing"),
    [
        ("torch_npu.npu_dynamic_mx_quant(x.half())", "aclnnDynamicMxQuant"),
        ("torch_npu.npu_rms_norm_dynamic_mx_quant(x.half(), x[0].half())", "aclnnRmsNormDynamicMxQuant"),
        ("torch_npu.npu_get_float_status(x.new_zeros(8)).cpu()", "NPUGetFloatStatus"),
    ],
)
def test_the_last_line_names_what_is_missing(call, missing):
    done = run(f"x = torch.ones(2, 32).npu(); {call}", status=1)
    assert not done.stdout
    last = done.stderr.splitlines()[-1]
    assert "aclnn-gpu" in last and "does not have" in last and missing in last
