"""Start-up, devices and contexts."""

import numpy as np
import pytest
from harness import D2D, Program, ok, on_thread, refused, run_python

from aclnn_gpu import acl


def test_init_and_finalize(tmp_path):
    (tmp_path / "bad.json").write_text("{")
    (tmp_path / "good.json").write_text('{"dump": {}}')
    refused(acl.aclInit(str(tmp_path / "missing.json")), 100003, "missing.json")
    refused(acl.aclInit(str(tmp_path / "bad.json")), 100006, "not JSON")
    for _ in range(2):
        ok(acl.aclInit(str(tmp_path / "good.json")))
        refused(acl.aclInit(None), 100002)
        ok(acl.aclnnInit(None))
        ok(acl.aclnnFinalize())
        ok(acl.aclFinalize())
        refused(acl.aclFinalize(), 100037)


def test_errors_are_per_thread_and_newest_first():
    acl.aclGetRecentErrMsg()
    acl.aclrtFree(None)
    acl.aclrtSetDevice(99)
    assert on_thread(lambda: (acl.aclGetRecentErrMsg(), acl.aclrtPeekAtLastError(0))) == (None, 0)
    assert [line.partition(":")[0] for line in acl.aclGetRecentErrMsg().splitlines()] == [
        "aclrtSetDevice",
        "aclrtFree",
    ]
    assert acl.aclGetRecentErrMsg() is None
    assert [acl.aclrtPeekAtLastError(0), acl.aclrtGetLastError(0), acl.aclrtGetLastError(0)] == [
        107001,
        107001,
        0,
    ]


def test_the_default_context_is_counted_and_shared():
    ok(acl.aclrtSetDevice(0))
    context, stream = ok(acl.aclrtGetCurrentContext()), ok(acl.aclrtCreateStream())
    assert on_thread(lambda: (acl.aclrtSetDevice(0), acl.aclrtGetCurrentContext())) == (0, (context, 0))
    refused(acl.aclrtDestroyContext(context), 107002, "aclrtResetDevice")
    ok(acl.aclrtResetDevice(0))
    ok(acl.aclrtSynchronizeStream(stream))
    ok(acl.aclrtResetDevice(0))
    refused(acl.aclrtGetDevice(), 107002, "destroyed")
    refused(acl.aclrtResetDevice(0), 507007)

    for _ in range(3):
        ok(acl.aclrtSetDevice(0))
    refused(acl.aclrtSynchronizeStream(stream), 107017)
    ok(acl.aclrtResetDeviceForce(0))
    refused(acl.aclrtResetDeviceForce(0), 507007)


def test_reset_waits_for_queued_work():
    ran = []
    ok(acl.aclrtSetDevice(0))
    for k in range(100):
        ok(acl.aclrtLaunchHostFunc(None, ran.append, k))
    ok(acl.aclrtResetDevice(0))
    assert ran == list(range(100))


def test_a_thread_needs_a_context_and_may_use_any(program):
    def without():
        calls = [acl.aclrtCreateStream(), acl.aclrtMalloc(8, 0), acl.aclrtCreateEvent(), acl.aclrtGetDevice()]
        return [result[-1] for result in calls] + [acl.aclrtSynchronizeStream(program.stream)]

    def with_one():
        ok(acl.aclrtSetCurrentContext(program.context))
        program.run("InplaceFrac", tensor)

    tensor = program.tensor(np.float32([1.5]))
    assert on_thread(without) == [107002] * 5
    assert on_thread(lambda: (acl.aclrtGetRunMode(), acl.aclrtGetDeviceCount()[1])) == ((acl.ACL_HOST, 0), 0)
    on_thread(with_one)
    assert tensor.read() == [0.5]


def test_streams_belong_to_their_context(program):
    gate = program.gate()
    with Program() as other:
        refused(acl.aclrtLaunchHostFunc(program.stream, print, None), 107003, hex(other.context))
        refused(acl.aclrtDestroyStream(program.stream), 107003)
        ok(acl.aclrtSynchronizeDevice())
        gate.open()
        ok(acl.aclrtSynchronizeStream(program.stream))
    refused(acl.aclrtGetCurrentContext(), 107002)
    ok(acl.aclrtSetCurrentContext(program.context))


def test_stale_made_up_and_wrong_handles(program):
    stale, event = program.new_stream(), program.event()
    ok(acl.aclrtDestroyStream(stale))
    for handle in (stale, 12345, 2**64 - 1, event):
        refused(acl.aclrtSynchronizeStream(handle), 107017, hex(handle), "Stream")
    for call in (acl.aclrtSetCurrentContext, acl.aclrtDestroyEvent, acl.aclmdlRIDestroy):
        refused(call(program.stream), 107017, "is a Stream")
        refused(call(None), 100000, "NULL")
    refused(acl.aclrtSynchronizeStream("stream"), 100000, "'stream'")
    refused(acl.aclrtMalloc(-1, 0), 100000, "size is -1", "size_t")


