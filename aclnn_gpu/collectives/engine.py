"""All that a communicator asks of the library that moves its data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..backends.interface import Queue, Rows
from ..core.hccl import HcclDataType, HcclReduceOp
from ..runtime.waiting import poll

# By HCCL's names, less their prefix.
_SIZES = {"INT16": 2, "UINT16": 2, "FP16": 2, "BFP16": 2, "INT32": 4, "UINT32": 4, "FP32": 4}
_SIZES |= {"INT64": 8, "UINT64": 8, "FP64": 8, "INT128": 16}


def short(member: HcclDataType | HcclReduceOp) -> str:
    """The short name of a data type or a reduction, as in "FP32" and "SUM"."""
    return member.name.rpartition("_")[2]


ITEMSIZES = {dtype: _SIZES.get(short(dtype), 1) for dtype in HcclDataType if short(dtype) != "RESERVED"}


class DeviceBuffer(NamedTuple):
    """Device memory."""

    name: str
    address: int
    length: int
    dtype: HcclDataType
    owner: object = None  # which keeps it allocated

    @property
    def size(self) -> int:
        return self.length * ITEMSIZES[self.dtype]


class Message(NamedTuple):
    peer: int
    buffer: DeviceBuffer


class Engine(Protocol):
    """What moves data between ranks.

    Each call comes after the work in `queue`, and returns when it is done. No buffer is empty.
    """

    def all_reduce(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None: ...

    def reduce(
        self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer | None, op: HcclReduceOp, root: int
    ) -> None: ...

    def reduce_scatter(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None: ...

    def broadcast(self, queue: Queue, buffer: DeviceBuffer, root: int) -> None: ...

    def all_gather(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer) -> None: ...

    def exchange(
        self, queue: Queue, sends: Sequence[Message], receives: Sequence[Message], meanwhile: Callable[[], None]
    ) -> None:
        """Sends and receives all at once, with other ranks only.

        Once under way it calls `meanwhile`, which may raise.
        """

    def barrier(self, queue: Queue) -> None: ...

    def abort(self) -> None:
        """Makes the call in progress fail, and those of peers that wait for us. Any thread may call this."""

    def close(self) -> None: ...


def copy(queue: Queue, target: int, source: int, size: int) -> None:
    if target != source:
        queue.copy(Rows(target, size, source, size, size, 1))


def finish(queue: Queue) -> None:
    if queue.is_asynchronous:
        poll(queue.record().is_reached)
