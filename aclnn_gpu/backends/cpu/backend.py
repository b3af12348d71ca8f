"""Devices, memory and queues in host memory."""

import array
import ctypes
import os
import platform
import time
from collections.abc import Callable, Hashable, Sequence, Set
from typing import NamedTuple

import numpy as np

from ...core.division import round_up
from ...core.layout import address_of
from ...core.settings import settings
from ...core.steps import Buffer, Step
from .. import compilation
from ..host import copy_rows, physical_memory
from ..interface import Command, GraphNode, Launch, Rows
from . import lowering
from .workers import Workers

# Set in every device address, so that a host that dereferences one faults, as it would with a card.
DEVICE_TAG = 1 << 54

_ALIGNMENT = 64
_SC_LEVEL2_CACHE_SIZE = 191  # glibc's, which `os.sysconf` does not name
_NANOSECONDS_PER_PIECE = 50_000  # less is not worth waking a thread for
_PIECES_PER_THREAD = 4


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
        self._kernels: dict[Hashable, Callable[[int, int, int], None]] = {}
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

    def load(self, kernel: tuple[str, tuple[Hashable, ...]]) -> Callable[[int, int, int], None]:
        if (entry := self._kernels.get(kernel)) is None:
            entry = self._kernels[kernel] = compilation.load_kernel(lambda: _compile(kernel))
        return entry

    def bind(self, launch: Launch, arguments: Sequence[int]) -> Command:
        entry, size = self.load(launch.kernel), launch.size  # type: ignore[arg-type]
        packed = array.array(
            "Q",
            [
                value & ~DEVICE_TAG if isinstance(declared, Buffer) else value % 2**64
                for declared, value in zip(launch.arguments, arguments, strict=True)
            ],
        )
        threads = self._workers.threads
        pieces = min(size, int(launch.nanoseconds // _NANOSECONDS_PER_PIECE), _PIECES_PER_THREAD * threads)
        if threads == 1 or pieces < 2:
            return lambda _: entry(0, size, packed.buffer_info()[0])
        return lambda _: self._workers.run(lambda begin, end: entry(begin, end, packed.buffer_info()[0]), size, pieces)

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


def _compile(kernel: tuple[str, tuple[Hashable, ...]]) -> Callable[[int, int, int], None]:
    if compilation.has_main_returned:
        from .late_loading import load_without_llvm

        return load_without_llvm(kernel)
    from .compiler import compile_kernel

    return compile_kernel(*kernel)


class CpuBackend:
    name = "cpu"

    def __init__(self) -> None:
        workers = Workers(settings().threads)
        self.devices = [CpuDevice(workers) for _ in range(settings().cpu_devices)]

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        return lowering.lower(step)

    def owner_of(self, address: int) -> CpuDevice | None:
        return self.devices[0] if address >= DEVICE_TAG else None

    def holds_foreign(self, low: int, high: int) -> bool:
        return False
