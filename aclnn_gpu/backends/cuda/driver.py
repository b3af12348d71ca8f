"""Selects devices, translates CUDA's errors and launches cubins. The only user of CuPy's private API."""

import array
import os
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import Any

import cupy

from ...core.status import AclError, Status
from ..interface import Command
from .compiler import HIDDEN_PARAMETERS, Binary

runtime = cupy.cuda.runtime

CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
OUT_OF_MEMORY = 2
NOT_READY = 600
PEER_ACCESS_ALREADY_ENABLED = 704
# After one of these, every CUDA call of the process fails.
_FAULTS = {214, 700, 702, 710, 714, 715, 716, 717, 718, 719}

_is_forked = threading.Event()
os.register_at_fork(after_in_child=_is_forked.set)


def translated(error: Any) -> Exception:
    if error.status == OUT_OF_MEMORY:
        return MemoryError(str(error))
    if error.status in _FAULTS:
        return AclError(
            Status.ACL_ERROR_RT_AICORE_EXCEPTION, f"the GPU faulted ({error}); this process cannot use it again"
        )
    return AclError(Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR, f"CUDA refused a call ({error})")


class Selection(threading.local):
    """Within `with`, a device is current on this thread. On exit the caller's device is current again."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._outer: list[int] = []
        # CUDA names device 0 as current on a new thread, but a launch needs its context to be bound too.
        self._is_bound = False

    def __enter__(self) -> None:
        if _is_forked.is_set():
            raise AclError(
                Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR,
                "CUDA does not work in a process that was forked after it started; use the spawn method",
            )
        try:
            outer = runtime.getDevice()
            if outer != self._ordinal or not self._is_bound:
                runtime.setDevice(self._ordinal)
                self._is_bound = True
        except CUDA_ERRORS as error:
            raise translated(error) from error
        self._outer.append(outer)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (outer := self._outer.pop()) != self._ordinal:
            runtime.setDevice(outer)
        if isinstance(error, CUDA_ERRORS):
            raise translated(error) from error


class Function:
    """A kernel, loaded on one device for good."""

    def __init__(self, binary: Binary, threads: int, selection: Selection) -> None:
        self._threads, self._shared_bytes, self._selection = threads, binary.shared_bytes, selection
        with selection:
            self._module = cupy.cuda.function.Module()
            self._module.load(binary.cubin)
            self._handle = self._module.get_function(binary.name).ptr

    def bind(self, programs: int, arguments: Sequence[int]) -> Command:
        """Packs the arguments once. The driver reads each parameter from the low bytes of its 64-bit slot."""
        slots = array.array("Q", [value % 2**64 for value in arguments] + [0] * HIDDEN_PARAMETERS)
        first = slots.buffer_info()[0]
        table = array.array("Q", range(first, first + 8 * len(slots), 8))
        geometry = (self._handle, programs, 1, 1, self._threads, 1, 1, self._shared_bytes)
        selection, launch_kernel = self._selection, cupy.cuda.driver.launchKernel

        def launch(queue: Any, _keeps_alive: object = slots) -> None:
            with selection:
                launch_kernel(*geometry, queue.handle, table.buffer_info()[0], 0)

        return launch
