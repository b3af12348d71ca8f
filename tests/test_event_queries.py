"""aclrtQueryEvent beside aclrtQueryEventStatus."""

from harness import ok

from aclnn_gpu import acl


def test_the_old_event_query_is_the_reverse_of_the_new(program):
    event, gate = program.event(), program.gate()
    assert ok(acl.aclrtQueryEvent(event)) == 0
    ok(acl.aclrtRecordEvent(event, program.stream))
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (1, 0)
    gate.open()
    program.wait()
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (0, 1)
