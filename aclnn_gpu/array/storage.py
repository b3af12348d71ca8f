"""The memory behind arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.descriptors import TensorType
from ..core.enums import aclFormat
from ..core.finalisers import on_release
from ..core.layout import Layout
from ..runtime import memory
from ..runtime.device import Device, started_devices
from ..runtime.memory import Allocation
from ..runtime.observer import observers
from ..runtime.stream import Stream
from ..runtime.tasks import Work
from .foreign import ForeignStreams, foreign_queues
from .streams import stream_on

_ND = aclFormat.ACL_FORMAT_ND.value

# Freed allocations that another library's queued kernels may still use.
_lent: dict[Allocation, ForeignStreams] = {}


class Usage(memory.Lease):
    """Which streams may have work on a storage. It outlives the storage, to decide who may have the memory next."""

    writer: Stream | None = None
    readers: frozenset[Stream] = frozenset()  # since the last write; each already follows the writer
    foreign_streams: ForeignStreams | None = None

    def end(self, allocation: Allocation) -> None:
        for observer in observers:
            observer.freeing(allocation, is_by_program=False)
        if self.foreign_streams:
            _lent[allocation] = self.foreign_streams
        is_on_one_stream = not self.foreign_streams and self.readers <= {self.writer}
        allocation.pool.free(allocation, self.writer if is_on_one_stream else None)


class Storage:
    """Memory of ours or of another library. With no device, it is a host array that one call borrows."""

    allocation: Allocation | None = None
    owner: object = None
    is_read_only = False
    is_host_visible = False  # so a call must be done with it when it returns
    on_write: Callable[[], None] | None = None
    _token: object = None

    def __init__(self, device: Device | None) -> None:
        self.device, self.usage = device, Usage()

    @classmethod
    def allocate(cls, size: int, device: Device, stream: Stream | None = None) -> "Storage":
        """With a `stream`, the memory may still be in use by work that is queued there."""
        if _lent:
            _reclaim_lent(device)
        storage = cls(device)
        if stream and not stream.capture:
            storage.usage.writer = stream
        storage._token = on_release(memory.expired.setdefault, storage.usage)
        storage.allocation = device.allocate(size, lease=storage.usage)
        return storage

    @property
    def keeper(self) -> object:
        """What queued work must hold. Another library may reuse a buffer the moment that its array is dropped."""
        return self.allocation or self.owner

    def share(self, foreign_streams: ForeignStreams) -> None:
        """From now on another library can reach this memory."""
        assert self.device
        if self.device.native.ordinal is None:
            self.is_host_visible = True
        else:
            self.usage.foreign_streams = foreign_streams
        for observer in observers if self.allocation else ():
            observer.shared(self.allocation)  # type: ignore[arg-type]


class Operand(NamedTuple):
    """A view of a storage. One with no storage is a result that is yet to be allocated."""

    type: TensorType
    address: int
    storage: Storage | None
    host: np.ndarray | None = None  # for a host array; its address is 0 if kernels could not work on it where it is

    @property
    def layout(self) -> Layout:
        return self.type.layout


def type_of(layout: Layout) -> TensorType:
    return TensorType(layout, _ND, 0, True)


def empty_cache() -> None:
    """Gives back all device and pinned memory that is freed. This waits for work that still uses some."""
    memory.end_expired_leases()
    for device in {allocation.pool.device for allocation in list(_lent)}:
        _reclaim_lent(device)
    for device in started_devices():
        device.empty_cache()


def _reclaim_lent(device: Device) -> None:
    if stream_on(device).capture:
        return
    for allocation, foreign_streams in list(_lent.items()):
        home = allocation.pool.device
        stream = stream_on(home)
        others = foreign_queues(home, [foreign_streams])
        if any(theirs.is_capturing() for theirs in others):  # a wait would draw our stream into their graph
            return
        for theirs in others:
            stream.queue.wait(theirs.record())
        stream.submit(Work("the release of a shared tensor", (), 0, allocation))
        _lent.pop(allocation, None)
