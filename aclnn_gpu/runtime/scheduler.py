"""Keeps one stream's tasks in order.

A task runs on the submitting thread if nothing is ahead of it and it returns promptly: any launch on a GPU,
a small kernel on the CPU. Otherwise it joins the backlog. So a CPU stream is mostly its backlog, while a GPU
stream has one only behind something that CUDA cannot express.
"""

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Protocol

from ..backends.interface import Queue
from ..core.status import AclError, Status
from . import standstill
from .actions import Action
from .backlog import FORKED, PATIENCE_SECONDS, Backlog, Feed, run_unattended
from .failures import StreamErrors
from .observers import observers
from .runners import runner_for
from .sites import caller
from .tasks import Task, Work
from .usage import UsageMeter
from .waiting import Deadline, Signal, poll

MOST_TASKS = 65536

_MOST_TASKS_BEFORE_REPLAYS = 1024  # a task of replays holds many calls, so its limit is lower

_all: set[weakref.ref["Scheduler"]] = set()
_busy: set["Scheduler"] = set()  # those that may hold tasks


class Port(Protocol):
    """Where the C library launches the calls that it replays, with no Python code. See sdk/replay/ports.py."""

    is_open: int  # whether it may take launches
    is_idle: int  # whether it may start them at once; otherwise they wait in it, if the back end allows that
    calls: int  # since the last `take`
    nanoseconds: int  # of the launches that wait

    def take(self) -> Work | None:
        """Clears `is_idle`. The work runs the launches that waited, and holds the memory of all that may be running."""

    def release(self) -> None: ...


