"""Pinned memory, which the host reads and writes unseen.

A queued copy's source is compared with a snapshot when the copy is known to be done. A copy into pinned memory goes
to a side buffer, and lands only when the host waits for it or a later task needs it, so an early read always fails.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..backends.interface import Rows
from ..core.layout import array_at
from ..runtime.tasks import Work
from ..runtime.transfers import queued_copy
from .footprints import Access
from .ordering import Clock, Operation, Point


@dataclass
class _Buffer:
    operation: Operation
    access: Access
    contents: np.ndarray  # a source's snapshot, or a target's side buffer
    keeps_alive: object = None

    @property
    def memory(self) -> np.ndarray:
        return _memory(self.access)


def _memory(access: Access) -> np.ndarray:
    return array_at(access.address, "|u1", access.layout.shape, access.layout.strides)


class PinnedMemory:
    def __init__(self, lock: threading.RLock, on_change: Callable[[Operation, Access, tuple[int, int]], None]) -> None:
        self._lock, self._on_change = lock, on_change
        self._sources: dict[Access, _Buffer] = {}
        self._landings: list[_Buffer] = []
        self._undiverted: list[tuple[Operation, Access]] = []  # writes by graphs, whose addresses are fixed
        self._callbacks_running = 0

    def divert(self, copy: Work, operation: Operation) -> Work:
        rows, access = operation.subject, operation.accesses[-1]
        assert isinstance(rows, Rows)
        side = _memory(access).copy()
        self._landings.append(_Buffer(operation, access, side, copy))
        diverted = queued_copy(copy.name, rows._replace(target=side.ctypes.data, target_pitch=rows.width), (copy, side))
        diverted.subject = rows
        return diverted

    def expect_write(self, operation: Operation, access: Access) -> None:
        self._undiverted.append((operation, access))
        self.verify(lambda source: source.access.overlaps(access))

    def watch(self, operation: Operation, access: Access) -> None:
        if earlier := self._sources.pop(access, None):
            self._compare(earlier)
        if not any(access.overlaps(written) for _, written in self._undiverted):
            self._sources[access] = _Buffer(operation, access, _memory(access).copy())

    def has_landing_in(self, access: Access) -> bool:
        return any(landing.access.overlaps(access) for landing in self._landings)

    def verify(self, is_over: Callable[[_Buffer], bool] = lambda _: True) -> None:
        """Compares the chosen sources for the last time."""
        for source in [source for source in self._sources.values() if is_over(source)]:
            self._compare(self._sources.pop(source.access))

    def after_wait(self) -> None:
        self.verify(lambda source: source.operation.is_known_done)
        self._undiverted = [write for write in self._undiverted if not write[0].is_known_done]
        self._land({})

    @contextlib.contextmanager
    def callback(self, point: Point) -> Iterator[None]:
        """Around host code in a stream, which may read what came before it and write what is read after it."""
        with self._lock:
            self._land(point.clock or {})
            for source in self._sources.values():
                self._compare(source)
            self._callbacks_running += 1
        try:
            yield
        finally:
            with self._lock:
                self._callbacks_running -= 1
                for source in self._sources.values():
                    source.contents[...] = source.memory

    def _land(self, clock: Clock) -> None:
        landings, self._landings = self._landings, []
        for landing in landings:
            if not landing.operation.precedes(clock):
                self._landings.append(landing)
                continue
            sources = [source for source in self._sources.values() if source.access.overlaps(landing.access)]
            for source in sources:
                self._compare(source)
            landing.memory[...] = landing.contents
            for source in sources:
                source.contents[...] = source.memory

    def _compare(self, source: _Buffer) -> None:
        if self._callbacks_running:
            return
        rows, columns = np.nonzero(source.memory != source.contents)
        if rows.size:
            first, last = (
                source.access.address + int(rows[k] * source.memory.strides[0] + columns[k]) for k in (0, -1)
            )
            self._on_change(source.operation, source.access, (first, last + 1))
