"""One table of all our memory, and the pools behind it.

A freed allocation returns to its pool only when the last task that names it has gone, so an early free
corrupts nothing. Pooled blocks stay in the table, which is how a use after free is told from a foreign pointer.
"""

import bisect
import os
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from ..backends.interface import Allocator
from ..core.division import round_up
from ..core.status import AclError, Status
from .observer import observers

if TYPE_CHECKING:
    from .device import Device

_SMALLEST_BLOCK = 512
_COARSEST_STEP = 2 << 20
_MOST_VALIDATED = 4096
_MOST_LEFT = 64

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_bases: list[int] = []
_blocks: dict[int, "Block"] = {}

# Work whose ranges were checked against the table. It holds until something is freed.
validated: dict[Hashable, Any] = {}


class Block:
    __slots__ = ("allocation", "base", "capacity", "user")

    def __init__(self, base: int, capacity: int) -> None:
        self.base, self.capacity = base, capacity
        self.allocation: Allocation | None = None
        self.user: weakref.ref[Allocation] | None = None  # outlives `allocation` while tasks hold it


class Allocation:
    """A block while a program or a task is using it."""

    __slots__ = ("__weakref__", "base", "block", "end", "pool", "size")

    def __init__(self, pool: "Pool", block: Block, size: int, padded_size: int) -> None:
        self.pool, self.block = pool, block
        self.base, self.size, self.end = block.base, size, block.base + padded_size

    def __str__(self) -> str:
        return f"the allocation of {self.size} bytes at {self.base:#x}"

    @property
    def is_live(self) -> bool:
        return self.block.allocation is self


class Pool:
    """A device's memory, or the pinned host memory that was allocated through it."""

    def __init__(self, device: "Device", allocator: Allocator, is_pinned: bool, limit: int) -> None:
        self.device, self.is_pinned, self.limit = device, is_pinned, limit
        self._returned: deque[Block] = deque()
        self.live_bytes = 0  # allocated and not freed
        self.reserved_bytes = 0  # taken from the back end
        self._allocator = allocator
        self._cached: dict[int, list[Block]] = {}
        self._cached_bytes = 0
        self._lingering = 0  # blocks that were freed but that tasks still hold
        self._left_on: dict[tuple[Hashable, int], deque[weakref.ref[Allocation]]] = {}  # by stream and capacity

    @property
    def spare_bytes(self) -> int:
        return self.reserved_bytes - self.live_bytes

    def allocate(self, size: int, padded_size: int, stream: Hashable = None) -> Allocation:
        """If the memory's first use will be on `stream`, it may be a block that earlier work there still uses."""
        allocation = self._take_over(size, padded_size, stream) or self._find_room(size, padded_size)
        for observer in observers:
            observer.allocated(allocation)
        return allocation

    def _take_over(self, size: int, padded_size: int, stream: Hashable) -> Allocation | None:
        with _lock:
            candidates = self._left_on.get((stream, _capacity(padded_size)))
            while candidates and self.live_bytes + padded_size <= self.limit:
                if allocation := candidates.pop()():
                    allocation.size, allocation.end = size, allocation.base + padded_size
                    allocation.block.allocation = allocation
                    self.live_bytes += padded_size
                    self._lingering -= 1
                    return allocation
        return None

    def _find_room(self, size: int, padded_size: int) -> Allocation:
        if self.live_bytes + padded_size <= self.limit:
            if self._lingering > len(self._returned):
                self.device.retire_finished_work()
            if allocation := self._try_to_allocate(size, padded_size):
                return allocation
            if self._lingering:
                self.device.outwait_runnable_work()
            if allocation := self._try_to_allocate(size, padded_size, is_last_try=True):
                return allocation
        where = "pinned host memory" if self.is_pinned else f"device {self.device.index}"
        raise AclError(
            Status.ACL_ERROR_RT_MEMORY_ALLOCATION,
            f"size is {size} bytes, which do not fit: {self.live_bytes} of the {self.limit} bytes "
            f"of {where} are allocated by this process",
        )

    def free(self, allocation: Allocation, stream: Hashable = None) -> None:
        """Name a `stream` if all work that uses the memory comes before that stream's next task."""
        block = allocation.block
        with _lock:
            block.allocation = None
            self.live_bytes -= allocation.end - allocation.base
            self._lingering += 1
            validated.clear()
            if stream and block.user:
                self._left_on.setdefault((stream, block.capacity), deque(maxlen=_MOST_LEFT)).append(block.user)

    def release_cached(self) -> None:
        with _lock:
            self._collect()
            blocks = [block for same_size in self._cached.values() for block in same_size]
            self._cached, self._cached_bytes = {}, 0
            for block in blocks:
                del _blocks[block.base], _bases[bisect.bisect_left(_bases, block.base)]
                self.reserved_bytes -= block.capacity
        for block in blocks:  # outside the lock, because CUDA waits for the device here
            self._allocator.release(block.base)

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            self._cached.setdefault(block.capacity, []).append(block)
            self._cached_bytes += block.capacity
            self._lingering -= 1

    def _try_to_allocate(self, size: int, padded_size: int, is_last_try: bool = False) -> Allocation | None:
        capacity = _capacity(padded_size)
        if self._cached_bytes > self.limit // 4 and not self._cached.get(capacity):
            self.release_cached()
        if allocation := self._take(size, padded_size, capacity, is_last_try):
            return allocation
        self.release_cached()
        return self._take(size, padded_size, capacity, is_last_try)

    def _take(self, size: int, padded_size: int, capacity: int, is_last_try: bool) -> Allocation | None:
        with _lock:
            self._collect()
            if self.live_bytes + padded_size > self.limit:
                return None
            if self._cached.get(capacity):
                block = self._cached[capacity].pop()
                self._cached_bytes -= capacity
            elif self.reserved_bytes + padded_size > self.limit and (self._cached_bytes or self._lingering):
                return None
            elif self._lingering and self.spare_bytes - self._cached_bytes > self.limit // 4 and not is_last_try:
                return None  # or a producer far ahead of its stream would take all the memory
            else:
                try:
                    block = Block(self._allocator.allocate(capacity), capacity)
                except MemoryError:
                    return None
                self.reserved_bytes += capacity
                _blocks[block.base] = block
                bisect.insort(_bases, block.base)
            self.live_bytes += padded_size
            block.allocation = Allocation(self, block, size, padded_size)
            # The callback can run inside any other code, so it takes no lock.
            block.user = weakref.ref(block.allocation, lambda _: self._returned.append(block))
            return block.allocation


