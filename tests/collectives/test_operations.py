"""Collectives between threads."""

import json
import socket
import sys
import threading
import time
from pathlib import Path

import disagreements
import numpy as np
import pytest
import scenarios
from harness import SOAK, ok, refused
from ranks import FP32, PROD, SUM, Rank, config, items, on_ranks, on_threads, u64

from aclnn_gpu import acl
from aclnn_gpu.collectives.gloo import GlooEngine

pytest.importorskip("torch", reason="every communicator needs its Gloo")

PARA, PTR = acl.HCCL_E_PARA, acl.HCCL_E_PTR


@pytest.mark.soak
@pytest.mark.parametrize("size", [1, 2, 3, 4] if SOAK else [1, 3])
@pytest.mark.parametrize("scenario", scenarios.ALL, ids=lambda scenario: scenario.__name__)
def test_scenario(scenario, size):
    on_ranks(size, scenario)


def test_the_scenarios_pass_the_checker(findings):
    on_ranks(2, lambda r: [scenario(r) for scenario in scenarios.ALL[1:]])
    assert findings.take() == []


def test_a_call_does_not_wait_for_the_others():
    has_returned = threading.Event()

    def scenario(r):
        if r.rank:
            assert has_returned.wait(60)
        data, event = r.add_up(), r.event()
        ok(acl.aclrtRecordEvent(event, r.stream))
        if not r.rank:
            assert ok(acl.aclrtQueryEventStatus(event)) == acl.ACL_EVENT_RECORDED_STATUS_NOT_READY
            has_returned.set()
        ok(acl.aclrtSynchronizeEvent(event))
        return r.download(data, 4, np.float32).tolist()

    assert on_ranks(2, scenario) == [[2] * 4] * 2


def test_the_limit_on_joining_is_not_that_of_operations(monkeypatch):
    """Rank 1 is slow to call, and then slow again once the ranks have agreed, as it is behind a busy GPU."""
    monkeypatch.setenv("HCCL_CONNECT_TIMEOUT", "1")
    all_reduce = GlooEngine.all_reduce
    monkeypatch.setattr(GlooEngine, "all_reduce", lambda e, *rest: (time.sleep(1.2 * e._rank), all_reduce(e, *rest)))
    assert on_ranks(2, lambda r: time.sleep(1.2 * r.rank) or r.down(r.add_up(), 1)) == [[2], [2]]


def test_operations_on_two_streams_keep_the_order_of_their_calls():
    def scenario(r):
        other, first, second = r.new_stream(), r.up([1]), r.up([10])
        gate = r.gate(other if r.rank else r.stream)
        r.do("AllReduce", first, first, 1, FP32, SUM)
        r.do("AllReduce", second, second, 1, FP32, SUM, stream=other)
        time.sleep(0.05)
        gate.open()
        r.wait(other)
        return r.down(first, 1) + r.down(second, 1)

    assert on_ranks(2, scenario) == [[2, 20]] * 2


@pytest.mark.two_devices
def test_one_thread_drives_all_devices():
    comms = u64([0, 0])
    ok(acl.HcclCommInitAll(2, np.array([1, 0], np.int32), comms))
    with Rank(0, 2, device=1) as first:
        data = first.adopt(int(comms[0])).add_up()
        with Rank(1, 2, device=0) as second:
            refused(acl.HcclBarrier(first.comm, second.stream), PARA, "it must be on device 1")
            assert second.down(second.adopt(int(comms[1])).add_up(), 4) == [2] * 4
        ok(acl.aclrtSetCurrentContext(first.context))
        assert first.down(data, 4) == [2] * 4


def test_subgroups():
    def scenario(r):
        assert (ok(acl.HcclGetRankId(r.comm)), ok(acl.HcclGetRankSize(r.comm))) == (r.rank, 3)
        assert ok(acl.HcclGetCommName(r.comm)) == "world"
        if r.rank == 0:
            return None
        world, members, data = r.comm, np.array([2, 1], np.uint32), r.up([r.rank, 0])
        refused(acl.HcclCreateSubCommConfig(world, 2, members, 7, r.rank - 1, config()), PARA, "subCommRankId")
        for _ in range(2):
            r.adopt(ok(acl.HcclCreateSubCommConfig(world, 2, members, 7, 2 - r.rank, config())))
        r.do("AllGather", r.up([r.rank]), data, 1, FP32)
        return r.down(data, 2)

    assert on_ranks(3, scenario, hcclCommName=b"world") == [None, [2, 1], [2, 1]]


def table(*servers, status="completed"):
    listed = [{"server_id": "node", "device": [{"rank_id": rank} for rank in ranks]} for ranks in servers]
    return json.dumps({"status": status, "version": "1.0", "server_list": listed})


