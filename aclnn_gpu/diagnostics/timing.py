"""Times tasks on their devices, for the timeline and the profilers."""

import contextlib
import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import get_native_id
from typing import Any

from ..backends.interface import Fence, Queue
from ..core.status import AclError
from ..core.threads import new_lock
from ..runtime.device import Device
from ..runtime.observer import Observer
from ..runtime.stream import AclStream
from ..runtime.tasks import Task, Work
from ..runtime.waiting import Deadline, poll

_MOST_PENDING = 4096
_LAST_WAIT_MILLISECONDS = 5000


def now() -> float:
    """Microseconds, on a clock that all processes share, and that torch_npu's profiler uses."""
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW) * 1e6


@dataclass(eq=False)
class TimedTask:
    """A task, between two fences. Its times are on the clock of `now`."""

    name: str
    device: Device
    stream_id: int
    note: Any = None  # whatever else the tool wants to keep
    thread: int = field(default_factory=get_native_id)
    submitted: float = field(default_factory=now)
    start: float = 0
    duration: float = 0
    fences: list[Fence] = field(default_factory=list)

    def stamp(self, queue: Queue) -> None:
        self.fences.append(queue.record(is_timed=True))

    @property
    def is_issued(self) -> bool:
        return len(self.fences) == 2


class TaskTimer(Observer):
    """A subclass chooses the tasks to time, and is given each once it is over."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.lock = new_lock()
        self._pending: list[TimedTask] = []
        self._collect_at = _MOST_PENDING
        self._origins: dict[Device, tuple[Fence, float]] = {}  # a moment on the device's clock and on the host's

    def wants(self, stream: AclStream, task: Task) -> bool:
        return True

    def began(self, timed: TimedTask, task: Task) -> None:
        """The task is being submitted."""

    def ended(self, timed: Sequence[TimedTask]) -> None:
        raise NotImplementedError

    def submitting(self, stream: AclStream, task: Task) -> Sequence[Task]:
        if (isinstance(task, Work) and task.subject is None) or not self.wants(stream, task):
            return (task,)
        with self.lock:
            timed = TimedTask(task.name, device := stream.context.device, stream.id)
            if device not in self._origins:
                origin = device.transfer_queue.record(is_timed=True)
                poll(origin.is_reached)
                self._origins[device] = origin, now()
            self.began(timed, task)
            self._pending.append(timed)
            if len(self._pending) >= self._collect_at:
                self.collect()
        if isinstance(task, Work):
            stamped = copy.copy(task)
            stamped.commands = [timed.stamp, *task.commands, timed.stamp]
            return (stamped,)
        stamp = Work(task.name, [timed.stamp], 0, None)
        return stamp, task, stamp

    def time_of(self, timed: TimedTask) -> float:
        """When it started, which it must have done."""
        origin, moment = self._origins[timed.device]
        return moment + 1000 * timed.fences[0].milliseconds_since(origin)

    def collect(self) -> None:
        """Passes the tasks that are over to `ended`."""
        with self.lock:
            pending, self._pending, over = self._pending, [], []
            with contextlib.suppress(AclError):  # a GPU that has faulted tells no times
                for timed in pending:
                    if timed.is_issued and timed.fences[1].is_reached():
                        timed.start = self.time_of(timed)
                        timed.duration = 1000 * timed.fences[1].milliseconds_since(timed.fences[0])
                        over.append(timed)
                    else:
                        self._pending.append(timed)
            self._collect_at = len(self._pending) + _MOST_PENDING
            self.ended(over)

    def finish(self) -> None:
        """Collects, after a wait for the tasks that devices have been given."""
        with self.lock, contextlib.suppress(AclError):
            ends = [timed.fences[1] for timed in self._pending if timed.is_issued]
            poll(lambda: all(end.is_reached() for end in ends), Deadline(_LAST_WAIT_MILLISECONDS))
        self.collect()
