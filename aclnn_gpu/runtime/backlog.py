"""The tasks of a stream that wait on the host, and who runs them.

That is a worker thread, which comes and goes. Once the process is exiting there are no workers, and tasks are run by
the threads that submit, query or wait. So an exit does not wait for a backlog, and yet a late call finds it whole.
"""

import functools
import math
import sys
from collections import deque
from time import monotonic, sleep
from typing import TYPE_CHECKING, NamedTuple

from ..backends.interface import Batch
from ..core import threads
from ..core.status import AclError, Status
from .sites import Site, caller
from .tasks import Call, Task, Work, joined, run_joined
from .waiting import FOREVER, Bell, Deadline, Signal, doze

if TYPE_CHECKING:
    from .stream import AclStream

_WORKER_IDLE_SECONDS = 1.0
# Each time that a worker takes the GIL, the program waits for it. So while nobody waits, short work is left to pile up.
_LINGER_SECONDS = 0.001
_LONGEST_LINGER_SECONDS = 0.005
_MANY_TASKS = 64
# A stream that waits this long for the host is taken to be waiting for the very thread that asks.
PATIENCE_SECONDS = 1.0
_PATIENCE_AT_EXIT_SECONDS = 3.0

_new_tuple = tuple.__new__
_REACHED = Signal(is_set=True)
_pending: dict["Backlog", None] = {}  # those that have tasks
_unattended: dict["Backlog", None] = {}  # those of them that have no worker


class _Entry(NamedTuple):
    task: Task
    stream: "AclStream"
    site: Site


class Backlog:
    """See Note [Abandoned sections]. Its lock is never held while a task runs, so any thread may take it."""

    def __init__(self) -> None:
        self.entries: deque[_Entry] = deque()  # the first may be running
        self.open_work: Work | None = None  # the last, while more commands may be added to it
        self._lock = threads.new_lock()
        self._finished = 0  # tasks that have left
        self._cancelled = 0  # tasks up to this count are not to run
        self._lingered = 0  # and those up to this one have been left to pile up already
        self._linger_seconds = _LINGER_SECONDS
        self._milestones: dict[int, Signal] = {}  # by the value of `_finished` that they wait for
        self._running = 0  # tasks, from the first on
        self._has_worker = self._is_closed = self.is_awaited = False
        self._bell = Bell()  # the worker's

    def add(self, task: Task, stream: "AclStream") -> None:
        # Finding the caller is dear, and a CPU's kernels fail only through their slots, which know theirs.
        can_fail = type(task.subject) is not Call or stream.queue.is_asynchronous
        entry = _new_tuple(_Entry, (task, stream, caller() if can_fail else "an unknown place"))
        with self._lock:
            if not self._has_worker:
                self._has_worker = threads.start_thread(self._work)
            elif not self.entries:
                self._bell.put(None)
            if not self._has_worker:
                _unattended[self] = None
            _pending[self], task.is_queued, self.open_work = None, True, None
            self.entries.append(entry)

    def keep_open(self, work: Work, batch: Batch) -> None:
        """Ends `work` with `batch`, to which whoever has the GIL may add until it starts or another task comes.

        Not in a long or a held backlog, whose limit counts tasks.
        """
        with self._lock:
            entries, first_waiting = self.entries, max(self._running, self._cancelled - self._finished)
            if first_waiting < len(entries) < _MANY_TASKS and entries[-1].task is work and self.is_computing:
                work.commands, work.keeps_alive, work.slots = [*work.commands, batch], [work.keeps_alive], [*work.slots]
                self.open_work = work

    def milestone(self, tasks: int | None = None) -> Signal:
        """Set when so many of the present tasks have left; by default, all."""
        with self._lock:
            if not self.entries:
                return _REACHED
            return self._milestones.setdefault(self._finished + (tasks or len(self.entries)), Signal())

    @property
    def first(self) -> _Entry | None:
        with self._lock:
            return self.entries[0] if self.entries else None

    @property
    def is_computing(self) -> bool:
        """As opposed to waiting for the program, in a callback or for an event."""
        return bool((first := self.first) and isinstance(first.task, Work))

    def wait_unless_held(self, tasks: int | None = None, seconds: float = PATIENCE_SECONDS) -> bool:
        """Returns whether the milestone was reached."""
        milestone = self.milestone(tasks)
        while not milestone.is_set:
            before = self._finished
            try:
                wait_for(milestone, Deadline(1000 * seconds))
            except AclError:
                if self._finished == before and not self.is_computing:
                    break
        return milestone.is_set

    def cancel(self) -> None:
        """Drops the present tasks that have not started."""
        with self._lock:
            self.open_work = None
            self._cancelled = self._finished + len(self.entries)
            self._bell.put(None)

    def close(self) -> None:
        self._is_closed = True
        self.cancel()

    def _work(self) -> None:
        is_wanted = True
        while True:
            self._linger()
            while not threads.is_exiting() and self._run_first():
                is_wanted = True
                self._linger()
            with self._lock:
                if threads.is_exiting() or not (self.entries or (is_wanted and not self._is_closed)):
                    self._lose_worker()
                    return
                blocker = self.entries[0].task.blocker if self.entries else None
            if blocker:
                blocker.doze(self._bell, threads.NAP_SECONDS)
            else:
                is_wanted = doze(self._bell, _WORKER_IDLE_SECONDS)

    def _linger(self) -> None:
        """The more slowly work has been piling up, the longer. If none came, the program may be polling."""
        if not self.is_awaited and self._finished >= self._lingered and 0 < (before := self._pile()) < _LINGER_SECONDS:
            while not self._bell.empty():
                self._bell.get()
            if not self.is_awaited:
                doze(self._bell, self._linger_seconds)
            pace = (self._pile() - before) / self._linger_seconds
            self._linger_seconds = min(_LINGER_SECONDS / (pace if 0 < pace < 1 else 1), _LONGEST_LINGER_SECONDS)
            self._lingered = self._finished + len(self.entries)

    def _pile(self) -> float:
        """The seconds of work that wait; infinite if there is no reason to leave it."""
        with self._lock:
            tasks = [self.entries[k].task for k in range(min(len(self.entries), _MANY_TASKS))]
        if len(tasks) == _MANY_TASKS or self._is_closed:
            return math.inf
        return sum(task.nanoseconds for task in tasks if isinstance(task, Work)) / 1e9

    def hurry(self) -> None:
        if not self.is_awaited:
            self.is_awaited, self._linger_seconds = True, _LINGER_SECONDS
            self._bell.put(None)

    def _lose_worker(self) -> None:
        self._has_worker = False
        if self.entries:
            _unattended[self] = None

    def _run_first(self) -> bool:
        """Returns whether there was a task that could run."""
        with self._lock:
            if self._running or not self.entries:
                return False
            (task, stream, site), is_cancelled = self.entries[0], self._finished < self._cancelled
            if task.blocker and not (task.blocker.is_set or is_cancelled):
                return False
            self.open_work = None
            tasks = (self.entries[k].task for k in range(len(self.entries)))  # a finaliser may add one meanwhile
            together = [] if is_cancelled else joined(tasks, stream)
            self._running = len(together) or 1
        sequel = None
        try:
            if is_cancelled:
                task.cancel()
            elif len(together) > 1:
                run_joined(together, stream)
            else:
                sequel = task.run(stream)
        except BaseException as error:
            stream.fail(error, task.name, site)
        del task, together  # so that its memory is back in the pool before a waiter returns
        with self._lock:
            if sequel:
                self.entries[0], self._running = _Entry(sequel, stream, site), 0
            while self._running:
                self._drop_first()
        return True

    def _drop_first(self) -> None:
        self._finished, self._running = self._finished + 1, self._running and self._running - 1
        del self.entries[0]
        if milestone := self._milestones.pop(self._finished, None):
            milestone.set()
        if not self.entries:
            self.is_awaited = False
            _pending.pop(self, None)
            _unattended.pop(self, None)

    def _abort_first(self, reason: str) -> None:
        task, stream, site = self.entries[0]
        task.cancel()
        stream.fail(AclError(Status.ACL_ERROR_RT_STREAM_ABORT, reason), task.name, site)
        self._drop_first()

    def restart_after_fork(self) -> None:
        """The worker is gone, and may have left a task half done."""
        self._has_worker, self._bell, self.open_work = False, Bell(), None
        while self.entries:
            self._abort_first("the process was forked before it had run; synchronise before forking")


