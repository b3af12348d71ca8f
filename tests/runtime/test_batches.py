"""A CPU stream's worker, which runs its kernels in batches."""

import time

import numpy as np
import pytest
from harness import PATIENCE, ok, refused, run_python

from aclnn_gpu import acl
from aclnn_gpu.backends.cpu.queues import CpuQueue
from aclnn_gpu.core import handles
from aclnn_gpu.runtime import backlog, batching, tasks

pytestmark = [pytest.mark.backend("cpu"), pytest.mark.aclnn_unchecked]


def test_a_batch_that_fails_leaves_no_event_waiting(program, monkeypatch):
    def run(*_):
        raise MemoryError

    tensor, gate = program.tensor(np.float32([1.5])), program.gate()
    event = program.event(acl.aclrtCreateEventWithFlag, acl.ACL_EVENT_SYNC)
    program.queue("InplaceFrac", tensor)
    ok(acl.aclrtRecordEvent(event, program.stream))
    monkeypatch.setattr(CpuQueue, "run", run)
    gate.open()
    refused(acl.aclrtSynchronizeStream(program.stream), 507000, "MemoryError")
    ok(acl.aclrtSynchronizeEventWithTimeout(event, 1))


def test_a_finaliser_may_submit_while_a_batch_is_chosen(program, monkeypatch):
    tensor, gate, stream = program.tensor(np.float32([1.5])), program.gate(), handles.live[program.stream]

    def interrupted(candidates):
        for task in candidates:
            monkeypatch.undo()
            stream.submit(tasks.Work("a finaliser's", (), 0, None))
            yield task

    program.queue("InplaceFrac", tensor)
    while not stream.scheduler.backlog._running:
        time.sleep(0.001)
    monkeypatch.setattr(backlog, "joined", lambda found, stops: batching.joined(interrupted(found), stops))
    gate.open()
    ok(acl.aclrtSynchronizeStreamWithTimeout(program.stream, 1000 * PATIENCE))
    assert tensor.read() == [0.5]


def test_a_task_is_delayed_only_once(program, monkeypatch):
    """A program that polls, and so hurries nobody, would otherwise wait a nap for each."""
    naps, doze = [], backlog.Bell.doze
    monkeypatch.setattr(backlog.Bell, "doze", lambda bell, seconds: naps.append(seconds) or doze(bell, seconds))
    address, gate = program.allocate(64), program.gate()
    for _ in range(40):
        ok(acl.aclrtMemsetAsync(address, 64, 1, 64, program.stream))
    gate.open()
    while ok(acl.aclrtStreamQuery(program.stream)) != acl.ACL_STREAM_STATUS_COMPLETE:
        time.sleep(0.001)
    assert naps.count(backlog._DELAY_SECONDS) <= 2


def test_our_threads_have_room_for_panels_whatever_size_the_program_gives_its_own():
    run_python("""
        threading.stack_size(128 << 10)
        program = Program()
        square, out = program.tensor(np.ones((256, 256), np.float32)), program.output((256, 256), np.float32)
        program.run("Mm", square, square, out, 0)
        assert (out.read() == 256).all() and threading.stack_size() == 128 << 10
    """)
