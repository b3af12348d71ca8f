"""The timeline of `aclnn-gpu run --trace`, as events in the format of Chrome's trace viewer."""

import itertools
import os
from collections.abc import Callable, Sequence
from os import getpid
from threading import get_native_id
from weakref import WeakKeyDictionary

from ..runtime.device import Device
from ..runtime.event import Mark, Wait
from ..runtime.observers import observers
from ..runtime.sites import users_line
from ..runtime.stream import AclStream
from ..runtime.tasks import Subject, Task, Transfer
from . import records
from .footprints import WORKSPACE, arguments, footprint
from .records import Record
from .timing import TaskTimer, TimedTask, now

_FIRST_STREAM_TRACK = 1 << 23  # above any thread's id


class TimelineTracer(TaskTimer):
    """A task's note is its event, and for a wait, a list that gains the record that it waits for."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._arrows = itertools.count()
        os.register_at_fork(after_in_child=self.restart)

    def restart(self) -> None:
        super().restart()
        self._events: list[Record] = []
        self._tracks: set[int] = set()
        self._ranks: dict[Device, int] = {}  # in their first communicators
        self._marks: WeakKeyDictionary[Mark, list[TimedTask]] = WeakKeyDictionary()

    def began(self, timed: TimedTask, task: Task) -> None:
        if isinstance(task, Mark):
            self._marks.setdefault(task, []).append(timed)
        stream = f"stream {timed.stream_id} of device {timed.device.index}"
        details = _details(task.subject) | {"site": str(users_line())}
        event = self._on_track(_FIRST_STREAM_TRACK + timed.stream_id, stream)
        event |= {"name": task.name, "cat": "device", "ph": "X", "args": details}
        timed.note = event, self._marks.setdefault(task.mark, []) if isinstance(task, Wait) else []
        self._on_host({"name": task.name, "ph": "i", "ts": timed.submitted, "args": {"stream": stream}})

    def ended(self, timed: Sequence[TimedTask]) -> None:
        for task in timed:
            event, causes = task.note
            self._events.append(event | {"ts": task.start, "dur": task.duration})
            for cause in (cause for cause in causes if cause.fences):
                arrow = {"name": "event", "cat": "event", "id": getpid() << 24 | next(self._arrows) % 2**24}
                for end, phase, moment in ((cause, "s", self.time_of(cause)), (task, "f", task.start + task.duration)):
                    place = {key: end.note[0][key] for key in ("pid", "tid")}
                    self._events.append(arrow | place | {"ph": phase, "bp": "e", "ts": moment})
        events, self._events = self._events, []
        records.append(self._path, events)

    def awaiting(self, point: AclStream | Mark) -> Callable[[], None]:
        name, start = f"wait for {point if isinstance(point, AclStream) else 'an event'}", now()

        def end() -> None:
            with self.lock:
                self._on_host({"name": name, "ph": "X", "ts": start, "dur": now() - start})
                self.collect()

        return end

    def transferring(self, name: str, transfer: Transfer) -> None:
        with self.lock:
            self._on_host({"name": name, "ph": "i", "ts": now(), "args": _details(transfer)})

    def ranked(self, device: Device, rank: int) -> None:
        with self.lock:
            self._ranks.setdefault(device, rank)
            ranks, place = sorted(self._ranks.values()), {"pid": getpid(), "ph": "M"}
            self._events += [
                place | {"name": "process_name", "args": {"name": ", ".join(f"rank {rank}" for rank in ranks)}},
                place | {"name": "process_sort_index", "args": {"sort_index": ranks[0]}},
            ]

    def _on_track(self, track: int, name: str) -> Record:
        place = {"pid": getpid(), "tid": track}
        if track not in self._tracks:
            self._tracks.add(track)
            self._events.append(place | {"name": "thread_name", "ph": "M", "args": {"name": name}})
        return dict(place)

    def _on_host(self, event: Record) -> None:
        thread = get_native_id()
        self._events.append(self._on_track(thread, f"host thread {thread}") | {"cat": "host"} | event)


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
