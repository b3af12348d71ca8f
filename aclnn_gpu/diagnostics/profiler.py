"""The recorder behind CANN's profiling interfaces: the operators, copies and collectives that devices run."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..core.layout import Layout
from ..runtime.device import Device
from ..runtime.observers import observers
from ..runtime.scheduler import wait_for_runnable_work
from ..runtime.stream import AclStream
from ..runtime.tasks import Call, Collective, KernelCall, Subject, Task
from ..steps.plan import Plan
from .timing import TaskTimer, TimedTask, now


class TaskType(StrEnum):
    """As msprof names them. All kernels count as the AI core's."""

    KERNEL = "AI_CORE"
    TRANSFER = "MEMCPY_ASYNC"
    COLLECTIVE = "COMMUNICATION"


class TensorShape(NamedTuple):
    dtype: str
    shape: Sequence[int]


_Tensors = tuple[list[TensorShape], list[TensorShape]]  # the inputs and the outputs
_TENSORS_OF_PLAN: WeakKeyDictionary[Plan, _Tensors] = WeakKeyDictionary()


class Activity(NamedTuple):
    """A task that has run. Times are nanoseconds since 1970."""

    name: str
    type: TaskType
    device: int
    stream: int
    thread: int
    submitted: int
    start: int
    end: int
    inputs: Sequence[TensorShape]
    outputs: Sequence[TensorShape]
    tag: int


class Profiler(TaskTimer):
    def __init__(self, current_tag: Callable[[], int] = int) -> None:
        """Each activity has what `current_tag` gave on the thread that submitted it."""
        super().__init__()
        self.wall_nanoseconds, self.clock_nanoseconds = time.time_ns(), round(1000 * now())  # at one moment
        self.devices: Collection[Device] | None = None  # None for all
        self._activities: list[Activity] = []
        self._current_tag = current_tag

    def start(self) -> None:
        if self not in observers:
            observers.append(self)

    def stop(self) -> None:
        if self in observers:
            observers.remove(self)

    def take(self) -> list[Activity]:
        """The activities since the last call, after a wait for the queued ones that can run."""
        wait_for_runnable_work()
        self.finish()
        with self.lock:
            taken, self._activities = self._activities, []
        return taken

    def wants(self, stream: AclStream, task: Task) -> bool:
        return task.subject is not None and (self.devices is None or stream.context.device in self.devices)

    def began(self, timed: TimedTask, task: Task) -> None:
        timed.note = _type_of(task.subject), *_tensors_of(task.subject), self._current_tag()

    def ended(self, timed: Sequence[TimedTask]) -> None:
        offset = self.wall_nanoseconds - self.clock_nanoseconds
        for task in timed:
            type, inputs, outputs, tag = task.note
            submitted, start, end = (
                offset + round(1000 * moment) for moment in (task.submitted, task.start, task.start + task.duration)
            )
            place = (task.device.index, task.stream_id, task.thread)
            self._activities.append(Activity(task.name, type, *place, submitted, start, end, inputs, outputs, tag))


def _type_of(subject: Subject) -> TaskType:
    if isinstance(subject, Call | KernelCall | list):
        return TaskType.KERNEL
    return TaskType.COLLECTIVE if isinstance(subject, Collective) else TaskType.TRANSFER


def _tensors_of(subject: Subject) -> _Tensors:
    if isinstance(subject, Call):
        if (known := _TENSORS_OF_PLAN.get(plan := subject.plan)) is None:
            read = _shapes_of(operand.layout for operand in plan.operands if operand.source)
            written = _shapes_of(operand.layout for operand in plan.operands if operand.target)
            known = _TENSORS_OF_PLAN[plan] = read, written
        return known
    if isinstance(subject, KernelCall):
        read, written = (
            _shapes_of(layout for k, layout in subject.layouts.items() if k in subject.kernel.touched(is_written))
            for is_written in (False, True)
        )
        return read, written
    return [], []


def _shapes_of(layouts: Iterable[Layout]) -> list[TensorShape]:
    return [TensorShape(str(layout.dtype).removeprefix("ACL_"), layout.shape) for layout in layouts]
