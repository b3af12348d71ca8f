"""The allocations that the checker knows of, and which of their bytes were ever written."""

import bisect
import mmap

import numpy as np

from ..backends.host import UNBACKED
from ..runtime.memory import Allocation
from ..runtime.sites import Site
from .footprints import Access
from .intervals import Intervals

_MOST_SETTLED = 256


class Region:
    def __init__(self, allocation: Allocation, site: Site, is_pooled: bool) -> None:
        self.base, self.size, self.end, self.site = allocation.base, allocation.size, allocation.end, site
        self.is_pinned = allocation.pool.is_pinned
        self.is_pooled = is_pooled  # a framework hands out parts of it
        self.written = Intervals()
        # The host writes pinned memory unseen, and straying into the padding is a finding of its own.
        self.written.add(self.base + (0 if self.is_pinned else self.size), self.end)
        self._flags: np.ndarray | None = None  # for views with gaps, one for each byte; pages are free until touched
        self._settled: set[Access] = set()  # whose bytes are all written, or were reported

    def note_write(self, access: Access) -> None:
        if access.is_dense:
            self.written.add(access.low, access.high)
        elif self._settle(access):
            self._flags_of(access)[...] = True

    def first_unwritten(self, access: Access) -> int | None:
        """The address of a byte of `access` that nothing wrote. Each access is told of at most one."""
        if not self._settle(access):
            return None
        flags = self._flags_of(access)
        assert self._flags is not None
        for low, high in self.written.within(access.low, access.high):
            self._flags[low - self.base : high - self.base] = True
        if flags.all():
            if access.is_dense:
                self.written.add(access.low, access.high)
            return None
        index = np.unravel_index(flags.argmin(), flags.shape)
        return access.address + sum(int(k) * stride for k, stride in zip(index, flags.strides, strict=True))

    def _settle(self, access: Access) -> bool:
        """Returns whether it is new."""
        if access in self._settled:
            return False
        if len(self._settled) >= _MOST_SETTLED:
            self._settled.clear()
        self._settled.add(access)
        return True

    def _flags_of(self, access: Access) -> np.ndarray:
        if self._flags is None:
            self._flags = np.frombuffer(mmap.mmap(-1, self.end - self.base, UNBACKED), bool)
        dtype, shape, strides = access.layout.without_repeats()
        byte_strides = (*(stride * dtype.itemsize for stride in strides), 1)
        return np.ndarray((*shape, dtype.itemsize), bool, self._flags, access.address - self.base, byte_strides)


class Regions:
    def __init__(self) -> None:
        self._regions: list[Region] = []  # by address
        self._bases: list[int] = []  # theirs

    def at(self, address: int) -> Region | None:
        """None for memory that is not ours, whose other users and lifetime we cannot see."""
        position = bisect.bisect(self._bases, address)
        return region if position and address < (region := self._regions[position - 1]).end else None

    def add(self, region: Region) -> None:
        stale = slice(bisect.bisect_left(self._bases, region.base), bisect.bisect_left(self._bases, region.end))
        self._regions[stale], self._bases[stale] = [region], [region.base]

    def remove(self, region: Region) -> None:
        position = bisect.bisect_left(self._bases, region.base)
        del self._regions[position], self._bases[position]
