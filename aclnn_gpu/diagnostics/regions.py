"""What the checker remembers of an allocation: who touched it lately, and which bytes were ever written."""

from collections.abc import Iterator

import numpy as np

from ..runtime.memory import Allocation
from ..runtime.sites import Site
from .footprints import Access
from .ordering import Clock, Operation, Track

_MOST_REMEMBERED = 256


class History:
    """The accesses that may be unfinished. On one track, a repeat of an access stands for the earlier ones too."""

    def __init__(self) -> None:
        self._tracks: dict[Track | None, dict[Access, Operation]] = {}  # each in order

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def add(self, operation: Operation, access: Access) -> None:
        records = self._tracks.setdefault(operation.track, {})
        records.pop(access, None)
        records[access] = operation

    def not_before(self, clock: Clock, track: Track | None = None) -> Iterator[tuple[Operation, Access]]:
        for other, records in self._tracks.items():
            if other is not track:
                for access, operation in reversed(records.items()):
                    if operation.precedes(clock):
                        break
                    yield operation, access

    def conflicts(self, operation: Operation, access: Access, clock: Clock) -> list[tuple[Operation, Access]]:
        if len(self._tracks) == (operation.track in self._tracks):
            return []
        return [
            (earlier, theirs)
            for earlier, theirs in self.not_before(clock, operation.track)
            if (theirs.is_written or access.is_written) and theirs.overlaps(access)
        ]

    def forget_finished(self) -> None:
        for track, records in list(self._tracks.items()):
            if next(reversed(records.values())).is_known_done:
                del self._tracks[track]
            elif next(iter(records.values())).is_known_done:
                self._tracks[track] = {access: op for access, op in records.items() if not op.is_known_done}


class Region:
    def __init__(self, allocation: Allocation, site: Site) -> None:
        self.base, self.size, self.site = allocation.base, allocation.size, site
        self.is_pinned = allocation.pool.is_pinned
        self.history = History()
        self.is_all_written = self.is_pinned  # the host writes pinned memory unseen
        self._padded_size = allocation.end - allocation.base
        self._flags: np.ndarray | None = None  # one for each byte; its pages are free until touched
        self._settled: set[Access] = set()  # whose bytes are all written, or were reported

    def note_write(self, access: Access) -> None:
        if self.is_all_written or access in self._settled:
            return
        is_dense = access.size == access.high - access.low
        if is_dense and access.low == self.base and access.high >= self.base + self.size:
            self.is_all_written, self._flags = True, None
        else:
            self._flags_of(access)[...] = True
            self._settle(access)

    def first_unwritten(self, access: Access) -> int | None:
        """The address of a byte of `access` that nothing wrote. Each access is told of at most one."""
        if self.is_all_written or access in self._settled:
            return None
        self._settle(access)
        flags = self._flags_of(access)
        if flags.all():
            return None
        index = np.unravel_index(flags.argmin(), flags.shape)
        return access.address + sum(int(k) * stride for k, stride in zip(index, flags.strides, strict=True))

    def _settle(self, access: Access) -> None:
        if len(self._settled) >= _MOST_REMEMBERED:
            self._settled.clear()
        self._settled.add(access)

    def _flags_of(self, access: Access) -> np.ndarray:
        if self._flags is None:
            self._flags = np.zeros(self._padded_size, bool)
            self._flags[self.size :] = True  # straying into the padding is a finding of its own
        dtype, shape, strides = access.layout.without_repeats()
        byte_strides = (*(stride * dtype.itemsize for stride in strides), 1)
        return np.ndarray((*shape, dtype.itemsize), bool, self._flags, access.address - self.base, byte_strides)
