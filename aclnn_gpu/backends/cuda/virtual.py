"""Virtual memory by the driver's own functions, for which CuPy has no stable binding."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from ctypes import Structure, byref, c_int, c_uint64
from typing import Any

from ...core.status import AclError, Status
from .driver import PrimaryContext, driver

_SUPPORTS_VIRTUAL_MEMORY, _SUPPORTS_DESCRIPTORS = 102, 103
_PINNED = _ON_DEVICE = _AS_DESCRIPTOR = 1
_PIDFD_GETFD = 438  # a system call, with this number on every architecture
_EXPORT_HANDLE = struct.Struct("2i")  # a process and its descriptor
_READ_WRITE = 3
_NO_FLAGS = c_uint64(0)
_Grant = c_int * 3  # CUmemAccessDesc


class _Properties(Structure):
    """CUmemAllocationProp."""

    _fields_ = (*((name, c_int) for name in ("type", "handle_types", "location", "ordinal")), ("rest", c_uint64 * 2))


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.cdll.LoadLibrary("libcuda.so.1")
    except OSError as error:
        raise AclError(Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, f"virtual memory needs the driver: {error}") from None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise driver.CUDADriverError(status)


class CudaAddressSpace:
    def __init__(self, ordinal: int, selection: PrimaryContext, users: Callable[[], list[int]]) -> None:
        """`users` are the devices that can reach this one's memory. CUDA's peer access does not cover mappings."""
        self._ordinal, self._users = ordinal, users
        self._call = functools.partial(selection.call, _call)
        self._descriptors: dict[int, int] = {}  # of exported memory

    def _has(self, attribute: int) -> bool:
        self._call("cuDeviceGetAttribute", byref(value := c_int()), attribute, self._ordinal)
        return bool(value.value)

    def require_support(self) -> None:
        if not self._has(_SUPPORTS_VIRTUAL_MEMORY):
            raise AclError(Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, f"GPU {self._ordinal} has no virtual memory")

    def reserve(self, size: int) -> int:
        any_alignment = anywhere = c_uint64(0)
        self._call("cuMemAddressReserve", byref(base := c_uint64()), c_uint64(size), any_alignment, anywhere, _NO_FLAGS)
        return base.value

    def unreserve(self, address: int, size: int) -> None:
        self._call("cuMemAddressFree", c_uint64(address), c_uint64(size))

    def create(self, size: int) -> int:
        exportable_as = _AS_DESCRIPTOR if self._has(_SUPPORTS_DESCRIPTORS) else 0
        properties = _Properties(type=_PINNED, handle_types=exportable_as, location=_ON_DEVICE, ordinal=self._ordinal)
        self._call("cuMemCreate", byref(physical := c_uint64()), c_uint64(size), byref(properties), _NO_FLAGS)
        return physical.value

    def destroy(self, physical: int, size: int) -> None:
        if physical in self._descriptors:
            os.close(self._descriptors.pop(physical))
        self._call("cuMemRelease", c_uint64(physical))

    def map(self, address: int, size: int, physical: int) -> None:
        span, users = (c_uint64(address), c_uint64(size)), self._users()
        grants = (_Grant * len(users))(*(_Grant(_ON_DEVICE, ordinal, _READ_WRITE) for ordinal in users))
        self._call("cuMemMap", *span, c_uint64(0), c_uint64(physical), _NO_FLAGS)
        try:
            self._call("cuMemSetAccess", *span, grants, c_uint64(len(users)))
        except (AclError, MemoryError):
            self.unmap(address, size)
            raise

    def unmap(self, address: int, size: int) -> None:
        self._call("cuMemUnmap", c_uint64(address), c_uint64(size))

    def export(self, physical: int, size: int) -> bytes:
        descriptor = c_int()
        self._call("cuMemExportToShareableHandle", byref(descriptor), c_uint64(physical), _AS_DESCRIPTOR, _NO_FLAGS)
        self._descriptors[physical] = descriptor.value
        return _EXPORT_HANDLE.pack(os.getpid(), descriptor.value)

    def open(self, export_handle: bytes, size: int) -> int:
        descriptor, physical = _copy_descriptor(*_EXPORT_HANDLE.unpack_from(export_handle)), c_uint64()
        try:
            self._call("cuMemImportFromShareableHandle", byref(physical), c_uint64(descriptor), _AS_DESCRIPTOR)
        finally:
            os.close(descriptor)
        return physical.value


def _copy_descriptor(pid: int, descriptor: int) -> int:
    process = os.pidfd_open(pid)
    copy: int = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_GETFD, process, descriptor, 0)
    os.close(process)
    if copy < 0:
        raise AclError(
            Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR,
            f"process {pid}'s memory cannot be opened ({os.strerror(ctypes.get_errno())}), as that takes the right to "
            "trace it. Grant SYS_PTRACE, or share memory from aclrtMalloc (in PyTorch, expandable_segments:False)",
        )
    return copy
