"""Events. Each record makes a fresh mark, and a wait is bound to a mark when it is queued."""

from collections import deque
from enum import Enum

from ..backends.interface import Command, Fence, Queue
from ..core.enums import EventFlag
from ..core.status import AclError, Status
from ..core.threads import new_lock
from .actions import Action
from .backlog import run_unattended, wait_for
from .capture import CapturePoint, capture_of
from .device import Device
from .observers import awaiting, confirm, observers
from .runners import Runner, notice_failures
from .stream import AclStream
from .tasks import Work
from .waiting import FOREVER, Deadline, Signal, poll, refuse_in_callback

_UNSUPPORTED_FLAGS = (EventFlag.ACL_EVENT_EXTERNAL, EventFlag.ACL_EVENT_IPC, EventFlag.ACL_EVENT_DEVICE_USE_ONLY)


class EventKind(Enum):
    """The function that created an event. The kinds differ in what an event means before it is recorded."""

    PLAIN = "aclrtCreateEvent"
    FLAGGED = "aclrtCreateEventWithFlag"
    CUDA_LIKE = "aclrtCreateEventExWithFlag"


class Mark(Action):
    """A point in a stream. A wait may be bound to it before it is in one."""

    def __init__(self, name: str, is_timed: bool = False) -> None:
        super().__init__(name)
        self.is_timed, self.may_be_late = is_timed, not is_timed
        self.is_issued = Signal()
        self.fence: Fence | None = None  # stays None if the mark is cancelled
        self.device: Device | None = None  # on which an event recorded it
        self.is_orphan = False  # its event was destroyed before it was recorded
        self.reset: Mark | None = None  # the queued reset that undoes this record

    @property
    def is_prompt(self) -> bool:
        return True

    def run(self, runner: Runner) -> None:
        def record(queue: Queue) -> None:
            self.fence = queue.record(self.is_timed)

        try:
            _issue(runner, self.name, record)
        except Exception:
            self.cancel()
            raise
        self.is_issued.set()

    def cancel(self) -> None:
        self.is_issued.set()

    def is_reached(self) -> bool:
        return self.is_issued.is_set and (self.fence is None or self.fence.is_reached())

    def is_undone(self) -> bool:
        return self.reset is not None and self.reset.is_reached()

    def timestamp(self, name: str) -> Fence:
        if self.is_timed and self.is_reached() and self.fence:
            return self.fence
        fix = "synchronise with it first" if self.is_timed else "create it with ACL_EVENT_TIME_LINE"
        raise AclError(Status.ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID, f"{name} has no timestamp; {fix}")


class Wait(Action):
    def __init__(self, mark: Mark, previous: Mark | None = None, end: Mark | None = None) -> None:
        """`previous` is a record with a reset queued. If that has not run in time, the record still counts.

        `end` is recorded when the stream gets past the wait.
        """
        super().__init__("aclrtStreamWaitEvent")
        self.mark, self.previous, self.end = mark, previous, end
        self.blocker = None if previous else mark.is_issued

    @property
    def is_prompt(self) -> bool:
        return self.mark.is_issued.is_set and self.previous is None

    def run(self, runner: Runner) -> Action | None:
        if self.previous:
            runner.wait_for_device()
            return Wait(self.mark if self.previous.is_undone() else self.previous, end=self.end)
        if self.mark.is_orphan:
            raise AclError(Status.ACL_ERROR_RT_INVALID_HANDLE, "the event was destroyed before it was recorded")
        try:
            if fence := self.mark.fence:
                _issue(runner, self.name, lambda queue: queue.wait(fence))
        finally:
            if self.end:
                self.end.run(runner)
        return None

    def cancel(self) -> None:
        if self.end:
            self.end.cancel()


def _issue(runner: Runner, name: str, command: Command) -> None:
    """Issues a command as work, so that the stream's next synchronise covers it."""
    runner.run(Work(name, [command], 0, None))


