"""Ports: what the library must know of a stream and of its device's memory, in order to launch there."""

import array
import bisect
import ctypes
import itertools
from collections.abc import Iterator

from ...runtime.allocations import Allocation, block_at
from ...runtime.executor import Executor
from ...runtime.observers import observers
from ...runtime.sites import caller
from ...runtime.stream import AclStream
from ...runtime.tasks import Work
from ...runtime.virtual import Mapping
from . import services, status_words
from .keys import FUNCTION_NAMES
from .layout import MOST_PORTS, MOST_RANGES, MemoryRange, PortMemory

_RANGE_WORDS = len(MemoryRange._fields)

_ports: dict[int, "ReplayPort"] = {}  # by number


class ReplayPort(PortMemory):
    """A Port, in the library's own memory. Its stream's lock guards all that Python changes."""

    number: int
    owner: AclStream
    allocations: list[Allocation]  # those of `ranges`
    bases: list[int]  # of `allocations`

    def take(self) -> Work | None:
        if not (taken := services.take_from_port(self.number)):
            return None
        records, nanoseconds, is_used = taken
        batcher = self.owner.context.device.native.batcher
        commands = [batcher(array.array("Q", records), nanoseconds)] if batcher else []
        reporters = [status_words.PortReporter(self.status_words)] if self.status_words else []
        name = f"{FUNCTION_NAMES[self.last_function]} and the calls before it"
        return Work(name, commands, nanoseconds, [*itertools.compress(self.allocations, is_used)], None, reporters)

    def release(self) -> None:
        self.is_open = self.stream = self.context = 0
        self.allocations, self.bases = [], []
        del _ports[self.number]

    def position_of(self, allocation: Allocation) -> int | None:
        position = bisect.bisect_left(self.bases, allocation.base)
        return position if self.allocations[position : position + 1] == [allocation] else None

    def replace_ranges(self, start: int, stop: int, allocations: list[Allocation]) -> None:
        """Puts `allocations` in place of some ranges. Call it only while the port is paused."""
        first, size = ctypes.addressof(self.ranges), 8 * _RANGE_WORDS
        end = start + len(allocations)
        ctypes.memmove(first + size * end, first + size * stop, size * (len(self.bases) - stop))
        ranges = (MemoryRange(a.base, a.end, a.reservation_base if isinstance(a, Mapping) else 0) for a in allocations)
        self.ranges[_RANGE_WORDS * start : _RANGE_WORDS * end] = [*itertools.chain(*ranges)]
        self.allocations[start:stop], self.bases[start:stop] = allocations, [a.base for a in allocations]
        self.range_count = len(self.bases)


def _new_port(stream: AclStream) -> ReplayPort | None:
    if (driver := stream.queue.driver_calls()) is None:
        return None
    for number in range(MOST_PORTS):
        if number not in _ports:
            port = ReplayPort.from_address(services.port_address(number))
            port.number, port.owner, port.allocations, port.bases = number, stream, [], []
            if _ports.setdefault(number, port) is port:
                port.range_count = port.status_words = port.calls = port.nanoseconds = port.length = 0
                port.driver[:], port.is_default = driver, stream.is_default
                port.stream, port.context = stream.handle, stream.context.handle
                return port
    return None


def admit(stream: AclStream, executor: Executor, workspace: int) -> None:
    """Tells the stream's port of a launch that Python has checked, so that the next one like it needs no Python."""
    scheduler, device = stream.scheduler, stream.context.device
    with scheduler.lock:
        if observers or stream.capture or scheduler.is_closed:
            return
        if not isinstance(port := scheduler.port or _new_port(stream), ReplayPort):
            return
        words = status_words.address_for(port.number, device)
        found = {a for a in _allocations_of(executor, workspace) if a.device_index == device.index}
        new = [allocation for allocation in found if port.position_of(allocation) is None]
        if new or words != port.status_words or not scheduler.port:
            scheduler.pause_port(port)
            port.status_words = words
            for allocation in new:
                if port.range_count == MOST_RANGES:
                    port.replace_ranges(0, MOST_RANGES, [])
                position = bisect.bisect_left(port.bases, allocation.base)
                port.replace_ranges(position, position, [allocation])
                if not allocation.is_live:  # freed just now, by a thread that did not find it here
                    port.replace_ranges(position, position + 1, [])
            scheduler.collect()


def _allocations_of(executor: Executor, workspace: int) -> Iterator[Allocation]:
    spans = [(data + low, data + high) for data, (low, high, _, _) in zip(executor.data, executor.plan.spans)]  # noqa: B905
    for low, high in [*spans, (workspace, workspace + executor.workspace_bytes)]:
        while low < high and (block := block_at(low)) and (allocation := block.allocation) and low < allocation.end:
            if allocation.is_the_programs and not allocation.is_pinned:
                yield allocation
            low = allocation.end


def withdraw(allocation: Allocation) -> None:
    """Takes freed memory out of all ports. The launches that used it become work, which holds it until they end."""
    for port in list(_ports.values()):
        if port.position_of(allocation) is not None:
            scheduler = port.owner.scheduler
            with scheduler.lock:
                if (position := port.position_of(allocation)) is not None:
                    scheduler.pause_port(port)
                    port.replace_ranges(position, position + 1, [])
                    scheduler.collect()


def close_all() -> None:
    for port in list(_ports.values()):
        port.is_open = False


def attend(number: int, function: int, waits: bool, driver_status: int) -> None:
    """The library calls this for a launch that waits for the stream's worker, that failed, or that met bad data."""
    if not (port := _ports.get(number)):
        return
    stream = port.owner
    if waits:
        stream.scheduler.attend_to_replays()
    elif driver_status:
        stream.errors.fail(stream.context.device.native.error_of(driver_status), FUNCTION_NAMES[function], caller())
    else:
        status_words.PortReporter(port.status_words, caller()).report_to(stream.errors)
