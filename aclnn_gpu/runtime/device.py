"""The devices of this process, started on first use."""

import atexit

from ..backends import compilation, count_before_starting, interface, start_backend
from ..core import threads
from ..core.division import round_up
from ..core.settings import MOST_DEVICES, settings
from ..core.status import AclError, Status
from .allocations import Allocation
from .backlog import dismiss_workers
from .leases import Lease
from .pool import Pool
from .scheduler import wait_for_runnable_work
from .status_words import HostWords
from .usage import UsageMeter

MOST_STREAMS = 1984  # as on Atlas A2 and A3
_LEAST_SHARE = 1 << 30
_MOST_PINNED_BYTES = 2**40
_MOST_PINNED_CACHED = 2**30


def capacity_of(native: interface.NativeDevice) -> int:
    """In bytes. The CPU's devices share half of the machine's memory, as servers such as vLLM fill what they find."""
    devices = max(settings().cpu_devices or 1, settings().local_ranks, len(settings().visible_devices or ()))
    share = max(native.total_memory // (2 * devices), _LEAST_SHARE) if native.ordinal is None else native.total_memory
    return min(settings().memory_limit or share, native.total_memory)


class Device:
    def __init__(self, index: int, physical_id: int, native: interface.NativeDevice) -> None:
        """`physical_id` is its number before ASCEND_RT_VISIBLE_DEVICES is applied."""
        self.index, self.physical_id, self.native = index, physical_id, native
        self.is_gpu = is_gpu = native.ordinal is not None
        self.usage = UsageMeter(physical_id, limit := capacity_of(native))
        self.memory = Pool(index, native, is_gpu, is_pinned=False, limit=limit, most_cached=limit // 4)
        self.memory.on_count = self.usage.count_bytes
        self.pinned_memory = Pool(
            index, native.pinned, is_gpu, is_pinned=True, limit=_MOST_PINNED_BYTES, most_cached=_MOST_PINNED_CACHED
        )
        self.host_words = HostWords(native.pinned)
        self.peers: set[Device] = set()
        # CUDA may wait for this device's kernels while this is held, and a collective's kernel for another device's
        # thread. So no lock that is held around CUDA's allocators may be shared between devices.
        self.lock = threads.new_lock()  # guards the default context and its count, and virtual memory
        self._unused_stream_ids = list(reversed(range(index * MOST_STREAMS, (index + 1) * MOST_STREAMS)))
        self._transfer_queue: interface.Queue | None = None

    @property
    def transfer_queue(self) -> interface.Queue:
        """The queue for synchronous copies and fills, which wait for no stream."""
        self._transfer_queue = self._transfer_queue or self.native.create_queue()
        return self._transfer_queue

    def allocate(self, size: int, slack: int = 32, lease: Lease | None = None) -> Allocation:
        """Allocates with the padding of Atlas A2 and A3, because real programs stray into the padding."""
        return self.memory.allocate(size, round_up(size, 32) + slack, lease)

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes. What the pool holds but the program does not is free."""
        pool = self.memory
        return min(self.native.free_memory() + pool.releasable_bytes, pool.limit - pool.live_bytes), pool.limit

    def release_cached(self) -> None:
        self.memory.release_cached()
        self.pinned_memory.release_cached()

    def empty_cache(self) -> None:
        if self.memory.has_held_blocks or self.pinned_memory.has_held_blocks:
            wait_for_runnable_work()
        self.release_cached()

    def trim(self) -> None:
        self.memory.trim()
        self.pinned_memory.trim()

    def take_stream_id(self) -> int:
        try:
            stream_id = self._unused_stream_ids.pop()
        except IndexError:
            raise AclError(
                Status.ACL_ERROR_RT_NO_STREAM_RESOURCE,
                f"device {self.index} already has {MOST_STREAMS} streams, default ones included; destroy some",
            ) from None
        self.usage.count_streams(1)
        return stream_id

    def return_stream_id(self, stream_id: int) -> None:
        self._unused_stream_ids.append(stream_id)
        self.usage.count_streams(-1)


def _visible(count: int) -> list[int]:
    """The physical ids of the devices that the program sees, if the back end has `count` of them.

    A launcher gets the ids that it asks for, unless the user has fixed the count. Further ids share the devices.
    """
    every = range(max(count, settings().local_ranks))
    if (listed := settings().visible_devices) is None:
        return list(every)
    return [k for k in listed if k in every or not settings().cpu_devices]


class System:
    def __init__(self) -> None:
        self.backend, self.reason = start_backend()
        visible = _visible(len(self.backend.devices))
        self.devices = [Device(index, k, self.native(k)) for index, k in enumerate(visible)]

    def native(self, physical_id: int) -> interface.NativeDevice:
        return self.backend.devices[physical_id % len(self.backend.devices)]

    def device(self, index: int, name: str = "deviceId") -> Device:
        if not 0 <= index < len(self.devices):
            rule = f"it must be from 0 to {len(self.devices) - 1}" if self.devices else "no device is visible"
            raise AclError(Status.ACL_ERROR_RT_INVALID_DEVICEID, f"{name} is {index}; {rule}{self._remedy(index)}")
        return self.devices[index]

    def _remedy(self, index: int) -> str:
        if not 0 <= index < MOST_DEVICES:
            return ""
        if settings().visible_devices is not None:
            bound = ", all below ACLNN_GPU_CPU_DEVICES" if settings().cpu_devices else ""
            return f". For more, list {index + 1} ascending ids in ASCEND_RT_VISIBLE_DEVICES{bound}"
        variable = "ACLNN_GPU_CPU_DEVICES" if self.backend.name == "cpu" else "LOCAL_WORLD_SIZE"
        return f". For more, set {variable}={index + 1}"


_system: System | None = None
_starting = threads.new_lock()


def system() -> System:
    global _system
    if _system is None:
        with _starting:
            _system = _system or System()
    return _system


def count_devices() -> int:
    """Without starting CUDA, if that can be done, since programs ask this before they fork."""
    count = None if _system else count_before_starting()
    return len(_visible(count) if count else system().devices)


def started_devices() -> list[Device]:
    return _system.devices if _system else []


def device_of(allocation: Allocation) -> Device:
    return system().devices[allocation.device_index]


@atexit.register
def wind_down() -> None:
    """Leaves no thread of ours at work. The runtime stays usable, for handlers and destructors that come later."""
    if not threads.is_exiting():
        threads.begin_exit()
        dismiss_workers()
        compilation.wait_until_idle()
