"""Virtual memory in the host's address space."""

import ctypes
import mmap
from ctypes import c_int, c_size_t, c_ssize_t

from ..host import UNBACKED

_NO_ACCESS = 0
_MAP_FIXED = 0x10
_MREMAP_TO_ADDRESS = 3
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (c_size_t, c_size_t, c_int, c_int, c_int, c_size_t)
_libc.mremap.argtypes = (c_size_t, c_size_t, c_size_t, c_int, c_size_t)
_libc.munmap.argtypes = (c_size_t, c_size_t)
_libc.mmap.restype = _libc.mremap.restype = c_ssize_t


class HostAddressSpace:
    """Physical memory is a shared mapping, since only such pages can appear at a second address."""

    def __init__(self, tag: int) -> None:
        self._tag = tag

    def require_support(self) -> None:
        pass

    def reserve(self, size: int) -> int:
        return _checked(_libc.mmap(0, size, _NO_ACCESS, UNBACKED, -1, 0)) | self._tag

    def unreserve(self, address: int, size: int) -> None:
        _libc.munmap(address & ~self._tag, size)

    def create(self, size: int) -> int:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        return _checked(_libc.mmap(0, size, access, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0))

    def destroy(self, physical: int, size: int) -> None:
        _libc.munmap(physical, size)

    def map(self, address: int, size: int, physical: int) -> None:
        _checked(_libc.mremap(physical, 0, size, _MREMAP_TO_ADDRESS, address & ~self._tag))

    def unmap(self, address: int, size: int) -> None:
        _checked(_libc.mmap(address & ~self._tag, size, _NO_ACCESS, UNBACKED | _MAP_FIXED, -1, 0))


def _checked(address: int) -> int:
    if address == -1:
        raise MemoryError("the system refused a mapping")
    return address
