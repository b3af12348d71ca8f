"""What a stream holds, as plain data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..backends.interface import Command, Launch, Rows
from ..core.layout import Layout
from ..steps.late_scalars import Arguments
from ..steps.plan import Plan
from ..ttir import Kernel
from .status_words import Reporter
from .waiting import Signal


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


Grid = tuple[int, int, int]


class KernelCall(NamedTuple):
    """A launch of a user's kernel. Its arguments are filled in only if there is an observer."""

    kernel: Kernel
    names: Sequence[str]
    grid: Grid
    arguments: Sequence[int]  # addresses, and the bits of scalars
    layouts: dict[int, Layout]  # of the pointers' tensors
    touches: dict[tuple[int, bool], Any]  # the checker's, by the parameter and by whether they are writes


Transfer = Rows | Fill
PlainSubject = Call | KernelCall | Transfer | Collective
# What a task does to memory. For a replay, that is the work in it.
Subject = PlainSubject | list["Work"] | None


class Task:
    """An entry of a stream: either Work, or an Action of the host's."""

    blocker: Signal | None = None  # until it is set, the task holds its stream and does not start
    ends_by_itself = False  # as opposed to waiting for the program, in a callback or for an event
    calls_the_program = False  # and so may run for any time
    is_queued = False  # whether it has joined a backlog
    may_be_late = False  # whether it may run just after some kernels that follow it

    def __init__(self, name: str, subject: Subject = None) -> None:
        self.name, self.subject = name, subject


class Work(Task):
    """Kernels, copies or fills. It may be submitted many times."""

    ends_by_itself = True
    find_launches: Callable[[], list[Launch]] | None = None  # if its commands are just those, for a graph to fuse

    def __init__(
        self,
        name: str,
        commands: Sequence[Command],
        nanoseconds: float,
        keeps_alive: object,
        subject: Subject = None,
        reporters: Sequence[Reporter] = (),
    ) -> None:
        self.name, self.commands, self.keeps_alive, self.reporters = name, commands, keeps_alive, reporters
        self.nanoseconds, self.subject = nanoseconds, subject
