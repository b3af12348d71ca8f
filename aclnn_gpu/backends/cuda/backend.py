"""Devices and memory on NVIDIA GPUs. Nothing here needs NVRTC."""

from collections.abc import Callable, Sequence, Set
from mmap import PAGESIZE
from typing import Any

from ...core.division import round_up
from ...core.launch_header import HEADER_WORDS, LaunchHeader
from ...core.status import AclError
from ...steps import Buffer, Step
from ...ttir import Kernel
from ..interface import Command, GraphNode, Launch, LoweredKernel, Sensors, Starter, one_by_one
from .arguments import GpuKernel
from .compiler import GpuTarget, PtxKernel
from .compiler_process import binaries_of
from .driver import (
    CUDA_ERRORS,
    INITIALIZATION_ERROR,
    PEER_ACCESS_ALREADY_ENABLED,
    Function,
    PrimaryContext,
    driver,
    launch_kernels,
    runtime,
    translated,
)
from .errors import unusable
from .fusion import fuse
from .libraries import CudaLibraries
from .lowering import lower
from .monitoring import read_sensors
from .queues import CudaGraph, CudaQueue
from .tuning import Tuner
from .virtual import CudaAddressSpace

_OLDEST_CAPABILITY = 75
_INSUFFICIENT_DRIVER = 35
_REGISTER_PORTABLE_AND_MAPPED = 3  # flags of cudaHostRegister, which CuPy does not name
_GRANULE = 2 << 20


class CudaDevice:
    address_tag = 0
    batcher = None
    granule = _GRANULE

    def __init__(self, ordinal: int, driver_major: int) -> None:
        properties = runtime.getDeviceProperties(ordinal)
        self.ordinal = ordinal
        self.name: str = properties["name"].decode()
        self.processors: int = properties["multiProcessorCount"]
        self.total_memory: int = properties["totalGlobalMem"]
        self.cache_bytes: int = properties["l2CacheSize"]
        domain, bus, slot = (properties.get(f"pci{part}ID", 0) for part in ("Domain", "Bus", "Device"))
        self._bus_id = f"{domain:04X}:{bus:02X}:{slot:02X}.0"
        self.target = GpuTarget(10 * properties["major"] + properties["minor"], driver_major)
        self.selection = PrimaryContext(ordinal)
        self.pinned = PinnedAllocator(self.selection)
        self.address_space = CudaAddressSpace(ordinal, self.selection, self._users)
        self._functions: dict[GpuKernel | PtxKernel, Function] = {}
        self._tuner = Tuner(self, self.target)

    def _users(self) -> list[int]:
        ours, call = self.ordinal, self.selection.call
        return [k for k in range(runtime.getDeviceCount()) if k == ours or call(runtime.deviceCanAccessPeer, k, ours)]

    def allocate(self, size: int) -> int:
        return int(self.selection.call(runtime.malloc, size))

    def release(self, address: int) -> None:
        self.selection.call(runtime.free, address)

    def free_memory(self) -> int:
        return int(self.selection.call(runtime.memGetInfo)[0])

    def read_sensors(self) -> Sensors:
        return read_sensors(self._bus_id)

    def export_memory(self, address: int, size: int) -> bytes:
        return bytes(self.selection.call(runtime.ipcGetMemHandle, address))

    def open_memory(self, export_handle: bytes, size: int) -> int:
        """CUDA counts the openings of an allocation, and enables access to its GPU if that is another."""
        return int(self.selection.call(runtime.ipcOpenMemHandle, export_handle))

    def close_memory(self, address: int, size: int) -> None:
        self.selection.call(runtime.ipcCloseMemHandle, address)

    def create_queue(self, handle: int | None = None) -> CudaQueue:
        return CudaQueue(self.selection, handle)

    def lower_kernel(self, kernel: Kernel, is_checked: bool) -> LoweredKernel:
        from .user_kernels import lower_kernel

        return lower_kernel(kernel, is_checked, self.target, self.processors)

    def prepare(self, launches: Sequence[Launch]) -> list[LaunchHeader]:
        launches = list(map(self._tuner.tuned, launches))
        kernels: list[Any] = [launch.kernel for launch in launches]
        missing = list(
            dict.fromkeys(kernel for kernel in kernels if type(kernel) is GpuKernel and kernel not in self._functions)
        )
        for kernel, binary in zip(missing, binaries_of(missing, self.target), strict=True):
            # Not in turn with other loads: this may wait for the card, and that for a rank with a kernel to load.
            self._functions.setdefault(kernel, Function(binary, 32 * kernel.warps, self.selection))
        for kernel in kernels:
            if type(kernel) is PtxKernel and kernel not in self._functions:
                self._functions.setdefault(kernel, Function(*kernel, self.selection))
        return [
            self._functions[kernel].header(launch.size, len(launch.arguments))
            if type(kernel) in (GpuKernel, PtxKernel)
            else LaunchHeader(0, launch.size, HEADER_WORDS + len(launch.arguments))
            for kernel, launch in zip(kernels, launches, strict=True)
        ]

    def starter(self, launches: Sequence[Launch], headers: Sequence[LaunchHeader]) -> Starter:
        if not all(header.function for header in headers):
            return one_by_one(self, launches, headers)
        enqueue = self.selection.enqueue
        return lambda records, queue: enqueue(launch_kernels, headers, records, queue.handle)

    def error_of(self, status: int) -> Exception:
        return translated(driver.CUDADriverError(status))

    def build_graph(self, nodes: Sequence[GraphNode]) -> Command:
        return CudaGraph(nodes, self.selection)

    def can_access(self, peer: "CudaDevice") -> bool:
        return bool(_ask((self, peer), runtime.deviceCanAccessPeer, self.ordinal, peer.ordinal))

    def enable_access(self, peer: "CudaDevice") -> None:
        """Never undone in CUDA, since another library may rely on it too."""
        try:
            self.selection.call(runtime.deviceEnablePeerAccess, peer.ordinal)
        except AclError as error:
            if getattr(error.__cause__, "status", None) != PEER_ACCESS_ALREADY_ENABLED:
                raise


