"""The C library's replay of repeated calls, in a Python program. c/repeats.cpp and c/ports.cpp try it from C."""

import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent
START = """
    import ctypes, os, threading, time
    from ctypes import byref, c_int64, c_uint64, c_void_p as P
    import numpy as np
    from harness import Program, ok, refused
    from aclnn_gpu import acl

    library, program = ctypes.CDLL("libopapi.so"), Program()
    library.aclCreateTensor.restype = P

    def frac(address, length=4, stream=program.stream):
        shape, size, executor = byref(c_int64(length)), c_uint64(), P()
        tensor = P(library.aclCreateTensor(shape, c_uint64(1), 0, None, c_int64(0), 2, shape, c_uint64(1), P(address)))
        ok(library.aclnnInplaceFracGetWorkspaceSize(tensor, byref(size), byref(executor)))
        ok(library.aclDestroyTensor(tensor))
        return library.aclnnInplaceFrac(None, size, executor, P(stream))

    def finishes_without_the_gil(path, rounds, address):
        free, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
        thread = threading.Thread(target=free.repeat, args=(rounds, P(address), P(program.context), P(program.stream)))
        thread.start()
        while not ctypes.c_int.in_dll(free, "is_warm").value:
            time.sleep(0.01)
        has_finished = holding.hold_the_gil(20)
        thread.join()
        return has_finished
"""


@pytest.fixture
def run(sdk):
    def run(code, before=""):
        source = "".join(map(textwrap.dedent, (f"import sys; sys.path.append({str(TESTS)!r})\n{before}", START, code)))
        return sdk.run(sys.executable, "-c", source)

    return run


@pytest.fixture
def looping(sdk, tmp_path):
    return str(sdk.build(TESTS / "c/without_gil.c", tmp_path, "-shared", "-fPIC", "-lascendcl"))


@pytest.fixture
def on_idle_gpu(run):
    pytest.importorskip("triton")
    pytest.importorskip("cupy")
    if "cupy_backends" not in sys.modules:
        pytest.skip("needs the real CuPy")
    return lambda code: run(code, before="import idle_gpu")


@pytest.mark.backend("cpu")
def test_repeated_calls_on_a_cpu_run_no_python(run, looping):
    run(f"""
        words = np.float32([0.25, 0.5, 0.75, 1, 1, 2, 3, 4, *np.int32([3, 2, 1, 0]).view("f4"), *[0] * 8])
        memory = program.tensor(words)
        assert finishes_without_the_gil({looping!r}, 97, memory.address)
        program.wait()
        assert memory.read()[12:].tolist() == [801, 600.75, 400.5, 200.25, 0, 0.75, 0.5, 0.25]
    """)


def test_repeated_calls_on_cuda_reach_the_driver_with_no_python(on_idle_gpu, looping):
    on_idle_gpu(f"""
        assert finishes_without_the_gil({looping!r}, 97, program.allocate(256))
        assert idle_gpu.launches.value == 300
    """)


def test_the_driver_gets_from_c_what_it_gets_from_python(on_idle_gpu):
    on_idle_gpu("""
        address, seen = program.allocate(1 << 20), []

        def launch():  # the first on a stream is Python's
            idle_gpu.driver.cuCtxSetCurrent(P(0x777))
            ok(frac(address, 100_000))
            idle_gpu.driver.cuCtxGetCurrent(byref(outer := P()))
            seen.append((outer.value, *idle_gpu.last_launch))
            idle_gpu.last_launch[:] = [0] * 5

        for _ in range(3):
            launch()
        (outer, context, stream, blocks, threads, first), = set(seen)
        assert (outer, context, first) == (0x777, idle_gpu.CONTEXT, address) and stream and blocks > 1 and threads

        idle_gpu.failure.value = 701
        ok(frac(address, 100_000))
        idle_gpu.failure.value = 0
        assert acl.aclrtSynchronizeStream(program.stream) == acl.ACL_ERROR_RT_DRV_INTERNAL_ERROR
        assert "aclnnInplaceFrac, queued on stream" in acl.aclGetRecentErrMsg()
    """)


def test_an_observer_that_starts_late_sees_the_calls_that_were_replayed_before(run):
    run("""
        from aclnn_gpu.runtime.observer import Observer
        from aclnn_gpu.runtime.observers import observers

        class Watcher(Observer):
            def submitting(self, stream, task):
                names.append(task.name)
                return (task,)

        x, names = program.tensor(np.float32([1.5] * 4)), []
        for _ in range(3):
            ok(frac(x.address))
        observers.append(Watcher())
        for _ in range(3):
            ok(frac(x.address))
        assert names == ["aclnnInplaceFrac"] * 3
    """)


@pytest.mark.backend("cpu")
def test_a_forked_child_is_told_of_replays_that_had_not_run(run):
    run("""
        x = program.tensor(np.float32([1.5] * 8))
        ok(frac(x.address + 16))
        event = program.event(acl.aclrtCreateEventWithFlag, acl.ACL_EVENT_SYNC)
        ok(acl.aclrtStreamWaitEvent(program.stream, event))
        ok(frac(x.address))
        if not (child := os.fork()):
            refused(acl.aclrtSynchronizeStream(program.stream), acl.ACL_ERROR_RT_STREAM_ABORT, "forked")
            assert x.read()[0] == 1.5
            for _ in range(3):
                ok(frac(x.address))
            program.wait()
            os._exit(int(x.read()[0] != 0.5))
        assert os.waitpid(child, 0)[1] == 0
        ok(acl.aclrtRecordEvent(event, None))
        program.wait()
        assert (x.read() == 0.5).all()
    """)
