"""Ways to wait that release the GIL, keep a deadline, and let Ctrl-C through."""

import math
import threading
from collections.abc import Callable
from time import monotonic, sleep

from ..core.status import AclError, Status
from ..core.threads import NAP_SECONDS, Bell

_SPIN_SECONDS = 300e-6
_LONGEST_POLL_SECONDS = 2e-3
_SHORTEST_NAP_SECONDS, _LONGEST_NAP_SECONDS = 200e-6, 5e-3

# The C library replaces this, as it keeps Python's own handler out of calls. It may raise KeyboardInterrupt.
check_interrupts: Callable[[], None] = lambda: None  # noqa: E731


class Deadline:
    def __init__(self, milliseconds: float = math.inf, status: int = Status.ACL_ERROR_RT_WAIT_TIMEOUT) -> None:
        self._milliseconds, self._status = milliseconds, status
        self._expiry = monotonic() + milliseconds / 1000

    @classmethod
    def after(cls, timeout: int, status: int, if_invalid: int = Status.ACL_ERROR_RT_PARAM_INVALID) -> "Deadline":
        """From CANN's form of a timeout. `status` is what its expiry raises."""
        if timeout == 0 or timeout < -1:
            raise AclError(if_invalid, f"timeout is {timeout}; it must be positive milliseconds, or -1 for none")
        return FOREVER if timeout == -1 else cls(timeout, status)

    def nap(self) -> float:
        """The seconds to sleep before looking again. Raises once there are none."""
        check_interrupts()
        seconds = self._expiry - monotonic()
        if seconds <= 0:
            raise AclError(self._status, f"the timeout of {self._milliseconds} ms expired; queued work goes on")
        return min(seconds, NAP_SECONDS)


FOREVER = Deadline()


def poll(is_done: Callable[[], bool], deadline: Deadline = FOREVER) -> None:
    """CUDA's own waits can be neither timed nor interrupted. Naps add at most a sixteenth to a wait."""
    start = monotonic()
    while not is_done():
        waited = monotonic() - start
        if waited > _SPIN_SECONDS:
            sleep(min(waited / 16, _LONGEST_POLL_SECONDS, deadline.nap()))


class Signal:
    """A flag that is set once. Waiters go by the flag, and their bells only cut a nap short."""

    __slots__ = ("_bells", "is_set")

    def __init__(self, is_set: bool = False) -> None:
        self.is_set = is_set
        self._bells: list[Bell] = []

    def set(self) -> None:
        self.is_set = True
        for bell in self._bells.copy():
            bell.ring()

    def doze(self, bell: Bell, seconds: float) -> None:
        """Returns when this is set or `bell` is rung, or after `seconds`."""
        self._bells.append(bell)
        try:
            if not self.is_set:
                bell.doze(seconds)
        finally:
            self._bells.remove(bell)


class PolledSignal(Signal):
    """A signal that sets itself once `look` succeeds. Its waiters' naps grow with the wait."""

    def __init__(self) -> None:
        self._since, self._was_seen = monotonic(), False

    def look(self) -> bool:
        raise NotImplementedError

    @property
    def is_set(self) -> bool:  # type: ignore[override]
        self._was_seen = self._was_seen or self.look()
        return self._was_seen

    def doze(self, bell: Bell, seconds: float) -> None:
        if not self.is_set:
            bell.doze(min(max((monotonic() - self._since) / 4, _SHORTEST_NAP_SECONDS), _LONGEST_NAP_SECONDS))


class _ThreadRole(threading.local):
    is_in_callback = False


thread_role = _ThreadRole()


def refuse_in_callback() -> None:
    if thread_role.is_in_callback:
        raise AclError(
            Status.ACL_ERROR_RT_PARAM_INVALID, "called from a host callback, where waiting for work could deadlock"
        )
