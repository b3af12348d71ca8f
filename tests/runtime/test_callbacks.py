"""Host callbacks, in both styles."""

import threading

import numpy as np
import pytest
from harness import D2H, PATIENCE, ok, refused

from aclnn_gpu import acl


def test_a_host_function_sees_earlier_work_and_holds_later_work(program):
    tensor, seen, host = program.tensor(np.float32([8])), [], program.pinned(np.float32([0]))
    for _ in range(3):
        program.queue("InplaceDivMods", tensor, np.float32(2), 0)
        ok(acl.aclrtMemcpyAsync(host, 4, tensor.address, 4, D2H, program.stream))
        ok(acl.aclrtLaunchHostFunc(program.stream, lambda data: seen.append((data[0], threading.get_ident())), host))
    program.wait()
    assert [value for value, _ in seen] == [4, 2, 1]
    assert threading.get_ident() not in [thread for _, thread in seen]


def test_a_callback_that_raises_is_a_task_error(program):
    ok(acl.aclrtLaunchHostFunc(program.stream, lambda zero: 1 / zero, 0))
    refused(acl.aclrtSynchronizeStream(program.stream), 507000, "ZeroDivisionError", "test_callbacks.py:")
    program.wait()
    refused(acl.aclrtLaunchHostFunc(program.stream, None, None), 100000, "fn is NULL")


def test_a_callback_that_waits_for_its_own_stream_is_refused(program):
    statuses = []

    def wait(_):
        acl.aclrtSetCurrentContext(program.context)
        statuses.append(acl.aclrtSynchronizeStream(program.stream))

    ok(acl.aclrtLaunchHostFunc(program.stream, wait, None))
    program.wait()
    assert statuses == [107000]


@pytest.mark.aclnn_unchecked
def test_reports_run_on_the_subscribed_thread(program):
    me, ran, tensor = threading.get_ident(), [], program.tensor(np.float32([1.5]))
    refused(acl.aclrtProcessReport(10), 107012)
    refused(acl.aclrtLaunchCallback(ran.append, 0, acl.ACL_CALLBACK_BLOCK, program.stream), 107015)
    ok(acl.aclrtSubscribeReport(me, program.stream))
    refused(acl.aclrtSubscribeReport(me + 1, program.stream), 107011, str(me))
    refused(acl.aclrtLaunchHostFunc(program.stream, print, None), 107011)
    refused(acl.aclrtProcessReport(0), 100000)
    refused(acl.aclrtProcessReport(10), 507012)

    ok(acl.aclrtLaunchCallback(ran.append, "first", acl.ACL_CALLBACK_NO_BLOCK, program.stream))
    program.wait()
    ok(acl.aclrtLaunchCallback(ran.append, "second", acl.ACL_CALLBACK_BLOCK, program.stream))
    program.queue("InplaceFrac", tensor)
    ok(acl.aclrtProcessReport(-1))
    refused(acl.aclrtSynchronizeStreamWithTimeout(program.stream, 30), 507046)
    assert (ran, tensor.read()) == (["first"], [1.5])
    ok(acl.aclrtProcessReport(1000 * PATIENCE))
    program.wait()
    assert (ran, tensor.read()) == (["first", "second"], [0.5])

    refused(acl.aclrtUnSubscribeReport(me + 1, program.stream), 107011)
    ok(acl.aclrtUnSubscribeReport(me, program.stream))
    refused(acl.aclrtProcessReport(10), 107012)