def test_a_rank_table(tmp_path, monkeypatch):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HCCL_IF_BASE_PORT", str(spare.getsockname()[1]))
        (path := tmp_path / "ranks.json").write_text(table(["1"], ["0"]) + "\r\n", "utf-8-sig")
        with Rank(0, 2):
            refused(acl.HcclCommInitClusterInfo(path, 0), acl.HCCL_E_TCP_CONNECT, "HCCL_IF_BASE_PORT")

    def run(number):
        time.sleep(0.1 * (number == 0))
        with Rank(number, 2) as r:
            for _ in range(2):
                r.adopt(ok(acl.HcclCommInitClusterInfo(path, number)))
            return r.down(r.add_up(), 1)

    assert on_threads(2, run) == [[2], [2]]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (None, "cannot be read"),
        ("[]", "a JSON object"),
        ('{\n"status": "completed",\n "a" 1}', "not valid JSON at line 3, column 6"),
        ('\ufeff{\r\n"status": "compl', "not valid JSON at line 2, column 11"),
        ('{\n"server_id": "caf\udce9"}', "line 2 is not valid UTF-8"),
        ("[" * 10**5, "nested too deeply"),
        (table(["0"], status="initializing"), "'completed'"),
        (table(), "server_list must be"),
        (table([]), "device must be"),
        (table(["0", "0"]), "rank_id 1"),
        (table(["0", [1]]), "rank_id 1"),
        (table(["0"]), "rank is 1; it must be below 1"),
    ],
    ids=range(12),
)
def test_a_malformed_rank_table(program, tmp_path, text, phrase):
    if text:
        (tmp_path / "ranks.json").write_bytes(text.encode(errors="surrogateescape"))
    refused(acl.HcclCommInitClusterInfo(tmp_path / "ranks.json", 1), PARA, "ranks.json", phrase)


def test_bad_arguments_to_join(program, monkeypatch):
    root = bytes(ok(acl.HcclGetRootInfo()))
    for garbage in (bytes(4108), np.random.default_rng(0).bytes(4108), root.replace(b'", ', b'",1', 1)):
        refused(acl.HcclCommInitRootInfo(2, garbage, 0), PARA, "damaged or not ours")
    refused(acl.HcclCommInitRootInfo(2, root[:100], 0), PARA, "rootInfo has 100 bytes")
    refused(acl.HcclCommInitRootInfo(2, 0x1234_5000, 0), PARA, "rootInfo covers")
    refused(acl.HcclCommInitRootInfo(2, None, 0), PTR, "rootInfo is NULL")
    refused(acl.HcclCommInitRootInfo(2, root, 2), PARA, "rank is 2")
    refused(acl.HcclCommInitRootInfo(2**32 - 1, root, 0), PARA, "nRanks is")
    refused(acl.HcclCommInitRootInfoConfig(1, root, 0, bytes(4096)), PARA, "HcclCommConfigInit")
    refused(acl.HcclCommInitAll(1, np.int32([99]), u64([0])), PARA, "devices[0] is 99")
    refused(acl.HcclCommInitAll(1, np.int32([0]), bytes(8)), PARA, "comms is read-only")
    refused(acl.HcclGroupEnd(), PARA, "no open group")
    assert on_threads(1, lambda _: acl.HcclCommInitRootInfo(1, root, 0)) == [(0, acl.HCCL_E_RUNTIME)]
    for name, value in [("HCCL_EXEC_TIMEOUT", "soon"), ("HCCL_CONNECT_TIMEOUT", "-1"), ("HCCL_IF_IP", "a name")]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            refused(acl.HcclCommInitRootInfo(1, root, 0), PARA, f"{name} is {value!r}")
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another machine")
        refused(acl.HcclCommInitRootInfo(2, root, 1), PARA, "listens on loopback only", "HCCL_IF_IP")
    ok(acl.HcclCommDestroy(comm := ok(acl.HcclCommInitRootInfo(1, root, 0))))
    refused(acl.HcclCommDestroy(comm), PARA, "destroyed")
    refused(acl.HcclCommInitRootInfo(1, root, 0), PARA, "root info serves only once")


def test_choosing_the_address(monkeypatch):
    for name, value, host in [("HCCL_SOCKET_IFNAME", "=lo", b"127.0.0.1"), ("HCCL_IF_IP", "127.0.0.2", b"127.0.0.2")]:
        monkeypatch.setenv(name, value)
        assert host in bytes(ok(acl.HcclGetRootInfo()))
        assert on_ranks(2, lambda r: r.down(r.add_up(), 1)) == [[2], [2]]
    monkeypatch.delenv("HCCL_IF_IP")
    monkeypatch.setenv("HCCL_SOCKET_IFNAME", "=no such interface")
    refused(acl.HcclGetRootInfo(), PARA, "a rule that chooses one of lo")


