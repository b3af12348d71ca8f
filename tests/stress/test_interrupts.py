"""Ctrl-C at any moment: the caller sees it, and streams, pools and locks stay sound."""

import gc
import inspect
import itertools
import sys

import numpy as np
import pytest
from harness import assert_same, is_in_simulator, ok, on_thread, run_python

import aclnn_gpu as ag
from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", [16, 200_000], ids=["on the caller", "on the worker"])
def test_a_timer_in_a_training_loop(size):
    code = f"""
        import random, signal, time
        import aclnn_gpu as ag

        lost, rng = [], random.Random(0)
        sys.unraisablehook = lost.append

        def interrupt(_, frame):
            if not is_in_simulator(frame):
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-4))

        def train():  # apart, as Python 3.13.0 leaves a loop's jump outside the `try` around it
            while len(lost) < 4:
                y = x + 1

        signal.signal(signal.SIGALRM, interrupt)
        x = ag.zeros({size} if "simgpu" not in sys.modules else 16)
        (x + 1).numpy()
        for step in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 5e-4))
                train()
            except KeyboardInterrupt:
                pass
            assert len(lost) < 4, lost[0]
            assert step % 4 or ((x + step).numpy() == step).all()
    """
    assert run_python(code).stderr == ""


def interrupt_everywhere(action, check):
    """Runs `action` once for each point in it at which Python could run a signal handler."""
    action()
    for point in itertools.count():
        passed = itertools.count()

        def profile(frame, event, _, point=point, passed=passed):
            # A generator that is being closed gives an event, and takes no signal.
            is_exempt = frame.f_code.co_flags & inspect.CO_GENERATOR or is_in_simulator(frame)
            if event in ("call", "c_return") and not is_exempt and next(passed) == point:
                raise KeyboardInterrupt

        gc.disable()
        try:
            sys.setprofile(profile)
            action()
            sys.setprofile(None)
            assert next(passed) <= point + 1, "the interrupt was lost"
            assert point > 20
            return
        except KeyboardInterrupt:
            assert on_thread(check)  # which would hang on a lock that this thread still held
        finally:
            sys.setprofile(None)
            gc.enable()


@pytest.mark.parametrize("what", ["an operator", "a read", "two streams", "a draw"])
def test_every_point_of_an_array_call(what):
    x, side, generator = ag.asarray(np.float32([1, 2, 3])), ag.Stream(), ag.Generator(1)

    def on_two_streams():
        y = x + 1
        with side:
            ag.mul_(y, 2)

    def check():
        ag.multinomial(x, 1, generator=generator)
        return (x * 2).tolist() == [2, 4, 6]

    def books():
        gc.collect()
        ag.synchronize()
        pool = system().devices[0].memory
        return pool.live_bytes, pool.has_held_blocks

    before = books()
    actions = {
        "an operator": lambda: x + 1,
        "a read": x.numpy,
        "two streams": on_two_streams,
        "a draw": lambda: ag.multinomial(x, 1, generator=generator),
    }
    on_thread(lambda: interrupt_everywhere(actions[what], check))
    assert books() == before


def test_every_point_of_queueing_behind_a_callback(program):
    x, event = program.tensor(np.float32([0])), program.event()
    values = itertools.count()

    def action():
        acl.aclrtLaunchHostFunc(program.stream, id, None)
        acl.aclrtMemsetAsync(x.address, 4, 0, 4, program.stream)
        acl.aclrtRecordEvent(event, program.stream)
        acl.aclrtSynchronizeEvent(event)

    def check():
        ok(acl.aclrtSetCurrentContext(program.context))
        value = np.float32(next(values))
        ok(acl.aclrtLaunchHostFunc(program.stream, id, None))
        program.run("InplaceFillScalar", x, value)
        assert_same(x.read(), [value])
        return True

    interrupt_everywhere(action, check)
