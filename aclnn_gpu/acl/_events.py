"""Events."""

from __future__ import annotations

from ..core import handles
from ..core.enums import EventFlag, aclrtEventRecordedStatus, aclrtEventStatus, aclrtEventWaitStatus
from ..core.status import Status
from ..runtime.event import AclEvent, EventKind
from ..runtime.lifecycle import current
from ..runtime.shared_event import SharedEvent
from ..runtime.waiting import Deadline
from ._boundary import OK, Handle, export
from ._lookup import own_stream, resolve_in_context


def _create(kind: EventKind, flags: int) -> tuple[int, int]:
    current()
    is_shared = kind is EventKind.CUDA_LIKE and flags == EventFlag.ACL_EVENT_IPC
    return handles.publish(SharedEvent() if is_shared else AclEvent(kind, flags)), OK


def _event(handle: Handle, name: str = "event") -> AclEvent:
    return resolve_in_context(handle, AclEvent, name)


@export("aclError aclrtCreateEvent(aclrtEvent *event)")
def aclrtCreateEvent() -> tuple[int, int]:
    """Creates a timed event, which streams may wait for once it is recorded."""
    return _create(EventKind.PLAIN, EventFlag.ACL_EVENT_SYNC | EventFlag.ACL_EVENT_TIME_LINE)


@export("aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag)")
def aclrtCreateEventWithFlag(flag: int) -> tuple[int, int]:
    """Creates an event for which a stream may wait before it is recorded."""
    return _create(EventKind.FLAGGED, flag)


@export("aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag)")
def aclrtCreateEventExWithFlag(flag: int) -> tuple[int, int]:
    """Creates an event that is complete until it is recorded, as CUDA's are. ACL_EVENT_IPC must stand alone."""
    return _create(EventKind.CUDA_LIKE, flag)


@export("aclError aclrtDestroyEvent(aclrtEvent event)")
def aclrtDestroyEvent(event: Handle) -> int:
    """Destroys an event, even a pending one. Never blocks."""
    _event(event).destroy()
    handles.withdraw(event)
    return OK


@export("aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream)")
def aclrtRecordEvent(event: Handle, stream: Handle) -> int:
    """Marks all that is queued on the stream so far."""
    _event(event).record(own_stream(stream))
    return OK


@export("aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream)")
def aclrtResetEvent(event: Handle, stream: Handle) -> int:
    """Queues a task that returns the event to its unrecorded state."""
    _event(event).reset(own_stream(stream))
    return OK


@export("aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event)")
def aclrtStreamWaitEvent(stream: Handle, event: Handle) -> int:
    """Makes the stream's later tasks wait for the event. The host does not wait."""
    _event(event).make_wait(own_stream(stream))
    return OK


@export("aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status)")
def aclrtQueryEventStatus(event: Handle) -> tuple[int, int]:
    """Whether the work that the event marks is done. Never blocks."""
    if _event(event).is_complete():
        return aclrtEventRecordedStatus.ACL_EVENT_RECORDED_STATUS_COMPLETE.value, OK
    return aclrtEventRecordedStatus.ACL_EVENT_RECORDED_STATUS_NOT_READY.value, OK


@export("aclError aclrtQueryEvent(aclrtEvent event, aclrtEventStatus *status)")
def aclrtQueryEvent(event: Handle) -> tuple[int, int]:
    """The deprecated query. It gives 0 for complete and 1 for not ready, the reverse of aclrtQueryEventStatus."""
    if _event(event).is_pending():
        return aclrtEventStatus.ACL_EVENT_STATUS_NOT_READY.value, OK
    return aclrtEventStatus.ACL_EVENT_STATUS_COMPLETE.value, OK


@export("aclError aclrtQueryEventWaitStatus(aclrtEvent event, aclrtEventWaitStatus *status)")
def aclrtQueryEventWaitStatus(event: Handle) -> tuple[int, int]:
    """0 if every stream has got past its waits for the event, else 1. Never blocks."""
    if _event(event).is_awaited():
        return aclrtEventWaitStatus.ACL_EVENT_WAIT_STATUS_NOT_READY.value, OK
    return aclrtEventWaitStatus.ACL_EVENT_WAIT_STATUS_COMPLETE.value, OK


@export("aclError aclrtSynchronizeEvent(aclrtEvent event)")
def aclrtSynchronizeEvent(event: Handle) -> int:
    """Waits for the work that the event marks, if there is any."""
    _event(event).synchronize()
    return OK


@export("aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout)")
def aclrtSynchronizeEventWithTimeout(event: Handle, timeout: int) -> int:
    """As aclrtSynchronizeEvent, for at most `timeout` milliseconds."""
    _event(event).synchronize(Deadline.after(timeout, Status.ACL_ERROR_RT_EVENT_SYNC_TIMEOUT))
    return OK


@export("aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent)")
def aclrtEventElapsedTime(startEvent: Handle, endEvent: Handle) -> tuple[float, int]:
    """The milliseconds between two completed records."""
    start, end = _event(startEvent, "startEvent"), _event(endEvent, "endEvent")
    return end.milliseconds_since(start), OK
