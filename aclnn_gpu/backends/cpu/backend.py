"""Devices, memory and queues in host memory."""

import array
import ctypes
import os
import platform
import sys
from collections.abc import Hashable, Sequence, Set
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from ...core.division import round_up
from ...core.launch_header import HEADER_WORDS, LaunchHeader
from ...core.layout import address_of
from ...core.settings import settings
from ...kernels.cpu import batch
from ...steps import Buffer, Step
from ...ttir import Kernel
from .. import compilation, shared_pages
from ..host import physical_memory, private_pages
from ..interface import Command, GraphNode, Launch, LoweredKernel, Starter, one_by_one
from . import lowering
from .compiler import CpuKernel
from .queues import DEVICE_TAG, CpuQueue, NativeLaunches
from .routines import NumpyCall
from .virtual import HostAddressSpace, open_pages, share_in_place
from .workers import NANOSECONDS_PER_PIECE, Entry, Workers

_ALIGNMENT = 256  # as CUDA has it. CANN promises 64, but llama.cpp relies on 128
_SC_LEVEL2_CACHE_SIZE = 191  # glibc's, which `os.sysconf` does not name
_RUN_BATCH = CpuKernel(batch.run_batch)


class HostAllocator:
    granule = 1

    def __init__(self, tag: int, alignment: int = _ALIGNMENT) -> None:
        self._tag, self._alignment = tag, alignment
        self._arrays: dict[int, np.ndarray] = {}

    def allocate(self, size: int) -> int:
        storage = np.empty(size + self._alignment, np.uint8) if size % PAGESIZE else private_pages(size)
        address = round_up(address_of(storage), self._alignment) | self._tag
        self._arrays[address] = storage
        return address

    def release(self, address: int) -> None:
        del self._arrays[address]

    def register(self, address: int, size: int) -> None:
        """A CPU can reach any host memory."""

    def unregister(self, address: int) -> None:
        pass


class CpuDevice(HostAllocator):
    address_tag = DEVICE_TAG
    address_space = HostAddressSpace(DEVICE_TAG)
    ordinal = None

    def __init__(self, workers: Workers) -> None:
        super().__init__(DEVICE_TAG)
        self._workers = workers
        self._kernels: dict[Hashable, _LoadedKernel] = {}
        self.name = f"CPU ({platform.machine()})"
        self.pinned = HostAllocator(tag=0, alignment=PAGESIZE)
        self.processors = workers.threads
        self.total_memory = physical_memory()
        self.cache_bytes = max(os.sysconf(_SC_LEVEL2_CACHE_SIZE), 0)

    def free_memory(self) -> int:
        """Pages are taken only when they are touched, so the pool's own limit is all there is."""
        return self.total_memory

    def read_sensors(self) -> None:
        return None

    def export_memory(self, address: int, size: int) -> bytes:
        return share_in_place(address & ~DEVICE_TAG, size)

    def open_memory(self, export_handle: bytes, size: int) -> int:
        return open_pages(export_handle) | DEVICE_TAG

    def close_memory(self, address: int, size: int) -> None:
        shared_pages.detach(address & ~DEVICE_TAG)

    def create_queue(self, handle: int | None = None) -> CpuQueue:
        return CpuQueue(self._workers)

    def lower_kernel(self, kernel: Kernel, is_checked: bool) -> LoweredKernel:
        from ...kernels.blocks import cpu_kernel

        self._load(code := CpuKernel(cpu_kernel, (kernel, is_checked)))
        return LoweredKernel(code, sys.maxsize)

    def prepare(self, launches: Sequence[Launch]) -> list[LaunchHeader]:
        return list(map(self._header, launches))

    def _header(self, launch: Launch) -> LaunchHeader:
        kernel, size, arguments, nanoseconds, is_ordered, _, ranges, _ = launch
        threads, pieces = self._workers.threads, 1
        if threads > 1 and not is_ordered:
            pieces = self._workers.pieces_of(size, nanoseconds)
        function = 0 if isinstance(kernel, NumpyCall) else self._load(kernel).address
        return LaunchHeader(function, size, HEADER_WORDS + len(arguments), pieces, ranges=ranges)

    def starter(self, launches: Sequence[Launch], headers: Sequence[LaunchHeader]) -> Starter:
        calls, start, shared_nanoseconds, is_large = [], 0, 0.0, False
        for launch, header in zip(launches, headers, strict=True):
            if not header.function:
                return one_by_one(self, launches, headers)
            calls.append((self._load(launch.kernel).with_gil, header.size, 8 * (start + HEADER_WORDS)))
            start += header.length
            shared_nanoseconds += launch.nanoseconds * (header.pieces > 1)
            is_large |= launch.nanoseconds >= 2 * NANOSECONDS_PER_PIECE
        return NativeLaunches(calls, shared_nanoseconds, self._run_batch if is_large else None).start

    def batcher(self, records: "array.array[int]", nanoseconds: float) -> Command:
        return lambda queue: queue.add(records, nanoseconds, self._run_batch)

    def error_of(self, status: int) -> Exception:
        raise NotImplementedError("a CPU has no driver")

    @property
    def _run_batch(self) -> Entry:
        return self._load(_RUN_BATCH).without_gil

    def _load(self, kernel: Hashable) -> "_LoadedKernel":
        if (code := self._kernels.get(kernel)) is None:
            code = self._kernels[kernel] = compilation.load_kernel(lambda: _code_of(kernel))
        return code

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


class _LoadedKernel(NamedTuple):
    address: int
    with_gil: Entry
    without_gil: Entry


def _code_of(kernel: Any) -> _LoadedKernel:
    if compilation.has_main_returned:
        from .late_loading import address_of
    else:
        from .compiler import address_of
    address = address_of(kernel)
    return _LoadedKernel(
        address, *(kind(None, *[ctypes.c_void_p] * 3)(address) for kind in (ctypes.PYFUNCTYPE, ctypes.CFUNCTYPE))
    )


class CpuBackend:
    name = "cpu"
    minds_alignment = False
    takes_groups = False  # a launch is a plain call

    def __init__(self) -> None:
        workers = Workers(settings().threads)
        self.devices = [CpuDevice(workers) for _ in range(settings().cpu_devices or 1)]

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        return lowering.lower(step)

    def fuse(self, launches: Sequence[Launch]) -> Sequence[Launch]:
        """A batch runs neighbouring launches in turns, whether or not they come from a graph."""
        return launches

    def owner_of(self, address: int) -> CpuDevice | None:
        return self.devices[0] if address >= DEVICE_TAG else None

    def holds_foreign(self, low: int, high: int) -> bool:
        return False
