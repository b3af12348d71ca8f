"""Selects devices, translates CUDA's errors and launches cubins. The only user of CuPy's private API.

We hold CUDA's handles, not CuPy's objects. Their finalisers call CUDA on whatever thread collects them, which may
start a context on device 0, and which fails noisily after a fault or a fork.
"""

import array
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import cupy

from ...core.status import AclError, Status, invalid
from ..interface import Command
from .compiler import HIDDEN_PARAMETERS, Binary

runtime, driver = cupy.cuda.runtime, cupy.cuda.driver

CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
OUT_OF_MEMORY = 2
NOT_READY = 600
PEER_ACCESS_ALREADY_ENABLED = 704
# After one of these, every CUDA call of the process fails.
_FAULTS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}
_MOST_PROGRAMS = 2**31 - 1

# A thread that has not used CUDA has no context. Only these private calls can put it back in that state; the public
# ones can stand in for them, at the cost of a context on device 0, and its memory, for each process of a job.
_current_context = getattr(driver, "ctxGetCurrent", runtime.getDevice)
_make_current = getattr(driver, "ctxSetCurrent", runtime.setDevice)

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


class _Outer(threading.local):
    def __init__(self) -> None:
        self.contexts: list[int] = []


class Selection:
    """Within `with`, a device's primary context is current on this thread. On exit the caller's is current again."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._outer = _Outer()
        self._discarded: deque[tuple[Callable[[int], None], int]] = deque()
        self.is_started = False

    @functools.cached_property
    def _context(self) -> int:
        """Started on a thread of its own, because the runtime remembers a thread's last `setDevice`."""
        outcome: list[Any] = []

        def start() -> None:
            try:
                runtime.setDevice(self._ordinal)
                outcome.append(_current_context())
            except Exception as error:
                outcome.append(error)

        thread = threading.Thread(target=start)
        thread.start()
        thread.join()
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        self.is_started = True
        return int(outcome[0])

    def __enter__(self) -> None:
        if _is_forked.is_set():
            raise AclError(
                Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR,
                "CUDA does not work in a process that was forked after it started; use the spawn method",
            )
        try:
            context, outer = self._context, _current_context()
            if outer != context:
                _make_current(context)
        except CUDA_ERRORS as error:
            raise translated(error) from error
        # To every library, no context means device 0. Staying there saves the next call two switches.
        self._outer.contexts.append(outer if outer or self._ordinal else context)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if (outer := self._outer.contexts.pop()) != self._context:
            _make_current(outer)
        if isinstance(error, CUDA_ERRORS):
            raise translated(error) from error

    def discard(self, destroy: Callable[[int], None], handle: int) -> None:
        """For finalisers. The handle is destroyed by the next `sweep`."""
        self._discarded.append((destroy, handle))

    def sweep(self) -> None:
        with self:
            while True:
                try:
                    destroy, handle = self._discarded.popleft()
                except IndexError:
                    return
                destroy(handle)


class Function:
    """A kernel, loaded on one device for good."""

    def __init__(self, binary: Binary, threads: int, selection: Selection) -> None:
        self._threads, self._shared_bytes, self._selection = threads, binary.shared_bytes, selection
        with selection:
            self._handle = driver.moduleGetFunction(driver.moduleLoadData(binary.cubin), binary.name)

    def bind(self, programs: int, arguments: Sequence[int]) -> Command:
        """Packs the arguments once. The driver reads each parameter from the low bytes of its 64-bit slot."""
        if programs > _MOST_PROGRAMS:
            raise invalid(f"the call needs {programs} blocks, and a GPU launch has at most {_MOST_PROGRAMS}; split it")
        slots = array.array("Q", [value % 2**64 for value in arguments] + [0] * HIDDEN_PARAMETERS)
        first = slots.buffer_info()[0]
        table = array.array("Q", range(first, first + 8 * len(slots), 8))
        geometry = (self._handle, programs, 1, 1, self._threads, 1, 1, self._shared_bytes)
        selection, launch_kernel = self._selection, driver.launchKernel

        def launch(queue: Any, _keeps_alive: object = slots) -> None:
            with selection:
                launch_kernel(*geometry, queue.handle, table.buffer_info()[0], 0)

        return launch
