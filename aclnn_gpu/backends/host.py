"""Host memory."""

import contextlib
import ctypes
import errno
import mmap
import os
import struct

import numpy as np

from .interface import Rows

UNBACKED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE: pages count only once they are touched

_LEAST_FOR_HUGE_PAGES = 4 << 20  # as NumPy has it
_MS_ASYNC = 1
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.msync.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.access.argtypes = (ctypes.c_void_p, ctypes.c_int)
_libc.process_vm_readv.argtypes = (ctypes.c_int, *(ctypes.c_char_p, ctypes.c_ulong) * 2, ctypes.c_ulong)
_io_vector = struct.Struct("2N").pack


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def private_pages(size: int) -> np.ndarray:
    """Bytes that share no page with anything else."""
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(str(error)) from None
    if size >= _LEAST_FOR_HUGE_PAGES:
        with contextlib.suppress(OSError):  # the kernel may have none
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def copy_rows(rows: Rows) -> None:
    if rows.height == 1:
        ctypes.memmove(rows.target, rows.source, rows.width)
    else:
        np.copyto(_as_array(rows.target, rows.target_pitch, rows), _as_array(rows.source, rows.source_pitch, rows))


def _as_array(address: int, pitch: int, rows: Rows) -> np.ndarray:
    span = (ctypes.c_uint8 * ((rows.height - 1) * pitch + rows.width)).from_address(address)
    return np.ndarray((rows.height, rows.width), np.uint8, memoryview(span), strides=(pitch, 1))


def is_mapped(low: int, high: int) -> bool:
    """Whether a range is host memory. msync does nothing here but fail on a range with a hole.

    CUDA reserves its device addresses as unreadable pages, so a stale device pointer gets past that test alone.
    """
    first, last = (address - address % mmap.PAGESIZE for address in (low, max(low, high - 1)))
    return not _libc.msync(first, high - first, _MS_ASYNC) and all(map(_is_readable, {first, last}))


def _is_readable(page: int) -> bool:
    """Whether a page can be read.

    The kernel reads a path of at most a page, and reports a fault in place of a signal. Which path is no matter.
    """
    return not _libc.access(page, os.F_OK) or ctypes.get_errno() != errno.EFAULT


def is_writable(low: int, high: int) -> bool:
    """Writes each end of a mapped range back onto itself, so nothing else may be writing there."""
    return _can_rewrite(low) and (low // mmap.PAGESIZE == (high - 1) // mmap.PAGESIZE or _can_rewrite(high - 1))


def _can_rewrite(address: int) -> bool:
    return copy_unless_faulty(address, address, 1) or ctypes.get_errno() != errno.EFAULT


def copy_unless_faulty(target: int, source: int, size: int) -> bool:
    """Has the kernel copy, which reports a fault in place of a signal. Within one page, it copies all or nothing."""
    copied: int = _libc.process_vm_readv(os.getpid(), _io_vector(target, size), 1, _io_vector(source, size), 1, 0)
    return copied == size
