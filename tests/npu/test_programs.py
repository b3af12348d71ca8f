"""Whole scripts: threads, processes, signals, exits and the command line."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import faulthandler, os, signal, threading, time, warnings
faulthandler.dump_traceback_later(200, exit=True)
warnings.filterwarnings("ignore", ".*32 padding")
import torch, torch_npu
"""
# As a shell that has set nothing up would have it.
BARE = {name: value for name, value in os.environ.items() if not name.startswith(("ASCEND", "LD_LIB", "TASK_QUEUE"))}
with_each_queue = pytest.mark.parametrize("queue", "012")


def command(*arguments, **environment):
    line = [sys.executable, "-m", "aclnn_gpu", *arguments]
    return subprocess.run(line, env=BARE | environment, capture_output=True, text=True, timeout=300, cwd="/")


def run(code, *options, status=0, **environment):
    done = command("run", *options, "--", sys.executable, "-c", PRELUDE + textwrap.dedent(code), **environment)
    assert done.returncode == status, done.stderr
    return done


def assert_quiet(done):
    """But for the wheel's one warning, which it gives on every card before the 950."""
    assert not [line for line in done.stderr.splitlines() if "32 padding" not in line], done.stderr


@pytest.mark.backend("cpu")
def test_expandable_segments():
    code = """
        for size in (7 << 20, 13 << 20):  # each spans several mappings
            assert torch.ones(size, device="npu").mean().item() == 1
            assert all(segment["is_expandable"] for segment in torch.npu.memory_snapshot())
            torch.npu.empty_cache()
            assert not torch.npu.memory_reserved()
        kept_through_the_exit = torch.ones(3, device="npu")
    """
    run(code, "--check", PYTORCH_NPU_ALLOC_CONF="expandable_segments:True")


@with_each_queue
def test_calls_that_wait_with_the_gil_held(queue):
    code = """
        x = torch.ones(8, device="npu")
        for wait in (torch.npu.current_stream().query, torch.npu.empty_cache, torch.npu.mem_get_info) * 4:
            for _ in range(300):
                x = x + 1
            wait()
        assert x.tolist() == [3601] * 8
        for _ in range(300):  # and it ends with work in the queue
            x = x + 1
    """
    assert_quiet(run(code, TASK_QUEUE_ENABLE=queue))


@with_each_queue
def test_training_beside_other_threads_and_a_loader(queue):
    code = """
        def meddle():
            assert (torch.ones(70_000, device="npu") * 2)[-1].item() == 2
            torch.npu.empty_cache()
            torch.npu.current_stream().query()

        def keep_meddling():
            torch.npu.set_device(0)
            meddle()
            has_begun.set()
            while not is_done:
                meddle()
                time.sleep(0.01)

        is_done, has_begun, other = False, threading.Event(), threading.Thread(target=keep_meddling)
        weight = torch.zeros(4, device="npu", requires_grad=True)
        weight.register_hook(lambda gradient: gradient + 0)  # Python, on autograd's thread
        other.start()
        # PyTorch's first call of an operator takes glibc's atexit lock, and a worker that is forked then would hang.
        has_begun.wait()
        loader = torch.utils.data.DataLoader(torch.full((80, 4), 3.0), batch_size=2, num_workers=2, pin_memory=True)
        for _ in range(2):
            for batch in loader:
                error = weight - batch.npu(non_blocking=True)
                (error * error).sum().backward()
                with torch.no_grad():
                    weight -= 0.1 * weight.grad
                weight.grad = None
        is_done = True
        other.join()
        torch.testing.assert_close(weight.cpu(), torch.full((4,), 3.0))
    """
    assert_quiet(run(code, TASK_QUEUE_ENABLE=queue))


@with_each_queue
def test_every_interrupt_arrives_and_work_goes_on(queue):
    code = """
        x = torch.ones(8, device="npu")
        assert (x + 1).sum().item() == 16
        for turn in range(60):
            try:
                threading.Timer(0.002 + turn % 7 / 1000, os.kill, (os.getpid(), signal.SIGINT)).start()
                deadline = time.time() + 30
                while time.time() < deadline:
                    y = (x + 1).cpu() if turn % 2 else x + 1
                raise SystemExit("an interrupt was lost")
            except KeyboardInterrupt:
                assert (x + turn).tolist() == [1 + turn] * 8
    """
    assert_quiet(run(code, TASK_QUEUE_ENABLE=queue))


