"""Keeps the logger of torch_npu's task queue alive through the exit.

The wheel frees it before it stops the queue's thread, which then reads its level from freed memory, and now and then
prints a line of debugging. One more reference, from the wheel's own exported function, prevents that.
"""

import contextlib
import ctypes
import os

_NAME = b"torch_npu.dispatch"
_GET_CONTEXT = "_ZN11npu_logging10LogContext11GetInstanceEv"
_GET_LOGGER = "_ZN11npu_logging10LogContext9getLoggerERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class _SharedPointer(ctypes.Structure):
    _fields_ = (("words", ctypes.c_void_p * 3),)  # one too many, so that it is returned in memory, as C++ does


def keep_queue_logger() -> None:
    with contextlib.suppress(OSError, AttributeError):  # no wheel, or another version of it
        wheel = ctypes.PyDLL("libtorch_npu.so", os.RTLD_NOLOAD)
        context = ctypes.PYFUNCTYPE(ctypes.c_void_p)((_GET_CONTEXT, wheel))()
        get_logger = ctypes.PYFUNCTYPE(_SharedPointer, ctypes.c_void_p, ctypes.POINTER(_String))((_GET_LOGGER, wheel))
        get_logger(context, _String(_NAME, len(_NAME)))
