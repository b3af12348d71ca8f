"""Ways to wait that release the GIL, keep a deadline, and let Ctrl-C through."""

import math
import threading
import time
from collections.abc import Callable

from ..core.status import AclError, Status

_SPIN_SECONDS = 300e-6
_LONGEST_NAP_SECONDS = 2e-3


class Deadline:
    def __init__(self, milliseconds: float = math.inf, status: int = Status.ACL_ERROR_RT_WAIT_TIMEOUT) -> None:
        self._milliseconds, self._status = milliseconds, status
        self._expiry = time.monotonic() + milliseconds / 1000

    @classmethod
    def after(cls, timeout: int, status: int, if_invalid: int = Status.ACL_ERROR_RT_PARAM_INVALID) -> "Deadline":
        """From CANN's form of a timeout. `status` is what its expiry raises."""
        if timeout == 0 or timeout < -1:
            raise AclError(if_invalid, f"timeout is {timeout}; it must be positive milliseconds, or -1 for none")
        return cls(math.inf if timeout == -1 else timeout, status)

    def remaining(self) -> float:
        """Seconds, at most an hour. Raises once there are none."""
        seconds = self._expiry - time.monotonic()
        if seconds <= 0:
            raise AclError(self._status, f"the timeout of {self._milliseconds} ms expired; queued work goes on")
        return min(seconds, 3600.0)


FOREVER = Deadline()


def poll(is_done: Callable[[], bool], deadline: Deadline = FOREVER) -> None:
    """CUDA's own waits can be neither timed nor interrupted. Naps add at most a sixteenth to a wait."""
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_NAP_SECONDS, deadline.remaining()))


class Signal:
    """A flag that is set once. Unlike with threading.Event, a waiter can listen to other sources too."""

    def __init__(self) -> None:
        self.is_set = False
        self._listeners: list[threading.Event] = []

    def set(self) -> None:
        self.is_set = True
        for listener in self._listeners.copy():
            listener.set()

    def wait(self, alarm: threading.Event, deadline: Deadline = FOREVER) -> None:
        """Returns when this is set or when `alarm` is."""
        self._listeners.append(alarm)
        try:
            while not self.is_set and not alarm.wait(deadline.remaining()):
                pass
        finally:
            self._listeners.remove(alarm)


class _ThreadRole(threading.local):
    is_in_callback = False


thread_role = _ThreadRole()


def refuse_in_callback() -> None:
    if thread_role.is_in_callback:
        raise AclError(
            Status.ACL_ERROR_RT_PARAM_INVALID, "called from a host callback, where waiting for work could deadlock"
        )
