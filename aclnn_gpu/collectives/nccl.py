"""NCCL, through CuPy's bindings. It has run only against stand-ins: `make gpu-check` runs it on two cards."""

import contextlib
import os
import queue as queues
import warnings
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from ..backends.cuda.driver import runtime
from ..core.hccl import HcclDataType, HcclReduceOp
from ..core.status import AclError, HcclResult
from ..core.threads import NAP_SECONDS, Outcome, start_thread
from ..runtime.waiting import poll
from . import environment
from .background import start_background_job
from .engine import DeviceBuffer, Engine, Message, short
from .meetings import Meeting

with warnings.catch_warnings(action="ignore"):  # that it is not installed, which we say ourselves
    from cupy.cuda import nccl

if not nccl.available:
    raise ImportError("NCCL is not installed")

_DTYPES = {"INT8": nccl.NCCL_INT8, "INT32": nccl.NCCL_INT32, "INT64": nccl.NCCL_INT64}
_DTYPES |= {"FP16": nccl.NCCL_FLOAT16, "BFP16": nccl.NCCL_BFLOAT16, "FP32": nccl.NCCL_FLOAT32}
_OPS = {"SUM": nccl.NCCL_SUM, "PROD": nccl.NCCL_PROD, "MAX": nccl.NCCL_MAX, "MIN": nccl.NCCL_MIN}
_BYTES = nccl.NCCL_UINT8
_LACKING = HcclDataType.HCCL_DATA_TYPE_INT16
_ID_BYTES = 128
_SECONDS_PER_INQUIRY = 0.5


def card_of(device: Any) -> str:
    """A name for the device's card, which is the same in every process that uses it, and is no other card's."""
    uuid = device.selection.call(runtime.getDeviceProperties, device.ordinal)["uuid"]
    return f"{uuid.hex()} {device.selection.call(runtime.deviceGetPCIBusId, device.ordinal)}"


def choose_interface(host: str) -> None:
    """Tells NCCL which network interface to use. Left to itself, it never takes loopback if there is another."""
    if interface := environment.interface_of(host):
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")


def new_id(device: Any, rank: int) -> bytes:
    """An NCCL id on rank 0, and zeros elsewhere.

    Each id comes with a thread that listens until all ranks have used it.
    """
    return bytes(_ID_BYTES if rank else device.selection.call(nccl.get_unique_id))


def connect(identity: bytes, rank: int, device: Any, meeting: Meeting) -> Any:
    """NCCL would wait for ever for a rank that it cannot reach, so that is left to a thread of its own."""
    outcome = Outcome(lambda: device.selection.call(nccl.NcclCommunicator, meeting.size, identity, rank))
    choices = queues.SimpleQueue[bool]()

    def create() -> None:
        outcome.produce()
        if not choices.get():
            with contextlib.suppress(Exception):  # nobody is left to hear of it
                device.selection.call(outcome.result().abort)

    if not start_thread(create):
        raise AclError(HcclResult.HCCL_E_UNAVAIL, "no thread can be started for NCCL")
    while not (has_arrived := outcome.arrives_within(NAP_SECONDS)) and meeting.seconds_left > 0:
        pass
    choices.put(has_arrived)
    if not has_arrived:
        raise meeting.overdue("the ranks met, but NCCL did not connect them")
    return outcome.result()


class NcclEngine:
    """What NCCL lacks goes to `spare`: barriers, and arithmetic in 16-bit integers.

    Within a machine NCCL does not notice that a peer has given up, so a wait keeps asking `has_a_peer_failed`.
    """

    def __init__(
        self, communicator: Any, device: Any, seconds: float, spare: Engine, has_a_peer_failed: Callable[[], object]
    ) -> None:
        self._call, self._seconds, self._spare, self._is_aborted = device.selection.call, seconds, spare, False
        self._communicator, self._has_a_peer_failed = communicator, has_a_peer_failed

    def all_reduce(self, queue: Any, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None:
        if source.dtype is _LACKING:
            return self._spare.all_reduce(queue, source, target, op)
        arguments = (source.address, target.address, source.length, *_arithmetic(source, op))
        self._run(queue, self._communicator.allReduce, *arguments)

    def reduce(
        self, queue: Any, source: DeviceBuffer, target: DeviceBuffer | None, op: HcclReduceOp, root: int
    ) -> None:
        if source.dtype is _LACKING:
            return self._spare.reduce(queue, source, target, op, root)
        arguments = (source.address, (target or source).address, source.length, *_arithmetic(source, op), root)
        self._run(queue, self._communicator.reduce, *arguments)

    def reduce_scatter(self, queue: Any, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None:
        if source.dtype is _LACKING:
            return self._spare.reduce_scatter(queue, source, target, op)
        arguments = (source.address, target.address, target.length, *_arithmetic(source, op))
        self._run(queue, self._communicator.reduceScatter, *arguments)

    def broadcast(self, queue: Any, buffer: DeviceBuffer, root: int) -> None:
        self._run(queue, self._communicator.broadcast, buffer.address, buffer.address, buffer.size, _BYTES, root)

    def all_gather(self, queue: Any, source: DeviceBuffer, target: DeviceBuffer) -> None:
        self._run(queue, self._communicator.allGather, source.address, target.address, source.size, _BYTES)

    def exchange(
        self, queue: Any, sends: Sequence[Message], receives: Sequence[Message], meanwhile: Callable[[], None]
    ) -> None:
        def group(stream: int) -> None:
            nccl.groupStart()
            try:
                for post, messages in ((self._communicator.send, sends), (self._communicator.recv, receives)):
                    for peer, buffer in messages:
                        post(buffer.address, buffer.size, _BYTES, peer, stream)
            finally:
                nccl.groupEnd()

        self._run(queue, group, meanwhile=meanwhile)

    def barrier(self, queue: Any) -> None:
        self._spare.barrier(queue)

    def abort(self) -> None:
        self._is_aborted = True
        self._spare.abort()

    def close(self) -> None:
        """A send is done when NCCL has the data. `destroy` waits until they have left, and `abort` would drop them."""
        try:
            self._spare.close()
        finally:
            self._call(self._communicator.abort if self._is_aborted else self._communicator.destroy)

    def _run(
        self, queue: Any, function: Callable[..., None], *arguments: int, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """The launch is on a thread of its own, as NCCL connects to a peer on first use and waits there for ever."""
        start = asked = monotonic()

        def launch() -> Any:
            self._call(function, *arguments, queue.handle)
            return queue.record()

        def is_in_order() -> bool:
            nonlocal asked
            self._communicator.check_async_error()
            if (now := monotonic()) - asked > _SECONDS_PER_INQUIRY:
                asked = now
                if self._has_a_peer_failed():
                    raise RuntimeError("a peer has failed")
            if self._is_aborted or now - start > self._seconds:
                raise RuntimeError("NCCL did not finish")
            return True

        try:
            start_background_job((outcome := Outcome(launch)).produce)
            meanwhile()
            while not outcome.arrives_within(NAP_SECONDS):
                is_in_order()
            fence = outcome.result()
            poll(lambda: is_in_order() and fence.is_reached())
        except Exception:
            self._call(self._communicator.abort)  # or its kernel would hold the stream
            raise


def _arithmetic(buffer: DeviceBuffer, op: HcclReduceOp) -> tuple[int, int]:
    return _DTYPES[short(buffer.dtype)], _OPS[short(op)]
