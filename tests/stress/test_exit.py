"""A call made late works, or fails with a status. It never hangs, crashes, prints or passes off dropped work."""

import sys

import pytest
from harness import run_python

pytestmark = pytest.mark.slow

BACKLOG = """
import aclnn_gpu as ag
x = ag.zeros(16 if "simgpu" in sys.modules else 1 << 20)
for _ in range(50):
    x += 1
"""
READ = "print(float(x.numpy()[-1]))"


def output_of(code, **environment):
    done = run_python(code, timeout=120, **environment)
    assert done.stderr == ""
    return done.stdout.split()


def test_a_handler_that_was_registered_before_the_first_call():
    code = f"""
import atexit
for name in [name for name in sys.modules if name.startswith("aclnn_gpu")]:
    del sys.modules[name]
atexit._clear()

@atexit.register
def late():
    {READ}
    ag.mul_(x, 2)
    {READ}
"""
    assert output_of(code + BACKLOG) == ["50.0", "100.0"]


def test_the_first_use_is_in_a_handler_with_an_empty_cache(tmp_path):
    code = "import atexit, aclnn_gpu as ag; atexit.register(lambda: print(ag.frac(ag.asarray([2.5])).item()))"
    assert output_of(code, ACLNN_GPU_CACHE_DIR=str(tmp_path)) == ["0.5"]


@pytest.mark.skipif("simgpu" in sys.modules, reason="the simulator cannot run a kernel while Python shuts down")
def test_the_finaliser_of_a_global():
    code = """
class Late:
    def __del__(self, x=x, ag=ag):
        ag.add_(x, 1)
        print(float(x.numpy()[-1]))
        try:
            ag.sign(x)
        except ag.AclError as error:
            print(error.status)
late = Late()
"""
    assert output_of(BACKLOG + code) == ["51.0", "361001"]


@pytest.mark.backend("cpu")  # a simulated GPU has Python locks of its own
def test_daemons_that_are_stopped_inside_our_locks():
    code = """
# In globals of its own, or its frames would keep ours alive.
busy = "while True: ag.full(4, 1.0) + 1"
ag.full(4, 1.0) + 1
for _ in range(3):
    threading.Thread(target=exec, args=(busy, {"ag": ag}), daemon=True).start()
class Late:
    def __del__(self, ag=ag):
        try:
            print((ag.full(4, 1.0) + 1).tolist() == [2] * 4)
        except ag.AclError as error:
            print(error.status == 107023)
late = Late()
"""
    assert output_of(BACKLOG + code) == ["True"]


@pytest.mark.backend("cpu")
def test_a_daemon_that_makes_garbage_does_not_cost_the_program_its_finalisers():
    code = """
        import atexit, gc, time
        from aclnn_gpu.runtime.device import wind_down

        atexit.register(time.sleep, 0.05)  # so that the daemon runs after our handler
        atexit.register(wind_down)
        gc.set_threshold(1)
        threading.Thread(target=exec, args=("while True: a = []; a.append(a)", {}), daemon=True).start()
        class Late:
            def __del__(self):
                print("finalised")
        late = Late()
    """
    assert [output_of(code) for _ in range(4)] == [["finalised"]] * 4


def test_a_wait_that_can_never_end_fails():
    code = """
        program = Program()
        event = program.event(acl.aclrtCreateEventWithFlag, acl.ACL_EVENT_SYNC)
        ok(acl.aclrtStreamWaitEvent(program.stream, event))

        class Late:
            def __del__(self, wait=acl.aclrtSynchronizeStream, stream=program.stream):
                print(wait(stream))
        late = Late()
    """
    assert output_of(code) == ["107023"]


@pytest.mark.backend("cpu")
def test_a_fork_while_another_thread_draws():
    code = """
        import signal, warnings
        import aclnn_gpu as ag

        warnings.simplefilter("ignore", DeprecationWarning)
        draw, done = lambda: ag.dropout_gen_mask((64,), 0.5).numpy(), []
        draw()
        thread = threading.Thread(target=lambda: [draw() for _ in iter(done.__len__, 1)])
        thread.start()
        sys.setswitchinterval(1e-5)
        for _ in range(40):
            if not os.fork():
                signal.alarm(20)
                with contextlib.suppress(AclError):  # for the parent's work, which a child does not finish
                    ag.synchronize()
                os._exit(draw().size != 16)
            print(os.wait()[1])
        done.append(None)
    """
    assert output_of(code) == ["0"] * 40
