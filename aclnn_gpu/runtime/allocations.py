"""One table of all our memory, by address.

Freed blocks that a pool keeps stay in the table, which is how a use after free is told from a foreign pointer.
"""

import bisect
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core.threads import new_lock

lock = new_lock()  # of the table and the pools. It is never held while a back end allocates or releases
slabs: list["Slab"] = []  # by address
_bases: list[int] = []  # the addresses of `slabs`

# Called, with no lock of the table held, once the program has got or mapped an allocation, or has freed or unmapped it.
on_allocate: list[Callable[["Allocation"], None]] = []
on_free: list[Callable[["Allocation"], None]] = []


class Slab:
    """One allocation of the back end's, cut into equal blocks."""

    def __init__(self, device_index: int, is_pinned: bool, base: int, capacity: int, count: int) -> None:
        self.device_index, self.is_pinned = device_index, is_pinned
        self.pool: Any = None  # the Pool that frees its blocks
        self.base, self.size, self.capacity = base, count * capacity, capacity
        self.blocks = [SlabBlock(self, base + k * capacity) for k in range(count)]
        self.idle = dict.fromkeys(self.blocks)
        self.users = 0
        self.export_handle = b""  # the back end's, by which other processes open it

    def enter(self) -> None:
        """Puts it in the table."""
        with lock:
            position = bisect.bisect(_bases, self.base)
            slabs[position:position], _bases[position:position] = [self], [self.base]

    def leave(self) -> None:
        with lock:
            position = bisect.bisect_left(_bases, self.base)
            del slabs[position], _bases[position]


class SlabBlock:
    __slots__ = ("allocation", "base", "is_exported", "slab", "user")

    def __init__(self, slab: Slab, base: int) -> None:
        self.slab, self.base = slab, base
        self.allocation: Allocation | None = None
        self.is_exported = False  # if so, it is never used again, as another process may still write to it
        self.user: weakref.ref[Allocation] | None = None  # outlives `allocation` while tasks hold it


class Allocation:
    """A block while a program or a task is using it."""

    __slots__ = ("__weakref__", "base", "block", "device_index", "end", "is_pinned", "is_the_programs", "size")

    def __init__(self, block: SlabBlock) -> None:
        self.block, self.device_index, self.is_pinned = block, block.slab.device_index, block.slab.is_pinned
        self.base = self.end = block.base
        self.size = 0
        self.is_the_programs = False  # as opposed to that of an array, or our own

    def __str__(self) -> str:
        return f"the allocation of {self.size} bytes at {self.base:#x}"

    @property
    def is_live(self) -> bool:
        return self.block.allocation is self

    def announce(self) -> None:
        self.is_the_programs = True
        for listener in on_allocate:
            listener(self)

    def announce_free(self) -> None:
        for listener in on_free:
            listener(self)


class Adopted(Allocation):
    """A range of memory that no pool made, and so none frees."""

    def __init__(self, device_index: int, base: int, size: int, is_pinned: bool = False) -> None:
        super().__init__(Slab(device_index, is_pinned, base, size, 1).blocks[0])
        self.size, self.end, self.block.allocation, self.is_the_programs = size, base + size, self, True

    def leave(self) -> None:
        """Takes it out of the table."""
        with lock:
            self.block.allocation = None
            self.block.slab.leave()


def block_at(address: int) -> SlabBlock | None:
    with lock:
        position = bisect.bisect(_bases, address)
        slab = slabs[position - 1] if position else None
    return slab.blocks[(address - slab.base) // slab.capacity] if slab and address < slab.base + slab.size else None


def meets_a_slab(low: int, high: int) -> bool:
    with lock:
        position = bisect.bisect_left(_bases, high)
        return position > 0 and slabs[position - 1].base + slabs[position - 1].size > low


def allocations_holding(
    pointers: Sequence[int], spans: Sequence[tuple[int, int, int, int]], device_index: int
) -> list[Allocation] | None:
    """The quick check of a launch, which needs no lock. None unless all is plainly well.

    A span is the bytes from and to, relative to its pointer, and an offset from it that must be a multiple of a size.
    """
    found = []
    try:
        for pointer, (low, high, offset, size) in zip(pointers, spans):  # noqa: B905
            slab = slabs[bisect.bisect_right(_bases, pointer) - 1]
            allocation = slab.blocks[(pointer - slab.base) // slab.capacity].allocation
            if not allocation or not allocation.base <= pointer + low < pointer + high <= allocation.end:
                return None
            if slab.device_index != device_index or slab.is_pinned or (pointer + offset) % size:
                return None
            found.append(allocation)
    except IndexError:
        return None
    return found


def allocations_among(holders: object) -> Iterator[Allocation]:
    """Those in nested lists and tuples, such as what keeps a task's memory alive."""
    if isinstance(holders, Allocation):
        yield holders
    elif isinstance(holders, list | tuple):
        for each in holders:
            yield from allocations_among(each)
