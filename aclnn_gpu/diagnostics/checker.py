"""The checker: applies the rules to each event of the runtime."""

import contextlib
import functools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ..backends.interface import Rows
from ..core import handles
from ..core.layout import overlaps_itself
from ..core.threads import new_lock
from ..runtime import memory, sites
from ..runtime.callbacks import Callback, HostCall, Report
from ..runtime.event import Mark, Wait
from ..runtime.graph import Graph, Node
from ..runtime.observer import Observer, observers
from ..runtime.sites import Site, caller
from ..runtime.stream import Stream
from ..runtime.tasks import Call, Fill, Task, Transfer, Work
from .draws import Draws, random_step, state_addresses
from .findings import Findings, Kind, Party
from .footprints import WORKSPACE, Access, footprint
from .ordering import Clock, Operation, Ordering, Point, Track, WaitFor
from .pinned import PinnedMemory, Turn
from .records import Record
from .regions import History, Region


@dataclass
class _Captured:
    """A graph's nodes are checked against each other once, on tracks of their own."""

    tracks: dict[int, Track] = field(default_factory=dict)
    clocks: list[Clock] = field(default_factory=list)  # by node
    histories: dict[Region, History] = field(default_factory=lambda: defaultdict(History))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.clock: Clock = {}  # in a callback, what came before it


