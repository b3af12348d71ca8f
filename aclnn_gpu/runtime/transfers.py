"""Copies and fills. The direction of a copy comes from its pointers."""

import ctypes
from mmap import PAGESIZE

from ..backends.host import copy_rows, copy_unless_faulty, is_writable
from ..backends.interface import Command, Rows
from ..core.status import AclError, Status
from . import capture, standstill
from .allocations import allocations_holding, block_at
from .callbacks import HostCall
from .device import Device
from .lifecycle import current
from .observers import observers
from .places import Place, locate
from .stream import AclStream
from .tasks import Fill, Work
from .waiting import poll

_INVALID = Status.ACL_ERROR_RT_PARAM_INVALID
_BYTES_PER_NANOSECOND = 10
_ORDINARY_HOST = Place(None, None)


def copy_now(name: str, rows: Rows) -> None:
    device = current().device
    capture.refuse_synchronous_transfer()
    if _copy_few_bytes(rows, device):
        return
    target, source = _ends(rows)
    _require_writable(rows, target)
    copy_unchecked(name, rows, device if target.device or source.device else None)


def _copy_few_bytes(rows: Rows, device: Device) -> bool:
    """Tries to check and copy in one system call, between a CPU device and one page of ordinary memory.

    Reading one number, as `item()` does, would otherwise take three such calls.
    """
    target, _, source, _, size, height = rows
    host, other = (target, source) if target < source else (source, target)
    if not (tag := device.native.address_tag) or height != 1 or observers or host % PAGESIZE + size > PAGESIZE:
        return False
    if host >= tag or block_at(host) or not allocations_holding([other], [(0, size, 0, 1)], device.index):
        return False
    with standstill.lock:
        return copy_unless_faulty(target & ~tag, source & ~tag, size)


def copy_unchecked(name: str, rows: Rows, device: Device | None) -> None:
    """Copies now, between ranges that are known to be sound. With no device, both are host memory."""
    if rows.target == rows.source:
        return
    for observer in observers:
        observer.transferring(name, rows)
    if device:
        _run_now(lambda queue: queue.copy(rows), device)
    else:
        copy_rows(rows)


def queued_copy(name: str, rows: Rows, keeps_alive: object) -> Work:
    nanoseconds = rows.width * rows.height / _BYTES_PER_NANOSECOND
    return Work(name, [lambda queue: queue.copy(rows)], nanoseconds, keeps_alive, rows)


def copy_later(name: str, rows: Rows, stream: AclStream) -> None:
    ends = _ends(rows)
    if not any(end.device or end.mapped_to for end in ends):
        raise AclError(
            Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "dst and src are both host memory; one must be device memory"
        )
    if _ORDINARY_HOST in ends:
        if stream.capture:
            raise AclError(
                _INVALID, f"{stream} is capturing, so the host side must be pinned; allocate it with aclrtMallocHost"
            )
        stream.drain()
        _require_writable(rows, ends[0])
        copy_unchecked(name, rows, stream.context.device)
    elif rows.target != rows.source:
        stream.submit(queued_copy(name, rows, ends))


def fill_now(name: str, address: int, byte: int, count: int) -> None:
    current()
    capture.refuse_synchronous_transfer()
    device = _fillable(address, count).device
    for observer in observers:
        observer.transferring(name, Fill(address, count))
    if device:
        _run_now(lambda queue: queue.fill(address, byte, count), device)
    else:
        ctypes.memset(address, byte, count)


def fill_later(name: str, address: int, byte: int, count: int, stream: AclStream) -> None:
    place, fill = _fillable(address, count), Fill(address, count)
    if place.device:
        require_access(stream.context.device, place.device, "devPtr", _INVALID)
        nanoseconds = count / _BYTES_PER_NANOSECOND
        stream.submit(Work(name, [lambda queue: queue.fill(address, byte, count)], nanoseconds, place, fill))
    else:

        def fill_pinned(_keeps_alive: object = place) -> None:
            ctypes.memset(address, byte, count)

        stream.submit(HostCall(name, fill_pinned, fill))


def require_access(device: Device, owner: Device, name: str, status: int) -> None:
    if owner is not device and owner not in device.peers:
        raise AclError(
            status,
            f"{name} is on device {owner.index}, but is used from device {device.index}; "
            "it must be on that device, or on a peer enabled with aclrtDeviceEnablePeerAccess",
        )


def _ends(rows: Rows) -> tuple[Place, Place]:
    target = locate("dst", rows.target, rows.target, rows.target + rows.target_bytes, _INVALID)
    source = locate("src", rows.source, rows.source, rows.source + rows.source_bytes, _INVALID)
    if target.device and source.device:
        if target.device not in source.device.peers:
            require_access(target.device, source.device, "src", _INVALID)
        if rows.height == 1 and 0 < abs(rows.target - rows.source) < rows.width:
            raise AclError(
                _INVALID, f"the {rows.width} bytes at dst {rows.target:#x} and src {rows.source:#x} must not overlap"
            )
    return target, source


def _require_writable(rows: Rows, target: Place) -> None:
    """The test writes, so it comes just before the copy, when the bytes are the copy's own."""
    low, size = rows.target, rows.target_bytes
    if target == _ORDINARY_HOST and low != rows.source and not is_writable(low, low + size):
        raise AclError(_INVALID, f"dst covers {size} bytes at {low:#x}, in read-only host memory; it must be writable")


def _fillable(address: int, count: int) -> Place:
    place = locate("devPtr", address, address, address + count, _INVALID)
    if place == _ORDINARY_HOST:
        raise AclError(
            _INVALID, f"devPtr is {address:#x}, in ordinary host memory; it must be device or pinned host memory"
        )
    return place


def _run_now(command: Command, device: Device) -> None:
    queue = device.transfer_queue
    if not device.is_gpu:
        with standstill.lock:
            return command(queue)
    try:
        command(queue)
        poll(queue.record().is_reached)
    except KeyboardInterrupt:  # the caller may be about to free either side
        poll(queue.record().is_reached)
        raise