def _capacity(padded_size: int) -> int:
    """Eight sizes per doubling, so that blocks are often reused and waste at most an eighth."""
    return round_up(padded_size, min(max(1 << padded_size.bit_length() >> 4, _SMALLEST_BLOCK), _COARSEST_STEP))


def block_at(address: int) -> Block | None:
    with _lock:
        position = bisect.bisect_right(_bases, address)
        block = _blocks[_bases[position - 1]] if position else None
    return block if block and address < block.base + block.capacity else None


def free(name: str, address: int, is_pinned: bool) -> None:
    with _lock:
        block = block_at(address)
        allocation = block.allocation if block else None
        if allocation and allocation.base == address and allocation.pool.is_pinned == is_pinned:
            allocation.pool.free(allocation)
        else:
            raise _refusal_to_free(name, address, is_pinned, block)
    for observer in observers:
        observer.freeing(allocation, is_by_program=True)


def _refusal_to_free(name: str, address: int, is_pinned: bool, block: Block | None) -> AclError:
    allocation = block.allocation if block else None
    if allocation is None:
        fault = "is already freed" if block else "is in no allocation"
    elif allocation.base != address:
        fault = f"is inside {allocation}"
    else:
        fault = "is device memory" if is_pinned else "is pinned host memory"
    rule = f"it must be a live pointer from {'aclrtMallocHost' if is_pinned else 'aclrtMalloc'}"
    return AclError(Status.ACL_ERROR_RT_PARAM_INVALID, f"{name} is {address:#x}, which {fault}; {rule}")


def remember_validated(key: Hashable, work: object, allocations: Iterable[Allocation]) -> None:
    with _lock:
        if len(validated) >= _MOST_VALIDATED:
            validated.clear()
        if all(allocation.is_live for allocation in allocations):
            validated[key] = work