def test_bad_arguments_to_operations():
    def scenario(r):
        x, y, two = r.up([0] * 8), r.up([0] * 8), u64([1, 1])
        for status, phrase, *call in [
            (PTR, "sendBuf is NULL", "AllReduce", None, x, 1, FP32, SUM),
            (PARA, "recvBuf covers", "AllGather", x, y, 16, FP32),
            (PARA, "sendBuf covers", "AllReduce", x, y, 2**64 - 1, FP32, SUM),
            (PARA, "in host memory", "Broadcast", r.pinned(np.zeros(4)).ctypes.data, 1, FP32, 0),
            (PARA, "aligned", "Broadcast", x + 2, 1, FP32, 0),
            (PARA, "dataType is 13", "Broadcast", x, 1, 13, 0),
            (PARA, "op is 255", "AllReduce", x, y, 1, FP32, 255),
            (PARA, "root is 2", "Reduce", x, y, 1, FP32, SUM, 2),
            (acl.HCCL_E_NOT_SUPPORT, "FP64", "AllReduce", x, y, 1, acl.HCCL_DATA_TYPE_FP64, SUM),
            (acl.HCCL_E_NOT_SUPPORT, "PROD takes", "AllReduce", x, y, 1, acl.HCCL_DATA_TYPE_BFP16, PROD),
            (PARA, "another rank", "Send", x, 1, FP32, r.rank),
            (PARA, "must not overlap", "AlltoAll", x, 1, FP32, x, 1, FP32),
            (PARA, "recvCount is 2", "AlltoAll", x, 1, FP32, y, 2, FP32),
            (PARA, "recvCount is 2", "ReduceScatterV", x, two, two, y, 2, FP32, SUM),
            (PARA, "recvCounts has 8 bytes", "AllGatherV", x, 1, y, two[:1], two, FP32),
            (PARA, "recvBuf covers", "AllGatherV", x, 1, y, two, u64([0, 2**63]), FP32),
            (PARA, "sends itself", "AllGatherV", x, 2, y, two, two, FP32),
            (PARA, "sendRecvType is 2", "BatchSendRecv", *items((2, x, 1, FP32, 0))),
            (PARA, "itemNum is 0", "BatchSendRecv", None, 0),
        ]:
            refused(r.call(*call), status, phrase)
        refused(acl.HcclBarrier(None, r.stream), PTR, "comm is NULL")
        refused(acl.HcclBarrier(r.comm, r.comm), PARA, "must be a live Stream")
        return r.down(r.add_up(), 1)

    assert on_ranks(2, scenario) == [[2], [2]]


@pytest.mark.aclnn_unchecked
def test_the_checker_sees_reads_and_writes(findings):
    def scenario(r):
        data = r.add_up()
        ok(acl.aclrtMemsetAsync(data, 4, 0, 4, r.new_stream()))
        r.do("Broadcast", r.allocate(4), 1, FP32, 0)
        ok(acl.aclrtSynchronizeDevice())

    on_ranks(1, scenario)
    found = {(record["kind"], record["operations"][0]["name"]) for record in findings.take()}
    assert found == {("race", "HcclAllReduce"), ("uninitialised", "HcclBroadcast")}


@pytest.mark.aclnn_unchecked
@pytest.mark.parametrize("case", disagreements.CASES)
def test_ranks_that_disagree(case):
    on_ranks(len(disagreements.CASES[case]), disagreements.scenario(case))


@pytest.mark.parametrize("case", ["a part of three", "a message's count"])
def test_the_checker_reports_a_disagreement_once(findings, case):
    on_ranks(len(disagreements.CASES[case]), disagreements.scenario(case))
    (finding,) = findings.take()
    assert finding["kind"] == "ranks-disagree"
    assert all(phrase in finding["detail"] for _, phrase in disagreements.CASES[case])
    assert f", at {Path(__file__).parent}" in finding["detail"]


@pytest.mark.aclnn_unchecked
def test_a_destroyed_stream_fails_the_others():
    def scenario(r):
        if r.rank == 0:
            r.add_up()
            return r.failure()
        stream, event = ok(acl.aclrtCreateStream()), r.event(acl.aclrtCreateEventWithFlag, acl.ACL_EVENT_SYNC)
        ok(acl.aclrtStreamWaitEvent(stream, event))
        r.do("Barrier", stream=stream)
        return ok(acl.aclrtDestroyStreamForce(stream))

    status, message = on_ranks(2, scenario)[0]
    assert status == acl.HCCL_E_REMOTE
    assert "rank 1 dropped HcclBarrier" in message


def test_the_program_sees_no_thread_and_its_mocks_are_not_called(monkeypatch):
    def refuse_our_threads(module, name):
        def stand_in(*arguments, **options):
            if sys._getframe(1).f_globals["__name__"].startswith("aclnn_gpu.collectives"):
                called.append(name)
            return original(*arguments, **options)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, stand_in)

    called, before = [], set(threading.enumerate())
    for name in ("sleep", "monotonic"):
        refuse_our_threads(time, name)
    for name in ("socket", "create_connection", "getaddrinfo"):
        refuse_our_threads(socket, name)

    def scenario(r):
        r.add_up()
        r.wait()
        if r.rank == 0:
            r.do("Barrier")
            assert r.failure()[0] == acl.HCCL_E_REMOTE
        return {thread.name for thread in set(threading.enumerate()) - before}

    assert all(name.startswith("ThreadPoolExecutor") for name in set().union(*on_ranks(2, scenario)))
    assert not called
