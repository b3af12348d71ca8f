"""What the checker remembers of an allocation: who touched it lately, and which bytes were ever written."""

import bisect
import operator
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..runtime.memory import Allocation
from ..runtime.sites import Site
from .footprints import Access
from .ordering import Clock, Operation, Track

_MOST_REMEMBERED = 256
_LOW = operator.attrgetter("low")


class _Records:
    """One track's accesses. A repeat of an access stands for the earlier ones too."""

    def __init__(self) -> None:
        self.latest: dict[Access, Operation] = {}
        self._by_address: list[Access] = []
        self._longest = 0

    def add(self, operation: Operation, access: Access) -> None:
        if access not in self.latest:
            bisect.insort(self._by_address, access, key=_LOW)
            self._longest = max(self._longest, access.high - access.low)
        self.latest[access] = operation

    def near(self, access: Access) -> list[Access]:
        first = bisect.bisect_right(self._by_address, access.low - self._longest, key=_LOW)
        return self._by_address[first : bisect.bisect_left(self._by_address, access.high, key=_LOW)]

    def forget_finished(self) -> None:
        self.latest = {access: operation for access, operation in self.latest.items() if not operation.is_known_done}
        self._by_address = [access for access in self._by_address if access in self.latest]


class History:
    """The accesses that may be unfinished."""

    def __init__(self) -> None:
        self._tracks: dict[Track, _Records] = defaultdict(_Records)
        self._known: dict[Track, int] = {}  # as of the last forgetting

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def add(self, operation: Operation, access: Access) -> None:
        if operation.track:
            self._tracks[operation.track].add(operation, access)

    def not_before(self, clock: Clock) -> Iterator[tuple[Operation, Access]]:
        for records in self._tracks.values():
            yield from ((op, access) for access, op in reversed(records.latest.items()) if not op.precedes(clock))

    def conflicts(self, operation: Operation, access: Access, clock: Clock) -> list[tuple[Operation, Access]]:
        return [
            (records.latest[theirs], theirs)
            for track, records in self._tracks.items()
            if track is not operation.track
            for theirs in records.near(access)
            if (theirs.is_written or access.is_written)
            and not records.latest[theirs].precedes(clock)
            and theirs.overlaps(access)
        ]

    def forget_finished(self) -> None:
        for track, records in list(self._tracks.items()):
            if self._known.get(track) != track.known:
                records.forget_finished()
                if not records.latest:
                    del self._tracks[track]
        self._known = {track: track.known for track in self._tracks}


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
