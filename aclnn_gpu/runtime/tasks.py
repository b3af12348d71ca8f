"""What streams run."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..backends.interface import Allocator, Command, Rows
from ..core.finalisers import on_release
from ..core.status import AclError, Status
from ..steps.late_scalars import Arguments
from ..steps.plan import Plan
from .sites import caller
from .waiting import Signal

if TYPE_CHECKING:
    from .stream import AclStream

_SLOTS_PER_SLAB = 8192
_HANDOVER_NANOSECONDS = 20_000  # what passing work to another thread costs
_MOST_JOINED_NANOSECONDS = 10_000_000  # after which a stream looks again at whether it is cancelled
_NANOSECONDS_PER_TASK = 5_000
_SHORT_BACKLOG_NANOSECONDS = 3_000_000


class Call(NamedTuple):
    plan: Plan
    data: Sequence[int]  # the tensors' data pointers
    workspace: int
    workspace_bytes: int
    arguments: Arguments


class Fill(NamedTuple):
    address: int
    size: int


class Span(NamedTuple):
    name: str  # of the argument
    address: int
    size: int
    is_written: bool


class Collective(NamedTuple):
    spans: Sequence[Span]  # reads first
    terms: dict[str, str]  # its other arguments, in words


Transfer = Rows | Fill
# What a task does to memory. For a replay, that is the work in it.
Subject = Call | Transfer | Collective | list["Work"] | None


class Task:
    blocker: Signal | None = None  # until it is set, the task holds its stream and does not start
    is_queued = False  # whether it has joined a backlog
    may_be_late = False  # whether it may run just after some kernels that follow it

    def __init__(self, name: str, subject: Subject = None) -> None:
        self.name, self.subject = name, subject

    def is_prompt(self, stream: "AclStream") -> bool:
        """Whether `run` returns so soon that an idle stream may call it on the submitting thread."""
        return False

    def run(self, stream: "AclStream") -> "Task | None":
        """A task that is not prompt may return another to take its place, which is how it waits midway."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Called in place of `run` when a stream drops the task."""

    def replay(self, stream: "AclStream") -> None:
        """Queues it again, for a graph."""
        stream.submit(self)


class Work(Task):
    """Kernels, copies or fills. It may be submitted many times."""

    def __init__(
        self,
        name: str,
        commands: Sequence[Command],
        nanoseconds: float,
        keeps_alive: object,
        subject: Subject = None,
        slots: Sequence["StatusSlot"] = (),
    ) -> None:
        self.name, self.commands, self.keeps_alive, self.slots = name, commands, keeps_alive, slots
        self.nanoseconds, self.subject = nanoseconds, subject

    def is_prompt(self, stream: "AclStream") -> bool:
        return stream.queue.is_asynchronous or self.nanoseconds < _HANDOVER_NANOSECONDS

    def run(self, stream: "AclStream") -> None:
        queue = stream.queue
        if queue.is_asynchronous:
            stream.issue(self)
        elif self.nanoseconds < _HANDOVER_NANOSECONDS:
            for command in self.commands:
                command(queue)
        else:
            queue.run(self.commands, _trails_the_program(stream, self.nanoseconds))
        if self.slots and not queue.is_asynchronous:
            self.finish(stream)

    def finish(self, stream: "AclStream") -> None:
        for slot in self.slots:
            slot.report_to(stream)


def _trails_the_program(stream: "AclStream", nanoseconds: float) -> bool:
    """Then the program sets the pace, and a thread that took its core would slow both down."""
    return nanoseconds < _SHORT_BACKLOG_NANOSECONDS and not stream.backlog.is_awaited


def joined(tasks: Iterable[Task], stream: "AclStream") -> list[Task]:
    """Those at the start of `tasks` that a CPU had better run as one, up to any whose failure would stop the rest."""
    found: list[Task] = []
    nanoseconds = 0.0
    for task in tasks if not stream.queue.is_asynchronous else ():
        if type(task) is Work and type(task.subject) is Call:
            nanoseconds += task.nanoseconds + _NANOSECONDS_PER_TASK
            if nanoseconds > _MOST_JOINED_NANOSECONDS:
                break
            found.append(task)
            if task.slots and stream.stops_on_failure:
                break
        elif found and task.may_be_late:
            found.append(task)
        else:
            break
    return found


def run_joined(tasks: Sequence[Task], stream: "AclStream") -> None:
    works = [task for task in tasks if type(task) is Work]
    spares_a_core = _trails_the_program(stream, sum(work.nanoseconds for work in works))
    try:
        stream.queue.run([command for work in works for command in work.commands], spares_a_core)
    finally:  # or an event among them would be awaited for ever
        for task in tasks:
            if type(task) is not Work:
                task.run(stream)
            elif task.slots:
                task.finish(stream)


class StatusSlots:
    """Words of pinned memory, which kernels write and the host reads without synchronising."""

    def __init__(self, pinned: Allocator) -> None:
        self._pinned = pinned
        self.unused: list[int] = []

    def reserve(self) -> None:
        if not self.unused:
            slab = self._pinned.allocate(8 * _SLOTS_PER_SLAB)
            self.unused += range(slab, slab + 8 * _SLOTS_PER_SLAB, 8)

    def take(self) -> int:
        while True:
            try:
                return self.unused.pop()
            except IndexError:
                self.reserve()


class HostWord:
    """One of those words, zero at first."""

    def __init__(self, slots: StatusSlots) -> None:
        self.address = slots.take()
        self._token = on_release(slots.unused.append, self.address)
        self.word = ctypes.c_int64.from_address(self.address)
        self.word.value = 0


class StatusSlot(HostWord):
    """Where one launch reports data that it cannot work with."""

    def __init__(self, slots: StatusSlots, operator: str, explain: Callable[[int], str]) -> None:
        super().__init__(slots)
        self._operator, self._explain, self._site = operator, explain, caller()

    def report_to(self, stream: "AclStream") -> None:
        if status := self.word.value:
            stream.fail(
                AclError(Status.ACL_ERROR_RT_AICPU_EXCEPTION, self._explain(status)), self._operator, self._site
            )
            self.word.value = 0  # a graph runs the launch again
