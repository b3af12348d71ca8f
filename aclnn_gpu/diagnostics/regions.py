"""The allocations that the checker knows of, and which of their bytes were ever written."""

import bisect
import mmap

import numpy as np

from ..backends.host import UNBACKED
from ..runtime.allocations import Allocation
from ..runtime.sites import Site
from .accesses import Access
from .intervals import Intervals
from .needs import Need
from .pages import mapped

_MOST_SETTLED = 256


class Region:
    def __init__(self, allocation: Allocation, site: Site, is_pooled: bool) -> None:
        self.base, self.size, self.end, self.site = allocation.base, allocation.size, allocation.end, site
        self.is_pinned = allocation.is_pinned
        self.pages = mapped.get(self.base)  # if the host's touches can be seen
        self.is_pooled = is_pooled  # a framework hands out parts of it
        self.is_written_unseen = self.is_pinned  # by the host, or by another library
        self.written = Intervals()
        # Straying into the padding is a finding of its own.
        self.written.add(self.base + (0 if self.is_pinned else self.size), self.end)
        self._flags: np.ndarray | None = None  # for views with gaps, one for each byte; pages are free until touched
        self._settled: set[Access] = set()  # whose bytes are all written, or were reported

    def note_write(self, access: Access) -> None:
        """Notes the bytes that an access writes. Where the data decide the places, any of them may be written."""
        if access.is_dense:
            self.written.add(access.low, access.high)
        elif access not in self._settled:
            self._flags_of(access)[...] = True
            self._settle(access)

    def first_unwritten(self, access: Access) -> int | None:
        """The address of a byte that `access` surely needs and nothing wrote. Each access is told of at most one."""
        if access.need is Need.SOME and access.is_dense and any(self.written.within(access.low, access.high)):
            return None
        flags = self.gaps(access)
        self._settle(access)
        if flags is None or (access.need is Need.SOME and flags.any()):
            return None
        index = np.unravel_index(flags.argmin(), flags.shape)
        return access.address + sum(int(k) * stride for k, stride in zip(index, flags.strides, strict=True))

    def gaps(self, access: Access) -> np.ndarray | None:
        """For each byte of each element, whether it was written. None if all were."""
        if access in self._settled or self.written.covers(access.low, access.high):
            return None
        if not (flags := self._known_flags(access)).all():
            return flags
        if access.is_dense:
            self.written.add(access.low, access.high)
        self._settle(access)
        return None

    def note_gaps(self, access: Access, flags: np.ndarray) -> None:
        """Notes which bytes of a copy's target count as written, given the `flags` of its source."""
        if not self.is_written_unseen and access.high <= self.base + self.size:
            self._known_flags(access)[...] = flags
            self.written.remove(access.low, access.high)
            self._settled.clear()

    def share(self) -> None:
        self.is_written_unseen = True
        self.written.add(self.base, self.end)

    def _settle(self, access: Access) -> None:
        if len(self._settled) >= _MOST_SETTLED:
            self._settled.clear()
        self._settled.add(access)

    def _known_flags(self, access: Access) -> np.ndarray:
        flags = self._flags_of(access)
        assert self._flags is not None
        for low, high in self.written.within(access.low, access.high):
            self._flags[low - self.base : high - self.base] = True
        return flags

    def _flags_of(self, access: Access) -> np.ndarray:
        if self._flags is None:
            self._flags = np.frombuffer(mmap.mmap(-1, self.end - self.base, UNBACKED), bool)
        dtype, shape, strides = access.layout.without_repeats()
        byte_strides = (*(stride * dtype.itemsize for stride in strides), 1)
        return np.ndarray((*shape, dtype.itemsize), bool, self._flags, access.address - self.base, byte_strides)


class Regions:
    def __init__(self) -> None:
        self._regions: list[Region] = []  # by address
        self._bases: list[int] = []  # the regions' addresses

    def at(self, address: int) -> Region | None:
        """The region at an address. None for memory that is not ours, whose other users and lifetime we cannot see."""
        position = bisect.bisect(self._bases, address)
        return region if position and address < (region := self._regions[position - 1]).end else None

    def add(self, region: Region) -> None:
        stale = slice(bisect.bisect_left(self._bases, region.base), bisect.bisect_left(self._bases, region.end))
        self._regions[stale], self._bases[stale] = [region], [region.base]

    def remove(self, region: Region) -> None:
        position = bisect.bisect_left(self._bases, region.base)
        del self._regions[position], self._bases[position]
