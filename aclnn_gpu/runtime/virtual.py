"""Reserved addresses, physical memory, and the mappings between them.

A mapping is in the table of ranges as any allocation is, and work holds those that it touches. The back end undoes a
mapping only once nothing holds it, and the mapping holds its memory and its addresses. A graph alone does not keep
memory that is unmapped and freed.
"""

import functools
import weakref
from collections import defaultdict, deque
from collections.abc import Callable

from ..core import partitions
from ..core.division import round_up
from ..core.finalisers import on_release
from ..core.status import AclError, Status
from .allocations import Adopted
from .device import Device
from .observers import observers
from .scheduler import retire_finished_work, wait_for_runnable_work
from .shared_records import SharedRecord

GRANULE = 2 << 20

_reservations: dict[int, "Reservation"] = {}  # by address
gaps: "weakref.WeakSet[_Backing]" = weakref.WeakSet()  # ranges that graphs use, with no memory behind them
# Each function gives something back to the back end.
_unheld: defaultdict[Device, deque[Callable[[], None]]] = defaultdict(deque)


def _invalid(message: str) -> AclError:
    return AclError(Status.ACL_ERROR_RT_PARAM_INVALID, message)


def sweep(device: Device) -> None:
    with device.lock:
        while _unheld[device]:
            _unheld[device].popleft()()


def once_unheld(device: Device, give_back: Callable[[], None]) -> object:
    """A token. Once it is released, the next `sweep` calls the function."""
    return on_release(_unheld[device].append, give_back)


class PhysicalMemory:
    def __init__(self, device: Device, size: int, export_handle: bytes = b"") -> None:
        """With the back end's `export_handle`, it is another process's memory."""
        sweep(device)
        self.device, self.size = device, round_up(size, GRANULE)
        self.was_mapped = self._is_freed = False
        self.is_imported = bool(export_handle)
        self.record: SharedRecord | None = None  # if it is exported
        self.backings: weakref.WeakSet[_Backing] = weakref.WeakSet()
        space = device.native.address_space
        if export_handle:
            self.native, destroy = space.open(export_handle, self.size), space.destroy
        else:
            self.native, destroy = device.memory.charge(self.size, space.create), functools.partial(_destroy, device)
        self._token = once_unheld(device, functools.partial(destroy, self.native, self.size))

    def free(self) -> Device:
        """Returns the device, to be swept once the caller has let go of this."""
        self._is_freed = True
        if self.record:
            self.record.withdraw()
        self.take_from_graphs()
        return self.device

    def take_from_graphs(self) -> None:
        """vLLM sleeps by freeing what its graphs use, and maps new memory there before it replays them."""
        if not (self._is_freed and self.backings) or any(backing.is_mapped for backing in self.backings):
            return
        if retire_finished_work():
            with self.device.lock:
                for backing in list(self.backings):
                    backing.detach()
                    gaps.add(backing)
                self._token = None


def _destroy(device: Device, native: int, size: int) -> None:
    device.memory.refund(size)
    device.native.address_space.destroy(native, size)