class Scheduler(Feed):
    def __init__(self, queue: Queue, errors: StreamErrors, usage: UsageMeter) -> None:
        self.runner, self._errors = runner_for(queue, errors, usage), errors
        self.lock = self.runner.lock
        self.backlog = Backlog(self.runner, self)
        self.port: Port | None = None
        self._is_diverted = self.is_closed = False
        errors.context.on_halt.add(self.cancel)
        _all.add(weakref.ref(self, _all.discard))

    def accept(self, task: Task) -> None:
        """Runs a task, or queues it. Call it with the lock held."""
        if self.port is None:
            return self._accept(task)
        self._take_replays(self.port)
        try:
            self._accept(task)
        finally:
            self._update_port()

    def _accept(self, task: Task) -> None:
        _busy.add(self)
        is_first = not (self.backlog.entries or standstill.end)
        try:
            if is_first and isinstance(task, Work) and self.runner.is_prompt(task):
                return self.runner.run(task)
            if is_first and isinstance(task, Action) and task.is_prompt:
                task.run(self.runner)
                return
        except Exception as error:
            return self._errors.fail(error, task.name, caller())
        self.backlog.add(task)

    def wait_for_room(self) -> None:
        while len(self.backlog.entries) >= MOST_TASKS:
            if not self.backlog.wait_unless_held(tasks=1) and (first := self.backlog.first):
                raise AclError(
                    Status.ACL_ERROR_RT_NO_STREAM_RESOURCE,
                    f"{self._errors.stream_name} holds {MOST_TASKS} tasks, the most allowed, behind {first.task.name}",
                )

    # Replays

    @property
    def waiting_nanoseconds(self) -> float:
        return port.nanoseconds if (port := self.port) else 0

    def collect(self) -> None:
        """Makes a task of what the port has taken, so that the backlog and the runner hold all of the stream's work."""
        if (port := self.port) and (port.calls or not port.is_idle):
            with self.lock:
                if port is self.port:
                    self._take_replays(port)
                    self._update_port()

    def attend_to_replays(self) -> None:
        """Has the worker run the launches that wait in the port. If they have closed it, they become a task now."""
        if not ((port := self.port) and port.is_open and self.backlog.wake_worker()):
            self.collect()
            run_unattended()

    def pause_port(self, port: Port) -> None:
        """Makes `port` the stream's, and keeps C out of it until the next `collect`. Call it with the lock held."""
        _busy.add(self)
        self.port, port.is_open = port, False
        self._take_replays(port)

    def divert(self, is_diverted: bool) -> None:
        """While a capture takes the stream's tasks, none may pass through the port."""
        self._is_diverted = is_diverted
        if port := self.port:
            port.is_open = False

    def _take_replays(self, port: Port) -> None:
        work = port.take()
        if work and not (work.commands and (self._errors.context.failure or self.is_closed)):
            self._accept(work)

    def _update_port(self) -> None:
        if port := self.port:
            tasks = len(self.backlog.entries)
            # With no call from here on, another thread cannot close the port in between: see Note [Abandoned sections].
            is_ended = self._errors.context.failure or self.is_closed
            is_barred = is_ended or self._is_diverted or observers or standstill.end
            port.is_idle, port.is_open = not tasks, not is_barred and tasks < _MOST_TASKS_BEFORE_REPLAYS

    # Waiting

    def is_idle(self) -> bool:
        """Whether all its work is done. This lets go of what is."""
        with self.lock:
            self.collect()
            if self.backlog.entries:
                self.runner.checkpoint()
                return False
            if (is_idle := self.runner.is_idle()) and not self.port:
                _busy.discard(self)
            return is_idle

    def retire(self) -> bool:
        """Does as `is_idle`, for our own housekeeping, which can do without an answer that CUDA refuses."""
        try:
            return self.is_idle()
        except AclError:
            return False

    # Ending

    def cancel(self) -> None:
        """Drops the tasks that have not started."""
        if port := self.port:
            port.is_open = False
        self.backlog.cancel()

    def close(self) -> None:
        """Ends the stream, whose running work keeps its memory until it is done. Call it with the lock held."""
        self.is_closed = True
        self._errors.context.on_halt.discard(self.cancel)
        if port := self.port:
            self.pause_port(port)
            self.port = None
            port.release()
        self.backlog.close()

    def _restart_after_fork(self) -> None:
        self.backlog.restart_after_fork()
        if port := self.port:
            if port.nanoseconds:
                self._errors.fail(AclError(Status.ACL_ERROR_RT_STREAM_ABORT, FORKED), "an operator", "an unknown place")
            self.port = None
            port.release()


def retire_finished_work() -> bool:
    """Lets go of the memory that finished tasks hold, on any device. Returns whether all tasks have finished."""
    return False not in [scheduler.retire() for scheduler in list(_busy)]


def wait_for_runnable_work() -> None:
    """Waits for the tasks of all streams, but for those that wait for the program."""
    for scheduler in list(_busy):
        scheduler.collect()
        scheduler.backlog.wait_unless_held()
        scheduler.runner.wait_for_device()


@contextlib.contextmanager
def standing_still() -> Iterator[None]:
    """While this is held, nothing writes to a CPU device's memory. Other threads go on queueing.

    Only one thread may hold it at a time.
    """
    try:
        while not _come_to_a_stand():
            standstill.finish()  # a collective may be waiting for another rank of this very process
            wait_for_runnable_work()
        with standstill.lock:
            yield
    finally:
        standstill.finish()


def _come_to_a_stand() -> bool:
    standstill.end = Signal()
    schedulers = [scheduler for reference in _all.copy() if (scheduler := reference())]
    for scheduler in schedulers:
        with scheduler.lock:
            if scheduler.port:
                scheduler.pause_port(scheduler.port)
    with contextlib.suppress(AclError):
        poll(lambda: not any(each.backlog.is_writing for each in schedulers), Deadline(1000 * PATIENCE_SECONDS))
        return True
    return False


def _restart_after_fork() -> None:
    for reference in _all.copy():
        if scheduler := reference():
            scheduler._restart_after_fork()


os.register_at_fork(after_in_child=_restart_after_fork)
