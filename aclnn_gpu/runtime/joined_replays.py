"""Replays a graph that has waits, writes and task groups in few batches on the CPU, and not task by task.

Between batches the stream's worker needs the GIL. vLLM's graphs have a wait in every layer, and its own thread is busy
meanwhile.
"""

from collections.abc import Iterable, Sequence

from ..core.dtypes import U64
from ..core.layout import Layout
from ..core.scalars import Scalar
from ..steps import View, fill
from ..steps.views import ORIGIN
from .actions import Action
from .allocations import Allocation, allocations_among
from .device import Device, system
from .programs import prepare
from .runners import CpuRunner, Runner, report
from .tasks import Task, Work
from .value_waits import ValueWait, ValueWrite, wake_waiters
from .waiting import Signal


class WorkSource(Action):
    """A node of a graph whose work may change between replays."""

    works: list[Work]


def _held_by(works: Iterable[Work]) -> set[Allocation]:
    return set(allocations_among([work.keeps_alive for work in works]))


def _as_kernel(write: ValueWrite, device: Device) -> Work:
    """A copy would end the batch."""
    word = View(ORIGIN + write.address, Layout.row_major(U64, (1,)))
    prepared = prepare(system().backend.lower(fill(word, Scalar(U64, write.value)), frozenset()), {}, device)
    return Work(write.name, [lambda queue: prepared.start(prepared.records, queue)], 0, None)


def can_join(tasks: Sequence[Task], device: Device) -> bool:
    kinds = (Work, ValueWait, WorkSource)
    return not device.is_gpu and len(tasks) > 1 and all(isinstance(task, kinds) for task in tasks)


class JoinedGraph:
    def __init__(self, tasks: Sequence[Task], device: Device) -> None:
        self.tasks = tasks
        self.stores = {task: _as_kernel(task, device) for task in tasks if isinstance(task, ValueWrite)}
        runs = (task.subject for task in tasks if type(task) is Work and isinstance(task.subject, list))
        self.touched = _held_by(work for run in runs for work in run)


class JoinedReplay(Action):
    """A replay from one of the graph's tasks on. It takes in a wait that is met already, and that it cannot undo."""

    def __init__(self, graph: JoinedGraph, first: int = 0, blocker: Signal | None = None) -> None:
        super().__init__("aclmdlRIExecuteAsync")
        self._graph, self._first, self.blocker, self.ends_by_itself = graph, first, blocker, not blocker

    def run(self, runner: Runner) -> Action | None:
        assert isinstance(runner, CpuRunner)
        self.ends_by_itself = True
        works, writes, end = self._gather()
        runner.run_together(works, is_awaited=True)
        for work in works:
            report(work, runner.errors)
        for write in writes:
            wake_waiters(write.address)
        if end == len(tasks := self._graph.tasks):
            return None
        wait = tasks[end]
        assert isinstance(wait, ValueWait)
        return JoinedReplay(self._graph, end + 1, None if wait.is_met() else wait.condition())

    def _gather(self) -> tuple[list[Work], list[ValueWrite], int]:
        """The next batch, the writes in it, and the position of the wait that ends it."""
        works, writes, touched = list[Work](), list[ValueWrite](), self._graph.touched.copy()
        for position in range(self._first, len(self._graph.tasks)):
            match task := self._graph.tasks[position]:
                case ValueWait():
                    may_change = touched.intersection(allocations_among(task.holder)) or any(map(task.reads, writes))
                    if may_change or not task.is_met():
                        return works, writes, position
                case ValueWrite():
                    writes.append(task)
                    works.append(self._graph.stores[task])
                case WorkSource():
                    works += task.works
                    touched |= _held_by(task.works)
                case Work():
                    works.append(task)
        return works, writes, len(self._graph.tasks)
