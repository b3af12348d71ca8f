"""Virtual memory in the host's address space.

Physical memory is private pages, which move to wherever they are mapped, so a fork copies them as it does all others.
Only shared pages can be at two addresses at once. Those are the rare exception, and a child is given a copy.
"""

import ctypes
import itertools
import mmap
import os
from ctypes import c_int, c_size_t, c_ssize_t

from ..host import UNBACKED

_NO_ACCESS, _ALL_ACCESS = 0, mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE, _SHARED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
_MAP_FIXED = 0x10
_MREMAP_TO_ADDRESS, _MREMAP_LEAVING_NO_HOLE = 3, 5
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (c_size_t, c_size_t, c_int, c_int, c_int, c_size_t)
_libc.mremap.argtypes = (c_size_t, c_size_t, c_size_t, c_int, c_size_t)
_libc.munmap.argtypes = (c_size_t, c_size_t)
_libc.mmap.restype = _libc.mremap.restype = c_ssize_t


class _PhysicalPages:
    def __init__(self, size: int) -> None:
        self.size, self.is_shared = size, False
        self.home = _anonymous(size, _PRIVATE)  # where they are, unless they are private and mapped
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

    def share(self, contents: int | bytes) -> None:
        """Puts new shared pages with these contents at all its addresses."""
        if self.is_shared:
            _libc.munmap(self.home, self.size)
        self.home, self.is_shared = ctypes.memmove(_anonymous(self.size, _SHARED), contents, self.size), True
        for address in list(self.addresses):
            self.map(address)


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


def _anonymous(size: int, flags: int) -> int:
    return _checked(_libc.mmap(0, size, _ALL_ACCESS, flags, -1, 0))


def _checked(address: int) -> int:
    if address == -1:
        raise MemoryError("the system refused a mapping")
    return address


def _take_snapshots() -> None:
    for pages in list(_pages.values()):
        if pages.is_shared:
            _snapshots[pages] = bytes((ctypes.c_char * pages.size).from_address(pages.home))


def _part_from_parent() -> None:
    while _snapshots:
        _PhysicalPages.share(*_snapshots.popitem())


os.register_at_fork(before=_take_snapshots, after_in_parent=_snapshots.clear, after_in_child=_part_from_parent)
