"""What each process uses of a device, in shared memory, where `npu-smi` and other processes can read it."""

import contextlib
import ctypes
import math
import os
import weakref
from time import monotonic
from typing import NamedTuple

from ..backends import shared_pages
from ..core.processes import name_if_running

_MARK = b"aclnn-gpu usage1"
_SEGMENT_BYTES = 4093  # an unusual size, by which readers find the segments
_AVERAGING_SECONDS = 0.25


class _Figures(ctypes.Structure):
    _fields_ = (
        ("mark", ctypes.c_char * len(_MARK)),
        *((name, ctypes.c_int64) for name in ("pid", "physical_id", "capacity", "streams", "live_bytes", "batches")),
        ("busy_share", ctypes.c_double),  # a moving average, as it stood at `noted_at`
        ("noted_at", ctypes.c_double),
    )

    def busy_share_at(self, now: float) -> float:
        kept = math.exp(min(self.noted_at - now, 0) / _AVERAGING_SECONDS)
        return float(kept * self.busy_share + (1 - kept) * (self.batches > 0))


class UsageMeter:
    """This process's figures for one device."""

    def __init__(self, physical_id: int, capacity: int) -> None:
        self.figures = _Figures(physical_id=physical_id, capacity=capacity)
        self.peak_bytes = 0
        _all.add(self)

    def count_streams(self, change: int) -> None:
        """A process is on show from its first stream on. It runs just as well if shared memory is refused."""
        self.figures.streams += change
        if not self.figures.mark:
            with contextlib.suppress(MemoryError):
                address = shared_pages.create(_SEGMENT_BYTES)[1]
                ctypes.memmove(address, bytes(self.figures), ctypes.sizeof(_Figures))
                self.figures = figures = _Figures.from_address(address)
                figures.pid, figures.mark = os.getpid(), _MARK

    def count_bytes(self, live_bytes: int) -> None:
        self.figures.live_bytes = live_bytes
        if live_bytes > self.peak_bytes:
            self.peak_bytes = live_bytes

    def count_batches(self, change: int) -> None:
        """A CPU's device is busy while it runs a batch of kernels."""
        figures, now = self.figures, monotonic()
        figures.busy_share, figures.noted_at = figures.busy_share_at(now), now
        figures.batches += change


_all: weakref.WeakSet[UsageMeter] = weakref.WeakSet()


def _part_from_parent() -> None:
    for usage in _all:
        usage.figures = _Figures.from_buffer_copy(usage.figures)
        usage.figures.mark, usage.figures.batches = b"", 0


os.register_at_fork(after_in_child=_part_from_parent)


class ProcessUsage(NamedTuple):
    physical_id: int
    pid: int
    name: str
    live_bytes: int
    capacity: int
    busy_share: float


def usage_of_processes() -> list[ProcessUsage]:
    """Of all processes of this user that have a device open."""
    found = []
    for address in filter(None, map(shared_pages.attach, shared_pages.numbers_of_size(_SEGMENT_BYTES))):
        figures = _Figures.from_buffer_copy(_Figures.from_address(address))
        shared_pages.detach(address)
        if figures.mark == _MARK and figures.streams > 0 and (name := name_if_running(figures.pid)) is not None:
            memory, share = (figures.live_bytes, figures.capacity), figures.busy_share_at(monotonic())
            found.append(ProcessUsage(figures.physical_id, figures.pid, name, *memory, share))
    return sorted(found)
