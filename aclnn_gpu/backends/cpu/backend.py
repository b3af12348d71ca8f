"""Devices, memory and queues in host memory."""

import ctypes
import os
import platform
import time
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ...core.division import round_up
from ...core.layout import address_of
from ...core.settings import settings
from ...steps import Buffer, Step
from .. import compilation
from ..host import copy_rows, physical_memory
from ..interface import Command, GraphNode, Launch, Rows, Starter
from . import lowering
from .workers import Workers

# Set in every device address, so that a host that dereferences one faults, as it would with a card.
DEVICE_TAG = 1 << 54

_ALIGNMENT = 64
_SC_LEVEL2_CACHE_SIZE = 191  # glibc's, which `os.sysconf` does not name
_NANOSECONDS_PER_PIECE = 50_000  # less is not worth waking a thread for
_PIECES_PER_THREAD = 4
_NANOSECONDS_WITH_THE_GIL = 20_000  # getting it back from a busy thread takes far longer

Entry = Callable[[int, int, int], None]


class HostAllocator:
    granule = 1

    def __init__(self, tag: int) -> None:
        self._tag = tag
        self._arrays: dict[int, np.ndarray] = {}

    def allocate(self, size: int) -> int:
        storage = np.empty(size + _ALIGNMENT, np.uint8)
        address = round_up(address_of(storage), _ALIGNMENT) | self._tag
        self._arrays[address] = storage
        return address

    def release(self, address: int) -> None:
        del self._arrays[address]


class CpuFence(NamedTuple):
    seconds: float

    def is_reached(self) -> bool:
        return True

    def milliseconds_since(self, start: "CpuFence") -> float:
        return 1000 * (self.seconds - start.seconds)


class CpuQueue:
    is_asynchronous = False

    def copy(self, rows: Rows) -> None:
        copy_rows(rows._replace(target=rows.target & ~DEVICE_TAG, source=rows.source & ~DEVICE_TAG))

    def fill(self, address: int, byte: int, count: int) -> None:
        ctypes.memset(address & ~DEVICE_TAG, byte, count)

    def record(self, is_timed: bool = False) -> CpuFence:
        return CpuFence(time.perf_counter())

    def wait(self, fence: CpuFence) -> None:
        """A fence exists only once it is reached."""

    def is_empty(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


class CpuDevice(HostAllocator):
    address_tag = DEVICE_TAG
    ordinal = None

    def __init__(self, workers: Workers) -> None:
        super().__init__(DEVICE_TAG)
        self._workers = workers
        self._kernels: dict[Hashable, list[Entry]] = {}
        self.name = f"CPU ({platform.machine()})"
        self.pinned = HostAllocator(tag=0)
        self.processors = workers.threads
        self.total_memory = physical_memory()
        self.cache_bytes = max(os.sysconf(_SC_LEVEL2_CACHE_SIZE), 0)

    def free_memory(self) -> int:
        """Pages are taken only when they are touched, so the pool's own limit is all there is."""
        return self.total_memory

    def create_queue(self, handle: int | None = None) -> CpuQueue:
        return CpuQueue()

    def prepare(self, launch: Launch) -> Starter:
        kernel, size, _, nanoseconds, is_ordered = launch
        if (entries := self._kernels.get(kernel)) is None:
            entries = self._kernels[kernel] = compilation.load_kernel(lambda: _entries(kernel))
        threads, entry = self._workers.threads, entries[nanoseconds > _NANOSECONDS_WITH_THE_GIL]
        pieces = min(size, int(nanoseconds // _NANOSECONDS_PER_PIECE), _PIECES_PER_THREAD * threads)
        if threads == 1 or pieces < 2 or is_ordered:
            return lambda words, _: entry(0, size, words.buffer_info()[0])
        return lambda words, _: self._workers.run(lambda a, b: entry(a, b, words.buffer_info()[0]), size, pieces)

    def build_graph(self, nodes: Sequence[GraphNode]) -> Command:
        commands = [command for node in nodes for command in node.commands]

        def replay(queue: CpuQueue) -> None:
            for command in commands:
                command(queue)

        return replay

    def can_access(self, peer: "CpuDevice") -> bool:
        return True

    def enable_access(self, peer: "CpuDevice") -> None:
        """All CPU devices share one address space."""


def _entries(kernel: Any) -> list[Entry]:
    """One that keeps the GIL, and one that lets go of it."""
    if compilation.has_main_returned:
        from .late_loading import address_of
    else:
        from .compiler import address_of
    address = address_of(kernel)
    return [kind(None, *[ctypes.c_void_p] * 3)(address) for kind in (ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE)]


class CpuBackend:
    name = "cpu"
    minds_alignment = False

    def __init__(self) -> None:
        workers = Workers(settings().threads)
        self.devices = [CpuDevice(workers) for _ in range(settings().cpu_devices)]

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        return lowering.lower(step)

    def owner_of(self, address: int) -> CpuDevice | None:
        return self.devices[0] if address >= DEVICE_TAG else None

    def holds_foreign(self, low: int, high: int) -> bool:
        return False
