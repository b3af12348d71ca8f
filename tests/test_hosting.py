"""A Python program that loads the library sees nothing of the Python inside it."""

import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]

PRELUDE = """
import ctypes, faulthandler, gc, os, signal, sys, threading, time
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
faulthandler.dump_traceback_later(120, exit=True)
settings = lambda: (gc.get_threshold(), gc.isenabled(), open("/proc/self/status").read().split("SigCgt:")[1][:18])
threading.Thread(target=int).start()  # at which the C library installs handlers of its own
before = settings()

lib = ctypes.{kind}("libascendcl.so")
lib.aclCreateTensor.restype = lib.aclCreateScalar.restype = c_void_p
address, stream = c_void_p(), c_void_p()
assert not (lib.aclrtSetDevice(0) or lib.aclrtMalloc(byref(address), c_size_t(1 << 20), 0))
assert not lib.aclrtCreateStream(byref(stream))

def divide(length, by=2.0):
    one, shape, size, executor = c_size_t(1), c_int64(length), c_size_t(), c_void_p()
    x = c_void_p(lib.aclCreateTensor(byref(shape), one, 1, None, c_int64(0), 2, byref(shape), one, address))
    scalar = c_void_p(lib.aclCreateScalar(byref(c_float(by)), 0))
    assert not lib.aclnnInplaceDivModsGetWorkspaceSize(x, scalar, 0, byref(size), byref(executor))
    assert not (lib.aclnnInplaceDivMods(None, size, executor, stream) or lib.aclDestroyTensor(x))
    assert not lib.aclDestroyScalar(scalar)

is_ours = lambda frame: frame is not None and ("aclnn_gpu" in frame.f_code.co_filename or is_ours(frame.f_back))
"""
# With PyDLL the caller keeps the GIL, as torch_npu sometimes does.
with_and_without_the_gil = pytest.mark.parametrize("kind", ["CDLL", "PyDLL"])


@pytest.fixture
def host(sdk):
    def run(code, kind="CDLL"):
        assert sdk.run(sys.executable, "-c", PRELUDE.format(kind=kind) + textwrap.dedent(code)).stderr == ""

    return run


@with_and_without_the_gil
def test_a_handler_runs_after_the_call_in_which_its_signal_arrives(host, kind):
    code = """
        @ctypes.CFUNCTYPE(None, c_void_p)
        def send(number):
            time.sleep(0.02)
            os.kill(os.getpid(), number)
            time.sleep(0.12)

        def handle(number, frame):
            raise TimeoutError(is_ours(frame))

        for number in (signal.SIGALRM, signal.SIGWINCH, signal.SIGURG, signal.SIGRTMIN + 3):
            signal.signal(number, handle)
            statuses = []
            try:
                assert not lib.aclrtLaunchHostFunc(stream, send, c_void_p(number))
                statuses.extend(map(lib.aclrtSynchronizeStream, [stream] * 40))  # with no bytecode between them
                for _ in range(1000):
                    pass
                sys.exit("the signal was lost")
            except TimeoutError as error:
                assert (error.args, statuses) == ((False,), [0] * 40)
    """
    host(code, kind)


@with_and_without_the_gil
def test_timers_among_small_calls(host, kind):
    code = """
        frames = []
        signal.signal(signal.SIGALRM, lambda _, frame: frames.append(is_ours(frame)))
        for turn in range(1, 200):
            signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + turn % 20))
            while len(frames) < turn:
                divide(turn)
        assert not any(frames)
    """
    host(code, kind)


def test_faulthandler_dumps_during_a_wait_and_chains_once(host):
    host("""
        import tempfile
        dump, sizes, heard = tempfile.TemporaryFile(), [], []
        signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
        faulthandler.register(signal.SIGTERM, file=dump, chain=True)

        @ctypes.CFUNCTYPE(None, c_void_p)
        def send(_):
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.3)
            sizes.append(os.fstat(dump.fileno()).st_size)

        assert not (lib.aclrtLaunchHostFunc(stream, send, None) or lib.aclrtSynchronizeStream(stream))
        assert sizes[0] and heard == [1]
    """)


