"""Selects devices, translates CUDA's errors and launches cubins. The only user of CuPy's private API.

We hold CUDA's handles, not CuPy's objects. Their finalisers call CUDA on whatever thread collects them, which may
start a context on device 0, and which fails noisily after a fault or a fork.
"""

import array
import ctypes
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cupy

from ...core.finalisers import on_release
from ...core.launch_header import HEADER_WORDS, LaunchHeader
from ...core.status import AclError, Status, invalid
from ...core.threads import run_apart
from ..interface import DriverCalls
from .arguments import HIDDEN_PARAMETERS
from .compiler import Binary

T = TypeVar("T")

runtime, driver = cupy.cuda.runtime, cupy.cuda.driver

CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
OUT_OF_MEMORY = 2
INITIALIZATION_ERROR = 3
_SHUT_DOWN = 4
NOT_READY = 600
PEER_ACCESS_ALREADY_ENABLED = 704
# After one of these, every CUDA call of the process fails.
_FAULTS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}
_MOST_PROGRAMS = 2**31 - 1
_PLAIN_SHARED_BYTES = 48 << 10  # a kernel must ask for more
_MOST_SHARED_BYTES_ATTRIBUTE = 8
_NULL = ctypes.c_uint64()
_HIDDEN = array.array("Q", [ctypes.addressof(_NULL)] * HIDDEN_PARAMETERS)

# A thread that has not used CUDA has no context. Only these private calls can put it back in that state; the public
# ones can stand in for them, at the cost of a context on device 0, and its memory, for each process of a job.
_current_context = getattr(driver, "ctxGetCurrent", runtime.getDevice)
_make_current = getattr(driver, "ctxSetCurrent", runtime.setDevice)

try:  # CuPy has no binding for this one
    _exchange_capture_mode = ctypes.PyDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode
except OSError:  # with no driver there is no mode
    _exchange_capture_mode = id  # type: ignore[assignment]

_FORKED = "CUDA does not work in a process that was forked after it started; use the spawn method"
_started: list[None] = []
_forks: list[None] = []  # not empty if a context was started before a fork
os.register_at_fork(after_in_child=lambda: _forks.extend(_started))


def translated(error: Any) -> Exception:
    if error.status == OUT_OF_MEMORY:
        return MemoryError(str(error))
    if error.status in _FAULTS:
        return AclError(
            Status.ACL_ERROR_RT_AICORE_EXCEPTION, f"the GPU faulted ({error}); this process cannot use it again"
        )
    if error.status == INITIALIZATION_ERROR:
        return AclError(Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR, f"CUDA failed to start ({error}). {_FORKED}")
    if error.status == _SHUT_DOWN:
        return AclError(
            Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR,
            f"the process is exiting, and CUDA has already shut down ({error}); use the GPU before `main` returns",
        )
    return AclError(Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR, f"CUDA refused a call ({error})")


class PrimaryContext:
    """Makes calls with a device's primary context current, and leaves the calling thread as it was."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._context: int | None = None
        self._discarded: deque[tuple[Callable[[int], None], int]] = deque()

    @property
    def is_started(self) -> bool:
        return self._context is not None

    def _start(self) -> None:
        runtime.setDevice(self._ordinal)
        self._context = _current_context()
        _started.append(None)

    def enqueue(self, function: Callable[..., T], *arguments: Any) -> T:
        """Makes a call that only adds to a stream, which any capture allows."""
        if _forks:
            raise AclError(Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR, _FORKED)
        try:
            if self._context is None:
                run_apart(self._start)  # because the runtime remembers a thread's last `setDevice`
            if (outer := _current_context()) == self._context:
                return function(*arguments)
            try:
                _make_current(self._context)
                return function(*arguments)
            finally:
                # To every library, no context means device 0. Staying there saves the next call two switches.
                if outer or self._ordinal:
                    _make_current(outer)
        except CUDA_ERRORS as error:
            raise translated(error) from error
        except ImportError as error:  # as while Python shuts down
            raise AclError(Status.ACL_ERROR_RT_DRV_INTERNAL_ERROR, f"CuPy cannot make the call ({error})") from error

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Makes any call, in relaxed mode: otherwise a query or an allocation spoils any thread's global capture."""
        mode = ctypes.byref(ctypes.c_int(runtime.streamCaptureModeRelaxed))
        try:
            _exchange_capture_mode(mode)
            return self.enqueue(function, *arguments)
        finally:
            _exchange_capture_mode(mode)

    def driver_calls(self, stream: int) -> DriverCalls | None:
        """What lets C do as `enqueue` does, for a launch."""
        if _forks or not self._context:
            return None
        try:
            library = ctypes.cdll.LoadLibrary("libcuda.so.1")
        except OSError:
            return None
        functions = (library.cuLaunchKernel, library.cuCtxGetCurrent, library.cuCtxSetCurrent)
        launch, get, put = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
        return DriverCalls(launch, get, put, self._context, not self._ordinal, stream)

    def own(self, handle: int, destroy: Callable[[int], None]) -> object:
        """A token. Once it is released, the next `sweep` destroys the handle."""
        return on_release(self._discarded.append, (destroy, handle))

    def sweep(self) -> None:
        while True:
            try:
                destroy, handle = self._discarded.popleft()
            except IndexError:
                return
            self.call(destroy, handle)


class Function:
    """A kernel, loaded on one device for good."""

    def __init__(self, binary: Binary, threads: int, selection: PrimaryContext) -> None:
        self._threads, self._shared_bytes = threads, binary.shared_bytes
        module = selection.call(driver.moduleLoadData, binary.cubin)
        self._handle = selection.call(driver.moduleGetFunction, module, binary.name)
        if binary.shared_bytes > _PLAIN_SHARED_BYTES:
            selection.call(driver.funcSetAttribute, self._handle, _MOST_SHARED_BYTES_ATTRIBUTE, binary.shared_bytes)

    def header(self, programs: int, arguments: int) -> LaunchHeader:
        if programs > _MOST_PROGRAMS:
            raise invalid(f"the call needs {programs} blocks, and a GPU launch has at most {_MOST_PROGRAMS}; split it")
        return LaunchHeader(self._handle, programs, HEADER_WORDS + arguments, 1, self._threads, self._shared_bytes)


def launch_kernels(headers: Sequence[LaunchHeader], records: "array.array[int]", stream: int) -> None:
    """The driver reads each parameter from the low bytes of its 64-bit word, and copies it before it returns."""
    address = records.buffer_info()[0]
    for function, blocks, length, _, threads, shared_bytes, _ in headers:
        table = array.array("Q", range(address + 8 * HEADER_WORDS, (address := address + 8 * length), 8)) + _HIDDEN
        driver.launchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, table.buffer_info()[0], 0)
