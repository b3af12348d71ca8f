"""The host reading a download too soon, and the sound programs that come closest to that."""

import ctypes
import os
from mmap import PAGESIZE
from pathlib import Path

import numpy as np
import pytest
from harness import D2H, H2D, PATIENCE, ok, run_python

from aclnn_gpu import acl

pytestmark = [
    pytest.mark.usefixtures("findings"),
    pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="this sandbox shows no page table"),
]
either_way = pytest.mark.parametrize("is_correct", [False, True], ids=["wrong", "correct"])


def kinds(findings):
    return [finding["kind"] for finding in findings.take()]


def fresh(program, size):
    """Pinned bytes that nothing has written."""
    address = ok(acl.aclrtMallocHost(size))
    program.callback(acl.aclrtFreeHost, address)
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


@pytest.fixture
def download(findings, program):
    """Queues a copy of bytes that are all 1."""
    source = program.tensor(np.ones(40 * PAGESIZE, np.uint8)).address
    return lambda part, stream=program.stream: ok(acl.aclrtMemcpyAsync(part, part.size, source, part.size, D2H, stream))


@either_way
@pytest.mark.parametrize(("size", "room"), [(4, 4), (36, 64), (5 * PAGESIZE + 7, 8 * PAGESIZE)])
@pytest.mark.parametrize("place", [0, -1])
def test_reading_either_end(findings, program, download, size, room, place, is_correct):
    target = fresh(program, room)[:size]
    for _ in range(2):
        download(target)
        if is_correct:
            program.wait()
        target[place].item()
        program.wait()
        found = findings.take()
        assert [finding["kind"] for finding in found] == ["early-read"] * (not is_correct)
        assert all(f["bytes"] == [0, size] and "the wait at" in f["detail"] for f in found)
        assert target.all()


@pytest.mark.parametrize("order", ["event", "event query", "query", "device", "other stream"])
def test_every_way_to_wait(findings, program, download, order):
    first, second, event, other = fresh(program, 8), fresh(program, 8), program.event(), program.new_stream()
    download(first)
    ok(acl.aclrtRecordEvent(event, program.stream))
    download(second)
    match order:
        case "event":
            ok(acl.aclrtSynchronizeEvent(event))
        case "event query":
            while ok(acl.aclrtQueryEventStatus(event)) != acl.ACL_EVENT_RECORDED_STATUS_COMPLETE:
                pass
        case "query":
            while ok(acl.aclrtStreamQuery(program.stream)) != acl.ACL_STREAM_STATUS_COMPLETE:
                pass
        case "device":
            ok(acl.aclrtSynchronizeDevice())
        case "other stream":
            ok(acl.aclrtStreamWaitEvent(other, event))
            program.wait(other)
    assert (first == 1).all()
    second[0].item()
    program.wait()
    is_covered = order in ("query", "device")
    blamed = [finding["allocation"]["address"] for finding in findings.take()]
    assert blamed == [hex(second.ctypes.data)] * (not is_covered)


@pytest.mark.parametrize("size", [8, PAGESIZE, 10 * PAGESIZE + 8])
@pytest.mark.parametrize("is_filled_first", [False, True])
def test_the_neighbours_are_free_to_use(findings, program, download, tmp_path, size, is_filled_first):
    before, target, after = (whole := fresh(program, 3 * size)).reshape(3, size)
    if is_filled_first:
        whole.fill(0)
    download(target)
    with open(tmp_path / "file", "w+b", buffering=0) as file:
        before.fill(0)
        assert (file.write(before), file.seek(0), file.readinto(after)) == (size, 0, size)
    ok(acl.aclrtMemcpy(program.allocate(size), size, after, size, H2D))
    assert not before.any() and not after.any()
    program.wait()
    assert (target == 1).all() and not after.any() and kinds(findings) == []


