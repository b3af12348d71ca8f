"""The memory behind arrays, and views of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.descriptors import TensorType
from ..core.enums import aclFormat
from ..core.layout import Layout
from ..runtime.device import Device
from ..runtime.stream import AclStream
from .foreign import ForeignStreams

_ND = aclFormat.ACL_FORMAT_ND.value


class Usage:
    """Which streams may have work on a storage."""

    writer: AclStream | None = None
    readers: frozenset[AclStream] = frozenset()  # since the last write; each already follows the writer
    foreign_streams: ForeignStreams | None = None


class Storage:
    """What a call must know of any memory."""

    usage: Usage
    keeper: object  # what queued work must hold: another library may reuse a buffer the moment its array is dropped
    device: Device | None = None
    is_read_only = False
    is_host_visible = False  # so a call must be done with it when it returns
    on_write: Callable[[], None] | None = None


UNALLOCATED = Storage()  # that of a result whose call has yet to pass its checks


class DeviceStorage(Storage):
    """Memory that a Tensor can view."""

    device: Device

    def share(self, foreign_streams: ForeignStreams) -> None:
        """Notes that from now on another library can reach this memory."""
        if self.device.native.ordinal is None:
            self.is_host_visible = True
        else:
            self.usage.foreign_streams = foreign_streams


class ForeignStorage(DeviceStorage):
    """Another library's memory."""

    def __init__(self, device: Device, owner: object) -> None:
        self.device, self.keeper, self.usage = device, owner, Usage()


class HostStorage(Storage):
    """A host array that one call borrows."""

    is_host_visible = True

    def __init__(self, array: np.ndarray) -> None:
        self.array = self.keeper = array
        self.usage, self.is_read_only = Usage(), not array.flags.writeable

    def adopted_by(self, device: Device) -> ForeignStorage:
        """This array's memory as a storage of `device`, which is of the CPU back end."""
        storage = ForeignStorage(device, self.array)
        storage.is_host_visible, storage.is_read_only, storage.on_write = True, self.is_read_only, self.on_write
        return storage


class StorageView(NamedTuple):
    """A view of a storage."""

    type: TensorType
    address: int  # 0 for a host array that kernels could not work on where it is
    storage: Storage

    @property
    def layout(self) -> Layout:
        return self.type.layout

    @property
    def device_storage(self) -> DeviceStorage:
        """The storage, which must be a device's, as that of a Tensor or of a new result is."""
        assert isinstance(self.storage, DeviceStorage)
        return self.storage


def type_of(layout: Layout) -> TensorType:
    return TensorType(layout, _ND, 0, True)
