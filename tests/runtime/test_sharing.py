"""Memory and events between processes."""

import mmap
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import D2H, H2D, PATIENCE, Tensor, ok, refused

from aclnn_gpu import acl

SIZE = 2 << 20
TO_ALL = acl.ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION
SERVER = """
import pickle
from harness import *
program = Program()
while code := pickle.load(sys.stdin.buffer):
    answer = None
    exec(code)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
program.close()
"""
PROPERTIES = "acl.aclrtPhysicalMemProp(0, 0, acl.ACL_HBM_MEM_HUGE, (0, acl.ACL_MEM_LOCATION_TYPE_DEVICE))"


class Peer:
    """Another process. It runs code that may use the harness and `program`, and returns the variable `answer`."""

    def __init__(self):
        path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", SERVER], env=os.environ | {"PYTHONPATH": path}, **pipes)

    def __call__(self, code):
        pickle.dump(code, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


@pytest.fixture
def peer():
    with (started := Peer()).process as process:
        yield started
        if process.poll() is None:
            pickle.dump("", process.stdin)
    assert process.returncode <= 0


def upload(address, values):
    ok(acl.aclrtMemcpy(address, values.nbytes, values, values.nbytes, H2D))


def ipc_event(program):
    return program.event(acl.aclrtCreateEventExWithFlag, acl.ACL_EVENT_IPC)


def test_each_process_sees_what_the_other_writes(program, peer):
    values = np.arange(SIZE // 4, dtype=np.float32) + 0.25
    upload(address := program.allocate(SIZE), values)
    key = ok(acl.aclrtIpcMemGetExportKey(address + 512, 1024, 65, TO_ALL))
    seen = peer(f"""
there = ok(acl.aclrtIpcMemImportByKey({key!r}, 0))
answer = program.download(there, 256, np.float32)
program.run("InplaceFrac", Tensor(program, answer, there, [256], [1], 0))
assert ok(acl.aclrtIpcMemImportByKey({key!r}, 0)) == there
ok(acl.aclrtIpcMemClose({key!r}))
""")
    assert seen.tolist() == values[128:384].tolist()
    values[128:384] = 0.25
    assert program.download(address, values.size, np.float32).tolist() == values.tolist()
    upload(address + 512, np.float32([7]))
    assert peer("answer = program.download(there, 1, np.float32)") == [7]
    peer(f"""
ok(acl.aclrtIpcMemClose({key!r}))
refused(acl.aclrtIpcMemClose({key!r}), 107000, "exported or imported")
refused(acl.aclrtMemcpy(np.empty(4), 4, there, 4, D2H), 107000, "live allocation")
""")
    ok(acl.aclrtIpcMemClose(key))
    peer(f"refused(acl.aclrtIpcMemImportByKey({key!r}, 0), 107000, 'has not closed or freed')")


def test_only_listed_processes_import(program, peer):
    key = ok(acl.aclrtIpcMemGetExportKey(program.allocate(SIZE), SIZE, 65, 0))
    peer(f"refused(acl.aclrtIpcMemImportByKey({key!r}, 0), 107000, 'aclrtIpcMemSetImportPid')")
    peer(f"refused(acl.aclrtIpcMemSetImportPid({key!r}, [os.getpid()]), 107000, 'only it can say')")
    ok(acl.aclrtIpcMemSetImportPid(key, [peer("answer = ok(acl.aclrtDeviceGetBareTgid())")]))
    peer(f"ok(acl.aclrtIpcMemImportByKey({key!r}, 0))")


def test_memory_that_was_exported_is_not_handed_out_again(program, peer):
    upload(address := ok(acl.aclrtMalloc(SIZE, 0)), np.float32([1]))
    key = ok(acl.aclrtIpcMemGetExportKey(address, SIZE, 65, TO_ALL))
    peer(f"there = ok(acl.aclrtIpcMemImportByKey({key!r}, 0))")
    ok(acl.aclrtFree(address))
    upload(program.allocate(SIZE), np.float32([2]))
    assert peer("answer = program.download(there, 1, np.float32)") == [1]
    peer(f"refused(acl.aclrtIpcMemImportByKey({key!r}, 0), 107000, 'has not closed or freed')")


def test_refusals(program):
    address, host = program.allocate(SIZE), program.pinned(np.zeros(8))
    refused(acl.aclrtIpcMemGetExportKey(host.ctypes.data, 8, 65, 0), 107000, "devPtr", "aclrtMalloc")
    refused(acl.aclrtIpcMemGetExportKey(address + 64, SIZE, 65, 0), 107000, f"size is {SIZE}")
    refused(acl.aclrtIpcMemGetExportKey(address, SIZE, 64, 0), 100000, "len is 64")
    refused(acl.aclrtIpcMemGetExportKey(address, SIZE, 65, 2), 100000, "flags is 0x2")
    key = ok(acl.aclrtIpcMemGetExportKey(address, SIZE, 65, TO_ALL))
    refused(acl.aclrtIpcMemImportByKey(key, 0), 107000, "this process exported")
    event = ipc_event(program)
    of_event = ok(acl.aclrtIpcGetEventHandle(event)).reserved.decode()
    for wrong in ("nonsense", key[:-6] + "000000", of_event):
        refused(acl.aclrtIpcMemImportByKey(wrong, 0), 107000, wrong)
    refused(acl.aclrtIpcOpenEventHandle(bytes(64)), 107000, "aclrtIpcGetEventHandle")
    refused(acl.aclrtIpcGetEventHandle(program.event()), 107000, "ACL_EVENT_IPC")
    refused(acl.aclrtCreateEventExWithFlag(acl.ACL_EVENT_IPC | acl.ACL_EVENT_SYNC), 207000, "alone")
    refused(acl.aclrtResetEvent(event, program.stream), 207000)
    with program.capture():
        refused(acl.aclrtRecordEvent(event, program.stream), 207000, "capturing")


@pytest.mark.backend("cpu")
def test_a_small_allocation_shares_no_page_with_others(program):
    pages = [program.allocate(8) // mmap.PAGESIZE for _ in range(20)]
    assert len(set(pages)) == 20


@pytest.mark.backend("cpu")
@pytest.mark.aclnn_unchecked
def test_an_export_loses_no_write_of_another_thread(program):
    """Kernels add to the start of the memory while its 64 MiB move to shared pages."""
    count, is_over, calls = 1 << 16, threading.Event(), []
    for _ in range(3):
        upload(address := program.allocate(64 << 20), zeros := np.zeros(count, np.float32))
        total = Tensor(program, zeros, address, [count], [1], 0)

        def add(total=total):
            ok(acl.aclrtSetCurrentContext(program.context))
            while not is_over.is_set():
                calls.append(program.queue("InplaceAdds", total, np.float32(1), np.float32(1)))

        (thread := threading.Thread(target=add)).start()
        while len(calls) < 20:
            assert thread.is_alive()
        ok(acl.aclrtIpcMemGetExportKey(address, 64 << 20, 65, TO_ALL))
        is_over.set()
        thread.join(PATIENCE)
        program.wait()
        assert set(program.download(address, count, np.float32)) == {len(calls)}
        is_over.clear()
        calls.clear()


@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_physical_memory(program, peer, is_mapped_first):
    physical = ok(acl.aclrtMallocPhysical(SIZE, eval(PROPERTIES), 0))
    address = ok(acl.aclrtReserveMemAddress(SIZE, 0, None, 0))
    ok(acl.aclrtMapMem(address, SIZE, 0, physical, 0))
    device = acl.ACL_MEM_LOCATION_TYPE_DEVICE
    ok(acl.aclrtMemSetAccess(address, SIZE, np.uint32([acl.ACL_RT_MEM_ACCESS_FLAGS_READWRITE, 0, device, 0, 0, 0]), 1))
    refused(acl.aclrtMemSetAccess(address, SIZE, np.uint32([1, 0, device, 0, 0, 0]), 1), 207000, "desc[0] has flags 1")
    upload(address, np.float32([1, 2]))
    if not is_mapped_first:
        ok(acl.aclrtUnmapMem(address))
    shared = ok(acl.aclrtMemExportToShareableHandle(physical, 0, 0))
    refused(acl.aclrtMemExportToShareableHandle(physical, 0, 0), 107000, "once")
    peer(f"refused(acl.aclrtMemImportFromShareableHandle({shared}, 0), 107000, 'SetPidToShareableHandle')")
    ok(acl.aclrtMemSetPidToShareableHandle(shared, [peer.process.pid]))
    seen = peer(f"""
physical = ok(acl.aclrtMemImportFromShareableHandle({shared}, 0))
ok(acl.aclrtMapMem(there := ok(acl.aclrtReserveMemAddress({SIZE}, 0, None, 0)), {SIZE}, 0, physical, 0))
answer = program.download(there, 2, np.float32)
ok(acl.aclrtMemcpy(there, 4, np.float32([5]), 4, H2D))
ok(acl.aclrtUnmapMem(there)), ok(acl.aclrtFreePhysical(physical)), ok(acl.aclrtReleaseMemAddress(there))
""")
    if not is_mapped_first:
        ok(acl.aclrtMapMem(address, SIZE, 0, physical, 0))
    assert (seen.tolist(), program.download(address, 2, np.float32).tolist()) == ([1, 2], [5, 2])
    ok(acl.aclrtUnmapMem(address)), ok(acl.aclrtFreePhysical(physical)), ok(acl.aclrtReleaseMemAddress(address))
    peer(f"refused(acl.aclrtMemImportFromShareableHandle({shared}, 0), 107000, 'has not closed or freed')")


@pytest.mark.parametrize("is_recorded_first", [True, False])
def test_an_event_orders_the_streams_of_two_processes(program, peer, is_recorded_first):
    upload(address := program.allocate(SIZE), np.uint8([0]))
    key, event = ok(acl.aclrtIpcMemGetExportKey(address, SIZE, 65, TO_ALL)), ipc_event(program)
    if not is_recorded_first:
        ok(acl.aclrtIpcGetEventHandle(event))
    gate = program.gate()
    ok(acl.aclrtMemsetAsync(address, 1, 9, 1, program.stream))
    ok(acl.aclrtRecordEvent(event, program.stream))
    peer(f"""
event = ok(acl.aclrtIpcOpenEventHandle({bytes(ok(acl.aclrtIpcGetEventHandle(event)))}))
there, seen = ok(acl.aclrtIpcMemImportByKey({key!r}, 0)), program.pinned(np.uint8([0]))
ok(acl.aclrtStreamWaitEvent(program.stream, event))
ok(acl.aclrtMemcpyAsync(seen, 1, there, 1, D2H, program.stream))
assert not ok(acl.aclrtQueryEventStatus(event))
refused(acl.aclrtSynchronizeEventWithTimeout(event, 20), 507047)
""")
    gate.open()
    ok(acl.aclrtSynchronizeEvent(event))
    assert peer("assert ok(acl.aclrtQueryEventStatus(event)); program.wait(); answer = seen.tolist()") == [9]

    peer("""
gate = program.gate()
ok(acl.aclrtMemsetAsync(there, 1, 4, 1, program.stream))
ok(acl.aclrtRecordEvent(event, program.stream))
""")
    seen = program.pinned(np.uint8([0]))
    ok(acl.aclrtStreamWaitEvent(program.stream, event))
    ok(acl.aclrtMemcpyAsync(seen, 1, address, 1, D2H, program.stream))
    assert not ok(acl.aclrtQueryEventStatus(event))
    peer("gate.open()")
    program.wait()
    assert seen.tolist() == [4]


def test_a_wait_for_a_process_that_dies_fails(program, peer):
    handle = peer("""
event = program.event(acl.aclrtCreateEventExWithFlag, acl.ACL_EVENT_IPC)
answer = bytes(ok(acl.aclrtIpcGetEventHandle(event)))
program.gate()
ok(acl.aclrtRecordEvent(event, program.stream))
""")
    ok(acl.aclrtStreamWaitEvent(program.stream, event := program.event(acl.aclrtIpcOpenEventHandle, handle)))
    peer.process.kill()
    refused(acl.aclrtSynchronizeStreamWithTimeout(program.stream, 1000 * PATIENCE), 107023, "ended")
    refused(acl.aclrtSynchronizeEvent(event), 107023, "ended")
    peer.process.wait()


def test_thousands_of_events_take_no_descriptors_and_leave_no_mappings(program):
    def counts():
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("SYSV")

    descriptors, mappings = counts()
    events = [ok(acl.aclrtCreateEventExWithFlag(acl.ACL_EVENT_IPC)) for _ in range(3000)]
    assert len({bytes(ok(acl.aclrtIpcGetEventHandle(event))) for event in events}) == 3000
    assert counts()[0] <= descriptors
    for event in events:
        ok(acl.aclrtDestroyEvent(event))
    assert counts()[1] <= mappings + 1
