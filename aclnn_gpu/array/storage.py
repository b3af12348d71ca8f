"""The memory behind arrays."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.descriptors import TensorType
from ..core.enums import aclFormat
from ..core.layout import Layout
from ..runtime.device import Device
from ..runtime.memory import Allocation
from ..runtime.observer import observers
from ..runtime.stream import Stream
from ..runtime.tasks import Work
from .foreign import ForeignStreams, foreign_queues
from .streams import stream_on

_ND = aclFormat.ACL_FORMAT_ND.value

# Freed allocations that another library's queued kernels may still use.
_lent: deque[tuple[Allocation, ForeignStreams]] = deque()


class Storage:
    """Memory of ours or of another library. With no device, it is a host array that one call borrows."""

    allocation: Allocation | None = None
    owner: object = None
    is_read_only = False
    is_host_visible = False  # so a call must be done with it when it returns
    foreign_streams: ForeignStreams | None = None
    on_write: Callable[[], None] | None = None
    writer: Stream | None = None
    readers: frozenset[Stream] = frozenset()  # since the last write; each already follows the writer

    def __init__(self, device: Device | None) -> None:
        self.device = device

    @classmethod
    def allocate(cls, size: int, device: Device, stream: Stream | None = None) -> "Storage":
        """With a `stream`, the memory may still be in use by work that is queued there."""
        _reclaim_lent(device)
        storage = cls(device)
        if stream and not stream.capture:
            storage.writer = stream
        storage.allocation = device.allocate(size, stream=storage.writer)
        return storage

    @property
    def keeper(self) -> object:
        """What queued work must hold. Another library's CUDA memory is safe, as its stream waits for ours."""
        return self.allocation or (self.owner if self.is_host_visible else None)

    def share(self, foreign_streams: ForeignStreams) -> None:
        """From now on another library can reach this memory."""
        assert self.device
        if self.device.native.ordinal is None:
            self.is_host_visible = True
        else:
            self.foreign_streams = foreign_streams
        for observer in observers if self.allocation else ():
            observer.shared(self.allocation)  # type: ignore[arg-type]

    def __del__(self) -> None:
        if allocation := self.allocation:
            for observer in observers:
                observer.freeing(allocation, is_by_program=False)
            if self.foreign_streams:
                _lent.append((allocation, self.foreign_streams))
            is_on_one_stream = not self.foreign_streams and self.readers <= {self.writer}
            allocation.pool.free(allocation, self.writer if is_on_one_stream else None)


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


def _reclaim_lent(device: Device) -> None:
    while _lent and not stream_on(device).capture:
        try:
            allocation, foreign_streams = _lent.popleft()
        except IndexError:  # another thread took it
            return
        home = allocation.pool.device
        stream = stream_on(home)
        others = foreign_queues(home, [foreign_streams])
        if any(theirs.is_capturing() for theirs in others):  # a wait would draw our stream into their graph
            _lent.appendleft((allocation, foreign_streams))
            return
        for theirs in others:
            stream.queue.wait(theirs.record())
        stream.submit(Work("the release of a shared tensor", (), 0, allocation))
