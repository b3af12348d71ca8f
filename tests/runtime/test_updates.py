"""Task groups that are updated, and waits on memory."""

import numpy as np
import pytest
from harness import D2D, Tensor, ok, refused

from aclnn_gpu import acl

GEQ, EQ, AND, NOR = range(4)
ALL_ONES = 2**64 - 1


def word(program, value=0):
    return program.tensor(np.uint64([value]))


def has_finished(stream):
    return ok(acl.aclrtStreamQuery(stream)) == acl.ACL_STREAM_STATUS_COMPLETE


def group_of(program, *call):
    ok(acl.aclmdlRICaptureTaskGrpBegin(program.stream))
    program.queue(*call)
    return ok(acl.aclmdlRICaptureTaskGrpEnd(program.stream))


def update(program, stream, group, *call):
    ok(acl.aclmdlRICaptureTaskUpdateBegin(stream, group))
    program.queue(*call, stream=stream)
    ok(acl.aclmdlRICaptureTaskUpdateEnd(stream))


@pytest.mark.parametrize(
    ("condition", "value", "too_little", "enough"),
    [(GEQ, 5, 4, 2**63), (EQ, 5, 6, 5), (AND, 6, 9, 4), (NOR, 1, ALL_ONES - 1, ALL_ONES - 2)],
)
def test_a_stream_waits_for_a_word(program, condition, value, too_little, enough):
    flag, x, other = word(program, too_little), program.tensor(np.float32([9])), program.new_stream()
    ok(acl.aclrtValueWait(flag.address, value, condition, program.stream))
    program.queue("InplaceFrac", x)
    ok(acl.aclrtValueWrite(flag.address, too_little, 0, other))
    program.queue("InplaceDivMods", x, np.float32(4), 0, stream=other)
    program.wait(other)
    assert not has_finished(program.stream)
    ok(acl.aclrtValueWrite(flag.address, enough, 0, other))
    program.wait()
    assert (x.read(), flag.read()) == ([0.25], [enough])


def test_a_copy_can_end_a_wait(program):
    flag, one, other = word(program), word(program, 1), program.new_stream()
    ok(acl.aclrtValueWait(flag.address, 1, EQ, program.stream))
    assert not has_finished(program.stream)
    ok(acl.aclrtMemcpyAsync(flag.address, 8, one.address, 8, D2D, other))
    program.wait(other)
    program.wait()


@pytest.mark.parametrize("is_wait_first", [False, True])
def test_lanes_of_a_graph_wait_for_each_other(program, is_wait_first):
    flag, x, side = word(program), program.tensor(np.float32([9])), program.new_stream()

    def wait():
        ok(acl.aclrtValueWait(flag.address, 1, EQ, side))
        ok(acl.aclrtValueWrite(flag.address, 0, 0, side))
        program.queue("InplaceDivMods", x, np.float32(2), 2, stream=side)

    def write():
        program.queue("InplaceDivMods", x, np.float32(0.125), 0)
        ok(acl.aclrtValueWrite(flag.address, 1, 0, program.stream))

    def follow(stream, other):
        ok(acl.aclrtRecordEvent(event := program.capturable_event(), other))
        ok(acl.aclrtStreamWaitEvent(stream, event))

    with program.capture() as graph:
        follow(side, program.stream)
        for step in (wait, write) if is_wait_first else (write, wait):
            step()
        follow(program.stream, side)
    for expected in (36, 144):
        graph.replay()
        assert x.read() == [expected]


@pytest.mark.parametrize("is_replay_first", [False, True])
def test_a_replay_waits_for_the_update_of_its_group(program, is_replay_first):
    ready, other = word(program), program.new_stream()
    x, y = program.tensor(np.float32([12])), program.output(1, np.float32)
    with program.capture() as graph:
        ok(acl.aclrtValueWait(ready.address, 1, EQ, program.stream))
        ok(acl.aclrtValueWrite(ready.address, 0, 0, program.stream))
        group = group_of(program, "DivMods", x, np.float32(1), 0, y)
        program.queue("InplaceDivMods", y, np.float32(2), 0)
    for divisor in (2, 3, 4):
        if is_replay_first:
            ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
        update(program, other, group, "DivMods", x, np.float32(divisor), 0, y)
        ok(acl.aclrtValueWrite(ready.address, 1, 0, other))
        if not is_replay_first:
            ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
        program.wait()
        assert y.read() == [6 / divisor]


