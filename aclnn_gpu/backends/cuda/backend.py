"""Devices, memory and queues on NVIDIA GPUs. Nothing here needs NVRTC, or queues work on CUDA's null stream."""

from collections.abc import Sequence, Set

import cupy

from ...core.steps import Buffer, Step
from ..interface import Command, GraphNode, Launch, Rows
from ..kernel_cache import compiling
from . import unusable
from .arguments import Kernel
from .compiler import Target, binary_of
from .driver import CUDA_ERRORS, NOT_READY, PEER_ACCESS_ALREADY_ENABLED, Function, Selection, runtime
from .lowering import lower

_OLDEST_CAPABILITY = 75
_INSUFFICIENT_DRIVER = 35
_LARGEST_PITCH = 2**31 - 1  # of a 2D copy


class CudaFence:
    def __init__(self, queue: "CudaQueue", is_timed: bool) -> None:
        self._selection = queue.selection
        with self._selection:
            self.event = cupy.cuda.Event(disable_timing=not is_timed)
            runtime.eventRecord(self.event.ptr, queue.handle)

    def is_reached(self) -> bool:
        with self._selection:
            status = runtime.eventQuery(self.event.ptr)
            if status not in (0, NOT_READY):
                raise runtime.CUDARuntimeError(status)
        return not status

    def milliseconds_since(self, start: "CudaFence") -> float:
        with self._selection:
            return float(runtime.eventElapsedTime(start.event.ptr, self.event.ptr))


class CudaQueue:
    is_asynchronous = True

    def __init__(self, selection: Selection, handle: int | None) -> None:
        self.selection = selection
        if handle is None:
            with selection:
                self.stream = cupy.cuda.Stream(non_blocking=True)
        self.handle: int = self.stream.ptr if handle is None else handle

    def copy(self, rows: Rows) -> None:
        with self.selection:
            if rows.height == 1 or max(rows.target_pitch, rows.source_pitch) > _LARGEST_PITCH:
                for row in range(rows.height):
                    target, source = rows.target + row * rows.target_pitch, rows.source + row * rows.source_pitch
                    runtime.memcpyAsync(target, source, rows.width, runtime.memcpyDefault, self.handle)
            else:
                runtime.memcpy2DAsync(*rows, runtime.memcpyDefault, self.handle)

    def fill(self, address: int, byte: int, count: int) -> None:
        with self.selection:
            runtime.memsetAsync(address, byte, count, self.handle)

    def record(self, is_timed: bool = False) -> CudaFence:
        return CudaFence(self, is_timed)

    def wait(self, fence: CudaFence) -> None:
        with self.selection:
            runtime.streamWaitEvent(self.handle, fence.event.ptr)

    def is_empty(self) -> bool:
        with self.selection:
            return not runtime.streamQuery(self.handle)


class CudaDevice:
    address_tag = 0

    def __init__(self, ordinal: int, driver_major: int) -> None:
        properties = runtime.getDeviceProperties(ordinal)
        self.ordinal = ordinal
        self.name: str = properties["name"].decode()
        self.processors: int = properties["multiProcessorCount"]
        self.total_memory: int = properties["totalGlobalMem"]
        self.target = Target(10 * properties["major"] + properties["minor"], driver_major)
        self.selection = Selection(ordinal)
        self.pinned = PinnedAllocator(self.selection)
        self._functions: dict[Kernel, Function] = {}

    def allocate(self, size: int) -> int:
        with self.selection:
            return int(runtime.malloc(size))

    def release(self, address: int) -> None:
        with self.selection:
            runtime.free(address)

    def free_memory(self) -> int:
        with self.selection:
            return int(runtime.memGetInfo()[0])

    def create_queue(self, handle: int | None = None) -> CudaQueue:
        return CudaQueue(self.selection, handle)

    def load(self, kernel: Kernel) -> Function:
        if (function := self._functions.get(kernel)) is None:
            with compiling:
                if (function := self._functions.get(kernel)) is None:
                    function = Function(binary_of(kernel, self.target), 32 * kernel.warps, self.selection)
                    self._functions[kernel] = function
        return function

    def bind(self, launch: Launch, arguments: Sequence[int]) -> Command:
        return self.load(launch.kernel).bind(launch.size, arguments)  # type: ignore[arg-type]

    def build_graph(self, nodes: Sequence[GraphNode]) -> Command:
        """Plays the nodes to private streams under CUDA's own capture, so that lanes stay parallel."""
        origin = self.create_queue()
        lanes = {lane: self.create_queue() for lane in {node.lane for node in nodes}}
        with self.selection:
            origin.stream.begin_capture(runtime.streamCaptureModeRelaxed)
            try:
                _play(nodes, origin, lanes)
            finally:
                graph = origin.stream.end_capture()

        def replay(queue: CudaQueue) -> None:
            with self.selection:
                graph.launch(queue.stream)

        return replay

    def can_access(self, peer: "CudaDevice") -> bool:
        with self.selection:
            return bool(runtime.deviceCanAccessPeer(self.ordinal, peer.ordinal))

    def enable_access(self, peer: "CudaDevice") -> None:
        """Never undone in CUDA, since another library may rely on it too."""
        with self.selection:
            try:
                runtime.deviceEnablePeerAccess(peer.ordinal)
            except runtime.CUDARuntimeError as error:
                if error.status != PEER_ACCESS_ALREADY_ENABLED:
                    raise


def _play(nodes: Sequence[GraphNode], origin: CudaQueue, lanes: dict[int, CudaQueue]) -> None:
    start = origin.record()
    for queue in lanes.values():
        queue.wait(start)
    ends: list[CudaFence] = []
    for lane, commands, after in nodes:
        queue = lanes[lane]
        for position in after:
            queue.wait(ends[position])
        for command in commands:
            command(queue)
        ends.append(queue.record())
    for queue in lanes.values():
        origin.wait(queue.record())


class PinnedAllocator:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def allocate(self, size: int) -> int:
        with self._selection:
            return int(runtime.hostAlloc(size, runtime.hostAllocPortable | runtime.hostAllocMapped))

    def release(self, address: int) -> None:
        with self._selection:
            runtime.freeHost(address)


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        version = runtime.driverGetVersion()
        if not version:
            raise unusable("no NVIDIA driver is installed (in Docker, pass --gpus all)")
        try:
            self.devices = [CudaDevice(k, version // 1000) for k in range(runtime.getDeviceCount())]
        except CUDA_ERRORS as error:
            raise unusable(f"{error}. {_advice(error.status, version)}") from error
        if not self.devices:
            raise unusable("the driver sees no GPU")
        for device in self.devices:
            if device.target.capability < _OLDEST_CAPABILITY:
                raise unusable(f"{device.name} is older than compute capability 7.5; hide it with CUDA_VISIBLE_DEVICES")

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        return lower(step, misaligned)

    def owner_of(self, address: int) -> CudaDevice | None:
        try:
            attributes = runtime.pointerGetAttributes(address)
        except (*CUDA_ERRORS, OverflowError):
            return None
        is_on_device = attributes.type in (runtime.memoryTypeDevice, runtime.memoryTypeManaged)
        return self.devices[attributes.device] if is_on_device else None

    def holds_foreign(self, low: int, high: int) -> bool:
        return self.owner_of(low) is self.owner_of(high - 1)


def _advice(status: int, driver_version: int) -> str:
    if status != _INSUFFICIENT_DRIVER:
        return "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return (
        f"The driver supports CUDA {driver_version // 1000}.{driver_version % 1000 // 10}, which is too old for "
        "this CuPy: update it, or install the extra cuda12 in place of cuda13"
    )
