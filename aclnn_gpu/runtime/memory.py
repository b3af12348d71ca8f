"""One table of all our memory, and the pools behind it.

A freed allocation returns to its pool only when the last task that names it has gone, so an early free
corrupts nothing. Pooled blocks stay in the table, which is how a use after free is told from a foreign pointer.
"""

import bisect
import threading
from collections import deque
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from ..backends.interface import Allocator
from ..core.division import round_up
from ..core.status import AclError, Status

if TYPE_CHECKING:
    from .device import Device

_SMALLEST_BLOCK = 512
_COARSEST_STEP = 2 << 20
_MOST_VALIDATED = 4096

_lock = threading.RLock()
_bases: list[int] = []
_blocks: dict[int, "Block"] = {}

# Work whose ranges were checked against the table. It holds until something is freed.
validated: dict[Hashable, Any] = {}


class Block:
    __slots__ = ("allocation", "base", "capacity")

    def __init__(self, base: int, capacity: int) -> None:
        self.base, self.capacity = base, capacity
        self.allocation: Allocation | None = None


class Allocation:
    """A block while a program or a task is using it."""

    __slots__ = ("_block", "base", "end", "pool", "size")

    def __init__(self, pool: "Pool", block: Block, size: int, padded_size: int) -> None:
        self.pool, self._block = pool, block
        self.base, self.size, self.end = block.base, size, block.base + padded_size

    def __str__(self) -> str:
        return f"the allocation of {self.size} bytes at {self.base:#x}"

    @property
    def is_live(self) -> bool:
        return self._block.allocation is self

    def __del__(self) -> None:
        # This can run inside any other code, so it takes no lock.
        self.pool.returned.append(self._block)


class Pool:
    """A device's memory, or the pinned host memory that was allocated through it."""

    def __init__(self, device: "Device", allocator: Allocator, is_pinned: bool, limit: int) -> None:
        self.device, self.is_pinned, self.limit = device, is_pinned, limit
        self.returned: deque[Block] = deque()
        self.live_bytes = 0  # allocated and not freed
        self.reserved_bytes = 0  # taken from the back end
        self._allocator = allocator
        self._cached: dict[int, list[Block]] = {}
        self._cached_bytes = 0
        self._lingering = 0  # blocks that were freed but that tasks still hold

    @property
    def spare_bytes(self) -> int:
        return self.reserved_bytes - self.live_bytes

    def allocate(self, size: int, padded_size: int) -> Allocation:
        if self.live_bytes + padded_size <= self.limit:
            if self._lingering > len(self.returned):
                self.device.retire_finished_work()
            if allocation := self._try_to_allocate(size, padded_size):
                return allocation
            if self._lingering:
                self.device.outwait_runnable_work()
            if allocation := self._try_to_allocate(size, padded_size):
                return allocation
        where = "pinned host memory" if self.is_pinned else f"device {self.device.index}"
        raise AclError(
            Status.ACL_ERROR_RT_MEMORY_ALLOCATION,
            f"size is {size} bytes, which do not fit: {self.live_bytes} of the {self.limit} bytes "
            f"of {where} are allocated by this process",
        )

    def free(self, allocation: Allocation) -> None:
        _blocks[allocation.base].allocation = None
        self.live_bytes -= allocation.end - allocation.base
        self._lingering += 1
        validated.clear()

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
        while self.returned:
            block = self.returned.popleft()
            self._cached.setdefault(block.capacity, []).append(block)
            self._cached_bytes += block.capacity
            self._lingering -= 1

    def _try_to_allocate(self, size: int, padded_size: int) -> Allocation | None:
        # Eight sizes per doubling, so that blocks are often reused and waste at most an eighth.
        step = min(max(1 << padded_size.bit_length() >> 4, _SMALLEST_BLOCK), _COARSEST_STEP)
        capacity = round_up(padded_size, step)
        if self._cached_bytes > self.limit // 4 and not self._cached.get(capacity):
            self.release_cached()
        if allocation := self._take(size, padded_size, capacity):
            return allocation
        self.release_cached()
        return self._take(size, padded_size, capacity)

    def _take(self, size: int, padded_size: int, capacity: int) -> Allocation | None:
        with _lock:
            self._collect()
            if self.live_bytes + padded_size > self.limit:
                return None
            if self._cached.get(capacity):
                block = self._cached[capacity].pop()
                self._cached_bytes -= capacity
            elif self.reserved_bytes + padded_size > self.limit and (self._cached_bytes or self._lingering):
                return None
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
            return block.allocation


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
            return
    if allocation is None:
        fault = "is already freed" if block else "is in no allocation"
    elif allocation.base != address:
        fault = f"is inside {allocation}"
    else:
        fault = "is device memory" if is_pinned else "is pinned host memory"
    rule = f"it must be a live pointer from {'aclrtMallocHost' if is_pinned else 'aclrtMalloc'}"
    raise AclError(Status.ACL_ERROR_RT_PARAM_INVALID, f"{name} is {address:#x}, which {fault}; {rule}")


def remember_validated(key: Hashable, work: object, allocations: Iterable[Allocation]) -> None:
    with _lock:
        if len(validated) >= _MOST_VALIDATED:
            validated.clear()
        if all(allocation.is_live for allocation in allocations):
            validated[key] = work
