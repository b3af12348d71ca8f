"""Virtual memory in the host's address space.

Physical memory is private pages, which move to wherever they are mapped, so a fork copies them as it does all others.
Only shared pages can be at two addresses at once. Those are the rare exception, and a child is given a copy,
unless they were exported to other processes.
"""

import ctypes
import itertools
import mmap
import os
import struct
from ctypes import c_int, c_size_t, c_ssize_t

from ...core.status import AclError, Status
from .. import shared_pages
from ..host import UNBACKED

_NO_ACCESS, _ALL_ACCESS = 0, mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE, _SHARED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
_EXPORT_HANDLE = struct.Struct("i")
_MAP_FIXED = 0x10
_MREMAP_TO_ADDRESS, _MREMAP_LEAVING_NO_HOLE = 3, 5
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (c_size_t, c_size_t, c_int, c_int, c_int, c_size_t)
_libc.mremap.argtypes = (c_size_t, c_size_t, c_size_t, c_int, c_size_t)
_libc.munmap.argtypes = (c_size_t, c_size_t)
_libc.mmap.restype = _libc.mremap.restype = c_ssize_t


class _PhysicalPages:
    def __init__(self, size: int, imported_at: int = 0) -> None:
        self.size = size
        self.is_shared = self.is_exported = bool(imported_at)
        self.home = imported_at or _anonymous(size, _PRIVATE)  # where they are, unless they are private and mapped
        self.addresses: set[int] = set()

    def map(self, address: int) -> None:
        if self.addresses and not self.is_shared:
            self.share(*self.addresses)
        _checked(_libc.mremap(self.home, 0 if self.is_shared else self.size, self.size, _MREMAP_TO_ADDRESS, address))
        self.addresses.add(address)

    def unmap(self, address: int) -> None:
        if not self.is_shared:
            self.home = _libc.mremap(address, self.size, self.size, _MREMAP_LEAVING_NO_HOLE, 0)
            if self.home == -1:  # before Linux 5.7
                self.home = ctypes.memmove(_anonymous(self.size, _PRIVATE), address, self.size)
        _checked(_libc.mmap(address, self.size, _NO_ACCESS, UNBACKED | _MAP_FIXED, -1, 0))
        self.addresses.remove(address)

    def share(self, contents: int | bytes, new_home: int = 0) -> None:
        """Puts new shared pages with these contents at all its addresses."""
        old_home, has_home = self.home, self.is_shared or not self.addresses
        self.home = ctypes.memmove(new_home or _anonymous(self.size, _SHARED), contents, self.size)
        self.is_shared = True
        if has_home:
            _libc.munmap(old_home, self.size)
        for address in list(self.addresses):
            self.map(address)

    def export(self) -> bytes:
        number, new_home = shared_pages.create(self.size)
        self.share(next(iter(self.addresses), self.home), new_home)
        self.is_exported = True
        return _EXPORT_HANDLE.pack(number)


_next_handle = itertools.count(1).__next__
_pages: dict[int, _PhysicalPages] = {}  # by handle
_pages_at: dict[int, _PhysicalPages] = {}  # by address
_snapshots: dict[_PhysicalPages, bytes] = {}  # during a fork


class HostAddressSpace:
    def __init__(self, tag: int) -> None:
        self._tag = tag

    def require_support(self) -> None:
        pass

    def reserve(self, size: int) -> int:
        return _checked(_libc.mmap(0, size, _NO_ACCESS, UNBACKED, -1, 0)) | self._tag

    def unreserve(self, address: int, size: int) -> None:
        _libc.munmap(address & ~self._tag, size)

    def create(self, size: int) -> int:
        handle = _next_handle()
        _pages[handle] = _PhysicalPages(size)
        return handle

    def destroy(self, physical: int, size: int) -> None:
        _libc.munmap(_pages.pop(physical).home, size)

    def map(self, address: int, size: int, physical: int) -> None:
        _pages[physical].map(address & ~self._tag)
        _pages_at[address] = _pages[physical]

    def unmap(self, address: int, size: int) -> None:
        _pages_at.pop(address).unmap(address & ~self._tag)

    def export(self, physical: int, size: int) -> bytes:
        return _pages[physical].export()

    def open(self, export_handle: bytes, size: int) -> int:
        handle = _next_handle()
        _pages[handle] = _PhysicalPages(size, open_pages(export_handle))
        return handle


def share_in_place(address: int, size: int) -> bytes:
    """Replaces private pages by a copy that other processes can open."""
    number, copy = shared_pages.create(size)
    _checked(_libc.mremap(ctypes.memmove(copy, address, size), size, size, _MREMAP_TO_ADDRESS, address))
    return _EXPORT_HANDLE.pack(number)


def open_pages(export_handle: bytes) -> int:
    if address := shared_pages.attach(*_EXPORT_HANDLE.unpack_from(export_handle)):
        return address
    raise AclError(Status.ACL_ERROR_RT_PARAM_INVALID, "the exporter has freed the memory; it must keep it until now")


def _anonymous(size: int, flags: int) -> int:
    return _checked(_libc.mmap(0, size, _ALL_ACCESS, flags, -1, 0))


def _checked(address: int) -> int:
    if address == -1:
        raise MemoryError("the system refused a mapping")
    return address


def _take_snapshots() -> None:
    for pages in list(_pages.values()):
        if pages.is_shared and not pages.is_exported:
            _snapshots[pages] = bytes((ctypes.c_char * pages.size).from_address(pages.home))


def _part_from_parent() -> None:
    while _snapshots:
        _PhysicalPages.share(*_snapshots.popitem())


os.register_at_fork(before=_take_snapshots, after_in_parent=_snapshots.clear, after_in_child=_part_from_parent)
