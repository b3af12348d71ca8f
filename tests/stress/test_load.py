"""Many threads and many calls, with nothing growing."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import SOAK, Program, ok

from aclnn_gpu import acl
from aclnn_gpu.core import handles
from aclnn_gpu.runtime import scheduler
from aclnn_gpu.runtime.device import system
from aclnn_gpu.runtime.stream import streams_on

pytestmark = pytest.mark.soak


def python_blocks():
    gc.collect()
    gc.collect()  # for what the first pass took out of weak dictionaries
    sys._clear_type_cache()
    return sys.getallocatedblocks()


def scaled(full, quick):
    """A simulated launch takes a millisecond."""
    return quick if not SOAK else full if system().backend.name == "cpu" else 10 * quick


def add_one(tensor, one, stream):
    size, executor, _ = acl.aclnnInplaceAddsGetWorkspaceSize(tensor.handle, one, one)
    ok(acl.aclnnInplaceAdds(None, size, executor, stream))


def test_sixteen_threads_with_four_streams_each():
    calls = scaled(1_000_000, 6400) // 64 // 2  # per stream, in each of two passes
    lengths = [8, 8, 8, 8 if system().backend.name == "cuda" else 100_000]  # the last goes to the worker

    def work(_):
        with Program() as program:
            lanes = [(program.new_stream(), program.tensor(np.zeros(length, np.int32))) for length in lengths]
            one, most_threads = program.handle(np.int32(1)), 0
            for step in range(calls):
                for stream, tensor in lanes:
                    add_one(tensor, one, stream)
                if step % 500 == 0:
                    most_threads = max(most_threads, threading.active_count())
            ok(acl.aclrtSynchronizeDevice())
            assert all((tensor.read() == calls).all() for _, tensor in lanes)
            return most_threads

    threads, blocks = threading.active_count(), []
    for _ in range(2):
        with ThreadPoolExecutor(16) as pool:
            assert max(pool.map(work, range(16))) <= threads + 16 + 64 + 2
        blocks.append(python_blocks())
    assert blocks[1] - blocks[0] < 2000


def test_a_fast_producer_waits_for_room(program, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_TASKS", 16)
    submitted, lags = [], []
    for number in range(500):
        ok(acl.aclrtLaunchHostFunc(program.stream, lambda k: lags.append(len(submitted) - k), number))
        submitted.append(number)
    program.wait()
    assert len(lags) == 500 and max(lags) <= 16


@pytest.mark.parametrize("is_checked", [False, True])
def test_memory_stays_flat(request, is_checked):
    findings = request.getfixturevalue("findings") if is_checked else None
    with Program() as program:
        tensor, one = program.tensor(np.zeros(8, np.int32)), program.handle(np.int32(1))
        lanes, event, blocks = [program.stream, program.new_stream()], program.event(), []
        for _ in range(2):
            for step in range(scaled(500_000, 1000)):
                add_one(tensor, one, lanes[step % 2])
                ok(acl.aclrtRecordEvent(event, lanes[step % 2]))
                ok(acl.aclrtStreamWaitEvent(lanes[1 - step % 2], event))
                if step % 500 == 499:
                    ok(acl.aclrtSynchronizeDevice())
            blocks.append(python_blocks())
    assert blocks[1] - blocks[0] < 200
    assert not (findings and findings.take())


def test_cycles_of_init_and_finalize_leak_nothing():
    def cycles():
        for _ in range(scaled(1000, 100)):
            ok(acl.aclInit())
            ok(acl.aclrtSetDevice(0))
            stream, address = ok(acl.aclrtCreateStream()), ok(acl.aclrtMalloc(1 << 20, 0))
            ok(acl.aclrtMemsetAsync(address, 1 << 20, 0, 1 << 20, stream))
            ok(acl.aclrtDestroyStream(stream))
            ok(acl.aclrtFree(address))
            ok(acl.aclrtResetDevice(0))
            ok(acl.aclFinalize())
        device = system().devices[0]
        return python_blocks(), (len(handles.live), len(streams_on(device)), device.memory.reserved_bytes)

    acl.aclFinalize()
    threads = threading.active_count()
    (blocks, counts), (later_blocks, later_counts) = cycles(), cycles()
    assert later_counts == counts and later_blocks - blocks < 100
    assert threading.active_count() <= threads + 2
