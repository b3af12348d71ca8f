"""A stream: tasks that run in order.

A task runs on the submitting thread if nothing is ahead of it and it returns promptly: any launch on a GPU,
a small kernel on the CPU. Otherwise it joins the backlog, which a worker thread runs. So a CPU stream is
mostly its backlog, while a GPU stream has one only behind something that CUDA cannot express.
"""

import contextlib
import math
import threading
from collections import deque
from typing import TYPE_CHECKING

from ..backends.interface import Fence
from ..core import handles
from ..core.status import AclError, Status
from .observer import awaiting, confirm, observers
from .sites import Site, caller
from .tasks import Task, Work
from .waiting import FOREVER, Deadline, Signal, poll, refuse_in_callback

if TYPE_CHECKING:
    from .capture import Capture
    from .context import Context

MOST_TASKS = 65536

_WORK_PER_FENCE = 256
_WORKER_IDLE_SECONDS = 1.0
# A stream that waits this long for the host is taken to be waiting for the very thread that asks.
_PATIENCE_SECONDS = 1.0


class Stream:
    def __init__(self, context: "Context", priority: int = 0, flags: int = 0) -> None:
        self.context, self.priority, self.flags = context, priority, flags
        self.queue = context.device.native.create_queue()
        self.stops_on_failure = False
        self.capture: Capture | None = None
        self.callback_runner: object = None  # see callbacks.py

        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._backlog: deque[tuple[Task, Site]] = deque()  # the first may be running
        self._accepted = self._finished = 0  # tasks that entered and left the backlog
        self._cancelled = 0  # tasks up to this count are not to run
        self._awaited = math.inf  # the least value of `_finished` that a waiter wants to hear of
        self._has_worker = False
        self._alarm = threading.Event()  # ends the worker's `hold`
        self._is_destroyed = False
        self._error: AclError | None = None
        # Work that is on the device: in batches that a fence ends, and after the last fence.
        self._batches: deque[tuple[Fence | None, list[Work]]] = deque()
        self._unfenced: list[Work] = []

        self.id = context.device.add_stream(self)
        self.handle = handles.publish(self)
        context.streams.add(self)

    def __str__(self) -> str:
        return f"stream {self.id} of device {self.context.device.index}"

    # Submitting

    def submit(self, task: Task) -> None:
        with self._lock:
            if self.capture:
                self.capture.add(self, task)
            elif self.context.failure or self._is_destroyed:
                raise self._refusal()
            elif observers:
                self._accept_observed(task)
            else:
                self._accept(task)

    def _accept_observed(self, task: Task) -> None:
        self._outwait_room()  # so that no observer hears of a task that is refused
        tasks = [task]
        for observer in observers:
            tasks = [stand_in for task in tasks for stand_in in observer.submitting(self, task)]
        for task in tasks:
            self._accept(task)

    def _accept(self, task: Task) -> None:
        if self._backlog or not task.is_prompt(self):
            self._enqueue(task)
            return
        try:
            task.run(self)
        except Exception as error:
            self.fail(error, task.name, caller())

    def _refusal(self) -> AclError:
        if failure := self.context.failure:
            return failure.within("the context takes no more work after a failure")
        return AclError(Status.ACL_ERROR_RT_INVALID_HANDLE, f"{self} is destroyed")

    def _outwait_room(self) -> None:
        while len(self._backlog) >= MOST_TASKS:
            if not self._outwait_unless_held(self._finished + 1):
                raise AclError(
                    Status.ACL_ERROR_RT_NO_STREAM_RESOURCE,
                    f"{self} holds {MOST_TASKS} tasks, the most allowed, behind {self._backlog[0][0].name}",
                )

    def _enqueue(self, task: Task) -> None:
        self._outwait_room()
        self._backlog.append((task, caller()))
        self._accepted += 1
        self.context.device.busy_streams.add(self)
        if not self._has_worker:
            threading.Thread(target=self._work, name=f"aclnn-gpu {self}", daemon=True).start()
            self._has_worker = True
        elif len(self._backlog) == 1:
            self._changed.notify_all()

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            if not self._changed.wait_for(lambda: self._backlog or self._is_destroyed, _WORKER_IDLE_SECONDS):
                self._has_worker = False
            if not self._backlog:
                return False
            task, site = self._backlog[0]
        try:
            if self._is_cancelling:
                task.cancel()
            else:
                task.run(self)
        except BaseException as error:
            self.fail(error, task.name, site)
        del task  # so that its memory is back in the pool before a waiter returns
        with self._lock:
            self._backlog.popleft()
            self._finished += 1
            if self._finished >= self._awaited:
                self._awaited = math.inf
                self._changed.notify_all()
        return True

    # For running tasks

    @property
    def _is_cancelling(self) -> bool:
        return self._finished < self._cancelled

    def hold(self, signal: Signal) -> None:
        """Holds back later tasks until `signal` is set, or this task is cancelled."""
        while not signal.is_set and not self._is_cancelling:
            signal.wait(self._alarm)
            self._alarm.clear()

    def track(self, work: Work) -> None:
        """Keeps `work`, which was just issued, until the device is known to be done with it."""
        with self._lock:
            self._unfenced.append(work)
            if len(self._unfenced) == 1:
                self.context.device.busy_streams.add(self)
            elif len(self._unfenced) >= _WORK_PER_FENCE:
                self._fence()
                self._retire()

    def fail(self, cause: BaseException, name: str, site: Site) -> None:
        if not isinstance(cause, AclError):
            cause = AclError(Status.ACL_ERROR_RT_INTERNAL_ERROR, f"{type(cause).__name__}: {cause}")
        self._fail(cause.within(f"{name}, queued on {self} at {site}, failed"))

    def _fail(self, error: AclError) -> None:
        self._error = self._error or error
        if self.stops_on_failure or error.status == Status.ACL_ERROR_RT_AICORE_EXCEPTION:
            self.context.halt(error)

    # Waiting

    def synchronize(self, deadline: Deadline = FOREVER) -> None:
        """Waits for all that was submitted so far, and raises the first failure since the last call."""
        self.drain(deadline)
        self.raise_error()

    def raise_error(self) -> None:
        if error := self.take_error():
            raise AclError(error.status, error.message)

    @property
    def has_error(self) -> bool:
        return self._error is not None

    def take_error(self) -> AclError | None:
        with self._lock:
            error, self._error = self._error, None
        return self.context.failure or error

    def drain(self, deadline: Deadline = FOREVER) -> None:
        refuse_in_callback()
        if self.capture:
            raise self.capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was waited for")
        with self._lock:
            goal, answers = self._accepted, awaiting(self)
            while not self._outwait(goal, 0):
                self._outwait(goal, deadline.remaining())
        self.outwait_device(deadline)
        confirm(answers)

    def query(self) -> bool:
        """Tells the program whether all its work here is done."""
        if capture := self.capture:
            raise capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was queried")
        with self._lock:
            answers, is_idle = awaiting(self), self.is_idle()
        if is_idle:
            confirm(answers)
        return is_idle

    def drain_unless_held(self) -> None:
        with self._lock:
            self._outwait_unless_held(self._accepted)
        self.outwait_device()

    def outwait_running_kernel(self) -> None:
        with self._lock:
            if self._backlog and isinstance(self._backlog[0][0], Work):
                self._outwait_unless_held(self._finished + 1)

    def outwait_device(self, deadline: Deadline = FOREVER) -> None:
        """Waits for what has left the backlog."""
        with self._lock:
            self._fence()
            last = self._batches[-1] if self._batches else None

        def is_retired() -> bool:
            with self._lock:
                self._retire()
                return all(batch is not last for batch in self._batches)

        if last:
            poll(is_retired, deadline)

    def is_idle(self) -> bool:
        with self._lock:
            if not self._backlog:
                self._fence(unless_done=True)
            self._retire()
            is_idle = not (self._backlog or self._batches or self._unfenced)
            if is_idle:
                self.context.device.busy_streams.discard(self)
            return is_idle

    def _outwait(self, goal: int, seconds: float) -> bool:
        if self._finished < goal and seconds:
            self._awaited = min(self._awaited, goal)
            self._changed.wait(seconds)
        return self._finished >= goal

    def _outwait_unless_held(self, goal: int) -> bool:
        while True:
            before, patience = self._finished, Deadline(1000 * _PATIENCE_SECONDS)
            with contextlib.suppress(AclError):
                while not self._outwait(goal, patience.remaining()):
                    pass
            if self._finished >= goal:
                return True
            if self._finished == before and not isinstance(self._backlog[0][0], Work):
                return False

    def _fence(self, unless_done: bool = False) -> None:
        """Even on an empty queue a new fence takes a while to be reached, which a query cannot wait for."""
        if self._unfenced:
            try:
                fence = None if unless_done and self.queue.is_empty() else self.queue.record()
                self._batches.append((fence, self._unfenced))
                self._unfenced = []
            except AclError as error:
                self._lose_device(error)

    def _retire(self) -> None:
        try:
            while self._batches and ((fence := self._batches[0][0]) is None or fence.is_reached()):
                for work in self._batches.popleft()[1]:
                    work.finish(self)
        except AclError as error:
            self._lose_device(error)

    def _lose_device(self, error: AclError) -> None:
        unfinished = [work for _, batch in self._batches for work in batch] + self._unfenced
        self._batches, self._unfenced = deque(), []
        names = ", ".join(dict.fromkeys(work.name for work in unfinished))
        self._fail(error.within(f"while {self} was running {names}"))

    # Ending

    def cancel_backlog(self) -> None:
        """Drops the tasks that have not started. Safe under another stream's lock, as it takes none."""
        self._cancelled = self._accepted
        self._alarm.set()

    def restart_after_fork(self) -> None:
        """The worker is gone, and may have left a task half done."""
        self._lock = threading.RLock()
        self._changed, self._alarm = threading.Condition(self._lock), threading.Event()
        self._has_worker, self._finished = False, self._accepted
        for task, site in self._backlog:
            task.cancel()
            reason = "the process was forked before it had run; synchronise before forking"
            self.fail(AclError(Status.ACL_ERROR_RT_STREAM_ABORT, reason), task.name, site)
        self._backlog.clear()

    def destroy(self) -> None:
        """Does not wait. Work that has started keeps its memory until it ends."""
        if capture := self.capture:
            capture.abandon(self)
        with self._lock:
            if not handles.withdraw(self.handle):
                return
            self._is_destroyed = True
            self.cancel_backlog()
            self._changed.notify_all()
        self.context.streams.discard(self)
        self.context.device.remove_stream(self.id)
        self.is_idle()