class AclEvent:
    def __init__(self, kind: EventKind, flags: int) -> None:
        if not flags or flags & ~sum(EventFlag):
            raise AclError(Status.ACL_ERROR_RT_PARAM_INVALID, f"flag is {flags:#x}; it must be an OR of ACL_EVENT_*")
        for flag in _UNSUPPORTED_FLAGS:
            if flags & flag:
                raise AclError(
                    Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                    f"flag is {flags:#x}, and {flag.name} is not supported here; use ACL_EVENT_SYNC, "
                    "ACL_EVENT_TIME_LINE or ACL_EVENT_CAPTURE_STREAM_PROGRESS, "
                    f"or give {EventKind.CUDA_LIKE.value} ACL_EVENT_IPC alone",
                )
        self._kind, self._flags = kind, flags
        self._lock = new_lock()
        self._recorded: Mark | None = None
        self._awaited: deque[Mark] = deque()  # marks that waits are bound to, for the coming records
        self._captured: CapturePoint | None = None  # in place of `_recorded`, if that was during a capture
        self._wait_ends: dict[int, Mark] = {}  # of each stream's last wait, by the stream's id

    def record(self, stream: AclStream) -> None:
        with self._lock:
            if capture := capture_of(stream):
                self._require_capturable()
                self._captured = capture.point(stream)
                return
            mark = self._awaited[0] if self._awaited else self._new_mark()
            mark.device = stream.context.device
            try:
                stream.submit(mark)
            finally:
                if mark.is_queued or mark.is_issued.is_set:  # even if the call was interrupted
                    self._recorded, self._captured = mark, None
                    if self._awaited:
                        del self._awaited[0]

    def make_wait(self, stream: AclStream) -> None:
        self._require_sync_flag("waited for by a stream")
        with self._lock:
            if self._captured:
                self._captured.join(stream)
                return
            if stream.capture:
                self._require_capturable()
            newest = self._awaited[-1] if self._awaited else self._recorded
            is_unrecorded = newest is None or newest.is_undone()
            if is_unrecorded and self._kind is EventKind.CUDA_LIKE:
                return
            if is_unrecorded and self._kind is EventKind.PLAIN:
                raise AclError(
                    Status.ACL_ERROR_RT_PARAM_INVALID,
                    "event has not been recorded; record it first, or create it with aclrtCreateEventWithFlag",
                )
            if capture := stream.capture:
                raise capture.refusal(
                    Status.ACL_ERROR_RT_CAPTURE_DEPENDENCY, f"{stream} waited for an event recorded outside it"
                )
            end = None if self._kind is EventKind.CUDA_LIKE else Mark("aclrtStreamWaitEvent")
            if newest and (newest.reset is None or self._kind is EventKind.PLAIN):
                stream.submit(Wait(newest, end=end))
            else:
                # In this order, an interrupt cannot leave a wait that no record will end.
                self._awaited.append(mark := self._new_mark())
                stream.submit(Wait(mark, None if is_unrecorded else newest, end))
            if end:
                self._wait_ends[stream.id] = end

    def reset(self, stream: AclStream) -> None:
        if self._kind is EventKind.CUDA_LIKE:
            raise AclError(
                Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                f"event is from {self._kind.value}, and cannot be reset; record it again instead",
            )
        self._require_sync_flag("reset")
        with self._lock:
            if stream.capture:
                self._require_capturable()
            newest = self._awaited[-1] if self._awaited else self._recorded
            if newest and not newest.reset:
                reset = Mark("aclrtResetEvent")
                stream.submit(reset)
                newest.reset = reset

    def is_complete(self) -> bool:
        if mark := self._latest("queried"):
            return self._is_reached(mark)
        return self._kind is EventKind.CUDA_LIKE

    def is_pending(self) -> bool:
        """The old query, to which an event that was never recorded is complete."""
        mark = self._latest_for_old_query()
        return mark is not None and not self._is_reached(mark)

    def is_awaited(self) -> bool:
        """Whether some stream has yet to get past a wait for it."""
        self._latest_for_old_query()
        return not all(map(self._is_reached, list(self._wait_ends.values())))

    def _latest_for_old_query(self) -> Mark | None:
        if self._kind is EventKind.CUDA_LIKE:
            raise AclError(
                Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                f"event is from {self._kind.value}; it must be queried with aclrtQueryEventStatus",
            )
        return self._latest("queried")

    def _is_reached(self, mark: Mark) -> bool:
        run_unattended()
        if observers and any(observer.withholds(mark, self._flags) for observer in observers):
            return False
        if is_reached := mark.is_reached():
            notice_failures()  # the program must not go on as if earlier work had succeeded, if it failed
            confirm(awaiting(mark))
        return is_reached

    def synchronize(self, deadline: Deadline = FOREVER) -> None:
        refuse_in_callback()
        if mark := self._latest("synchronised"):
            answers = awaiting(mark)
            wait_for(mark.is_issued, deadline)
            poll(mark.is_reached, deadline)
            notice_failures()
            confirm(answers)
        elif self._recorded:  # and since reset, which is later still
            confirm(awaiting(self._recorded))

    def milliseconds_since(self, start: "AclEvent") -> float:
        marks = start._record_to_time("startEvent"), self._record_to_time("endEvent")
        since, until = marks[0].timestamp("startEvent"), marks[1].timestamp("endEvent")
        if len({mark.device for mark in marks}) > 1:
            raise AclError(
                Status.ACL_ERROR_RT_PARAM_INVALID, "the events were recorded on two devices; they must share one"
            )
        confirm(awaiting(marks[0]) + awaiting(marks[1]))
        return until.milliseconds_since(since)

    def destroy(self) -> None:
        """A wait that can now never end fails, rather than hold its stream for ever."""
        with self._lock:
            for mark in self._awaited:
                mark.is_orphan = True
                mark.cancel()

    def _new_mark(self) -> Mark:
        return Mark("aclrtRecordEvent", is_timed=bool(self._flags & EventFlag.ACL_EVENT_TIME_LINE))

    def _require_capturable(self) -> None:
        if self._kind is not EventKind.CUDA_LIKE:
            raise AclError(
                Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                f"event is from {self._kind.value}; on a capturing stream it must be from {EventKind.CUDA_LIKE.value}",
            )

    def _require_sync_flag(self, use: str) -> None:
        if not self._flags & EventFlag.ACL_EVENT_SYNC:
            raise AclError(
                Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                f"event has flags {self._flags:#x}; it needs ACL_EVENT_SYNC to be {use}",
            )

    def _latest(self, use: str) -> Mark | None:
        if captured := self._captured:
            raise captured.refuse(f"an event recorded in it was {use}")
        mark = self._recorded
        return None if mark is None or mark.is_undone() else mark

    def _record_to_time(self, name: str) -> Mark:
        if mark := self._latest("timed"):
            return mark
        raise AclError(Status.ACL_ERROR_RT_INTERNAL_ERROR, f"{name} has not been recorded; record it first")
