"""Events that several processes record and wait for.

The records of all processes are numbered in shared memory, where a stream notes each one that it has reached.
"""

import ctypes
import os

from ..core.enums import EventFlag
from ..core.processes import name_if_running
from ..core.status import AclError, Status
from .actions import Action
from .backlog import wait_for
from .capture import capture_of
from .event import AclEvent, EventKind
from .runners import Runner, notice_failures
from .shared_records import SharedRecord
from .stream import AclStream
from .waiting import FOREVER, Deadline, PolledSignal, refuse_in_callback

_RING = 32  # so many records may end out of order, on different streams


class EventRecord(SharedRecord):
    SOURCE = "aclrtIpcGetEventHandle"
    _fields_ = (
        ("latest", ctypes.c_uint64),
        ("reached", ctypes.c_uint64 * _RING),
        ("recorders", ctypes.c_int32 * _RING),  # process ids, or 0 if the stream dropped the record
    )


class _Announcement(Action):
    """Tells other processes that its stream has got this far."""

    def __init__(self, shared: EventRecord, number: int, is_on_gpu: bool) -> None:
        super().__init__("aclrtRecordEvent")
        self._shared, self._number, self._slot, self._is_on_gpu = shared, number, number % _RING, is_on_gpu

    @property
    def is_prompt(self) -> bool:
        return not self._is_on_gpu

    def run(self, runner: Runner) -> None:
        try:
            runner.wait_for_device()
            notice_failures()
        except AclError:
            self.cancel()
            raise
        if runner.errors.context.failure:
            return self.cancel()
        self._shared.reached[self._slot] = max(self._shared.reached[self._slot], self._number)

    def cancel(self) -> None:
        self._shared.recorders[self._slot] = 0


class _ForeignRecord(PolledSignal):
    """Is set once another process has reached its record, or never will."""

    def __init__(self, shared: EventRecord, number: int) -> None:
        super().__init__()
        self._shared, self._number, self._slot = shared, number, number % _RING

    def _is_reached(self) -> bool:
        return bool(self._shared.reached[self._slot] >= self._number)

    def look(self) -> bool:
        return self._is_reached() or name_if_running(self._shared.recorders[self._slot]) is None

    def require_success(self) -> None:
        if not self._is_reached():
            raise AclError(
                Status.ACL_ERROR_RT_STREAM_ABORT,
                "the process that recorded the event ended, or its stream failed, before it reached the record",
            )


class _ForeignWait(Action):
    def __init__(self, record: _ForeignRecord) -> None:
        super().__init__("aclrtStreamWaitEvent")
        self.blocker = self._record = record

    @property
    def is_prompt(self) -> bool:
        return self._record.is_set

    def run(self, runner: Runner) -> None:
        self._record.require_success()


class SharedEvent(AclEvent):
    """Until it is exported it is an ordinary event, as torch_npu uses such for copies between devices."""

    def __init__(self, shared: EventRecord | None = None) -> None:
        super().__init__(EventKind.CUDA_LIKE, EventFlag.ACL_EVENT_SYNC)
        self._shared, self._is_imported = shared, shared is not None
        self._own_number = 0  # of the last record made through this object
        self._stream: AclStream | None = None  # of that record

    def export(self) -> int:
        with self._lock:
            if self._shared is None:
                stream = None if self.is_complete() else self._stream
                if stream and (stream.capture or stream.scheduler.is_closed):
                    self.synchronize()
                    stream = None
                self._shared = EventRecord.create()
                if stream:
                    self.record(stream)
            return int(self._shared.token)

    def record(self, stream: AclStream) -> None:
        _refuse_capture(stream)
        with self._lock:
            if shared := self._shared:
                number = shared.latest + 1
                shared.recorders[number % _RING] = os.getpid()
                # This comes first, so that whoever sees the mark can rely on it.
                stream.submit(announcement := _Announcement(shared, number, stream.context.device.is_gpu))
                if announcement.is_queued:
                    stream.scheduler.backlog.hurry()  # as another process may be waiting
                shared.latest = self._own_number = number
            super().record(stream)
            self._stream = stream

    def make_wait(self, stream: AclStream) -> None:
        _refuse_capture(stream)
        if foreign := self._foreign_record():
            stream.submit(_ForeignWait(foreign))
        else:
            super().make_wait(stream)

    def is_complete(self) -> bool:
        if not (foreign := self._foreign_record()):
            return super().is_complete()
        if is_set := foreign.is_set:
            foreign.require_success()
        return is_set

    def synchronize(self, deadline: Deadline = FOREVER) -> None:
        if not (foreign := self._foreign_record()):
            return super().synchronize(deadline)
        refuse_in_callback()
        wait_for(foreign, deadline)
        foreign.require_success()

    def destroy(self) -> None:
        if self._shared and not self._is_imported:
            self._shared.withdraw()

    def _foreign_record(self) -> _ForeignRecord | None:
        """The latest record, if it was made elsewhere."""
        if self._shared and (number := self._shared.latest) != self._own_number:
            return _ForeignRecord(self._shared, number)
        return None


def _refuse_capture(stream: AclStream) -> None:
    if capture_of(stream):
        raise AclError(
            Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT, f"{stream} is capturing; it cannot use an event with ACL_EVENT_IPC"
        )
