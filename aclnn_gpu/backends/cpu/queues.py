"""Queues that run their commands on the calling thread."""

import array
import ctypes
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import NamedTuple

from ...kernels.cpu.batch import FIRST_RECORD
from ..host import copy_rows
from ..interface import Command, DriverCalls, Rows
from .workers import Entry, Workers

# Set in every device address, so that a host that dereferences one faults, as it would with a card.
DEVICE_TAG = 1 << 54

_NANOSECONDS_PER_THREAD = 50_000  # less is not worth waking one for


class NativeLaunches(NamedTuple):
    """Launches of machine code, but for their records."""

    # For each: an entry that keeps the GIL, since getting it back from a busy thread takes far longer than a small
    # kernel; its units; and the byte of the records at which its arguments start.
    calls: Sequence[tuple[Entry, int, int]]
    shared_nanoseconds: float  # of those that threads may share
    run_batch: Entry | None  # None if they are too small to be worth starting a batch for

    def start(self, records: "array.array[int]", queue: "CpuQueue") -> None:
        calls, shared_nanoseconds, run_batch = self
        if type(queue) is _Batch and (run_batch := run_batch or queue.run_batch):
            queue.add(records, shared_nanoseconds, run_batch)
        else:
            base = records.buffer_info()[0]
            for entry, units, distance in calls:
                entry(0, units, base + distance)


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

    def hurry(self) -> None:
        self._workers.hurry()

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

    def driver_calls(self) -> DriverCalls:
        return DriverCalls()

    def add(self, records: "array.array[int]", shared_nanoseconds: float, run_batch: Entry) -> None:
        """Runs any native records, by the next `flush` at the latest."""
        self.run([lambda batch: batch.add(records, shared_nanoseconds, run_batch)])


class _Batch(CpuQueue):
    """Collects kernels, so that the GIL changes hands once for them all."""

    def __init__(self, workers: Workers, spares_a_core: bool) -> None:
        super().__init__(workers)
        self._spares_a_core = spares_a_core
        self._empty()

    def _empty(self) -> None:
        self.records, self.shared_nanoseconds = array.array("Q", [0] * FIRST_RECORD), 0.0
        self.run_batch: Entry | None = None

    def add(self, records: "array.array[int]", shared_nanoseconds: float, run_batch: Entry) -> None:
        self.records += records
        self.run_batch = run_batch
        self.shared_nanoseconds += shared_nanoseconds

    def flush(self) -> None:
        if self.run_batch:
            threads = int(self.shared_nanoseconds / _NANOSECONDS_PER_THREAD)
            self._workers.run(self.run_batch, self.records, threads, self._spares_a_core)
            self._empty()