def test_an_interrupt_outlasts_a_long_wait_and_a_second_one_ends_it():
    code = """
        from harness import Gate
        x = torch.ones(8, device="npu")
        for opens in (True, False):
            gate = Gate(torch.npu.current_stream().npu_stream)
            interrupt = lambda: os.kill(os.getpid(), signal.SIGINT)
            threading.Timer(0.1, interrupt).start()
            threading.Timer(4, gate.open if opens else interrupt).start()
            try:
                try:
                    x.cpu()
                except RuntimeError:
                    assert not opens
                    time.sleep(5)
            except KeyboardInterrupt:
                print(torch.npu.current_stream().query())
            gate.open()
        assert x.sum().item() == 8
    """
    assert run(code).stdout.split() == ["True", "False"]


@pytest.mark.parametrize(("queue", "forks"), [("0", True), ("2", False)])
def test_garbage_is_collected_but_never_inside_a_call(queue, forks):
    code = f"""
        import gc, sys, weakref
        if {forks} and (child := os.fork()):
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.alarm(200)

        def churn():
            while time.time() < end:
                torch.empty(1 << 20, device="npu")
                torch.npu.empty_cache()

        x, end, files = torch.ones(8).npu(), time.time() + 3, set()
        gc.callbacks.append(lambda *_: files.add(sys._getframe().f_back.f_code.co_filename))
        (other := threading.Thread(target=churn)).start()
        tensors = []
        while time.time() < end or (len(tensors) < 2000 and all(tensor() is not None for tensor in tensors)):
            cycle = [x + 1, torch.ones(5).pin_memory()]
            cycle.append(cycle)
            tensors.append(weakref.ref(cycle[0]))
            torch.npu.host_empty_cache()
        other.join()
        assert any(tensor() is None for tensor in tensors) and not any("aclnn_gpu" in file for file in files)
        os._exit(0)
    """
    assert_quiet(run(code, TASK_QUEUE_ENABLE=queue))


def test_torch_compile_does_not_trace_us_after_a_graph_break():
    code = """
        def cool(logits):
            for _ in range(3):
                if logits.max() > 100:
                    break
                logits = logits / 0.75
            return logits

        def backend(graph, inputs):
            assert not any("aclnn_gpu" in (node.stack_trace or "") for node in graph.graph.nodes)
            return graph

        x = torch.rand(2, 50000).half()
        for chosen in (backend, "aot_eager"):
            torch.testing.assert_close(torch.compile(cool, backend=chosen)(x.npu()).cpu(), cool(x))
    """
    run(code)


@pytest.mark.backend("cpu")
def test_a_tiny_lstm_on_many_lengths_keeps_the_process_small():
    code = """
        def grow(lengths):
            for length in lengths:
                model(torch.ones(length, 2, 8, device="npu"))[0].sum().backward()
            torch.npu.synchronize()
            return int(open("/proc/self/statm").read().split()[1]) // 256

        model = torch.nn.LSTM(8, 8).npu()
        before = grow([400])
        assert grow(length for length in range(401, 431) for _ in range(3)) - before < 200  # MiB
    """
    run(code)


def test_the_queue_is_quiet_at_exit_whatever_freed_memory_holds():
    poison = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=255"
    assert_quiet(run("(torch.ones(3).npu() + 1).cpu()", TASK_QUEUE_ENABLE="2", GLIBC_TUNABLES=poison))


def test_an_interrupt_that_is_not_caught_ends_the_program():
    code = """
        x = torch.ones(8, device="npu")
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            x = x + 1
    """
    assert run(code, status=130, TASK_QUEUE_ENABLE="1").stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("queue", "12")
def test_a_missing_operator_is_named_from_the_queue_too(queue):
    code = """
        x, weight, mask = (torch.ones(shape).half().npu() for shape in [(16, 256), (256, 256), (1, 16, 16, 16)])
        tensors = [x] * 3 + [weight] * 3 + [mask, weight] + [x[0]] * 4
        print(torch_npu.npu_multi_head_attention(*tensors, None, 16, 16, 16, 16, 0.0, True)[0].cpu())
    """
    done = run(code, status=1, TASK_QUEUE_ENABLE=queue)
    assert "MultiHeadAttention" in done.stderr and not done.stdout