@pytest.mark.aclnn_unchecked
@pytest.mark.parametrize("undoing", ["write", "fill", "kernel", "group"])
def test_a_replay_reads_a_word_after_its_own_earlier_tasks(program, undoing):
    """The word meets the condition when the replay starts, but not when it gets to the wait."""
    flag, other, x = word(program), program.new_stream(), program.tensor(np.float32([8]))
    signed = Tensor(program, np.int64([0]), flag.address, [1], [1], 0)
    ok(acl.aclrtValueWrite(flag.address, 1, 0, other))
    program.wait(other)
    with program.capture() as graph:
        if undoing == "write":
            ok(acl.aclrtValueWrite(flag.address, 0, 0, program.stream))
        elif undoing == "fill":
            ok(acl.aclrtMemsetAsync(flag.address, 8, 0, 8, program.stream))
        elif undoing == "kernel":
            program.queue("InplaceZero", signed)
        else:
            group_of(program, "InplaceZero", signed)
        ok(acl.aclrtValueWait(flag.address, 1, EQ, program.stream))
        program.queue("InplaceDivMods", x, np.float32(2), 0)
    ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
    ok(acl.aclrtValueWait(flag.address, 0, EQ, other))
    program.wait(other)
    refused(acl.aclrtSynchronizeStreamWithTimeout(program.stream, 50), 507046)
    assert x.read() == [8]
    ok(acl.aclrtValueWrite(flag.address, 1, 0, other))
    program.wait()
    assert x.read() == [4]


def test_an_update_runs_nothing_and_may_name_other_tensors(program):
    first, second = program.tensor(np.float32([8])), program.tensor(np.float32([1.5, 2.25]))
    with program.capture() as graph:
        group = group_of(program, "InplaceDivMods", first, np.float32(2), 0)
    graph.replay()
    update(program, program.stream, group, "InplaceFrac", second)
    program.wait()
    assert list(second.read()) == [1.5, 2.25]
    graph.replay()
    assert (first.read(), list(second.read())) == ([4], [0.5, 0.25])


def test_misused_groups(program):
    x, stream = program.tensor(np.float32([8])), program.stream
    refused(acl.aclmdlRICaptureTaskGrpBegin(stream), 107029, "not capturing")
    refused(acl.aclmdlRICaptureTaskUpdateEnd(stream), 107033, "not in an update")
    with program.capture() as graph:
        refused(acl.aclmdlRICaptureTaskGrpEnd(stream), 107033, "has not begun")
        ok(acl.aclmdlRICaptureTaskGrpBegin(stream))
        refused(acl.aclmdlRICaptureTaskGrpBegin(stream), 107033, "already")
        refused(acl.aclrtLaunchHostFunc(stream, print, None), 107034, "aclrtLaunchHostFunc")
        program.queue("InplaceDivMods", x, np.float32(2), 0)
        group = ok(acl.aclmdlRICaptureTaskGrpEnd(stream))
        refused(acl.aclmdlRICaptureTaskUpdateBegin(stream, group), 107027)
    ok(acl.aclmdlRICaptureTaskUpdateBegin(stream, group))
    refused(acl.aclmdlRICaptureTaskUpdateBegin(program.new_stream(), group), 107033, "in an update")
    program.wait()
    refused(acl.aclmdlRIExecuteAsync(graph.handle, stream), 107027, "being updated")
    refused(acl.aclmdlRICaptureTaskUpdateEnd(stream), 507000, "has 0 tasks", "the 1 of its group")
    graph.replay()
    assert x.read() == [4]
    ok(acl.aclmdlRIDestroy(graph.handle))
    refused(acl.aclmdlRICaptureTaskUpdateBegin(stream, group), 107017, "handle")


def test_a_capture_cannot_end_inside_a_group(program):
    ok(acl.aclmdlRICaptureBegin(program.stream, acl.ACL_MODEL_RI_CAPTURE_MODE_GLOBAL))
    ok(acl.aclmdlRICaptureTaskGrpBegin(program.stream))
    refused(acl.aclmdlRICaptureEnd(program.stream), 107033, "has not ended its task group")


def test_misused_words(program):
    flag = word(program)
    refused(acl.aclrtValueWrite(flag.address, 1, 1, program.stream), 107000, "flag is 1")
    refused(acl.aclrtValueWait(flag.address, 1, 4, program.stream), 107000, "flag is 4")
    refused(acl.aclrtValueWait(None, 1, EQ, program.stream), 100000, "devAddr")
    refused(acl.aclrtValueWait(ok(acl.aclrtMallocHost(8)), 1, EQ, program.stream), 107000, "host memory")
