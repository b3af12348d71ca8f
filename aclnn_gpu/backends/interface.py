"""All that the runtime asks of a back end. Ascend's rules are not here, but in the runtime."""

import array
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import Any, NamedTuple, Protocol

from ..core.launch_header import LaunchHeader
from ..steps import Buffer, LateScalar, Map, Reduce, Step
from ..ttir import Kernel

# Operands this well aligned, as all scratch is, may be accessed in whole vectors.
VECTOR_BYTES = 16

Argument = int | Buffer | LateScalar


class Launch(NamedTuple):
    """One run of a kernel. Every argument fills 64 bits, and floats travel as bit patterns."""

    kernel: Hashable
    size: int  # programs on a GPU, units of work on a CPU
    arguments: Sequence[Argument]
    nanoseconds: float = 0  # a rough estimate of the time that it takes from a host thread
    is_ordered: bool = False  # whether its units must run one after another
    steps: Sequence[Map | Reduce] = ()  # that it does, in any order, if it may be fused with its neighbours in a graph
    ranges: int = 0  # how many operands' ranges end its arguments, if a CPU may run it in turns with its neighbours
    choice: object = None  # among other kernels for the same arguments, which the device makes


class LoweredKernel(NamedTuple):
    """A user's kernel, for one device."""

    kernel: Hashable  # of a Launch
    most_size: int  # of a Launch. A GPU's blocks share out any further programs
    workspace_bytes: int = 0  # for each of those


Part = Step | Launch  # of a step that is being lowered


def launches_of(parts: Iterable[Part], lower: Callable[[Step], list[Launch]]) -> list[Launch]:
    """The launches of a step that was lowered in part to other steps."""
    return [launch for part in parts for launch in (lower(part) if isinstance(part, Step) else [part])]


class Rows(NamedTuple):
    """`height` rows of `width` bytes to copy, with the distance between rows on each side."""

    target: int
    target_pitch: int
    source: int
    source_pitch: int
    width: int
    height: int

    @property
    def target_bytes(self) -> int:
        return (self.height - 1) * self.target_pitch + self.width

    @property
    def source_bytes(self) -> int:
        return (self.height - 1) * self.source_pitch + self.width


class Fence(Protocol):
    """A point in a queue."""

    def is_reached(self) -> bool: ...

    def milliseconds_since(self, start: Any) -> float: ...


class DriverCalls(NamedTuple):
    """What the C library needs to launch on a CUDA stream. A CPU's kernels are plain functions, and need none of it."""

    launch_kernel: int = 0  # the address of cuLaunchKernel
    get_context: int = 0  # of cuCtxGetCurrent
    set_context: int = 0  # of cuCtxSetCurrent
    context: int = 0
    may_stay_current: int = 0  # whether a thread that had no context may be left with this one
    stream: int = 0


class Queue(Protocol):
    """Runs commands in order: on the calling thread, or asynchronously on a device."""

    @property
    def is_asynchronous(self) -> bool: ...

    def run(self, commands: Iterable["Command"], spares_a_core: bool = False) -> None:
        """Does what calling each command with this queue would, but is better for many or for long ones."""

    def hurry(self) -> None:
        """Tells a `run` on another thread that the program is now waiting, and needs no core spared."""

    def copy(self, rows: Rows) -> None: ...

    def fill(self, address: int, byte: int, count: int) -> None: ...

    def record(self, is_timed: bool = False) -> Fence: ...

    def wait(self, fence: Any) -> None: ...

    def is_empty(self) -> bool: ...

    def is_capturing(self) -> bool:
        """Whether another library is recording a CUDA graph on it."""

    def driver_calls(self) -> DriverCalls | None:
        """None if the C library cannot launch on this queue."""


Command = Callable[[Any], None]  # takes a Queue of the device that it was made for
Starter = Callable[["array.array[int]", Any], None]  # takes the records of some launches, and such a Queue


class GraphNode(NamedTuple):
    lane: int  # nodes of one lane run in order
    commands: Sequence[Command]
    after: frozenset[int]  # positions of earlier nodes


class Allocator(Protocol):
    granule: int  # a large allocation takes up a multiple of this

    def allocate(self, size: int) -> int:
        """An address aligned to 256 bytes or more. Raises MemoryError."""

    def release(self, address: int) -> None: ...


class PinningAllocator(Allocator, Protocol):
    """Its allocations begin at a page, as CANN's do."""

    def register(self, address: int, size: int) -> None:
        """Pins pages that the caller has mapped. Raises MemoryError."""

    def unregister(self, address: int) -> None: ...


