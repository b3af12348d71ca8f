"""The part of MSPTI, Huawei's counterpart of CUPTI, through which `torch.profiler` learns of a device's work.

c/profiling.c has the functions that the wheel calls. Records are delivered when it flushes.
"""

import ctypes
import functools
import itertools
import struct
from collections.abc import Iterator
from ctypes import POINTER, byref, c_size_t, c_void_p

from ..diagnostics.profiler import Activity, Profiler, TaskType

RECORD_BYTES = 72  # the longest, to which all are padded

_KERNEL, _EXTERNAL_CORRELATION, _COMMUNICATION = 2, 8, 9
_UNKNOWN_DTYPE, _FIRST_CUSTOM_CORRELATION = 0xFFFF, 2
_Request = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_Complete = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_size_t)

_enabled: set[int] = set()
_kinds: set[int] = set()  # those that have been enabled since the last flush
_profilers: list[Profiler] = []  # the last may be running, and the others wait to be flushed
_next_correlation = itertools.count(1).__next__


def enable(kind: int, is_enabled: bool, current_external_id: int) -> None:
    """`current_external_id` is the address of a C function."""
    was_running = bool(_enabled)
    (_enabled.add if is_enabled else _enabled.discard)(kind)
    _kinds.update(_enabled)
    if _enabled and not was_running:
        _profilers.append(Profiler(ctypes.PYFUNCTYPE(ctypes.c_uint64)(current_external_id)))
        _profilers[-1].start()
    elif was_running and not _enabled:
        _profilers[-1].stop()


def flush(request: int, complete: int) -> None:
    """Fills buffers from the client's function `request`, and hands them to its `complete`."""
    activities = [activity for profiler in _profilers for activity in profiler.take()]
    data = b"".join(record.ljust(RECORD_BYTES, b"\0") for activity in activities for record in _records_of(activity))
    del _profilers[: len(_profilers) - bool(_enabled)]
    _kinds.intersection_update(_enabled)
    while data:
        _Request(request)(byref(buffer := c_void_p()), byref(size := c_size_t()), byref(c_size_t()))
        if not (buffer and (count := min(len(data), size.value - size.value % RECORD_BYTES))):
            return
        ctypes.memmove(buffer, data, count)
        _Complete(complete)(buffer, size, count)
        data = data[count:]


@functools.cache
def _kept(text: str) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(text.encode())


def _records_of(activity: Activity) -> Iterator[bytes]:
    """MSPTI's structures are packed. The wheel drops its records of copies, so those pass for kernels."""
    name, type, nothing = (ctypes.addressof(_kept(text)) for text in (activity.name, activity.type, ""))
    place, times, correlation = (activity.device, activity.stream), (activity.start, activity.end), _next_correlation()
    if activity.type is not TaskType.COLLECTIVE and _KERNEL in _kinds:
        yield struct.pack("=I2Q2I3Q", _KERNEL, *times, *place, correlation, type, name)
    elif activity.type is TaskType.COLLECTIVE and _COMMUNICATION in _kinds:
        head = (_COMMUNICATION, _UNKNOWN_DTYPE, 0)
        yield struct.pack("=2IQ2I6Q", *head, *place, *times, nothing, name, nothing, correlation)
    if activity.tag and _EXTERNAL_CORRELATION in _kinds:
        yield struct.pack("=2I2Q", _EXTERNAL_CORRELATION, _FIRST_CUSTOM_CORRELATION, activity.tag, correlation)