def run_unattended() -> bool:
    """Runs the tasks that can run and that no worker will. Returns whether there were any."""
    if sys.is_finalizing():
        _take_over_from_daemons()
    has_run = False
    while _unattended and any(backlog._run_first() for backlog in list(_unattended)):
        has_run = True
    return has_run


@functools.cache
def _take_over_from_daemons() -> None:
    for backlog in list(_pending):
        while backlog._running:
            backlog._abort_first("Python ended while it ran")
        backlog._lose_worker()


def wait_for(signal: Signal, deadline: Deadline = FOREVER) -> None:
    """Waits for what some stream's task will set."""
    bell, stuck_since = Bell(), monotonic()
    for backlog in list(_pending):
        backlog.hurry()
    while not signal.is_set:
        if run_unattended():
            stuck_since = monotonic()
            continue
        if threads.is_exiting_thread():
            if any(backlog.is_computing for backlog in list(_pending)):
                stuck_since = monotonic()
            elif sys.is_finalizing() or monotonic() - stuck_since > _PATIENCE_AT_EXIT_SECONDS:
                raise AclError(
                    Status.ACL_ERROR_RT_STREAM_ABORT,
                    "the process is exiting, and the work is held by a callback or by an event that nothing records",
                )
        signal.doze(bell, deadline.nap())


def dismiss_workers() -> None:
    """No kernel may be running on a daemon while the process takes itself apart."""
    for backlog in list(_pending):
        backlog._bell.put(None)
        while backlog._has_worker and backlog.is_computing:
            sleep(0.001)
