"""The NCCL engine: against stand-ins, and on two cards if there are any."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_python

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
IS_SIMULATED = "SIMGPU" in os.environ
PRELUDE = f"""
        sys.path.append({str(HERE)!r})
        import disagreements, scenarios
        from ranks import Rank, on_ranks, on_threads
        everything = lambda r: [scenario(r) for scenario in scenarios.ALL]
"""


@pytest.mark.backend("cuda")
@pytest.mark.two_devices
@pytest.mark.skipif(IS_SIMULATED, reason="needs cards")
def test_on_real_cards():
    assert "Gloo" not in run_python(PRELUDE + "        on_ranks(2, everything)").stderr, "install nvidia-nccl-cu12"


@pytest.mark.backend("cuda")
@pytest.mark.two_devices
@pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")
def test_against_a_stand_in():
    code = """
        import time, cupy, simulated_nccl as nccl
        cupy.cuda.nccl = nccl
        for _ in range(2):
            on_ranks(2, scenarios.a_ring, device=0)
        assert not nccl.calls
        on_ranks(2, everything)
        assert nccl.calls["posts"] and os.environ["NCCL_SOCKET_IFNAME"] == "=lo"
        assert (nccl.calls["destroys"], nccl.calls["aborts"]) == (2 * nccl.calls["ids"], 0)

        for case, calls in disagreements.CASES.items():
            posts = nccl.calls["posts"]
            if len(calls) == 2:
                on_ranks(2, disagreements.scenario(case))
            assert nccl.calls["posts"] == posts or "batch" in case

        def one_is_stuck(rank):
            "Rank 1 agrees, but its launch never comes; rank 0 runs out of time first, and tells it."
            with Rank(rank, 2) as r:
                r.join(root, hcclExecTimeOut=60 if rank else 1)
                r.add_up()
                status, message = r.failure()
                assert status == acl.HCCL_E_TIMEOUT and "rank 0 waited" in message
        nccl.calls.clear()
        nccl.NcclCommunicator.allReduce = lambda self, *_: self._take(self._rank)
        root, start = ok(acl.HcclGetRootInfo()), time.monotonic()
        on_threads(2, one_is_stuck)
        assert time.monotonic() - start < 30 and nccl.calls["aborts"] == 2

        def nccl_cannot_connect(rank):
            with Rank(rank, 2):
                refused(acl.HcclCommInitRootInfo(2, root, rank), acl.HCCL_E_TIMEOUT, "NCCL did not connect", "2 s")
        os.environ["HCCL_CONNECT_TIMEOUT"], root = "2", ok(acl.HcclGetRootInfo())
        nccl.is_reachable.clear()
        on_threads(2, nccl_cannot_connect)
        nccl.is_reachable.set()
        while nccl.calls["aborts"] < 4:  # of what came too late
            assert time.monotonic() - start < PATIENCE
            time.sleep(0.01)
    """
    notice = "aclnn-gpu: ranks share a card, so collectives go through Gloo and host memory\n"
    assert run_python(PRELUDE + code).stderr == notice


@pytest.mark.skipif("cupy_backends" not in sys.modules, reason="needs the real CuPy")
def test_what_cupy_hands_to_nccl(tmp_path):
    library = tmp_path / "libnccl.so.2"
    build = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", HERE.parent / "c/nccl.c", "-o", library]
    subprocess.run(build, check=True)
    code = f"""
        from types import SimpleNamespace as Fake
        ctypes.CDLL({str(library)!r})
        from aclnn_gpu.collectives import nccl
        from aclnn_gpu.collectives.engine import DeviceBuffer, HcclDataType, HcclReduceOp as Op, Message

        device = Fake(selection=Fake(call=lambda function, *arguments: function(*arguments)))
        queue = Fake(handle=9, record=lambda: Fake(is_reached=lambda: True))
        spare, meeting = Fake(close=lambda: None), Fake(size=2, seconds_left=0, overdue=TimeoutError)
        try:
            nccl.connect(bytes(128), 1, device, meeting)  # which nobody else has, so the library waits
        except TimeoutError:
            print("gave up", flush=True)
        meeting.seconds_left = 60
        engine = nccl.NcclEngine(nccl.connect(nccl.new_id(device, 0), 1, device, meeting), device, 60, spare, bool)
        whole, part = (DeviceBuffer("", at, n, HcclDataType.HCCL_DATA_TYPE_BFP16) for at, n in ((100, 6), (200, 3)))
        engine.all_reduce(queue, whole, part, Op.HCCL_REDUCE_MIN)
        engine.reduce(queue, whole, part, Op.HCCL_REDUCE_MAX, 1)
        engine.reduce_scatter(queue, whole, part, Op.HCCL_REDUCE_SUM)
        engine.broadcast(queue, part, 0)
        engine.all_gather(queue, part, whole)
        engine.exchange(queue, [Message(0, whole)], [Message(0, part)], lambda: None)
        engine.close()
    """
    assert run_python(code).stdout.splitlines() == [
        "gave up",
        "ncclCommInitRankConfig ranks 2 id 7 rank 1",
        "ncclAllReduce 100 to 200 count 6 type 9 op 3 on 9",
        "ncclReduce 100 to 200 count 6 type 9 op 2 root 1 on 9",
        "ncclReduceScatter 100 to 200 count 3 type 9 op 0 on 9",
        "ncclBroadcast 200 to 200 count 6 type 1 root 0 on 9",
        "ncclAllGather 200 to 100 count 6 type 1 on 9",
        "ncclGroupStart",
        "ncclSend 100 count 12 type 1 peer 0 on 9",
        "ncclRecv 200 count 6 type 1 peer 0 on 9",
        "ncclGroupEnd",
        "ncclCommDestroy",
    ]
