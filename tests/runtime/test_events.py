"""The three kinds of event."""

import time

import numpy as np
import pytest
from harness import ok, refused

from aclnn_gpu import acl

SYNC, TIMED = acl.ACL_EVENT_SYNC, acl.ACL_EVENT_TIME_LINE
PLAIN = (acl.aclrtCreateEvent,)
FLAGGED = (acl.aclrtCreateEventWithFlag, SYNC | TIMED)
CUDA_LIKE = (acl.aclrtCreateEventExWithFlag, SYNC | TIMED)


def is_complete(event):
    return ok(acl.aclrtQueryEventStatus(event)) == acl.ACL_EVENT_RECORDED_STATUS_COMPLETE


def is_blocked(stream):
    return acl.aclrtSynchronizeStreamWithTimeout(stream, 30) == acl.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT


@pytest.mark.parametrize("is_gated", [True, False])
@pytest.mark.parametrize("kind", [PLAIN, FLAGGED, CUDA_LIKE])
def test_streams_wait_for_an_event(program, kind, is_gated):
    event, source = program.event(*kind), program.tensor(np.float32([3]))
    readers = [(program.new_stream(), program.output(1, np.float32)) for _ in range(2)]
    gate = program.gate() if is_gated else None
    program.queue("InplaceDivMods", source, np.float32(4), 0)
    ok(acl.aclrtRecordEvent(event, program.stream))
    for stream, out in readers:
        ok(acl.aclrtStreamWaitEvent(stream, event))
        program.queue("Frac", source, out, stream=stream)
    if gate:
        assert not is_complete(event)
        assert is_blocked(readers[0][0])
        refused(acl.aclrtSynchronizeEventWithTimeout(event, 10), 507047)
        gate.open()
    for stream, out in readers:
        program.wait(stream)
        assert out.read() == [0.75]
    ok(acl.aclrtSynchronizeEvent(event))
    assert is_complete(event)


def test_before_any_record(program):
    plain, flagged, cuda_like = (program.event(*kind) for kind in (PLAIN, FLAGGED, CUDA_LIKE))
    assert [is_complete(event) for event in (plain, flagged, cuda_like)] == [False, False, True]
    ok(acl.aclrtSynchronizeEvent(plain))
    refused(acl.aclrtStreamWaitEvent(program.stream, plain), 107000, "not been recorded")
    ok(acl.aclrtStreamWaitEvent(program.stream, cuda_like))
    program.wait()
    ok(acl.aclrtStreamWaitEvent(program.stream, flagged))
    assert is_blocked(program.stream)
    ok(acl.aclrtRecordEvent(flagged, None))
    program.wait()


def test_a_queued_wait_keeps_the_record_that_it_saw(program):
    event, waiter = program.event(*CUDA_LIKE), program.new_stream()
    gate = program.gate()
    ok(acl.aclrtRecordEvent(event, program.stream))
    ok(acl.aclrtStreamWaitEvent(waiter, event))
    ok(acl.aclrtRecordEvent(event, None))
    ok(acl.aclrtSynchronizeEvent(event))
    ok(acl.aclrtDestroyEvent(event))
    assert is_blocked(waiter)
    gate.open()
    program.wait(waiter)


def test_reset_is_a_queued_task(program):
    event, other = program.event(*FLAGGED), program.new_stream()
    ok(acl.aclrtRecordEvent(event, None))
    ok(acl.aclrtSynchronizeEvent(event))
    gate = program.gate()
    ok(acl.aclrtResetEvent(event, program.stream))
    assert is_complete(event)
    ok(acl.aclrtStreamWaitEvent(other, event))
    program.wait(other)
    ok(acl.aclrtStreamWaitEvent(program.stream, event))
    gate.open()
    assert is_blocked(program.stream)
    ok(acl.aclrtRecordEvent(event, None))
    program.wait()
    ok(acl.aclrtResetEvent(event, program.stream))
    program.wait()
    assert not is_complete(event)


def test_waits_and_resets_may_all_be_queued_before_their_records(program):
    event, log = program.event(*FLAGGED), []
    for turn in range(3):
        ok(acl.aclrtStreamWaitEvent(program.stream, event))
        ok(acl.aclrtResetEvent(event, program.stream))
        ok(acl.aclrtLaunchHostFunc(program.stream, log.append, turn))
    for turn in range(3):
        assert is_blocked(program.stream)
        assert turn not in log
        ok(acl.aclrtRecordEvent(event, None))
    program.wait()
    assert log == [0, 1, 2]


def test_destroying_an_event_fails_the_waits_that_could_never_end(program):
    event = ok(acl.aclrtCreateEventWithFlag(SYNC))
    ok(acl.aclrtStreamWaitEvent(program.stream, event))
    ok(acl.aclrtDestroyEvent(event))
    refused(acl.aclrtSynchronizeStream(program.stream), 107017, "aclrtStreamWaitEvent", "test_events.py")


@pytest.mark.parametrize("create", [acl.aclrtCreateEventWithFlag, acl.aclrtCreateEventExWithFlag])
def test_flags(program, create):
    refused(create(0), 107000, "flag is 0x0")
    refused(create(SYNC | acl.ACL_EVENT_IPC), 207000, "ACL_EVENT_IPC")
    timed, untimed = program.event(create, TIMED), program.event(create, SYNC)
    for event in (timed, untimed):
        ok(acl.aclrtRecordEvent(event, program.stream))
    program.wait()
    refused(acl.aclrtStreamWaitEvent(None, timed), 207000, "ACL_EVENT_SYNC")
    refused(acl.aclrtResetEvent(timed, None), 207000)
    refused(acl.aclrtEventElapsedTime(timed, untimed), 107006, "endEvent", "ACL_EVENT_TIME_LINE")
    assert acl.aclrtResetEvent(untimed, None) == (0 if create is acl.aclrtCreateEventWithFlag else 207000)


def test_elapsed_time(program):
    start, end = program.event(), program.event()
    ok(acl.aclrtRecordEvent(start, program.stream))
    refused(acl.aclrtEventElapsedTime(start, end), 507000, "endEvent")
    gate = program.gate()
    ok(acl.aclrtLaunchHostFunc(program.stream, time.sleep, 0.02))
    ok(acl.aclrtRecordEvent(end, program.stream))
    refused(acl.aclrtEventElapsedTime(start, end), 107006)
    gate.open()
    program.wait()
    assert ok(acl.aclrtEventElapsedTime(start, end)) >= 19
    assert ok(acl.aclrtEventElapsedTime(end, start)) <= -19


def test_a_stream_is_complete_once_its_last_event_is(program):
    event = program.event()
    ok(acl.aclrtMemsetAsync(program.allocate(8), 8, 0, 8, program.stream))
    ok(acl.aclrtRecordEvent(event, program.stream))
    ok(acl.aclrtSynchronizeEvent(event))
    assert ok(acl.aclrtStreamQuery(program.stream)) == acl.ACL_STREAM_STATUS_COMPLETE


def test_the_old_event_query_is_the_reverse_of_the_new(program):
    event, gate = program.event(), program.gate()
    assert ok(acl.aclrtQueryEvent(event)) == 0
    ok(acl.aclrtRecordEvent(event, program.stream))
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (1, 0)
    gate.open()
    program.wait()
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (0, 1)
