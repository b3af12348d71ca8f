"""A stream as a program sees it. Every task enters through `submit`, where captures and observers meet it."""

from typing import Protocol

from ..core import handles
from ..core.status import AclError, Status
from .backlog import run_unattended, wait_for
from .context import Context
from .device import Device
from .failures import StreamErrors
from .observers import awaiting, confirm, observers
from .runners import notice_failures
from .scheduler import Scheduler
from .tasks import Task
from .waiting import FOREVER, Deadline, refuse_in_callback

live_streams: dict[int, "AclStream"] = {}  # by id
default_streams: dict[Context, "AclStream"] = {}


class OngoingCapture(Protocol):
    """What a stream knows of the capture that it is in."""

    allows_waits: bool

    def add(self, stream: "AclStream", task: Task) -> None: ...

    def refusal(self, status: int, reason: str) -> AclError: ...

    def abandon(self, stream: "AclStream") -> None: ...


class AclStream:
    def __init__(self, context: Context, priority: int = 0, flags: int = 0) -> None:
        self.context, self.priority, self.flags = context, priority, flags
        self.attributes: dict[int, int] = {}  # which are only kept
        self.capture: OngoingCapture | None = None
        self.callback_runner: object = None  # see callbacks.py
        self.is_private = False  # if so, a wait for its whole context leaves it out
        self.queue = context.device.native.create_queue()
        self.id = context.device.take_stream_id()
        self.errors = StreamErrors(str(self), context.errors)
        self.scheduler = Scheduler(self.queue, self.errors, context.device.usage)
        self.handle = handles.publish(self)
        live_streams[self.id] = self

    def __str__(self) -> str:
        return f"stream {self.id} of device {self.context.device.index}"

    @property
    def is_default(self) -> bool:
        return default_streams.get(self.context) is self

    def divert_to(self, capture: OngoingCapture | None) -> None:
        self.capture = capture
        self.scheduler.divert(capture is not None)

    def submit(self, task: Task) -> None:
        scheduler = self.scheduler
        waiting = scheduler.backlog.entries
        if waiting and not self.capture:
            scheduler.wait_for_room()
        with scheduler.lock:
            if self.capture:
                self.capture.add(self, task)
            elif self.context.errors.failure or scheduler.is_closed:
                raise self._refusal()
            elif observers:
                self._accept_observed(task)
            else:
                scheduler.accept(task)
        if waiting or task.is_queued:
            run_unattended()

    def _accept_observed(self, task: Task) -> None:
        tasks = [task]
        for observer in observers:
            tasks = [stand_in for task in tasks for stand_in in observer.submitting(self, task)]
        for task in tasks:
            self.scheduler.accept(task)

    def _refusal(self) -> AclError:
        if failure := self.context.errors.failure:
            return failure.within("the context takes no more work after a failure")
        return AclError(Status.ACL_ERROR_RT_INVALID_HANDLE, f"{self} is destroyed")

    def synchronize(self, deadline: Deadline = FOREVER) -> None:
        """Waits for all that was submitted so far, and raises the first failure since the last call."""
        self.drain(deadline)
        self.errors.raise_first()

    def drain(self, deadline: Deadline = FOREVER, is_observed: bool = True) -> None:
        """Waits for all that was submitted so far, and keeps any failure for later.

        A wait that a card would not make is not observed, so that the checker takes it for no order.
        """
        refuse_in_callback()
        if self.capture and not self.capture.allows_waits:
            raise self.capture.refusal(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was waited for")
        scheduler = self.scheduler
        with scheduler.lock:
            scheduler.collect()
            end, answers = scheduler.backlog.milestone(), awaiting(self) if observers and is_observed else []
        if not end.is_set:
            wait_for(end, deadline)
            scheduler.collect()  # so that the port starts the next call at once
        scheduler.runner.wait_for_device(deadline)
        notice_failures()
        confirm(answers)
        self.context.device.trim()

    def query(self) -> bool:
        """Tells the program whether all its work here is done."""
        if capture := self.capture:
            raise capture.refusal(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self} was queried")
        run_unattended()
        with self.scheduler.lock:
            answers, is_idle = awaiting(self), self.scheduler.is_idle()
        if is_idle:
            notice_failures()
            confirm(answers)
        return is_idle

    def destroy(self) -> None:
        """Does not wait. Work that has started keeps its memory until it ends."""
        if capture := self.capture:
            capture.abandon(self)
        with self.scheduler.lock:
            if not handles.withdraw(self.handle):
                return
            self.scheduler.close()
        del live_streams[self.id]
        self.context.device.return_stream_id(self.id)
        self.scheduler.retire()


def streams_on(device: Device) -> list[AclStream]:
    return [stream for stream in list(live_streams.values()) if stream.context.device is device]
