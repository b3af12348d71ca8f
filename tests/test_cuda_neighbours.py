"""The CUDA back end in a process that it shares with other users of CUDA and Triton."""

import gc
import os
import signal
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from harness import Program, assert_same, ok, raises, run_python

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.runtime.allocations import block_at

pytestmark = pytest.mark.backend("cuda")

X = np.float32([1.5, -2.25, 7.75])
FRAC = "import aclnn_gpu as ag; assert ag.frac(np.float32([1.5, -2.25])).tolist() == [0.5, -0.25]\n"
ON_DEVICE_1 = """
    import gc
    import cupy
    import aclnn_gpu as ag

    with Program(device=1) as program:
        tensor = program.tensor(np.float32([1.5]))
        with program.capture() as graph:
            program.queue("InplaceFrac", tensor)
        gate = program.gate()
        ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))  # from the stream's worker
        gate.open()
        program.wait()
        assert tensor.read() == [0.5]
    assert on_thread(lambda: ag.frac(ag.asarray([2.25], device=1)).item()) == 0.25
    gc.collect()
    ag.Stream(1)
    assert cupy.cuda.runtime.getDevice() == 0
"""


@pytest.mark.two_devices
def test_the_callers_device_and_stream_are_left_as_they_were(cupy):
    with cupy.cuda.Device(0), cupy.cuda.Stream() as theirs, Program(device=1) as program:
        tensor = program.tensor(np.float32([1.5]))
        with program.capture() as graph:
            program.queue("InplaceFrac", tensor)
        graph.replay()
        assert tensor.read() == [0.5]
        assert (cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()) == (0, theirs)


@pytest.mark.two_devices
def test_a_program_on_another_device_starts_no_context_on_device_0():
    check = """
    if simulated := sys.modules.get("simulated_contexts"):
        assert simulated.started == {1}
    else:
        flags, is_active = ctypes.c_uint(), ctypes.c_int()
        assert not ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, *map(ctypes.byref, (flags, is_active)))
        assert not is_active.value
    """
    assert run_python(ON_DEVICE_1 + check, SIMGPU_EXTENSIONS="simulated_contexts").stderr == ""


@pytest.mark.two_devices
def test_a_cupy_without_its_private_context_calls():
    without = """
    import cupy
    for name in ("ctxGetCurrent", "ctxSetCurrent"):
        vars(cupy.cuda.driver).pop(name, None)
    """
    run_python(without + ON_DEVICE_1, SIMGPU_EXTENSIONS="")


def test_streams_and_graphs_are_destroyed_but_never_by_a_finaliser(cupy, monkeypatch):
    destroyed, runtime = [], cupy.cuda.runtime
    for name in ("streamDestroy", "graphExecDestroy"):
        destroy = getattr(runtime, name)
        monkeypatch.setattr(runtime, name, lambda handle, n=name, f=destroy: (destroyed.append(n), f(handle)))
    with ag.capture() as graph:
        ag.zeros(3)
    destroyed.clear()
    del graph
    gc.collect()
    assert destroyed == []
    with Program():
        assert set(destroyed) == {"streamDestroy", "graphExecDestroy"}


