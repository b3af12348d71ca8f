"""Where and when a compiler may run. LLVM does not survive being stopped halfway."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

from ..core import threads
from ..core.status import AclError, Status

T = TypeVar("T")

_LONGEST_SECONDS = 60
_EXIT_SECONDS = 5  # if the process is still there after this long, its exit is waiting for the thread that compiles

has_main_returned = False  # in a C program, whose libraries now take themselves apart

_compiling = threads.new_lock_against_forks()


def load_kernel(load: Callable[[], T]) -> T:
    """Calls `load` out of the way of Ctrl-C, of forks, of the exit and of other loads."""
    if sys.is_finalizing():
        raise AclError(
            Status.ACLNN_ERR_RUNTIME_ERROR,
            "Python is shutting down, and can no longer load a kernel; make this call earlier, or in an atexit handler",
        )

    def run() -> T:
        with _compiling:
            if not threads.is_exiting() or threads.is_exiting_thread():
                return load()
        time.sleep(_EXIT_SECONDS)
        with _compiling:
            return load()

    return threads.run_apart(run)


def wait_until_idle() -> None:
    if _compiling.acquire(timeout=_LONGEST_SECONDS):
        _compiling.release()
