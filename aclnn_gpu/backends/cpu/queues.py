"""Queues that run their commands on the calling thread."""

import array
import ctypes
from collections.abc import Iterable
from time import perf_counter
from typing import NamedTuple

from ...kernels.cpu.batch import FIRST_RECORD, PIECES
from ..host import copy_rows
from ..interface import Command, Rows
from .workers import Entry, Workers

# Set in every device address, so that a host that dereferences one faults, as it would with a card.
DEVICE_TAG = 1 << 54

_NANOSECONDS_PER_THREAD = 50_000  # less is not worth waking one for


class Loaded(NamedTuple):
    """A launch, but for its arguments."""

    entry: Entry  # which keeps the GIL, since getting it back from a busy thread takes far longer than a small kernel
    units: int
    header: "array.array[int]"
    nanoseconds: float
    run_batch: Entry | None  # None if it is too small to be worth starting a batch for

    def start(self, words: "array.array[int]", queue: "CpuQueue") -> None:
        entry, units, header, nanoseconds, run_batch = self
        if type(queue) is _Batch and (run_batch := run_batch or queue.run_batch):
            queue.records += header
            queue.records += words
            queue.run_batch = run_batch
            queue.shared_nanoseconds += nanoseconds * (header[PIECES] > 1)
        else:
            entry(0, units, words.buffer_info()[0])


class Records:
    """Launches that the C door has laid out as a batch's."""

    __slots__ = ("_run_batch", "nanoseconds", "records")

    def __init__(self, run_batch: Entry) -> None:
        self.records, self.nanoseconds, self._run_batch = array.array("Q"), 0.0, run_batch

    def __call__(self, queue: "CpuQueue", /) -> None:
        if self.records and type(queue) is _Batch:
            queue.records += self.records
            queue.run_batch = self._run_batch
            queue.shared_nanoseconds += self.nanoseconds
        elif self.records:
            queue.run([self])


class CpuFence(NamedTuple):
    seconds: float

    def is_reached(self) -> bool:
        return True

    def milliseconds_since(self, start: "CpuFence") -> float:
        return 1000 * (self.seconds - start.seconds)


class CpuQueue:
    is_asynchronous = False

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def run(self, commands: Iterable[Command], spares_a_core: bool = False) -> None:
        batch = _Batch(self._workers, spares_a_core)
        for command in commands:
            command(batch)
        batch.flush()

    def flush(self) -> None:
        """Finishes the kernels so far."""

    def copy(self, rows: Rows) -> None:
        self.flush()
        copy_rows(rows._replace(target=rows.target & ~DEVICE_TAG, source=rows.source & ~DEVICE_TAG))

    def fill(self, address: int, byte: int, count: int) -> None:
        self.flush()
        ctypes.memset(address & ~DEVICE_TAG, byte, count)

    def record(self, is_timed: bool = False) -> CpuFence:
        self.flush()
        return CpuFence(perf_counter())

    def wait(self, fence: CpuFence) -> None:
        """A fence exists only once it is reached."""

    def is_empty(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


class _Batch(CpuQueue):
    """Collects kernels, so that the GIL changes hands once for them all."""

    def __init__(self, workers: Workers, spares_a_core: bool) -> None:
        super().__init__(workers)
        self._most_threads = workers.threads - spares_a_core
        self._empty()

    def _empty(self) -> None:
        self.records, self.shared_nanoseconds = array.array("Q", [0] * FIRST_RECORD), 0.0
        self.run_batch: Entry | None = None

    def flush(self) -> None:
        if self.run_batch:
            threads = min(int(self.shared_nanoseconds / _NANOSECONDS_PER_THREAD), self._most_threads)
            self._workers.run(self.run_batch, self.records, threads)
            self._empty()
