"""PyTorch, for its builds of Gloo and of a key-value store. Its default process group is never touched."""

import ctypes
import functools
import importlib
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from ..core.status import AclError, HcclResult
from ..core.threads import new_lock, start_thread

_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"

_lock = new_lock()
_errands: set[Callable[[], None]] = set()
os.register_at_fork(after_in_child=_errands.clear)


@functools.cache
def torch() -> Any:
    """If we are the first to import it, it leaves torch_npu alone, which would take over the devices."""
    with _lock:
        before, os.environ[_AUTOLOAD] = os.environ.get(_AUTOLOAD), "0"
        try:
            module = importlib.import_module("torch")
            if not (module.distributed.is_available() and module.distributed.is_gloo_available()):
                raise ImportError("this build has no Gloo")
        except ImportError as error:
            raise AclError(
                HcclResult.HCCL_E_UNAVAIL,
                f"collectives need PyTorch's Gloo ({error}); install aclnn-gpu with the extra `distributed`",
            ) from None
        finally:
            del os.environ[_AUTOLOAD]
            os.environ.update({} if before is None else {_AUTOLOAD: before})
    return module


def shield_thread() -> None:
    """And the threads that it starts. Unless a program ignores SIGPIPE, a write to a dead peer would kill it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE, signal.SIGURG})


def start_errand(errand: Callable[[], None]) -> None:
    """Calls it on a thread of its own, if one is to be had. The exit will wait a while for it."""

    def run() -> None:
        try:
            errand()
        finally:
            _errands.discard(errand)

    _errands.add(errand)
    if not start_thread(run):
        run()


def outwait_errands(seconds: float) -> None:
    expiry = time.monotonic() + seconds
    while _errands and time.monotonic() < expiry:
        time.sleep(0.01)


def abandon(thing: object) -> None:
    """Keeps it from ever being destroyed, which would wait for threads that are stuck, or that a fork left behind."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
