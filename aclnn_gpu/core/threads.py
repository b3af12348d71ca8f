"""Threads and locks that stay sound through Ctrl-C, a fork and the end of the process.

Note [Abandoned sections]. Python runs a signal handler, or hands over the GIL, only when a function starts, when a
call returns and when a loop goes round. Those are the points at which a thread can stop for good: by KeyboardInterrupt,
by being left behind in a fork, or by being a daemon at exit. So state that must agree changes in statements with no
call between them, and a lock whose holder is gone can simply be opened. Condition, Event and Thread are written in
Python, and break if they are interrupted, so the runtime uses none of them.
"""

import _thread
import gc
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

NAP_SECONDS = 0.1  # no wait sleeps longer, so a lost wake-up or signal costs only this
_STACK_BYTES = 8 << 20  # CPU kernels keep up to 2 MiB of panels there

# The C library replaces this, to know our threads from their first instruction on.
run_own_thread: Callable[[Callable[[], object]], object] = operator.call

_locks: set[weakref.ref[threading.RLock]] = set()
_exiting_thread: int | None = None


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def new_lock_against_forks() -> threading.RLock:
    """A new lock, for which a fork waits."""
    lock = new_lock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_sizing_stacks = new_lock()


def _open_abandoned_locks() -> None:
    for reference in _locks.copy():
        if lock := reference():
            if lock.acquire(blocking=False):
                lock.release()
            else:
                lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_open_abandoned_locks)


def begin_exit() -> None:
    """From now on no thread starts. Python collects garbage between stopping daemons and clearing globals."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    # Leave collections to Python's exit. A daemon could stop for good in the callback, and no other would then start.
    gc.set_threshold(0)
    gc.callbacks.append(_on_collection)
    gc.enable()


def _on_collection(*_: object) -> None:
    if sys.is_finalizing():
        _open_abandoned_locks()


def is_exiting() -> bool:
    return _exiting_thread is not None or sys.is_finalizing()


def is_exiting_thread() -> bool:
    return _exiting_thread == threading.get_ident() or sys.is_finalizing()


def start_thread(function: Callable[[], object]) -> bool:
    """Starts a daemon. If that is not to be had, the caller must do the work."""
    with _sizing_stacks:
        programs_choice = _thread.stack_size(_STACK_BYTES)
        try:
            return not is_exiting() and bool(_thread.start_new_thread(run_own_thread, (function,)))
        except RuntimeError:
            return False
        finally:
            _thread.stack_size(programs_choice)


class Bell:
    """Cuts a nap short. Rings that come before the nap count as one.

    SimpleQueue would not do: if a signal arrives just as its timeout ends, it sleeps on with no limit.
    """

    __slots__ = ("_silence",)

    def __init__(self) -> None:
        self._silence = _thread.allocate_lock()
        self._silence.acquire()

    def ring(self) -> None:
        try:  # noqa: SIM105
            self._silence.release()
        except RuntimeError:
            pass

    def doze(self, seconds: float) -> bool:
        """Returns whether it was rung."""
        return self._silence.acquire(timeout=seconds)


class Outcome(Generic[T]):
    """What a function on another thread returns or raises."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._bell = function, Bell()
        self._ending: tuple[T] | BaseException | None = None

    def produce(self) -> None:
        try:
            self._ending = (self._function(),)
        except BaseException as error:
            self._ending = error
        self._bell.ring()

    def arrives_within(self, seconds: float) -> bool:
        return self._ending is not None or self._bell.doze(seconds)

    def result(self) -> T:
        while self._ending is None:
            self._bell.doze(NAP_SECONDS)
        if isinstance(self._ending, BaseException):
            raise self._ending
        return self._ending[0]


def run_apart(function: Callable[[], T]) -> T:
    """Calls `function` on a thread of its own. Ctrl-C ends the wait for it, and lets it finish."""
    outcome = Outcome(function)
    return outcome.result() if start_thread(outcome.produce) else function()
