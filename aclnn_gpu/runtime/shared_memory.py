"""Device memory that one process exports and others import: allocations by a key, and physical memory by a handle."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Self

from ..core import partitions
from ..core.status import AclError, Status
from ..core.threads import new_lock
from . import allocations, virtual
from .allocations import Adopted, Allocation, block_at
from .device import Device, device_of
from .observers import observers
from .scheduler import standing_still, wait_for_runnable_work
from .shared_records import SharedRecord

_MOST_IMPORTERS = 80


def _invalid(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_RT_PARAM_INVALID, message)


class _MemoryRecord(SharedRecord):
    _fields_ = (
        ("handle", ctypes.c_uint8 * 64),  # the back end's
        ("handle_size", ctypes.c_uint64),  # the bytes that the handle stands for
        ("start", ctypes.c_uint64),  # of the allocation, among those bytes
        ("size", ctypes.c_uint64),  # of the allocation
        ("offset", ctypes.c_uint64),  # of the exported pointer, in the allocation
        ("is_on_gpu", ctypes.c_bool),
        ("is_open_to_all", ctypes.c_bool),
        ("importers", ctypes.c_int32 * _MOST_IMPORTERS),
    )

    @classmethod
    def describing(cls, device: Device, handle: bytes, size: int, is_open_to_all: bool) -> Self:
        record = cls.create()
        record.handle[: len(handle)] = handle
        record.handle_size, record.is_on_gpu, record.is_open_to_all = size, device.is_gpu, is_open_to_all
        return record

    def allow(self, pids: Sequence[int]) -> None:
        if self.owner != os.getpid():
            raise _invalid(f"process {self.owner} exported this memory; only it can say who may import it")
        allowed = sorted({*self.importers, *pids} - {0})
        if len(allowed) > _MOST_IMPORTERS:
            raise _invalid(f"pid brings the importers to {len(allowed)}; there may be {_MOST_IMPORTERS}")
        self.importers[: len(allowed)] = allowed

    def require_access(self, device: Device, how_to_allow: str) -> None:
        if self.owner == os.getpid():
            raise _invalid("this process exported the memory, and must use its own pointer or handle")
        if not (self.is_open_to_all or os.getpid() in self.importers):
            raise _invalid(f"process {self.owner} must first give {how_to_allow} the id of this one, {os.getpid()}")
        if self.is_on_gpu != device.is_gpu:
            raise _invalid(f"process {self.owner} uses another back end; both must have the same ACLNN_GPU_BACKEND")


class AllocationRecord(_MemoryRecord):
    SOURCE = "aclrtIpcMemGetExportKey"


class PhysicalRecord(_MemoryRecord):
    SOURCE = "aclrtMemExportToShareableHandle"


def _while_pages_move(device: Device) -> contextlib.AbstractContextManager[None]:
    """A CPU's pages are private until they are exported. What was written as they were copied would be lost."""
    return contextlib.nullcontext() if device.is_gpu else standing_still()


def _note_sharing(allocation: Allocation) -> None:
    for observer in observers:
        observer.shared(allocation)


# Allocations


class ImportedAllocation(Adopted):
    def __init__(self, device: Device, record: AllocationRecord) -> None:
        address = device.native.open_memory(bytes(record.handle), record.handle_size)
        super().__init__(device.index, address + record.start, record.size)
        self.opened: Counter[int] = Counter()  # by token
        close = functools.partial(device.native.close_memory, address, record.handle_size)
        self._token = virtual.once_unheld(device, close)

    def __str__(self) -> str:
        return f"the imported allocation of {self.size} bytes at {self.base:#x}"


_lock = new_lock()
_exports: dict[int, tuple[AllocationRecord, int]] = {}  # by token, each with its allocation's address
_imports: dict[tuple[bytes, int], ImportedAllocation] = {}  # by handle and start, as keys may share an allocation