@pytest.mark.parametrize("where", ["main", "thread"])
@pytest.mark.parametrize("threshold", [700, 20])
def test_garbage_is_collected_promptly_and_only_in_the_programs_code(host, where, threshold):
    host(f"""
        assert settings() == before
        gc.set_threshold({threshold})
        places, freed = set(), []
        note = lambda *_: places.add((threading.get_ident(), is_ours(sys._getframe())))
        gc.callbacks.append(note)

        class Cycle:
            def __del__(self):
                freed.append(note())

        def work():
            lib.aclrtSetDevice(0)
            for turn in range(12_000):
                cycle = Cycle()
                cycle.self = cycle
                divide(100_000 + turn if turn % 50 == 0 else 8)  # a long one is planned anew, and needs the worker
            assert places - {{(threading.main_thread().ident, False)}} <= {{(threading.get_ident(), False)}}, places
            assert len(freed) > 8000 and gc.get_threshold()[0] == {threshold} and gc.callbacks[-1] is note, len(freed)

        if "{where}" == "main":
            work()
        else:
            (thread := threading.Thread(target=work)).start()
            thread.join()
    """)


def test_a_collection_that_falls_to_us_is_not_put_off_for_good(host):
    host("""
        class Cycle:
            freed = 0

            def __del__(self):
                Cycle.freed += 1

        for length in (8, 8, 100_000):
            divide(length)
        gc.collect()
        gc.set_threshold(20)
        gc.disable()
        young, set_device = [[] for _ in range(15_000)], lib.aclrtSetDevice
        gc.enable()
        set_device(0)  # the first allocation since is ours
        assert gc.get_count()[0] < 0
        for turn in range(150):
            cycle = Cycle()
            cycle.self = cycle
            divide(100 + turn)  # which is planned anew, so that most allocations are ours
        assert Cycle.freed
    """)


def test_tracers_mocks_and_numpys_modes_do_not_reach_us(host):
    host("""
        import numpy, unittest.mock
        seen = set()
        trace = lambda frame, *_: seen.add(frame.f_code.co_name if is_ours(frame) else "the program") or trace
        numpy.seterr(all="raise")
        with unittest.mock.patch("time.sleep") as sleep, unittest.mock.patch("time.monotonic") as monotonic:
            sys.settrace(trace), sys.setprofile(trace)
            for length in (3, 3, 3, 200_000):
                divide(length, by=1e-30)
            assert not lib.aclrtSynchronizeStream(stream)
            assert (sys.gettrace(), sys.getprofile()) == (trace, trace)
            sys.settrace(None), sys.setprofile(None)
        assert (seen, sleep.called, monotonic.called) == ({"the program"}, False, False), seen
        assert threading.enumerate() == [threading.main_thread()] and settings() == before
    """)


def test_a_client_may_keep_the_gil_while_it_waits_for_a_thread_that_calls_us(sdk, host, tmp_path):
    client = sdk.build(Path(__file__).parent / "c/locking.cpp", tmp_path, "-shared", "-fPIC", "-lascendcl")
    host(f"""
        for how in ("a join", "a mutex", "a condition", "a future", "sleeps"):
            assert ctypes.PyDLL("{client}").wait_with(how.encode()) > 0
    """)


def test_huaweis_python_binding_is_as_well_hidden(sdk):
    code = """if True:
        import acl, signal, sys, time

        def handle(*_):
            raise TimeoutError

        def slow(_):
            sys.settrace(lambda frame, *_: traced.append(frame.f_code.co_name))
            (lambda: time.sleep(0.3))()
            sys.settrace(None)

        traced, statuses = [], [acl.rt.set_device(0), acl.rt.launch_host_func(0, slow, None)]
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            acl.rt.synchronize_stream(0)
            time.sleep(5)
        except TimeoutError:
            print(acl.rt.stream_query(0), acl.get_recent_err_msg(), statuses, traced)
    """
    assert sdk.run(sys.executable, "-c", code).stdout == "(0, 0) None [0, 0] ['<lambda>']\n"
