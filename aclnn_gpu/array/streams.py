"""Devices, streams and events. Arrays have contexts of their own, which no `acl` call can disturb."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Self

from ..core.enums import EventFlag
from ..core.finalisers import on_release
from ..core.status import AclError, Status
from ..core.threads import new_lock
from ..diagnostics import start_if_asked
from ..runtime import event, lifecycle, stream
from ..runtime.context import Context
from ..runtime.device import Device, system
from .errors import collect_kept_errors, note_leaders, wait_and_raise, with_leaders
from .recording import Recording
from .values import as_flag, as_integer, refusal

start_if_asked()


class _CurrentStreams(threading.local):
    def __init__(self) -> None:
        self.device: Device | None = None
        self.streams: dict[Device, Stream] = {}
        self.recording: Recording | None = None
        self.outer: list[tuple[Device | None, dict[Device, Stream]]] = []


selection = _CurrentStreams()
_lock = new_lock()
_contexts: dict[Device, Context] = {}
_abandoned: list[stream.AclStream] = []  # to reuse: a finaliser can neither wait for a stream nor drop its work


def context_of(device: Device) -> Context:
    if device not in _contexts:
        with _lock:
            _contexts[device] = _contexts.get(device) or lifecycle.create_context(device)
    return _contexts[device]


def as_device(index: int | None) -> Device:
    if index is None:
        return selection.device or system().device(0, "device")
    return system().device(as_integer(index, "device"), "device")


def stream_on(device: Device) -> stream.AclStream:
    """Where this thread's next call on `device` goes."""
    if recording := selection.recording:
        return recording.stream_on(device)
    chosen = selection.streams.get(device)
    return chosen._stream if chosen else stream.default_streams[context_of(device)]


def refuse_while_capturing(action: str) -> None:
    if selection.recording:
        raise AclError(
            Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{action} inside `capture()`, where nothing runs; do that outside it"
        )


def device_count() -> int:
    return len(system().devices)


def current_device() -> int:
    return as_device(None).index


def set_device(device: int) -> None:
    """Chooses where this thread puts new tensors. A call on existing ones runs where they are."""
    selection.device = as_device(device)


@contextlib.contextmanager
def device(device: int) -> Iterator[None]:
    """`set_device`, for the length of a `with`."""
    outer, selection.device = selection.device, as_device(device)
    try:
        yield
    finally:
        selection.device = outer


def synchronize(device: int | None = None) -> None:
    """Waits for all work on arrays, or for one device's, and raises its errors."""
    refuse_while_capturing("synchronize() was called")
    for context in list(_contexts.values()) if device is None else [context_of(as_device(device))]:
        collect_kept_errors(stream.default_streams[context])
        lifecycle.synchronize(context)


def current_stream(device: int | None = None) -> "Stream":
    where = as_device(device)
    return selection.streams.get(where) or _DefaultStream(where)


class Stream:
    """A queue of work. Inside `with`, this thread's calls go to it, and its device is current."""

    def __init__(self, device: int | None = None) -> None:
        context = context_of(as_device(device))
        with _lock:
            unused = (s for s in _abandoned if s.context is context and s.scheduler.retire() and not s.errors.first)
            spare = next(unused, None)
            if spare:
                _abandoned.remove(spare)
        self._stream = spare or stream.AclStream(context)
        self._token = on_release(_abandoned.append, self._stream)

    def __repr__(self) -> str:
        return f"<{self._stream}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._stream is self._stream

    def __hash__(self) -> int:
        return hash(self._stream)

    def __enter__(self) -> Self:
        selection.outer += [(selection.device, selection.streams)]  # no call: see Note [Abandoned sections]
        selection.device = self._stream.context.device
        selection.streams = selection.streams | {selection.device: self}
        return self

    def __exit__(self, *_: object) -> None:
        selection.device, selection.streams = selection.outer[-1]
        del selection.outer[-1]

    @property
    def device(self) -> int:
        return self._stream.context.device.index

    def query(self) -> bool:
        """Whether all its work is done."""
        return self._stream.query()

    def synchronize(self) -> None:
        refuse_while_capturing("a stream was waited for")
        wait_and_raise(self._stream)

    def record_event(self) -> "Event":
        return Event().record(self)

    def wait_event(self, event: "Event") -> None:
        """Holds later work until the event is reached. The host does not wait."""
        if not isinstance(event, Event):
            raise refusal("event", event, "an Event")
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        """Holds later work until all that is now on `stream` is done."""
        Event(enable_timing=False).record(stream).wait(self)


class _DefaultStream(Stream):
    def __init__(self, device: Device) -> None:
        self._stream = stream.default_streams[context_of(device)]


def target_of(chosen: Stream | None) -> stream.AclStream:
    if chosen is None:
        return stream_on(as_device(None))
    if not isinstance(chosen, Stream):
        raise refusal("stream", chosen, "a Stream or None")
    return stream_on(chosen._stream.context.device) if selection.recording else chosen._stream


class Event:
    """A point in a stream. Until it is recorded, it counts as reached."""

    def __init__(self, enable_timing: bool = True) -> None:
        flags = EventFlag.ACL_EVENT_SYNC | EventFlag.ACL_EVENT_TIME_LINE * as_flag(enable_timing, "enable_timing")
        self._event = event.AclEvent(event.EventKind.CUDA_LIKE, flags)
        self._sources: set[stream.AclStream] = set()  # whose errors are known once it is reached

    def record(self, stream: Stream | None = None) -> Self:
        target = target_of(stream)
        target.scheduler.retire()  # fences the work so far
        self._event.record(target)
        self._sources = with_leaders(target)
        return self

    def wait(self, stream: Stream | None = None) -> None:
        """Holds the stream's later work until this is reached. The host does not wait."""
        target = target_of(stream)
        self._event.make_wait(target)
        if not target.capture:
            note_leaders(target, self._sources)

    def query(self) -> bool:
        return self._event.is_complete()

    def synchronize(self) -> None:
        self._event.synchronize()
        for source in self._sources:
            collect_kept_errors(source)
            source.scheduler.retire()
            source.errors.raise_first()

    def elapsed_time(self, end_event: "Event") -> float:
        """Waits for both events, and gives the milliseconds from this one to the other."""
        if not isinstance(end_event, Event):
            raise refusal("end_event", end_event, "an Event")
        self.synchronize()
        end_event.synchronize()
        return end_event._event.milliseconds_since(self._event)