def test_a_ring_of_slots_in_one_page(findings, program, download):
    slots, events = fresh(program, 16).reshape(2, 8), [program.event() for _ in range(2)]
    for step in range(6):
        download(slots[step % 2])
        ok(acl.aclrtRecordEvent(events[step % 2], program.stream))
        if step:
            ok(acl.aclrtSynchronizeEvent(events[1 - step % 2]))
            assert (slots[1 - step % 2] == 1).all()
    program.wait()
    assert kinds(findings) == []


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_that_touch_only_what_they_have_waited_for(findings, program, download, seed):
    rng, memory = np.random.default_rng(seed), fresh(program, 8 * PAGESIZE)
    streams = [program.stream, program.new_stream()]
    owner, is_written = np.full(memory.size, -1), np.zeros(memory.size, bool)  # the stream of each pending byte
    for _ in range(300):
        start, k = rng.integers(memory.size), rng.integers(2)
        part = slice(start, start + 2 ** rng.integers(2, 15))
        is_free, action = (owner[part] < 0).all(), rng.choice(["copy", "copy", "wait", "write", "read", "read"])
        if action == "copy" and (owner[part] != 1 - k).all():
            download(memory[part], streams[k])
            owner[part], is_written[part] = k, True
        elif action == "wait":
            program.wait(streams[k])
            owner[owner == k] = -1
        elif action == "write" and is_free:
            memory[part], is_written[part] = 1, True
        elif action == "read":
            assert (memory[is_written & (owner < 0)] == 1).all()
    ok(acl.aclrtSynchronizeDevice())
    assert kinds(findings) == []


@either_way
def test_rows_with_gaps(findings, program, is_correct):
    rows, source = fresh(program, 4 * 16).reshape(4, 16), program.tensor(np.ones(32, np.uint8))
    ok(acl.aclrtMemcpy2dAsync(rows, 16, source.address, 8, 8, 4, D2H, program.stream))
    rows[:, 8:].fill(0) if is_correct else rows[3, 0].item()
    program.wait()
    assert kinds(findings) == ["early-read"] * (not is_correct)


def test_a_system_call_works_and_is_a_read(findings, program, download, tmp_path):
    download(target := program.pinned(np.full(8, 7, np.uint8)))
    with open(tmp_path / "file", "wb", buffering=0) as file:
        file.write(target)
    program.wait()
    assert ((tmp_path / "file").read_bytes(), kinds(findings)) == (b"\7" * 8, ["early-read"])


@either_way
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_staging_buffer_that_goes_up_and_comes_down(findings, program, download, is_captured, is_correct):
    staging, uploaded = program.pinned(np.full(8, 7, np.uint8)), program.output(8, np.uint8)

    def both_ways():
        ok(acl.aclrtMemcpyAsync(uploaded.address, 8, staging, 8, H2D, program.stream))
        download(staging)

    if is_captured:
        with program.capture() as graph:
            both_ways()
    for expected in (7, 1):
        ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream)) if is_captured else both_ways()
        if not is_correct:
            staging[0].item()
        program.wait()
        assert (set(uploaded.read()), set(staging)) == ({expected}, {1})
        assert kinds(findings) == ["early-read"] * (not is_correct)


def test_a_callback_may_read_between_two_downloads(findings, program, download):
    target, seen, gate = fresh(program, 8), [], program.gate()
    assert gate.is_reached.wait(PATIENCE)
    for _ in range(3):
        download(target)
        ok(acl.aclrtLaunchHostFunc(program.stream, lambda _: seen.append(target[0]), None))
    download(target)
    gate.open()
    program.wait()
    assert (seen, kinds(findings)) == ([1] * 3, [])


def test_a_read_while_the_stream_is_held(findings, program, download):
    event, target = program.event(acl.aclrtCreateEventWithFlag, acl.ACL_EVENT_SYNC), fresh(program, 8)
    ok(acl.aclrtStreamWaitEvent(program.stream, event))
    download(target)
    target[0].item()
    ok(acl.aclrtRecordEvent(event, program.new_stream()))
    program.wait()
    assert kinds(findings) == ["early-read"]


@pytest.mark.backend("cpu")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_pinned_memory(findings, program):
    pinned = program.pinned(np.full(8, 7, np.uint8))
    if not (child := os.fork()):
        inherited, pinned[0] = pinned[0], 9
        os._exit(int(inherited + pinned[0]))
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), pinned[0]) == (16, 7)


@pytest.mark.slow
def test_a_program_that_never_waits_is_told_and_gains_no_signal_handler(tmp_path):
    code = """
        program = Program()
        pinned, x = program.pinned(np.zeros(2)), program.tensor(np.ones(2))
        ok(acl.aclrtMemcpyAsync(pinned, 16, x.address, 16, D2H, program.stream))
        pinned.sum()
        print(Path("/proc/self/status").read_text().partition("SigCgt:")[2].split()[0])
    """
    checked, plain = (run_python(code, _ACLNN_GPU_FINDINGS=path) for path in (str(tmp_path / "report"), ""))
    assert "error [early-read]" in checked.stderr and int(checked.stdout, 16) == int(plain.stdout, 16)
