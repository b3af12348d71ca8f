"""The tasks of a stream that wait on the host, and who runs them.

That is a worker thread, which comes and goes. Once the process is exiting there are no workers, and tasks are run by
the threads that submit, query or wait. So an exit does not wait for a backlog, and yet a late call finds it whole.
"""

import functools
import math
import sys
from collections import deque
from time import monotonic, sleep
from typing import NamedTuple

from ..core import threads
from ..core.status import AclError, Status
from ..core.threads import Bell
from . import standstill
from .actions import Action
from .batching import joined, run_joined
from .runners import CpuRunner, Runner
from .sites import Site, caller
from .tasks import Call, KernelCall, Task, Work
from .waiting import FOREVER, Deadline, Signal

_WORKER_IDLE_SECONDS = 1.0
# Each time that a worker takes the GIL, the program waits for it. So while nobody waits, short work is left to pile up.
_DELAY_SECONDS = 0.001
_LONGEST_DELAY_SECONDS = 0.005
_MANY_TASKS = 64
# A stream that waits this long for the host is taken to be waiting for the very thread that asks.
PATIENCE_SECONDS = 1.0
_PATIENCE_AT_EXIT_SECONDS = 3.0

FORKED = "the process was forked before it had run; synchronise before forking"

_new_tuple = tuple.__new__
_REACHED = Signal(is_set=True)
_pending: dict["Backlog", None] = {}  # those that have tasks
_unattended: dict["Backlog", None] = {}  # those of them that have no worker


class _Entry(NamedTuple):
    task: Task
    site: Site


class Feed:
    """Launches that follow all of a backlog's entries, and that are not a task yet."""

    @property
    def waiting_nanoseconds(self) -> float:
        return 0

    def collect(self) -> None:
        """Turns the waiting launches into a task."""


