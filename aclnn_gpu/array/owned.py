"""Storage from our own pool, and its return there."""

from ..core.finalisers import on_release
from ..runtime import leases
from ..runtime.allocations import Allocation
from ..runtime.device import Device, device_of, started_devices
from ..runtime.observers import observers
from ..runtime.pool import pool_of
from ..runtime.stream import AclStream
from ..runtime.tasks import Work
from .foreign import ForeignStreams, foreign_queues
from .storage import DeviceStorage, Usage
from .streams import stream_on

# Freed allocations that another library's queued kernels may still use.
_lent: dict[Allocation, ForeignStreams] = {}


class _StorageLease(Usage, leases.Lease):
    """A storage's hold on its memory. It outlives the storage, to decide who may have the memory next."""

    writer: AclStream | None

    def end(self, allocation: Allocation) -> None:
        for observer in observers:
            observer.freeing(allocation, is_by_program=False)
        if self.foreign_streams:
            _lent[allocation] = self.foreign_streams
        is_on_one_stream = not self.foreign_streams and self.readers <= {self.writer}
        pool_of(allocation).free(allocation, self.writer if is_on_one_stream else None)


class OwnedStorage(DeviceStorage):
    def __init__(self, size: int, device: Device, stream: AclStream | None) -> None:
        """Allocates `size` bytes. With a `stream`, the memory may still be in use by work that is queued there."""
        if _lent:
            _reclaim_lent(device)
        lease = _StorageLease()
        if stream and not stream.capture:
            lease.writer = stream
        self.device, self.usage = device, lease
        self._token = on_release(leases.expired.setdefault, lease)
        self.allocation = self.keeper = device.allocate(size, lease=lease)

    def share(self, foreign_streams: ForeignStreams) -> None:
        super().share(foreign_streams)
        for observer in observers:
            observer.shared(self.allocation)


def empty_cache() -> None:
    """Gives back all device and pinned memory that is freed. This waits for work that still uses some."""
    leases.end_expired_leases()
    for device in {device_of(allocation) for allocation in list(_lent)}:
        _reclaim_lent(device)
    for device in started_devices():
        device.empty_cache()


def _reclaim_lent(device: Device) -> None:
    if stream_on(device).capture:
        return
    for allocation, foreign_streams in list(_lent.items()):
        home = device_of(allocation)
        stream = stream_on(home)
        others = foreign_queues(home, [foreign_streams])
        if any(theirs.is_capturing() for theirs in others):  # a wait would draw our stream into their graph
            return
        for theirs in others:
            stream.queue.wait(theirs.record())
        stream.submit(Work("the release of a shared tensor", (), 0, allocation))
        _lent.pop(allocation, None)
