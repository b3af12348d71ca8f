"""Pinned memory, which the host reads and writes unseen.

A queued copy's source is compared with a snapshot when the copy is known to be done. A copy into pinned memory goes
to a side buffer, and lands only when the host waits for it or a later task needs it, so an early read always fails.
"""

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..backends.interface import Rows
from ..core.layout import address_of, array_at
from ..runtime.tasks import Work
from ..runtime.transfers import queued_copy
from .footprints import Access
from .ordering import Clock, Operation, Track

_PIECE = 1 << 16


@dataclass(eq=False)
class _Buffer:
    operation: Operation
    access: Access
    contents: np.ndarray | None = None  # a source's snapshot, or a target's side buffer
    keeps_alive: object = None
    writers: int = 0  # callbacks before the copy that may yet fill the source; the snapshot waits for them

    @functools.cached_property
    def memory(self) -> np.ndarray:
        return array_at(self.access.address, "|u1", self.access.layout.shape, self.access.layout.strides)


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
        self._landings: list[_Buffer] = []
        self._undiverted: list[tuple[Operation, Access]] = []  # writes by graphs, whose addresses are fixed

    def divert(self, copy: Work, operation: Operation) -> Work:
        rows, landing = operation.subject, _Buffer(operation, operation.accesses[-1], keeps_alive=copy)
        assert isinstance(rows, Rows)
        landing.contents = side = landing.memory.copy()
        self._landings.append(landing)
        diverted = queued_copy(copy.name, rows._replace(target=address_of(side), target_pitch=rows.width), landing)
        diverted.subject = rows
        return diverted

    def has_landing_in(self, access: Access) -> bool:
        return any(landing.access.overlaps(access) for landing in reversed(self._landings))

    def expect_write(self, operation: Operation, access: Access) -> None:
        self._undiverted.append((operation, access))
        self.verify(access.overlaps)

    def watch(self, operation: Operation, access: Access, clock: Clock) -> None:
        sources = self._sources[operation.track]
        if earlier := sources.pop(access, None):
            self._compare(earlier)
        if any(access.overlaps(written) for _, written in self._undiverted):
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
        """Compares the chosen sources for the last time."""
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
        landings, self._landings = self._landings, []
        for landing in landings:
            if landing.operation.precedes(clock):
                landing.memory[...] = landing.contents
            else:
                self._landings.append(landing)

    def _compare(self, source: _Buffer) -> None:
        if source.contents is None:
            return
        # In pieces, because a large temporary would cost more than the comparison.
        pieces = (np.s_[:, start : start + _PIECE] for start in range(0, source.contents.shape[1], _PIECE))
        if all(np.array_equal(source.memory[piece], source.contents[piece]) for piece in pieces):
            return
        rows, columns = np.nonzero(source.memory != source.contents)
        pitch = source.access.layout.strides[0]
        first, last = (source.access.address + int(rows[k] * pitch + columns[k]) for k in (0, -1))
        self._on_change(source.operation, source.access, (first, last + 1))
