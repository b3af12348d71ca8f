"""From the arguments of runtime functions to the runtime's objects."""

import ctypes
import struct
from enum import IntEnum
from typing import TypeVar

from ..backends.host import is_writable
from ..collectives.communicator import Communicator
from ..core import handles
from ..core.status import AclError, HcclResult, Status
from ..runtime.lifecycle import current, require_current
from ..runtime.places import locate
from ..runtime.stream import AclStream, default_streams
from ._boundary import HostBuffer

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)


def invalid_parameter(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_INVALID_PARAM, message)


def resolve(handle: int | None, kind: type[T], name: str) -> T:
    return handles.resolve(handle, kind, name, Status.ACL_ERROR_INVALID_PARAM, Status.ACL_ERROR_RT_INVALID_HANDLE)


def resolve_in_context(handle: int | None, kind: type[T], name: str) -> T:
    """The object behind a handle, for the many calls that need the thread to have a context."""
    if handle:
        current()
    return resolve(handle, kind, name)


def any_stream(handle: int | None) -> AclStream:
    """A stream of any context; NULL is the current one's default stream."""
    context = current()
    return resolve(handle, AclStream, "stream") if handle else default_streams[context]


def own_stream(handle: int | None) -> AclStream:
    """A stream to queue work on."""
    return require_current(any_stream(handle))


def member(value: int, enumeration: type[E], name: str, status: int = Status.ACL_ERROR_INVALID_PARAM) -> E:
    try:
        return enumeration(value)
    except ValueError:
        choices = ", ".join(f"{item.name} ({item.value})" for item in enumeration)
        raise AclError(status, f"{name} is {value}; it must be one of {choices}") from None


def not_null(value: T | None, name: str) -> T:
    if not value:
        raise invalid_parameter(f"{name} is NULL; it must not be")
    return value


def resolve_communicator(handle: int | None) -> Communicator:
    return handles.resolve(handle, Communicator, "comm", HcclResult.HCCL_E_PTR, HcclResult.HCCL_E_PARA)


def _require_host_memory(address: int, size: int, name: str) -> None:
    """Checks that `size` bytes at `address` are the host's. HCCL's arrays and structures come as bare addresses."""
    if not address:
        raise AclError(HcclResult.HCCL_E_PTR, f"{name} is NULL; it must point to {size} bytes")
    if isinstance(address, HostBuffer):
        if address.bytes.size < size:
            raise invalid_parameter(f"{name} has {address.bytes.size} bytes; it must have {size}")
    elif locate(name, address, address, address + size, Status.ACL_ERROR_INVALID_PARAM).device:
        raise invalid_parameter(f"{name} is {address:#x}, in device memory; it must be host memory")


def host_bytes(address: int, size: int, name: str) -> bytes:
    _require_host_memory(address, size, name)
    return ctypes.string_at(address, size)


def host_numbers(address: int, count: int, code: str, name: str) -> list[int]:
    """Reads an array of numbers from host memory. `code` is that of their type in `struct`."""
    return list(struct.unpack(f"{count}{code}", host_bytes(address, count * struct.calcsize(code), name)))


def write_host_bytes(address: int, data: bytes, name: str) -> None:
    _require_host_memory(address, len(data), name)
    is_locked = isinstance(address, HostBuffer) and not address.bytes.flags.writeable
    if is_locked or not is_writable(address, address + len(data)):
        raise invalid_parameter(f"{name} is read-only; it must be writable")
    ctypes.memmove(address, data, len(data))