def _ask(devices: Sequence[CudaDevice], query: Callable[..., Any], *arguments: int) -> Any:
    """A query could start a context on the thread's device, so it is made on one that has its own already."""
    started = next((device.selection for device in devices if device.selection.is_started), None)
    return started.call(query, *arguments) if started else query(*arguments)


class PinnedAllocator:
    granule = _GRANULE

    def __init__(self, selection: PrimaryContext) -> None:
        self._selection = selection
        self._starts: dict[int, int] = {}  # CUDA's address of each allocation, which need not begin a page

    def allocate(self, size: int) -> int:
        flags = runtime.hostAllocPortable | runtime.hostAllocMapped
        start = int(self._selection.call(runtime.hostAlloc, size + PAGESIZE, flags))
        self._starts[address := round_up(start, PAGESIZE)] = start
        return address

    def release(self, address: int) -> None:
        self._selection.call(runtime.freeHost, self._starts.pop(address))

    def register(self, address: int, size: int) -> None:
        self._selection.call(runtime.hostRegister, address, size, _REGISTER_PORTABLE_AND_MAPPED)

    def unregister(self, address: int) -> None:
        self._selection.call(runtime.hostUnregister, address)


class CudaBackend:
    name = "cuda"
    minds_alignment = True
    takes_groups = True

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
        self._libraries = CudaLibraries([device.selection for device in self.devices])

    def lower(self, step: Step, misaligned: Set[Buffer]) -> list[Launch]:
        return lower(step, misaligned, self._libraries)

    def fuse(self, launches: Sequence[Launch]) -> Sequence[Launch]:
        return fuse(launches)

    def owner_of(self, address: int) -> CudaDevice | None:
        attributes = _ask(self.devices, _pointer_attributes, address)
        if attributes is None:
            return None
        is_on_device = attributes.type in (runtime.memoryTypeDevice, runtime.memoryTypeManaged)
        return self.devices[attributes.device] if is_on_device else None

    def holds_foreign(self, low: int, high: int) -> bool:
        return self.owner_of(low) is self.owner_of(high - 1)


def _pointer_attributes(address: int) -> Any:
    try:
        return runtime.pointerGetAttributes(address)
    except (*CUDA_ERRORS, OverflowError):
        return None


def _advice(status: int, driver_version: int) -> str:
    if status == INITIALIZATION_ERROR:
        return "If this process was forked from one that had used CUDA, use the spawn method"
    if status != _INSUFFICIENT_DRIVER:
        return "Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return (
        f"The driver supports CUDA {driver_version // 1000}.{driver_version % 1000 // 10}, which is too old for "
        "this CuPy: update it, or install the extra cuda12 in place of cuda13"
    )
