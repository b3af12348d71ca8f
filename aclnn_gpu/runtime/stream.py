"""A stream: tasks that run in order.

A task runs on the submitting thread if nothing is ahead of it and it returns promptly: any launch on a GPU,
a small kernel on the CPU. Otherwise it joins the backlog. So a CPU stream is mostly its backlog, while a GPU
stream has one only behind something that CUDA cannot express.
"""

import contextlib
from collections import deque
from typing import TYPE_CHECKING

from ..backends.interface import Fence
from ..core import handles
from ..core.status import AclError, Status
from ..core.threads import new_lock
from .backlog import Backlog, run_unattended, wait_for
from .observer import awaiting, confirm, observers
from .sites import Site, caller
from .tasks import Task, Work
from .waiting import FOREVER, Deadline, poll, refuse_in_callback

if TYPE_CHECKING:
    from .capture import Capture
    from .context import Context

MOST_TASKS = 65536

_WORK_PER_FENCE = 256


class AclStream:
    id: int  # given by the device

    def __init__(self, context: "Context", priority: int = 0, flags: int = 0) -> None:
        self.context, self.priority, self.flags = context, priority, flags
        self.queue = context.device.native.create_queue()
        self.backlog = Backlog()
        self.stops_on_failure = False
        self.attributes: dict[int, int] = {}  # which are only kept
        self.capture: Capture | None = None
        self.callback_runner: object = None  # see callbacks.py

        self._lock = new_lock()
        self._is_destroyed = False
        self._error: AclError | None = None
        # Work that is on the device: in batches that a fence ends, and after the last fence.
        self._batches: deque[tuple[Fence | None, list[Work]]] = deque()
        self._unfenced: list[Work] = []
        self._reporting: deque[Work] = deque()  # those of them that could halt the context

        context.device.add_stream(self)
        self.handle = handles.publish(self)
        context.streams.add(self)

    def __str__(self) -> str:
        return f"stream {self.id} of device {self.context.device.index}"

    # Submitting

    def submit(self, task: Task) -> None:
        waiting = self.backlog.entries
        if waiting and not self.capture:
            self._wait_for_room()
        with self._lock:
            if self.capture:
                self.capture.add(self, task)
            elif self.context.failure or self._is_destroyed:
                raise self._refusal()
            elif observers:
                self._accept_observed(task)
            else:
                self._accept(task)
        if waiting or task.is_queued:
            run_unattended()

    def _accept_observed(self, task: Task) -> None:
        tasks = [task]
        for observer in observers:
            tasks = [stand_in for task in tasks for stand_in in observer.submitting(self, task)]
        for task in tasks:
            self._accept(task)

    def _accept(self, task: Task) -> None:
        if self.backlog.entries or not task.is_prompt(self):
            self.context.device.busy_streams.add(self)
            self.backlog.add(task, self)
            return
        try:
            task.run(self)
        except Exception as error:
            self.fail(error, task.name, caller())

    def _refusal(self) -> AclError:
        if failure := self.context.failure:
            return failure.within("the context takes no more work after a failure")
        return AclError(Status.ACL_ERROR_RT_INVALID_HANDLE, f"{self} is destroyed")

    def _wait_for_room(self) -> None:
        while len(self.backlog.entries) >= MOST_TASKS:
            if not self.backlog.wait_unless_held(tasks=1) and (first := self.backlog.first):
                raise AclError(
                    Status.ACL_ERROR_RT_NO_STREAM_RESOURCE,
                    f"{self} holds {MOST_TASKS} tasks, the most allowed, behind {first.task.name}",
                )

    # For running tasks

    def issue(self, work: Work) -> None:
        """Hands `work` to the device, and keeps it until the device is known to be done with it."""
        with self._lock:
            if not self._unfenced:
                self.context.device.busy_streams.add(self)
            elif len(self._unfenced) >= _WORK_PER_FENCE:
                self.checkpoint()
            self._unfenced.append(work)  # first, so that no interrupt can hide a launch from later waits
            if work.slots and self.stops_on_failure:
                self._reporting.append(work)
            for command in work.commands:
                command(self.queue)

    def notice_failures(self) -> None:
        """Halts the context if work has reported bad data by now, though it may not be retired."""
        for work in tuple(self._reporting):  # with no lock, which a thread may hold while CUDA's queue is full
            work.finish(self)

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
        error, self._error = self._error, None
        return self.context.failure or error

    def drain(self, deadline: Deadline = FOREVER) -> None:
        refuse_in_callback()
        if self.capture:
            raise self.capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was waited for")
        with self._lock:
            end, answers = self.backlog.milestone(), awaiting(self)
        if not end.is_set:
            wait_for(end, deadline)
        self.wait_for_device(deadline)
        self.context.notice_failures()
        confirm(answers)
        self.context.device.trim()

    def query(self) -> bool:
        """Tells the program whether all its work here is done."""
        if capture := self.capture:
            raise capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was queried")
        run_unattended()
        with self._lock:
            answers, is_idle = awaiting(self), self._is_idle()
        if is_idle:
            self.context.notice_failures()
            confirm(answers)
        return is_idle

    def drain_unless_held(self) -> None:
        self.backlog.wait_unless_held()
        self.wait_for_device()

    def wait_for_device(self, deadline: Deadline = FOREVER) -> None:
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

    def checkpoint(self) -> None:
        """Lets go of finished work, and marks the end of the rest so that it can be let go in turn."""
        with self._lock, contextlib.suppress(AclError):
            self._fence()
            self._retire()

    def is_idle(self) -> bool:
        """For our own housekeeping, which can do without an answer that CUDA refuses."""
        try:
            with self._lock:
                return self._is_idle()
        except AclError:
            return False

    def _is_idle(self) -> bool:
        if not self.backlog.entries:
            self._fence(unless_done=True)
        self._retire()
        is_idle = not (self.backlog.entries or self._batches or self._unfenced)
        if is_idle:
            self.context.device.busy_streams.discard(self)
        return is_idle

    def _fence(self, unless_done: bool = False) -> None:
        """Even on an empty queue a new fence takes a while to be reached, which a query cannot wait for."""
        if self._unfenced:
            try:
                fence = None if unless_done and self.queue.is_empty() else self.queue.record()
            except AclError as error:
                return self._lose_device(error)
            batch, self._unfenced = (fence, self._unfenced), []
            self._batches.append(batch)

    def _retire(self) -> None:
        try:
            while self._batches and ((fence := (batch := self._batches[0])[0]) is None or fence.is_reached()):
                for work in batch[1]:
                    work.finish(self)
                    if self._reporting and self._reporting[0] is work:
                        del self._reporting[0]
                if self._batches and self._batches[0] is batch:
                    del self._batches[0]
        except AclError as error:
            self._lose_device(error)

    def _lose_device(self, error: AclError) -> None:
        """Only a fault ends the work. After any other refusal it may still run, and so keeps its memory."""
        if error.status != Status.ACL_ERROR_RT_AICORE_EXCEPTION:
            raise error
        unfinished = [work for _, batch in self._batches for work in batch] + self._unfenced
        names = ", ".join(dict.fromkeys(work.name for work in unfinished))
        self._fail(error.within(f"while {self} was running {names}"))
        self._batches, self._unfenced, self._reporting = deque(), [], deque()

    # Ending

    def destroy(self) -> None:
        """Does not wait. Work that has started keeps its memory until it ends."""
        if capture := self.capture:
            capture.abandon(self)
        with self._lock:
            if not handles.withdraw(self.handle):
                return
            self._is_destroyed = True
            self.backlog.close()
        self.context.streams.discard(self)
        self.context.device.remove_stream(self)
        self.is_idle()