@pytest.mark.two_devices
def test_a_rank_stays_on_its_own_device():
    code = """
        from aclnn_gpu import acl
        torch.npu.set_device(1)
        assert torch.ones(2, device="npu").sum().item() == 2
        for _ in range(3000):  # for the collector to destroy
            cycle = [torch.npu.current_stream().record_event()]
            cycle.append(cycle)
        assert [acl.aclrtGetPrimaryCtxState(device, None)[0] for device in (0, 1)] == [0, 1]
    """
    assert_quiet(run(code))


STEP = """
    x = torch.ones(5000, device="npu", requires_grad=True)
    for _ in range(3):
        torch.nn.functional.dropout(x.frac() + x, 0.5).sum().backward()
        print(x.grad.softmax(0).multinomial(2), x.grad[:3], torch.ones(9).pin_memory().npu(non_blocking=True))
    side = torch.npu.Stream()
    y = x.detach() * 2
    {}
    with torch.npu.stream(side):
        z = y + 1
    torch.npu.synchronize()
"""


@pytest.mark.parametrize("queue", "01")
def test_a_sound_program_passes_the_checker_and_is_traced(tmp_path, queue):
    code = STEP.format("side.wait_stream(torch.npu.current_stream())")
    options = ("--report", tmp_path / "report", "--trace", tmp_path / "trace")
    run(code, *options, TASK_QUEUE_ENABLE=queue)
    assert (tmp_path / "report").read_text() == ""
    names = [event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]]
    assert {"aclnnFrac", "aclnnDropoutDoMask", "aclnnSoftmax"} <= set(names)


def test_the_checker_finds_a_race_and_the_scripts_line():
    report = run(STEP.format(""), "--check", status=66).stderr
    line = (PRELUDE + STEP).splitlines().index("        z = y + 1") + 1
    assert "aclnnMuls" in report and "aclnnAdds" in report and f"<string>:{line}" in report, report


def test_the_example():
    done = command("run", "--check", "--", sys.executable, Path(__file__).parents[2] / "examples/npu/train.py")
    assert done.returncode == 0, done.stderr


def test_after_sourcing_set_env(sdk):
    code = "import torch; print(torch.tensor([7.5]).npu().frac().item())"
    assert sdk.run(sys.executable, "-c", code, LD_LIBRARY_PATH="", PATH=os.environ["PATH"]).stdout == "0.5\n"


def test_with_no_compiler_the_last_line_names_the_package(tmp_path):
    done = run("", status=1, CC="no-such-cc", ACLNN_GPU_CACHE_DIR=str(tmp_path))
    assert "on Debian, gcc" in done.stderr.splitlines()[-1]


def test_info_says_whether_it_is_usable(tmp_path):
    assert "torch_npu usable (torch-npu 2." in command("info").stdout
    assert "'no-such-cc' was not found" in command("info", CC="no-such-cc", ACLNN_GPU_CACHE_DIR=str(tmp_path)).stdout
    assert "unset ASCEND_HOME_PATH" in command("info", ASCEND_HOME_PATH=str(tmp_path)).stdout


def test_errors_that_blame_cann_say_what_is_missing():
    run("""
        def error_of(call, *arguments):
            try:
                call(*arguments)
            except RuntimeError as error:
                return str(error)

        x = torch.ones(2, 32, dtype=torch.float16).npu()
        for call, arguments, missing in [
            (torch_npu.npu_rms_norm_dynamic_mx_quant, (x, x[0]), "operator aclnnRmsNormDynamicMxQuant"),
            (torch_npu.npu_dynamic_mx_quant, (x,), "operator aclnnDynamicMxQuant"),
        ] * 2:  # as the wheel probes only once
            error = error_of(call, *arguments).splitlines()[-1]
            assert error.startswith("aclnn-gpu") and f"does not have the {missing}" in error, error
        assert "aclnn-gpu" not in error_of(torch_npu.npu_swiglu, x, 7)
    """)