class Reservation(Adopted):
    """The checker takes it for one allocation, since a tensor may span its mappings."""

    def __init__(self, device: Device, size: int) -> None:
        sweep(device)
        space, size = device.native.address_space, round_up(size, GRANULE)
        super().__init__(device.index, space.reserve(size), size)
        self.device = device
        self._token = once_unheld(device, functools.partial(space.unreserve, self.base, size))
        self._mappings: dict[int, Mapping] = {}  # by the address of each granule
        self._backings: dict[int, _Backing] = {}  # by granule, with those that are unmapped but still held
        _reservations[self.base] = self
        for observer in observers:
            observer.allocated(self)

    def __str__(self) -> str:
        return f"the reservation of {self.size} bytes at {self.base:#x}"

    def end_of_mapped(self, low: int, high: int) -> int:
        """Where the first gap in a range begins, or else its end."""
        granules = range(low - (low - self.base) % GRANULE, high, GRANULE)
        return next((max(granule, low) for granule in granules if granule not in self._mappings), high)

    def holding(self, name: str, low: int, high: int, status: int) -> tuple["Mapping", ...]:
        """The mappings that cover a range."""
        found: list[Mapping] = []
        address = low
        while address < high or not found:
            if not (mapping := self._mappings.get(address - (address - self.base) % GRANULE)):
                raise AclError(
                    status,
                    f"{name} covers bytes {low - self.base} to {high - self.base} of {self}, "
                    f"where byte {address - self.base} is not mapped; all of it must be",
                )
            found.append(mapping)
            address = mapping.end
        return tuple(found)

    def map(self, address: int, physical: PhysicalMemory) -> None:
        granules = range(address, address + physical.size, GRANULE)
        if (address - self.base) % GRANULE or granules.stop > self.end:
            raise _invalid(
                f"virPtr is at byte {address - self.base} of {self}; "
                f"that must be a multiple of {GRANULE}, with room for {physical.size} bytes"
            )
        if physical.was_mapped and not physical.device.is_gpu:
            wait_for_runnable_work()  # as the host may have to copy the pages
        with self.device.lock:
            sweep(self.device)
            if taken := next(filter(None, map(self._mappings.get, granules)), None):
                raise _invalid(f"virPtr is {address:#x}, and the range meets {taken}; it must be unmapped")
            if any(other.physical.device is not physical.device for other in self._mappings.values()):
                raise _invalid(f"handle is memory of device {physical.device.index}; {self} must map only one device's")
            held = {self._backings[granule] for granule in granules if granule in self._backings}
            if any(backing.granules != granules for backing in held):
                raise _invalid(
                    f"virPtr is {address:#x}, where a graph or waiting work still uses an earlier mapping; "
                    "until that ends, a new one must have the same address and size"
                )
            backing = held.pop() if held else _Backing(self, granules)
            backing.attach(physical)
            mapping = Mapping(backing, physical)
            self._backings |= dict.fromkeys(granules, backing)
            self._mappings |= dict.fromkeys(granules, mapping)
            mapping.block.slab.enter()
        mapping.announce()
        if physical.was_mapped or physical.is_imported or physical.record:  # it may be written at another address
            for observer in observers:
                observer.shared(self)
        physical.was_mapped = True

    def unmap(self, address: int) -> None:
        with self.device.lock:
            mapping = self._mappings.get(address)
            if not mapping or mapping.base != address:
                raise _invalid(f"virPtr is {address:#x}; it must be where a mapping starts")
            mapping.leave()
            for granule in range(address, mapping.end, GRANULE):
                del self._mappings[granule]
        mapping.announce_free()
        physical, is_held, mapping.backing.is_mapped = mapping.physical, weakref.ref(mapping), False
        del mapping
        if is_held():
            wait_for_runnable_work()
            physical.take_from_graphs()
        device = physical.device
        del physical
        sweep(self.device)
        sweep(device)

    def unmap_all(self, device: Device) -> None:
        for address in {each.base for each in list(self._mappings.values()) if each.physical.device is device}:
            self.unmap(address)

    def forget(self, granules: range) -> None:
        for granule in granules:
            self._backings.pop(granule, None)

    def release(self) -> None:
        with self.device.lock:
            if mapping := next(iter(self._mappings.values()), None):
                raise _invalid(f"virPtr is {self.base:#x}, which still has {mapping}; unmap that first")
            _reservations.pop(self.base, None)
            self.block.allocation = None
        for observer in observers:
            observer.freeing(self, is_by_program=True)


class _Backing:
    """The back end's mapping of a range. As on a card, a graph that uses the range sees what is mapped there next."""

    def __init__(self, reservation: Reservation, granules: range) -> None:
        self.reservation, self.granules = reservation, granules
        self.users, self.is_mapped = 0, False
        self._physical: PhysicalMemory | None = None

    def attach(self, physical: PhysicalMemory) -> None:
        self.detach()
        partitions.has_double_mappings |= bool(physical.backings)
        physical.device.native.address_space.map(self.granules.start, physical.size, physical.native)
        self._physical, self.is_mapped = physical, True
        physical.backings.add(self)

    def detach(self) -> None:
        gaps.discard(self)
        if physical := self._physical:
            physical.device.native.address_space.unmap(self.granules.start, physical.size)
            self._physical = None
            physical.backings.discard(self)

    def lose_user(self) -> None:
        self.users -= 1
        if not self.users:
            self.reservation.forget(self.granules)
            self.detach()


class Mapping(Adopted):
    def __init__(self, backing: _Backing, physical: PhysicalMemory) -> None:
        super().__init__(physical.device.index, backing.granules.start, physical.size)
        self.physical, self.backing, self.reservation_base = physical, backing, backing.reservation.base
        backing.users += 1
        self._token = once_unheld(backing.reservation.device, backing.lose_user)

    def __str__(self) -> str:
        return f"the mapping of {self.size} bytes at {self.base:#x}"


def unmap_all(device: Device) -> None:
    for reservation in tuple(_reservations.values()):
        reservation.unmap_all(device)


def reservation_at(address: int) -> Reservation | None:
    return next((each for each in tuple(_reservations.values()) if each.base <= address < each.end), None)
