"""Times every task on its device, as events in the format of Chrome's trace viewer."""

import contextlib
import copy
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import getpid
from threading import get_native_id
from time import monotonic
from weakref import WeakKeyDictionary

from ..backends.interface import Fence, Queue
from ..core.status import AclError
from ..core.threads import new_lock
from ..runtime.device import Device
from ..runtime.event import Mark, Wait
from ..runtime.observer import Observer
from ..runtime.observers import observers
from ..runtime.sites import users_line
from ..runtime.stream import AclStream
from ..runtime.tasks import Subject, Task, Transfer, Work
from ..runtime.waiting import Deadline, poll
from . import records
from .footprints import WORKSPACE, arguments, footprint
from .records import Record

_FIRST_STREAM_TRACK = 1 << 23  # above any thread's id
_MOST_BUFFERED = 4096
_LAST_WAIT_MILLISECONDS = 5000


@dataclass(eq=False)
class _TimedTask:
    """A task, between two fences."""

    event: Record = field(default_factory=dict)
    device: Device | None = None
    cause: "_TimedTask | None" = None  # for a wait, its record
    fences: list[Fence] = field(default_factory=list)

    def stamp(self, queue: Queue) -> None:
        self.fences.append(queue.record(is_timed=True))

    def is_over(self) -> bool:
        return len(self.fences) == 2 and self.fences[1].is_reached()


def _now() -> float:
    """Microseconds, on a clock that all processes share."""
    return monotonic() * 1e6


class TimelineTracer(Observer):
    def __init__(self, path: str) -> None:
        self._path = path
        self._arrows = itertools.count()
        self._restart()
        os.register_at_fork(after_in_child=self._restart)

    def _restart(self) -> None:
        self._lock = new_lock()
        self._events: list[Record] = []
        self._spans: list[_TimedTask] = []
        self._tracks: set[int] = set()
        self._ranks: dict[Device, int] = {}  # in their first communicators
        self._origins: dict[Device, tuple[Fence, float]] = {}  # a moment on the device's clock and on the host's
        self._marks: WeakKeyDictionary[Mark, _TimedTask] = WeakKeyDictionary()

    def submitting(self, stream: AclStream, task: Task) -> Sequence[Task]:
        if isinstance(task, Work) and task.subject is None:
            return (task,)
        with self._lock:
            span = self._marks.setdefault(task, _TimedTask()) if isinstance(task, Mark) else _TimedTask()
            if isinstance(task, Wait):
                span.cause = self._marks.setdefault(task.mark, _TimedTask())
            span.device = stream.context.device
            if span.device not in self._origins:
                origin = span.device.transfer_queue.record(is_timed=True)
                poll(origin.is_reached)
                self._origins[span.device] = origin, _now()
            details = _details(task.subject) | {"site": str(users_line())}
            span.event = self._on_track(_FIRST_STREAM_TRACK + stream.id, str(stream))
            span.event |= {"name": task.name, "cat": "device", "ph": "X", "args": details}
            self._spans.append(span)
            self._on_host({"name": task.name, "ph": "i", "ts": _now(), "args": {"stream": str(stream)}})
            if len(self._events) >= _MOST_BUFFERED:
                self._flush()
        if isinstance(task, Work):
            timed = copy.copy(task)
            timed.commands = [span.stamp, *task.commands, span.stamp]
            return (timed,)
        stamp = Work(task.name, [span.stamp], 0, None)
        return stamp, task, stamp

    def awaiting(self, point: AclStream | Mark) -> Callable[[], None]:
        name, start = f"wait for {point if isinstance(point, AclStream) else 'an event'}", _now()

        def end() -> None:
            with self._lock:
                self._on_host({"name": name, "ph": "X", "ts": start, "dur": _now() - start})
                self._flush()

        return end

    def transferring(self, name: str, transfer: Transfer) -> None:
        with self._lock:
            self._on_host({"name": name, "ph": "i", "ts": _now(), "args": _details(transfer)})

    def ranked(self, device: Device, rank: int) -> None:
        with self._lock:
            self._ranks.setdefault(device, rank)
            ranks, place = sorted(self._ranks.values()), {"pid": getpid(), "ph": "M"}
            self._events += [
                place | {"name": "process_name", "args": {"name": ", ".join(f"rank {rank}" for rank in ranks)}},
                place | {"name": "process_sort_index", "args": {"sort_index": ranks[0]}},
            ]

    def finish(self) -> None:
        with self._lock, contextlib.suppress(AclError):
            issued = [span for span in self._spans if len(span.fences) == 2]
            poll(lambda: all(span.is_over() for span in issued), Deadline(_LAST_WAIT_MILLISECONDS))
        with self._lock:
            self._flush()

    def _on_track(self, track: int, name: str) -> Record:
        place = {"pid": getpid(), "tid": track}
        if track not in self._tracks:
            self._tracks.add(track)
            self._events.append(place | {"name": "thread_name", "ph": "M", "args": {"name": name}})
        return dict(place)

    def _on_host(self, event: Record) -> None:
        thread = get_native_id()
        self._events.append(self._on_track(thread, f"host thread {thread}") | {"cat": "host"} | event)

    def _start_of(self, span: _TimedTask) -> float:
        assert span.device
        origin, moment = self._origins[span.device]
        return moment + 1000 * span.fences[0].milliseconds_since(origin)

    def _flush(self) -> None:
        spans, self._spans = self._spans, []
        with contextlib.suppress(AclError):  # a GPU that has faulted tells no times
            for span in spans:
                if not span.is_over():
                    self._spans.append(span)
                    continue
                start, duration = self._start_of(span), 1000 * span.fences[1].milliseconds_since(span.fences[0])
                self._events.append(span.event | {"ts": start, "dur": duration})
                if span.cause and span.cause.fences:
                    arrow = {"name": "event", "cat": "event", "id": getpid() << 24 | next(self._arrows) % 2**24}
                    ends = ((span.cause, "s", self._start_of(span.cause)), (span, "f", start + duration))
                    for end, phase, moment in ends:
                        place = {key: end.event[key] for key in ("pid", "tid")}
                        self._events.append(arrow | place | {"ph": phase, "bp": "e", "ts": moment})
        events, self._events = self._events, []
        records.append(self._path, events)


def _details(subject: Subject) -> Record:
    if subject is None:
        return {}
    if isinstance(subject, list):
        total = sum(_details(work.subject).get("bytes", 0) for work in subject)
        return {"tasks": [work.name for work in subject], "bytes": total}
    return arguments(subject) | {"bytes": sum(a.size for a in footprint(subject) if a.name != WORKSPACE)}


def start_tracer(path: str) -> TimelineTracer:
    observers.append(tracer := TimelineTracer(path))
    return tracer