class Checker(Observer):
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._lock = new_lock()  # taken inside streams' locks
        self._ordering = Ordering(self._check)
        self._pinned = PinnedMemory(self._report_change)
        self._thread = _ThreadState()
        self._draws = Draws(self._report_repeat)
        self._tracks: WeakKeyDictionary[Stream, Track] = WeakKeyDictionary()
        self._points: WeakKeyDictionary[Mark, Point] = WeakKeyDictionary()
        self._graphs: WeakKeyDictionary[Graph, _Captured] = WeakKeyDictionary()
        self._resources: WeakKeyDictionary[object, Site] = WeakKeyDictionary()
        self._regions: dict[int, Region] = {}  # by base
        self._busy: set[Region] = set()  # those with a history
        self._dropped: deque[int] = deque()  # bases that finalisers have freed
        os.register_at_fork(before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._restart)

    def _restart(self) -> None:
        self._lock.release()
        self._resources.clear()  # the parent's to release

    # Streams

    def submitting(self, stream: Stream, task: Task) -> Sequence[Task]:
        with self._lock:
            track, subject = self._track(stream), task.subject
            if isinstance(task, Mark):
                self._ordering.add(track, self._point(task))
            elif isinstance(task, Wait):
                fallback = self._point(task.previous) if task.previous else None
                self._ordering.add(track, WaitFor(self._point(task.mark), fallback))
            elif isinstance(task, Callback):
                task = self._as_callback(task, track)
            if subject is None:
                return (task,)
            site, before = caller(), list[Task]()
            if isinstance(subject, list):
                operations = self._operations_of_replay(subject, site, track)
            else:
                operations = [Operation(task.name, subject, footprint(subject), site, track)]
            for position, operation in enumerate(operations):
                if isinstance(operation.subject, Call):
                    if random_step(operation.subject.plan):
                        before += self._probe(operation, operations[:position], task)
                elif isinstance(task, Work):
                    task = self._with_pinned_memory(task, operation, track, before)
                self._ordering.add(track, operation)
            return (*before, task)

    def _operations_of_replay(self, works: list[Work], site: Site, track: Track) -> list[Operation]:
        return [
            Operation(f"{work.name}, in a replayed graph,", work.subject, footprint(work.subject), site, track)
            for work in works
            if isinstance(work.subject, tuple)
        ]

    def _as_callback(self, callback: Callback, track: Track) -> Callback:
        turn = Turn(Operation(callback.name, Fill(0, 0), (), "", track))
        self._ordering.add(track, turn.operation)
        self._ordering.add(track, point := Point())
        self._pinned.expect_callback(turn)
        wrapped = callback.within(lambda: self._inside_callback(turn, point))
        if isinstance(wrapped, Report):
            wrapped.answers = [functools.partial(self._learn, point)]
        return wrapped

    @contextlib.contextmanager
    def _inside_callback(self, turn: Turn, point: Point) -> Iterator[None]:
        with self._lock:
            self._thread.clock = point.clock or {}
            self._pinned.catch_up(self._thread.clock)
        try:
            yield
        finally:
            with self._lock:
                self._thread.clock = {}
                self._pinned.end_callback(turn)

    def _with_pinned_memory(self, work: Work, operation: Operation, track: Track, before: list[Task]) -> Work:
        for access in operation.accesses:
            if not ((region := self._region(access)) and region.is_pinned):
                continue
            if access.is_written and isinstance(work.subject, Rows):
                return self._pinned.divert(work, operation)
            if track.held or self._pinned.has_landing_in(access):
                before.append(self._as_callback(HostCall(work.name, lambda: None), track))
            if access.is_written:
                self._pinned.expect_write(operation, access)
        return work

    def _probe(self, operation: Operation, earlier: list[Operation], task: Task) -> list[Task]:
        """A replay cannot be entered, so a draw whose state it changes first goes unchecked."""
        assert isinstance(operation.subject, Call)
        step = random_step(operation.subject.plan)
        assert step
        addresses = state_addresses(operation.subject, step)
        writes = [access for other in earlier for access in other.accesses if access.is_written]
        if any(write.low <= address < write.high for write in writes for address in addresses):
            return []
        return [self._draws.probe(operation, step, addresses, task)]

    def captured(self, graph: Graph, stream: Stream, node: Node) -> None:
        with self._lock:
            captured = self._graphs.setdefault(graph, _Captured())
            track = captured.tracks.setdefault(node.lane, Track(f"{stream}, in a capture"))
            for position in node.after:
                track.follow(captured.clocks[position])
            track.clock[track] += 1
            captured.clocks.append(dict(track.clock))
            if isinstance(subject := node.task.subject, tuple):
                operation = Operation(node.task.name, subject, footprint(subject), caller(), track, track.clock[track])
                for access in operation.accesses:
                    if region := self._region(access):
                        self._check_order(operation, access, track.clock, region, captured.histories[region])

    def awaiting(self, point: Stream | Mark) -> Callable[[], None]:
        with self._lock:
            if isinstance(point, Mark):
                return functools.partial(self._learn, self._point(point))
            self._ordering.add(self._track(point), end := Point())
            return functools.partial(self._learn, end)

    def _learn(self, point: Point) -> None:
        with self._lock:
            self._ordering.learn(point)
            for region in self._busy:
                region.history.forget_finished()
            self._busy = {region for region in self._busy if region.history}
            self._pinned.catch_up({})
            self._draws.after_wait()

    def _track(self, stream: Stream) -> Track:
        return self._tracks.get(stream) or self._tracks.setdefault(stream, Track(str(stream)))

    def _point(self, mark: Mark) -> Point:
        return self._points.setdefault(mark, Point())

    # Accesses

    def transferring(self, name: str, transfer: Transfer) -> None:
        with self._lock:
            self._check(Operation(name, transfer, footprint(transfer), caller(), None), self._thread.clock)

    def _region(self, access: Access) -> Region | None:
        """None for memory that is not ours, whose other users and lifetime we cannot see."""
        if region := self._regions.get(access.low):
            return region
        block = memory.block_at(access.low)
        return self._regions.get(block.base) if block else None

    def _check(self, operation: Operation, clock: Clock) -> None:
        for access in operation.accesses:
            if not (region := self._region(access)):
                continue
            self._check_order(operation, access, clock, region, region.history)
            self._busy.add(region)
            party = [(operation, access)]
            if access.high > region.base + region.size:
                self.findings.report(Kind.PADDING, party, region, (region.base + region.size, access.high))
            if access.is_written:
                if overlaps_itself(access.layout):
                    self.findings.report(Kind.SELF_OVERLAP, party, region)
                if access.name != WORKSPACE:
                    region.note_write(access)
            elif region.is_pinned and operation.track:
                self._pinned.watch(operation, access, clock)
            elif (address := region.first_unwritten(access)) is not None:
                self.findings.report(Kind.UNINITIALISED, party, region, (address, access.high))

    def _check_order(
        self, operation: Operation, access: Access, clock: Clock, region: Region, history: History
    ) -> None:
        for earlier in history.conflicts(operation, access, clock):
            self.findings.report(
                Kind.RACE if operation.track else Kind.HOST_RACE, [earlier, (operation, access)], region
            )
        history.add(operation, access)

    def _report_change(self, operation: Operation, access: Access, span: tuple[int, int]) -> None:
        self.findings.report(Kind.PINNED_CHANGED, [(operation, access)], self._region(access), span)

    def _report_repeat(self, first: Operation, second: Operation, seed: int, offset: int) -> None:
        parties = [(operation, next(a for a in operation.accesses if a.is_written)) for operation in (first, second)]
        self.findings.report(Kind.REPEATED_DRAW, parties, detail=f"Seed {seed}, offset {offset}")

    # Lifetimes

    def allocated(self, allocation: memory.Allocation) -> None:
        with self._lock:
            while self._dropped:
                self._forget(self._dropped.popleft())
            self._regions[allocation.base] = Region(allocation, caller())

    def _forget(self, base: int) -> None:
        if region := self._regions.pop(base, None):
            self._busy.discard(region)

    def shared(self, allocation: memory.Allocation) -> None:
        if region := self._regions.get(allocation.base):
            region.is_all_written = True

    def freeing(self, allocation: memory.Allocation, is_by_program: bool) -> None:
        if not is_by_program:
            self._dropped.append(allocation.base)
            return
        with self._lock:
            if region := self._regions.get(allocation.base):
                self._pinned.verify(lambda access: self._region(access) is region)
                for kind, party in self._users(region):
                    self.findings.report(kind, [party], region, detail=f"Freed at {caller()}")
                self._forget(region.base)

    def _users(self, region: Region) -> list[tuple[Kind, Party]]:
        queued = list(region.history.not_before(self._thread.clock))
        for item in (item for track in self._ordering.held_tracks for item in track.held):
            if isinstance(item, Operation):
                queued += [(item, access) for access in item.accesses if self._region(access) is region]
        graphs = [captured for graph, captured in self._graphs.items() if not graph.is_destroyed]
        in_graphs = [party for g in graphs if region in g.histories for party in g.histories[region].not_before({})]
        return [(Kind.FREED_IN_USE, party) for party in queued[:1]] + [(Kind.FREED_IN_GRAPH, p) for p in in_graphs[:1]]

    def created(self, resource: object) -> None:
        if not sites.is_called_by_framework():
            self._resources[resource] = caller()

    def take_findings(self) -> list[Record]:
        """All since the last call, with what is so far known of copies that nobody has waited for."""
        with self._lock:
            self._pinned.verify(lambda _: True)
            return self.findings.take()

    def finish(self) -> None:
        with self._lock:
            published = set(map(id, list(handles.live.values())))
            for resource, site in list(self._resources.items()):
                if isinstance(resource, memory.Allocation):
                    if resource.is_live and (region := self._regions.get(resource.base)):
                        span = (region.base, region.base + region.size)
                        self.findings.report(Kind.LEAKED_MEMORY, region=region, span=span, key=site)
                elif id(resource) in published:
                    kind = Kind.LEAKED_STREAM if isinstance(resource, Stream) else Kind.LEAKED_EXECUTOR
                    self.findings.report(kind, detail=f"Created at {site}", key=site)
            self.take_findings()


def start_checker(findings: Findings) -> Checker:
    """There is at most one, and it comes first, as it replaces tasks that a tracer would have wrapped."""
    for observer in observers:
        if isinstance(observer, Checker):
            return observer
    observers.insert(0, checker := Checker(findings))
    return checker