@pytest.mark.two_devices
def test_peers(program):
    here = program.tensor(np.float32([1.5, 2.25]))
    with Program(device=1) as other:
        there = other.tensor(np.float32([0, 0]))
        assert ok(acl.aclrtGetDevice()) == 1
        refused(acl.aclrtDeviceCanAccessPeer(1, 1), 100000)
        refused(acl.aclrtDeviceEnablePeerAccess(1, 0), 100000)
        refused(acl.aclrtDeviceEnablePeerAccess(0, 1), 200006)
        refused(acl.aclrtMemcpy(there.address, 8, here.address, 8, D2D), 107000, "aclrtDeviceEnablePeerAccess")
        if not ok(acl.aclrtDeviceCanAccessPeer(1, 0)):
            refused(acl.aclrtDeviceEnablePeerAccess(0, 0), 207000)
            return
        ok(acl.aclrtDeviceEnablePeerAccess(0, 0))
        ok(acl.aclrtMemcpyAsync(there.address, 8, here.address, 8, D2D, other.stream))
        other.wait()
        assert there.read().tolist() == [1.5, 2.25]
        other.run("Frac", here, there)
        assert there.read().tolist() == [0.5, 0.25]
        ok(acl.aclrtDeviceDisablePeerAccess(0))
        _, executor = ok(other.prepare("Frac", here, there))
        refused(acl.aclnnFrac(None, 0, executor, other.stream), 161002, "input is on device 0")


@pytest.mark.parametrize(("visible", "count"), [("1,3", 2), ("2, 3", 1), ("3,1", 1), ("0,9", 1), ("", 0)])
def test_visible_devices(visible, count):
    code = f"assert ok(acl.aclrtGetDeviceCount()) == {count}; refused(acl.aclrtSetDevice({count}), 107001)"
    run_python(code, ACLNN_GPU_BACKEND="cpu", ACLNN_GPU_CPU_DEVICES="4", ASCEND_RT_VISIBLE_DEVICES=visible)


@pytest.mark.parametrize(
    ("variables", "count", "remedy"),
    [
        ({}, 1, "ACLNN_GPU_CPU_DEVICES=2"),
        ({"LOCAL_SIZE": "2"}, 2, "ACLNN_GPU_CPU_DEVICES=3"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "3"}, 3, "ACLNN_GPU_CPU_DEVICES=4"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "4"}, 1, "2 ascending ids in ASCEND_RT_VISIBLE_DEVICES"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "0,1,7", "LOCAL_SIZE": "2"}, 3, "4 ascending ids"),
    ],
)
def test_a_launcher_gets_the_devices_that_it_asks_for(variables, count, remedy):
    code = f"""
        assert ok(acl.aclrtGetDeviceCount()) == {count}
        with Program({count - 1}) as program:
            program.run("InplaceFrac", x := program.tensor(np.float32([1.5])))
            assert x.read() == 0.5
        refused(acl.aclrtSetDevice({count}), 107001, {remedy!r})
    """
    run_python(code, ACLNN_GPU_BACKEND="cpu", ACLNN_GPU_CPU_DEVICES="", **variables)


def test_physical_ids_are_those_that_were_listed():
    code = """
        assert [ok(acl.aclrtGetPhyDevIdByUserDevId(k)) for k in (0, 1)] == [1, 3]
        refused(acl.aclrtGetPhyDevIdByUserDevId(2), 107001, "userDevId is 2")
    """
    run_python(code, ACLNN_GPU_BACKEND="cpu", ACLNN_GPU_CPU_DEVICES="4", ASCEND_RT_VISIBLE_DEVICES="1,3")


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("env/bin/accelerate launch --num_processes 3 train.py --num_processes 5", 3),
        ("site/accelerate/commands/launch.py --num-processes=2 train.py", 2),
        ("train.py --num_processes 3", 1),
    ],
)
def test_accelerates_launcher_counts_as_many_devices_as_it_wants_ranks(line, count):
    code = f"sys.argv = {line.split()}; assert ok(acl.aclrtGetDeviceCount()) == {count}"
    run_python(code, ACLNN_GPU_BACKEND="cpu", ACLNN_GPU_CPU_DEVICES="")


def test_queries(program):
    assert [acl.aclDataTypeSize(t) for t in (acl.ACL_BF16, acl.ACL_STRING, acl.ACL_INT4, 33, 40)] == [
        2,
        0,
        1,
        4,
        8,
    ]
    halves = [acl.aclFloatToFloat16(x) for x in (1.0, -0.0, 1e9, -np.inf, np.nan, 1 + 2**-11, 2**-24)]
    assert halves == [0x3C00, 0x8000, 0x7BFF, 0xFBFF, 0x7BFF, 0x3C00, 1]
    assert [acl.aclFloat16ToFloat(x) for x in (0x7C00, 0x7E00, 0xC100, 1)] == [65536, 98304, -2.5, 2**-24]
    assert (ok(acl.aclsysGetVersionStr("runtime")), ok(acl.aclsysGetVersionNum("runtime"))) == (
        "9.1.0",
        90100000,
    )
    assert [ok(acl.aclGetCannAttribute(a)) for a in ok(acl.aclGetCannAttributeList())] == [1, 1, 0]
    assert [ok(acl.aclrtCheckArchCompatibility(soc)) for soc in ("Ascend910B1", "Ascend310P3")] == [1, 0]
    assert ok(acl.aclrtGetDeviceCapability(0, acl.ACL_FEATURE_SYSTEM_MEMQ_EVENT_CROSS_DEV)) == 0
    assert ok(acl.aclrtGetResInCurrentThread(acl.ACL_RT_DEV_RES_VECTOR_CORE)) >= 1
    assert ok(acl.aclrtGetErrorVerbose(0)).errorType == acl.ACL_RT_NO_ERROR
    buffer = acl.aclCreateDataBuffer(4096, 8)
    assert acl.aclGetDataBufferAddr(buffer) == 4096
    ok(acl.aclDestroyDataBuffer(buffer))
    assert acl.aclGetDataBufferAddr(buffer) is None
