"""Host memory."""

import ctypes
import mmap

import numpy as np

from .interface import Rows

_MS_ASYNC = 1
_msync = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(("msync", ctypes.pythonapi))


def copy_rows(rows: Rows) -> None:
    if rows.height == 1:
        ctypes.memmove(rows.target, rows.source, rows.width)
    else:
        np.copyto(_as_array(rows.target, rows.target_pitch, rows), _as_array(rows.source, rows.source_pitch, rows))


def _as_array(address: int, pitch: int, rows: Rows) -> np.ndarray:
    span = (ctypes.c_uint8 * ((rows.height - 1) * pitch + rows.width)).from_address(address)
    return np.ndarray((rows.height, rows.width), np.uint8, memoryview(span), strides=(pitch, 1))


def is_mapped(low: int, high: int) -> bool:
    """msync does nothing here but fail on a range with a hole."""
    start = low - low % mmap.PAGESIZE
    return not _msync(start, high - start, _MS_ASYNC)
