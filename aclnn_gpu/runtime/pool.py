"""Hands out blocks of memory, and keeps freed ones for the next request.

A freed allocation returns to its pool only when the last task that names it has gone, so an early free
corrupts nothing. The books stay right through an interrupt by Note [Abandoned sections].
"""

import contextlib
import functools
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from mmap import PAGESIZE

from ..backends.interface import Allocator
from ..core.division import round_up
from ..core.status import AclError, Status
from .allocations import Adopted, Allocation, Slab, SlabBlock, block_at, lock, slabs
from .leases import Lease, end_expired_leases, expired
from .observers import observers
from .scheduler import retire_finished_work, wait_for_runnable_work

_SMALLEST_BLOCK = 512
_COARSEST_STEP = 2 << 20
_MOST_BLOCKS_PER_SLAB = 16
_MOST_LEFT = 64

_reclaimed: set[int] = set()  # addresses that a reset has freed, and that a late destructor may free again


class Pool:
    """A device's memory, or the pinned host memory that was allocated through it."""

    def __init__(
        self, device_index: int, allocator: Allocator, is_gpu: bool, is_pinned: bool, limit: int, most_cached: int
    ) -> None:
        self.device_index, self.is_gpu, self.is_pinned, self.limit = device_index, is_gpu, is_pinned, limit
        self._allocator, self._most_cached = allocator, most_cached
        self.on_count: Callable[[int], object] = int  # is told the allocated bytes when they change
        self.reserved_bytes = 0  # taken from the back end
        self._live_bytes = 0  # allocated and not freed
        self._held_bytes = 0  # freed, but held by tasks
        self._cached_bytes = 0
        self._cached: dict[Slab, None] = {}  # those that nothing uses, oldest first
        self._roomy: defaultdict[int, dict[Slab, None]] = defaultdict(dict)  # those with an idle block, by capacity
        self._returned: dict[SlabBlock, object] = {}  # whose last user has gone
        self._left_on: dict[tuple[Hashable, int], deque[weakref.ref[Allocation]]] = {}  # by stream and capacity

    @property
    def live_bytes(self) -> int:
        self._collect()
        return self._live_bytes

    @property
    def has_held_blocks(self) -> bool:
        self._collect()
        return bool(self._held_bytes)

    @property
    def releasable_bytes(self) -> int:
        """What could go back to the back end once queued work is done."""
        self._collect()
        ours = (slab for slab in slabs.copy() if slab.pool is self)
        return sum(slab.size for slab in ours if not any(block.allocation for block in slab.blocks))

    def allocate(self, size: int, padded_size: int, lease: Lease | None = None) -> Allocation:
        """If the lease names a stream, the memory may be a block that earlier work there still uses."""
        has_own_pages = self.is_pinned or not (self.is_gpu or lease)  # so that they can be protected, or exported
        capacity = round_up(_capacity(padded_size), PAGESIZE if has_own_pages else 1)
        request = (size, padded_size, capacity, lease)
        allocation = self._take_over(*request) or self._find_room(*request)
        self.on_count(self._live_bytes)
        for observer in observers:
            observer.allocated(allocation)
        return allocation

    def _take_over(self, size: int, padded_size: int, capacity: int, lease: Lease | None) -> Allocation | None:
        with lock:
            self._collect()
            candidates = lease and self._left_on.get((lease.writer, capacity))
            while lease and candidates and self._live_bytes + padded_size <= self.limit:
                if allocation := candidates.pop()():
                    allocation.size, allocation.end = size, allocation.base + padded_size
                    allocation.block.allocation = lease.allocation = allocation
                    self._live_bytes += padded_size
                    self._held_bytes -= capacity
                    return allocation
        return None

    def _find_room(self, size: int, padded_size: int, capacity: int, lease: Lease | None) -> Allocation:
        for is_last_try in (False, True):
            if self._live_bytes + padded_size > self.limit:
                break
            if self._held_bytes:
                (wait_for_runnable_work if is_last_try else retire_finished_work)()
            if allocation := self._take(size, padded_size, capacity, lease):
                return allocation
            # Or a producer far ahead of its stream would take all the memory.
            is_far_ahead = self._held_bytes > self._most_cached and not is_last_try
            if is_far_ahead or self._live_bytes + self._held_bytes + padded_size > self.limit:
                continue
            room = self.limit - (self.reserved_bytes - self._cached_bytes) - capacity
            self.release_cached(keep=min(room, self._most_cached))
            for count in (max(min(_blocks_per_slab(capacity, self._allocator.granule), room // capacity), 1), 1):
                with contextlib.suppress(MemoryError):
                    slab = Slab(
                        self.device_index, self.is_pinned, self._allocator.allocate(count * capacity), capacity, count
                    )
                    with lock:
                        self._add_slab(slab)
                        if new := self._take(size, padded_size, capacity, lease):
                            return new
                self.release_cached()
        raise self._no_room(size)

    def charge(self, size: int, create: Callable[[int], int]) -> int:
        """Counts memory that `create` takes from the back end as allocated, until `refund`."""
        for _ in range(2):
            with lock:
                if fits := self.reserved_bytes + size <= self.limit:
                    self._live_bytes += size
                    self.reserved_bytes += size
            try:
                if fits:
                    self.on_count(self._live_bytes)
                    return create(size)
            except BaseException as error:
                self.refund(size)
                if not isinstance(error, MemoryError):
                    raise
            if self.has_held_blocks:
                wait_for_runnable_work()
            self.release_cached()
        raise self._no_room(size)

    def refund(self, size: int) -> None:
        with lock:
            self._live_bytes -= size
            self.reserved_bytes -= size
        self.on_count(self._live_bytes)

    def _no_room(self, size: int) -> AclError:
        where = "pinned host memory" if self.is_pinned else f"device {self.device_index}"
        return AclError(
            Status.ACL_ERROR_RT_MEMORY_ALLOCATION,
            f"size is {size} bytes, which do not fit: {self._live_bytes} of the {self.limit} bytes "
            f"of {where} are allocated by this process",
        )

    def _take(self, size: int, padded_size: int, capacity: int, lease: Lease | None) -> Allocation | None:
        with lock:
            self._collect()
            roomy = self._roomy[capacity]
            while roomy and self._live_bytes + padded_size <= self.limit:
                slab = next(reversed(roomy))
                allocation = Allocation(block := next(reversed(slab.idle)))
                on_return = functools.partial(self._returned.__setitem__, block)
                if block.user or slab not in roomy:  # the collector ran a finaliser, which took it
                    continue
                block.user = weakref.ref(allocation, on_return)
                allocation.size, allocation.end = size, allocation.base + padded_size
                block.allocation = allocation
                self._live_bytes += padded_size
                if lease:
                    lease.allocation = allocation
                if not slab.users:
                    self._cached_bytes -= slab.size
                    del self._cached[slab]
                slab.users += 1
                del slab.idle[block]
                if not slab.idle:
                    del roomy[slab]
                return allocation
        return None

    def _add_slab(self, slab: Slab) -> None:
        slab.pool = self
        slab.enter()
        self._roomy[slab.capacity][slab] = self._cached[slab] = None
        self.reserved_bytes += slab.size
        self._cached_bytes += slab.size

    def free(self, allocation: Allocation, stream: Hashable = None) -> None:
        """Name a `stream` if all work that uses the memory comes before that stream's next task."""
        block, capacity = allocation.block, allocation.block.slab.capacity
        with lock:
            block.allocation = None
            self._live_bytes -= allocation.end - allocation.base
            self._held_bytes += capacity
            if stream and block.user:
                if (stream, capacity) not in self._left_on:
                    self._left_on[stream, capacity] = deque(maxlen=_MOST_LEFT)
                self._left_on[stream, capacity].append(block.user)
        self.on_count(self._live_bytes)

    def reclaim(self) -> None:
        """Frees all that the program has allocated."""
        with lock:
            blocks = [block for slab in slabs if slab.pool is self for block in slab.blocks]
            leaked = [block.allocation for block in blocks if block.allocation and block.allocation.is_the_programs]
        for allocation in leaked:
            for observer in observers:
                observer.reclaiming(allocation)
            self.free(allocation)
            allocation.announce_free()
            _reclaimed.add(allocation.base)

    def _collect(self) -> None:
        if expired:
            end_expired_leases()
        if not self._returned:
            return
        with lock:
            for block in tuple(self._returned):
                slab = block.slab
                if block not in self._returned:
                    continue
                del self._returned[block]
                block.user = None
                if not block.is_exported:
                    self._roomy[slab.capacity][slab] = slab.idle[block] = None
                self._held_bytes -= slab.capacity
                slab.users -= 1
                if not slab.users:
                    self._cached[slab] = None
                    self._cached_bytes += slab.size

    def trim(self) -> None:
        """Keeps the cache within its bound, unless that would mean waiting, as CUDA does when it gets memory back."""
        self._collect()
        if self._cached_bytes > self._most_cached and (not self.is_gpu or retire_finished_work()):
            self.release_cached(keep=self._most_cached)

    def release_cached(self, keep: int = 0) -> None:
        self._collect()
        while self._cached_bytes > max(keep, 0):
            with lock:
                if (slab := next(iter(self._cached), None)) is None:
                    return
                del self._cached[slab]
                if slab.idle:
                    del self._roomy[slab.capacity][slab]
                self.reserved_bytes -= slab.size
                self._cached_bytes -= slab.size
                slab.leave()
            self._allocator.release(slab.base)


def _capacity(padded_size: int) -> int:
    """Eight sizes per doubling, so that blocks are often reused. Each has room for padding beyond a round size."""
    size = padded_size - _SMALLEST_BLOCK
    step = min(max(1 << size.bit_length() >> 4, _SMALLEST_BLOCK), _COARSEST_STEP)
    return round_up(size, step) + _SMALLEST_BLOCK


def _blocks_per_slab(capacity: int, granule: int) -> int:
    """The fewest that nearly fill whole granules. Alone, 2 MiB and its padding would take 4 MiB of a GPU."""
    if capacity < granule // 8:  # the back end packs these itself
        return 1
    counts = range(1, _MOST_BLOCKS_PER_SLAB)
    return next((n for n in counts if 16 * n * capacity >= 15 * round_up(n * capacity, granule)), _MOST_BLOCKS_PER_SLAB)


def pool_of(allocation: Allocation) -> Pool:
    pool: Pool = allocation.block.slab.pool
    return pool


def free(name: str, address: int, is_pinned: bool) -> None:
    with lock:
        block = block_at(address)
        allocation = block.allocation if block else None
        if type(allocation) is Allocation and allocation.base == address and allocation.is_pinned == is_pinned:
            pool_of(allocation).free(allocation)
            _reclaimed.discard(address)
        elif address in _reclaimed and not (allocation or is_pinned):
            for observer in observers:
                observer.freeing_reclaimed(address)
            return _reclaimed.remove(address)
        else:
            raise _refusal_to_free(name, address, is_pinned, block)
    for observer in observers:
        observer.freeing(allocation, is_by_program=True)
    allocation.announce_free()
    pool = pool_of(allocation)
    del allocation
    pool.trim()


def _refusal_to_free(name: str, address: int, is_pinned: bool, block: SlabBlock | None) -> AclError:
    allocation = block.allocation if block else None
    if allocation is None:
        fault = "is already freed" if block else "is in no allocation"
    elif allocation.base != address or isinstance(allocation, Adopted):
        fault = f"is inside {allocation}"
    else:
        fault = "is device memory" if is_pinned else "is pinned host memory"
    rule = f"it must be a live pointer from {'aclrtMallocHost' if is_pinned else 'aclrtMalloc'}"
    return AclError(Status.ACL_ERROR_RT_PARAM_INVALID, f"{name} is {address:#x}, which {fault}; {rule}")