@pytest.mark.aclnn_unchecked
def test_two_threads_never_launch_one_graph_at_once(program, cupy, monkeypatch):
    x, out = program.tensor(X), program.output(3, np.float32)
    launch, inside, crowds = cupy.cuda.runtime.graphLaunch, [], []
    with program.capture() as graph:
        program.queue("Frac", x, out)

    def slow_launch(*handles):
        inside.append(handles)
        time.sleep(0.1)
        crowds.append(len(inside))
        launch(*handles)
        inside.pop()

    def replay(stream):
        ok(acl.aclrtSetCurrentContext(program.context))
        ok(acl.aclmdlRIExecuteAsync(graph.handle, stream))

    monkeypatch.setattr(cupy.cuda.runtime, "graphLaunch", slow_launch)
    threads = [threading.Thread(target=replay, args=[program.new_stream()]) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    ok(acl.aclrtSynchronizeDevice())
    assert crowds == [1, 1]


@pytest.mark.parametrize("protocol", ["itself", "__cuda_array_interface__"])
def test_calls_on_their_arrays_join_their_graph_and_others_run_at_once(cupy, protocol):
    ours, lent = ag.asarray(X), cupy.from_dlpack(ag.asarray(X))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(X), cupy.asarray(X)
        given = x if protocol == "itself" else SimpleNamespace(**{protocol: getattr(x, protocol)})
        ag.mul(given, 2, out=out)
        stream.synchronize()
        stream.begin_capture()
        ag.add_(given, 1)
        del lent
        doubled = ours * 2
        ag.mul(given, 2, out=out)
        graph = stream.end_capture()
        assert_same(doubled.numpy(), 2 * X)
        assert_same(x.get(), X)
        for _ in range(3):
            graph.launch()
        assert_same(out.get(), 2 * (X + 3))


def test_their_graph_keeps_our_memory_and_follows_our_work(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(X), cupy.asarray(X)
        ours = ag.asarray(X) * 2
        stream.begin_capture()
        result = ag.frac(x) + ours
        ag.copy_(x[1:], x[:-1])  # through a workspace
        ag.copy_(out, cupy.from_dlpack(result))
        graph = stream.end_capture()
        del ours
        bystanders = [ag.full(3, 9.0) for _ in range(20)]
        for given in (X, X[[0, 0, 1]]):
            graph.launch()
            assert_same(result.numpy(), np.modf(given)[0] + 2 * X)
            assert_same(out.get(), result.numpy())
    assert [tensor.tolist() for tensor in bystanders] == [[9] * 3] * 20


@pytest.mark.parametrize("wait", [lambda drawn: drawn.numpy(), lambda drawn: ag.synchronize()])
def test_bad_data_in_their_graph_is_reported(cupy, wait):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        weights = cupy.asarray(np.float32([0, 1, 0]))
        stream.begin_capture()
        drawn = ag.multinomial(weights, 1, seed=1)
        graph = stream.end_capture()
        graph.launch()
        assert drawn.tolist() == [1]
        ag.neg_(weights)
        graph.launch()
        stream.synchronize()
        with raises(507018, "negative"):
            wait(drawn)
    ag.synchronize()


@pytest.mark.parametrize("action", ["a read", "a replay"])
def test_what_their_graph_cannot_take_is_refused_and_leaves_it_whole(cupy, action):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(X)
        with ag.capture() as ours:
            ag.frac_(x)
        stream.begin_capture()
        with raises(107027, "another library is capturing"):
            ag.asarray(x).numpy() if action == "a read" else ours.replay()
        ag.neg_(x)
        stream.end_capture().launch()
        assert_same(x.get(), -X)
    ag.synchronize()


def test_tritons_settings_neither_reach_our_kernels_nor_are_changed(tmp_path):
    hostile = {"TRITON_INTERPRET": "1", "TRITON_OVERRIDE_ARCH": "sm50", "PTXAS_OPTIONS": "--no-such-option"}
    run_python(FRAC + "assert 'triton' not in sys.modules", ACLNN_GPU_CACHE_DIR=str(tmp_path), **hostile)


def test_a_failure_of_the_compiler_is_explained_and_is_not_cached(tmp_path):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "release 12.8" && exit\necho "too new" >&2\nexit 1\n')
    ptxas.chmod(0o755)
    tools = dict.fromkeys(["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"], str(ptxas))
    done = run_python(FRAC, check=False, ACLNN_GPU_CACHE_DIR=str(tmp_path), **tools)
    assert "cannot compile elementwise.contiguous for sm_" in done.stderr and "too new" in done.stderr
    assert done.stdout == ""
    run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize("victim", ["the program", "the compiler"])
def test_compiling_goes_on_after_an_interruption(victim):
    from aclnn_gpu.backends.cuda import compiler_process
    from aclnn_gpu.backends.cuda.compiler import GpuTarget
    from bench.compiled import launches_of
    from bench.suites import gpu_cases

    kernels = {launch.kernel.function: launch.kernel for case in gpu_cases() for launch in launches_of(case)}
    compiler, target = compiler_process._Compiler(), GpuTarget(80, 12)

    def interrupt():
        os.kill(*(os.getpid(), signal.SIGINT) if victim == "the program" else (compiler._process.pid, signal.SIGKILL))

    compiler._start()
    threading.Timer(0.1, interrupt).start()
    with pytest.raises(KeyboardInterrupt) if victim == "the program" else raises(561000, "ended with status -9"):
        compiler.compile(kernels["sorting.sort_rows"], target)
    assert compiler.compile(kernels["elementwise.contiguous"], target).name == "contiguous"
    compiler._stop()


def test_a_refused_query_lets_go_of_nothing(program, cupy, monkeypatch):
    address = ok(acl.aclrtMalloc(64, 0))
    ok(acl.aclrtMemsetAsync(address, 64, 1, 64, program.stream))
    held = weakref.ref(block_at(address).allocation)
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda.runtime, "eventQuery", lambda _: 900)  # "not permitted when stream is capturing"
        assert acl.aclrtSynchronizeStream(program.stream) == 507899
        ok(acl.aclrtFree(address))
        assert held()
    program.wait()
    gc.collect()
    assert not held()


def test_a_cupy_that_fails_to_import_means_the_cpu(tmp_path):
    (tmp_path / "cupy.py").write_text("raise TypeError('built for another CUDA')")
    code = f"""
        import pytest
        from aclnn_gpu import backends
        sys.modules.pop("cupy", None)
        sys.path.insert(0, {str(tmp_path)!r})
        backends._has_nvidia_driver = lambda: True
        with pytest.warns(match="TypeError: built for another CUDA"):
            assert backends.start_backend()[0].name == "cpu"
    """
    run_python(code, ACLNN_GPU_BACKEND="auto")


def test_work_that_checks_its_data_holds_nothing_up(program, cupy, monkeypatch):
    ok(acl.aclrtSetStreamFailureMode(program.stream, acl.ACL_STOP_ON_FAILURE))
    table, rows, out = program.tensor(X), program.tensor(np.int64([2, 0])), program.output(2, np.float32)
    with program.capture() as graph:
        program.queue("IndexSelect", table, 0, rows, out)
    program.run("InplaceFrac", out)
    launches, launch = [], cupy.cuda.runtime.graphLaunch
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda.runtime, "eventQuery", lambda _: 600)  # "not ready"
        patch.setattr(cupy.cuda.runtime, "graphLaunch", lambda *handles: launches.append(launch(*handles)))
        for count in range(1, 4):
            program.queue("IndexSelect", table, 0, rows, out)
            ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
            assert len(launches) == count
    program.wait()
    assert_same(out.read(), X[[2, 0]])


def test_a_fork_after_counting_the_devices_can_use_them():
    code = f"""
        ok(acl.aclrtGetDeviceCount())
        if not (child := os.fork()):
            {FRAC.strip()}
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(code)