class AddressSpace(Protocol):
    """Virtual memory, in multiples of 2 MiB. What takes memory or addresses may raise MemoryError."""

    def require_support(self) -> None: ...

    def reserve(self, size: int) -> int: ...

    def unreserve(self, address: int, size: int) -> None: ...

    def create(self, size: int) -> int:
        """A handle of physical memory."""

    def destroy(self, physical: int, size: int) -> None: ...

    def map(self, address: int, size: int, physical: int) -> None: ...

    def unmap(self, address: int, size: int) -> None: ...

    def export(self, physical: int, size: int) -> bytes:
        """As NativeDevice.export_memory."""

    def open(self, export_handle: bytes, size: int) -> int:
        """As `create`, for memory that another process has exported."""


class Sensors(NamedTuple):
    """Figures of a whole device. None stands for one that is not known."""

    bus_id: str
    busy_percent: int | None
    used_bytes: int | None
    watts: float | None = None
    celsius: int | None = None


class NativeDevice(Allocator, Protocol):
    name: str
    processors: int
    total_memory: int
    cache_bytes: int  # of the second level; 0 if unknown
    address_tag: int  # bits of our addresses that other libraries must not see

    @property
    def ordinal(self) -> int | None:
        """CUDA's number for it; None if its memory is the host's."""

    @property
    def pinned(self) -> PinningAllocator:
        """Host memory that every device's kernels and asynchronous copies can reach."""

    @property
    def address_space(self) -> AddressSpace: ...

    @property
    def batcher(self) -> Callable[["array.array[int]", float], Command] | None:
        """Makes a command of any native records, given their nanoseconds. None if the back end has no use for that."""

    def free_memory(self) -> int: ...

    def read_sensors(self) -> Sensors | None:
        """None if it has none."""

    def export_memory(self, address: int, size: int) -> bytes:
        """Up to 64 bytes by which other processes can open a whole allocation.

        On a CPU, that must consist of whole pages, and nothing may write to it meanwhile.
        """

    def open_memory(self, export_handle: bytes, size: int) -> int:
        """The address here of another process's allocation. The handle may have been padded with zeros."""

    def close_memory(self, address: int, size: int) -> None: ...

    def create_queue(self, handle: int | None = None) -> Queue:
        """A new queue, or one over another library's CUDA stream."""

    def lower_kernel(self, kernel: Kernel, is_checked: bool) -> LoweredKernel:
        """Compiles a user's kernel, or reads it from the cache. Raises UnsupportedError."""

    def prepare(self, launches: Sequence[Launch]) -> list[LaunchHeader]:
        """Compiles the kernels or reads them from the cache, but for those that are loaded already."""

    def starter(self, launches: Sequence[Launch], headers: Sequence[LaunchHeader]) -> Starter: ...

    def error_of(self, status: int) -> Exception:
        """What a status from one of the DriverCalls means."""

    def build_graph(self, nodes: Sequence[GraphNode]) -> Command: ...

    def can_access(self, peer: Any) -> bool: ...

    def enable_access(self, peer: Any) -> None: ...


def one_by_one(device: NativeDevice, launches: Sequence[Launch], headers: Sequence[LaunchHeader]) -> Starter:
    """The starter of launches among which some call a library. The kernel of such a one has its own `start`."""
    starters: list[Starter] = [
        device.starter([launch], [header]) if header.function else launch.kernel.start  # type: ignore[attr-defined]
        for launch, header in zip(launches, headers, strict=True)
    ]

    def start(records: "array.array[int]", queue: Any) -> None:
        position = 0
        for starter, header in zip(starters, headers, strict=True):
            starter(records[position : (position := position + header.length)], queue)

    return start


class Backend(Protocol):
    name: str
    minds_alignment: bool  # whether `lower` looks at `misaligned`
    takes_groups: bool  # whether `lower` takes a StepGroup

    @property
    def devices(self) -> Sequence[NativeDevice]: ...

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        """The scratch that the launches name must not depend on `misaligned`."""

    def fuse(self, launches: Sequence[Launch]) -> Sequence[Launch]:
        """Launches that do the work of these, which run in order and whose buffers are all parts of ORIGIN."""

    def owner_of(self, address: int) -> NativeDevice | None:
        """The device whose memory holds an address that we did not allocate; None for host memory."""

    def holds_foreign(self, low: int, high: int) -> bool:
        """Whether a range that starts in device memory is, as far as can be told, another library's."""