class Backlog:
    """See Note [Abandoned sections]. Its lock is never held while a task runs, so any thread may take it."""

    def __init__(self, runner: Runner, feed: Feed) -> None:
        self.entries: deque[_Entry] = deque()  # the first may be running
        self._runner, self._feed = runner, feed
        self._cpu = runner if isinstance(runner, CpuRunner) else None
        self._lock = threads.new_lock()
        self._finished = 0  # tasks that have left
        self._cancelled = 0  # tasks up to this count are not to run
        self._delayed = 0  # tasks up to this count have been left to pile up already
        self._delay_seconds = _DELAY_SECONDS
        self._milestones: dict[int, Signal] = {}  # by the value of `_finished` that they wait for
        self._running = 0  # tasks, from the first on
        self._has_worker = self._is_closed = self._is_awaited = False
        self._bell = Bell()  # the worker's

    def add(self, task: Task) -> None:
        # Finding the caller is dear, and a CPU's kernels fail only through their status words, which know theirs.
        can_fail = type(task.subject) not in (Call, KernelCall) or not self._cpu
        entry = _new_tuple(_Entry, (task, caller() if can_fail else "an unknown place"))
        with self._lock:
            if not self.wake_worker():
                _unattended[self] = None
            _pending[self], task.is_queued = None, True
            self.entries.append(entry)

    def wake_worker(self) -> bool:
        """Wakes or starts the worker. Returns whether there is one."""
        with self._lock:
            if not self._has_worker:
                self._has_worker = threads.start_thread(self._work)
            elif not self.entries:
                self._bell.ring()
            return self._has_worker

    def milestone(self, tasks: int | None = None) -> Signal:
        """A signal that is set when so many of the present tasks have left; by default, all."""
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
        """Whether its first task will end by itself, with no help from the program."""
        return bool((first := self.first) and first.task.ends_by_itself)

    @property
    def is_writing(self) -> bool:
        """Whether a kernel, a copy or a collective of its is under way."""
        with self._lock:
            if not self.entries:
                return False
            task = self.entries[0].task
            if self._running:
                return not task.calls_the_program
            return bool(task.ends_by_itself and task.blocker and not task.blocker.is_set)

    def wait_unless_held(self, tasks: int | None = None, seconds: float = PATIENCE_SECONDS) -> bool:
        """Waits for that many tasks, unless the program is holding the stream. Returns whether they have left."""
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
            self._cancelled = self._finished + len(self.entries)
            self._bell.ring()

    def close(self) -> None:
        self._is_closed, self._feed = True, Feed()  # the stream's feed would form a cycle of references
        self.cancel()

    def _work(self) -> None:
        is_wanted = True
        while True:
            while not threads.is_exiting():
                self._let_work_pile_up()
                if not self._run_first():
                    break
                is_wanted = True
            with self._lock:
                has_work = self.entries or self._feed.waiting_nanoseconds
                if threads.is_exiting() or not (has_work or (is_wanted and not self._is_closed)):
                    self._lose_worker()
                    return
                blocker = (standstill.end or self.entries[0].task.blocker) if self.entries else None
            if blocker:
                blocker.doze(self._bell, threads.NAP_SECONDS)
            elif not has_work:
                is_wanted = self._bell.doze(_WORKER_IDLE_SECONDS)

    def _let_work_pile_up(self) -> None:
        """Naps for longer, the more slowly work has been coming. If none came, the program may be polling."""
        naps = (
            not self._is_awaited and self._finished >= self._delayed and 0 < (before := self._pile()) < _DELAY_SECONDS
        )
        if naps:
            self._bell.doze(0)  # an earlier ring must not end the nap
            if not self._is_awaited:
                self._bell.doze(self._delay_seconds)
            pace = (self._pile() - before) / self._delay_seconds
            self._delay_seconds = min(_DELAY_SECONDS / (pace if 0 < pace < 1 else 1), _LONGEST_DELAY_SECONDS)
        if not self.entries:
            self._feed.collect()
        if naps:
            self._delayed = self._finished + len(self.entries)

    def _pile(self) -> float:
        """The seconds of work that wait; infinite if there is no reason to leave it."""
        with self._lock:
            tasks = [self.entries[k].task for k in range(min(len(self.entries), _MANY_TASKS))]
        if len(tasks) == _MANY_TASKS or self._is_closed:
            return math.inf
        return (
            sum(task.nanoseconds for task in tasks if isinstance(task, Work)) + self._feed.waiting_nanoseconds
        ) / 1e9

    def hurry(self) -> None:
        if not self._is_awaited:
            self._is_awaited, self._delay_seconds = True, _DELAY_SECONDS
            self._bell.ring()
            self._runner.queue.hurry()

    def _lose_worker(self) -> None:
        self._has_worker = False
        if self.entries:
            _unattended[self] = None

    def _run_first(self) -> bool:
        """Returns whether there was a task that could run."""
        with self._lock:
            if self._running or not self.entries or standstill.end:
                return False
            (task, site), is_cancelled = self.entries[0], self._finished < self._cancelled
            if task.blocker and not (task.blocker.is_set or is_cancelled):
                return False
            tasks = (self.entries[k].task for k in range(len(self.entries)))  # a finaliser may add one meanwhile
            together = joined(tasks, self._cpu.errors.stops_on_failure) if self._cpu and not is_cancelled else []
            self._running = len(together) or 1
        sequel = None
        try:
            if self._cpu and len(together) > 1:
                run_joined(together, self._cpu, self._is_awaited)
            elif isinstance(task, Action) and is_cancelled:
                task.cancel()
            elif isinstance(task, Action):
                sequel = task.run(self._runner)
            elif isinstance(task, Work) and not is_cancelled:
                self._runner.run(task, self._is_awaited)
        except BaseException as error:
            self._runner.errors.fail(error, task.name, site)
        del task, together  # so that its memory is back in the pool before a waiter returns
        with self._lock:
            if sequel:
                self.entries[0], self._running = _Entry(sequel, site), 0
            while self._running:
                self._drop_first()
        return True

    def _drop_first(self) -> None:
        self._finished, self._running = self._finished + 1, self._running and self._running - 1
        del self.entries[0]
        if milestone := self._milestones.pop(self._finished, None):
            milestone.set()
        if not self.entries:
            self._is_awaited = False
            _pending.pop(self, None)
            _unattended.pop(self, None)

    def _abort_first(self, reason: str) -> None:
        task, site = self.entries[0]
        if isinstance(task, Action):
            task.cancel()
        self._runner.errors.fail(AclError(Status.ACL_ERROR_RT_STREAM_ABORT, reason), task.name, site)
        self._drop_first()

    def restart_after_fork(self) -> None:
        """The worker is gone, and may have left a task half done."""
        self._has_worker, self._bell = False, Bell()
        while self.entries:
            self._abort_first(FORKED)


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
        backlog._bell.ring()
        while backlog._has_worker and backlog.is_computing:
            sleep(0.001)
