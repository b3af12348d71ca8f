"""Pinned memory, which the host reads and writes unseen.

A queued copy's source is compared with a snapshot when the copy is known to be done. A copy into pinned memory goes
to a side buffer, and lands only when the host waits for it or a later task needs it, so an early read always fails.
Its target is compared with a snapshot then.
"""

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..backends.interface import Rows
from ..core.layout import address_of, array_at
from ..runtime.tasks import Work
from ..runtime.transfers import queued_copy
from .accesses import Access
from .ordering import Clock, Operation, Track

_PIECE = 1 << 16


@dataclass(eq=False)
class _Buffer:
    operation: Operation
    access: Access
    contents: np.ndarray | None = None  # the snapshot
    writers: int = 0  # callbacks before the copy that may yet fill the source; the snapshot waits for them

    @functools.cached_property
    def memory(self) -> np.ndarray:
        return array_at(self.access.address, "|u1", self.access.layout.shape, self.access.layout.strides)


class _Landing(NamedTuple):
    target: _Buffer
    side: np.ndarray
    keeps_alive: object


@dataclass(eq=False)
class Turn:
    """A callback's place in its stream, and the sources that wait for it."""

    operation: Operation
    sources: list[_Buffer] = field(default_factory=list)


class PinnedMemory:
    def __init__(self, on_change: Callable[[Operation, Access, tuple[int, int]], None]) -> None:
        self._on_change = on_change
        self._sources: dict[Track | None, OrderedDict[Access, _Buffer]] = defaultdict(OrderedDict)
        self._turns: dict[Track | None, deque[Turn]] = defaultdict(deque)  # of callbacks that have not returned
        self._landings: list[_Landing] = []
        self._undiverted: list[tuple[Operation, Access]] = []  # writes by graphs, whose addresses are fixed

    def divert(self, copy: Work, operation: Operation) -> Work:
        rows, target = operation.subject, _Buffer(operation, operation.accesses[-1])
        assert isinstance(rows, Rows)
        self._landings.append(landing := _Landing(target, target.memory.copy(), copy))
        if not (self._turns or self._is_written_by_graph(target.access)):
            target.contents = landing.side.copy()
        aside = rows._replace(target=address_of(landing.side), target_pitch=rows.width)
        diverted = queued_copy(copy.name, aside, landing)
        diverted.subject = rows
        return diverted

    def has_landing_in(self, access: Access) -> bool:
        return any(landing.target.access.overlaps(access) for landing in reversed(self._landings))

    def _is_written_by_graph(self, access: Access) -> bool:
        return any(access.overlaps(written) for _, written in self._undiverted)

    def expect_write(self, operation: Operation, access: Access) -> None:
        self._undiverted.append((operation, access))
        self.verify(access.overlaps)

    def watch(self, operation: Operation, access: Access, clock: Clock) -> None:
        sources = self._sources[operation.track]
        if earlier := sources.pop(access, None):
            self._compare(earlier)
        if self._is_written_by_graph(access):
            return
        sources[access] = source = _Buffer(operation, access)
        for turns in self._turns.values():
            if last := next((turn for turn in reversed(turns) if turn.operation.precedes(clock)), None):
                last.sources.append(source)
                source.writers += 1
        if not source.writers:
            source.contents = source.memory.copy()

    def expect_callback(self, turn: Turn) -> None:
        self._turns[turn.operation.track].append(turn)

    def end_callback(self, turn: Turn) -> None:
        track = turn.operation.track
        self._turns[track].remove(turn)
        if not self._turns[track]:
            del self._turns[track]
        for source in turn.sources:
            source.writers -= 1
            if not source.writers and self._sources[source.operation.track].get(source.access) is source:
                source.contents = source.memory.copy()

    def verify(self, is_chosen: Callable[[Access], bool]) -> None:
        """Compares the chosen buffers for the last time."""
        for target, *_ in self._landings:
            if is_chosen(target.access):
                self._compare(target)
                target.contents = None
        for sources in self._sources.values():
            for access in list(filter(is_chosen, sources)):
                self._compare(sources.pop(access))

    def catch_up(self, clock: Clock) -> None:
        """Before host code runs that comes after `clock`, and after all that the host has waited for."""
        for track, sources in list(self._sources.items()):
            while sources and next(iter(sources.values())).operation.precedes(clock):
                self._compare(sources.popitem(last=False)[1])
            if not sources:
                del self._sources[track]
        self._undiverted = [write for write in self._undiverted if not write[0].is_known_done]
        due = [landing for landing in self._landings if landing.target.operation.precedes(clock)]
        if due:
            self._landings = [landing for landing in self._landings if not landing.target.operation.precedes(clock)]
            self._land(due)

    def _land(self, due: list[_Landing]) -> None:
        """What lands is no change by the host, to the later copies that have the same target."""
        later = [other for other, *_ in self._landings if any(other.access.overlaps(one.target.access) for one in due)]
        for target in (*(landing.target for landing in due), *later):
            self._compare(target)
        for landing in due:
            landing.target.memory[...] = landing.side
        for target in later:
            if target.contents is not None:
                target.contents[...] = target.memory

    def _compare(self, buffer: _Buffer) -> None:
        if buffer.contents is None:
            return
        # In pieces, because a large temporary would cost more than the comparison.
        pieces = (np.s_[:, start : start + _PIECE] for start in range(0, buffer.contents.shape[1], _PIECE))
        if all(np.array_equal(buffer.memory[piece], buffer.contents[piece]) for piece in pieces):
            return
        rows, columns = np.nonzero(buffer.memory != buffer.contents)
        pitch = buffer.access.layout.strides[0]
        first, last = (buffer.access.address + int(rows[k] * pitch + columns[k]) for k in (0, -1))
        self._on_change(buffer.operation, buffer.access, (first, last + 1))