def export_allocation(address: int, size: int, is_open_to_all: bool) -> int:
    block = block_at(address)
    allocation = block and block.allocation
    if not block or type(allocation) is not Allocation or allocation.is_pinned or not allocation.is_the_programs:
        raise _invalid(f"devPtr is {address:#x}; it must be in live memory from aclrtMalloc")
    if address + size > allocation.end:
        raise _invalid(f"size is {size}, from byte {address - allocation.base} of {allocation}; it must end inside it")
    device, slab = device_of(allocation), block.slab
    with _lock:
        if not slab.export_handle:
            with _while_pages_move(device):
                slab.export_handle = device.native.export_memory(slab.base, slab.size)
        record = AllocationRecord.describing(device, slab.export_handle, slab.size, is_open_to_all)
        record.start, record.size = allocation.base - slab.base, allocation.end - allocation.base
        record.offset, block.is_exported = address - allocation.base, True
        _exports[record.token] = record, allocation.base
    _note_sharing(allocation)
    return int(record.token)


def import_allocation(record: AllocationRecord, device: Device) -> int:
    record.require_access(device, "aclrtIpcMemSetImportPid")
    with _lock:
        if not (imported := _imports.get(identity := (bytes(record.handle), record.start))):
            imported = _imports[identity] = ImportedAllocation(device, record)
            imported.block.slab.enter()
            imported.announce()
            for observer in observers:
                observer.allocated(imported)
            _note_sharing(imported)
        elif imported.device_index != device.index:
            raise _invalid(f"key is of {imported}, on device {imported.device_index}; it can be open on only one")
        imported.opened[record.token] += 1
    return int(imported.base + record.offset)


def close(token: int) -> bool:
    """Undoes an export, or one import. Returns whether there was one."""
    with _lock:
        if export := _exports.pop(token, None):
            export[0].withdraw()
            return True
        if not (identity := next((key for key, each in _imports.items() if token in each.opened), None)):
            return False
        _imports[identity].opened -= Counter([token])
        is_last = not _imports[identity].opened
    if is_last:
        _close_import(identity)
    return True


def close_imports(device: Device) -> None:
    for identity in [key for key, each in _imports.copy().items() if each.device_index == device.index]:
        _close_import(identity)


def _close_import(identity: tuple[bytes, int]) -> None:
    imported = _imports.pop(identity)
    imported.leave()
    for observer in observers:
        observer.freeing(imported, is_by_program=True)
    imported.announce_free()
    device, is_held = device_of(imported), weakref.ref(imported)
    del imported
    if is_held():  # the exporter may free it as soon as this returns
        wait_for_runnable_work()
    virtual.sweep(device)


def _withdraw_exports_of(allocation: Allocation) -> None:
    if allocation.block.is_exported:
        for token in [token for token, (_, base) in _exports.copy().items() if base == allocation.base]:
            close(token)


allocations.on_free.append(_withdraw_exports_of)

# Physical memory

_imported_physical: weakref.WeakValueDictionary[int, virtual.PhysicalMemory] = weakref.WeakValueDictionary()


def export_physical(physical: virtual.PhysicalMemory, is_open_to_all: bool) -> int:
    device = physical.device
    with _lock:
        if physical.is_imported or physical.record:
            raise _invalid("handle is shared already; each can be exported once, by the process that allocated it")
        with device.lock, _while_pages_move(device):
            handle = device.native.address_space.export(physical.native, physical.size)
        physical.record = record = PhysicalRecord.describing(device, handle, physical.size, is_open_to_all)
    for backing in list(physical.backings):
        _note_sharing(backing.reservation)
    return int(record.token)


def import_physical(record: PhysicalRecord, device: Device) -> virtual.PhysicalMemory:
    record.require_access(device, "aclrtMemSetPidToShareableHandle")
    partitions.has_double_mappings |= record.token in _imported_physical
    physical = _imported_physical[record.token] = virtual.PhysicalMemory(
        device, record.handle_size, bytes(record.handle)
    )
    return physical
