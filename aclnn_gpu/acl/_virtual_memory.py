"""Virtual memory."""

from __future__ import annotations

import ctypes

from ..backends.host import is_mapped
from ..core import enums, handles
from ..core.status import AclError, Status
from ..core.structures import aclrtMemAccessDesc, aclrtPhysicalMemProp
from ..runtime import virtual
from ..runtime.device import Device, system
from ..runtime.lifecycle import current
from ..runtime.observers import note_creation
from ._boundary import OK, Address, Handle, HostAddress, export
from ._lookup import host_bytes, invalid_parameter, member, not_null, resolve
from ._memory import positive, usable

_MOST_BYTES = 2**46


def _device_of(prop: int) -> Device:
    size = ctypes.sizeof(aclrtPhysicalMemProp)
    if not is_mapped(usable(prop, "prop", size, is_written=False), prop + size):
        raise invalid_parameter(f"prop is {prop:#x}; it must point to host memory")
    given = aclrtPhysicalMemProp.from_address(prop)
    member(given.handleType, enums.aclrtMemHandleType, "prop.handleType")
    member(given.allocationType, enums.aclrtMemAllocationType, "prop.allocationType")
    member(given.memAttr, enums.aclrtMemAttr, "prop.memAttr")
    if given.location.type != enums.aclrtMemLocationType.ACL_MEM_LOCATION_TYPE_DEVICE:
        raise AclError(
            Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
            f"prop.location.type is {given.location.type}; only ACL_MEM_LOCATION_TYPE_DEVICE is provided",
        )
    device = system().device(given.location.id, "prop.location.id")
    device.native.address_space.require_support()
    return device


def _require_zero(**reserved: int) -> None:
    for name, value in reserved.items():
        if value:
            raise invalid_parameter(f"{name} is {value}; it is reserved, and must be 0")


def _reservation(address: int | None) -> virtual.Reservation:
    if reservation := virtual.reservation_at(not_null(address, "virPtr")):
        return reservation
    raise AclError(
        Status.ACL_ERROR_RT_PARAM_INVALID, f"virPtr is {address:#x}; it must be in a range from aclrtReserveMemAddress"
    )


@export(
    "aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *prop, aclrtMemGranularityOptions option, "
    "size_t *granularity)"
)
def aclrtMemGetAllocationGranularity(prop: HostAddress, option: int) -> tuple[int, int]:
    """2 MiB, to which physical memory and reservations are rounded up."""
    member(option, enums.aclrtMemGranularityOptions, "option")
    _device_of(prop)
    return virtual.GRANULE, OK


@export(
    "aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size, const aclrtPhysicalMemProp *prop, "
    "uint64_t flags)"
)
def aclrtMallocPhysical(size: int, prop: HostAddress, flags: int) -> tuple[int, int]:
    """Allocates device memory that has no address yet."""
    _require_zero(flags=flags)
    return handles.publish(virtual.PhysicalMemory(_device_of(prop), positive(size))), OK


@export("aclError aclrtFreePhysical(aclrtDrvMemHandle handle)")
def aclrtFreePhysical(handle: Handle) -> int:
    """Frees physical memory once it is no longer mapped."""
    device = resolve(handle, virtual.PhysicalMemory, "handle").free()
    handles.withdraw(handle)
    virtual.sweep(device)
    return OK


@export(
    "aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment, void *expectPtr, uint64_t flags)"
)
def aclrtReserveMemAddress(size: int, alignment: int, expectPtr: Address, flags: int) -> tuple[int, int]:
    """Reserves addresses that have no memory yet. `flags`, which chooses a size of page, is ignored."""
    _require_zero(alignment=alignment)
    if expectPtr:
        raise AclError(Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, f"expectPtr is {expectPtr:#x}; only NULL is provided")
    if positive(size) > _MOST_BYTES:
        raise AclError(Status.ACL_ERROR_RT_MEMORY_ALLOCATION, f"size is {size} bytes; at most 2^46 can be reserved")
    note_creation(reservation := virtual.Reservation(current().device, size))
    return reservation.base, OK


@export("aclError aclrtReleaseMemAddress(void *virPtr)")
def aclrtReleaseMemAddress(virPtr: Address) -> int:
    """Gives back a reservation in which nothing is mapped."""
    if _reservation(virPtr).base != virPtr:
        raise AclError(Status.ACL_ERROR_RT_PARAM_INVALID, f"virPtr is {virPtr:#x}; it must be a reservation's start")
    device = _reservation(virPtr).device
    _reservation(virPtr).release()
    virtual.sweep(device)
    return OK


@export("aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle, uint64_t flags)")
def aclrtMapMem(virPtr: Address, size: int, offset: int, handle: Handle, flags: int) -> int:
    """Puts all of some physical memory at reserved addresses. A tensor may span neighbouring mappings."""
    _require_zero(offset=offset, flags=flags)
    physical = resolve(handle, virtual.PhysicalMemory, "handle")
    if size != physical.size:
        raise invalid_parameter(f"size is {size}; it must be that of the physical memory, {physical.size}")
    _reservation(virPtr).map(not_null(virPtr, "virPtr"), physical)
    return OK


@export("aclError aclrtMemSetAccess(void *virPtr, size_t size, aclrtMemAccessDesc *desc, size_t count)")
def aclrtMemSetAccess(virPtr: Address, size: int, desc: HostAddress, count: int) -> int:
    """Accepts only what aclrtMapMem has granted already: reading and writing, for the memory's own device."""
    address, length = not_null(virPtr, "virPtr"), ctypes.sizeof(aclrtMemAccessDesc)
    mapping, *_ = _reservation(address).holding(
        "virPtr", address, address + positive(size), Status.ACL_ERROR_RT_PARAM_INVALID
    )
    granted = (
        enums.aclrtMemAccessFlags.ACL_RT_MEM_ACCESS_FLAGS_READWRITE,
        enums.aclrtMemLocationType.ACL_MEM_LOCATION_TYPE_DEVICE,
        mapping.device_index,
    )
    descriptions = host_bytes(not_null(desc, "desc"), not_null(count, "count") * length, "desc")
    for k in range(count):
        each = aclrtMemAccessDesc.from_buffer_copy(descriptions, k * length)
        if (each.flags, each.location.type, each.location.id) != granted:
            raise AclError(
                Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                f"desc[{k}] has flags {each.flags} for location {each.location.id} of type {each.location.type}; "
                f"only ACL_RT_MEM_ACCESS_FLAGS_READWRITE for device {mapping.device_index} is provided",
            )
    return OK


@export("aclError aclrtUnmapMem(void *virPtr)")
def aclrtUnmapMem(virPtr: Address) -> int:
    """Ends the mapping that starts at an address, after waiting if queued work uses it."""
    _reservation(virPtr).unmap(not_null(virPtr, "virPtr"))
    return OK
