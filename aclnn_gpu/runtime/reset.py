"""What a device's last reset takes from the program. As on a card, its memory ends with the device's last context."""

import contextlib

from ..core import handles
from ..core.status import AclError
from . import context, virtual
from .device import Device
from .graph import AclGraph


def reset_device(device: Device, is_forced: bool) -> None:
    if not (ended := context.release_default(device, is_forced)):
        return
    with device.lock:
        if device.streams:  # of another context, which keeps the device open
            return
        device.peers.clear()
        virtual.unmap_all(device)
        _let_go_of_handles(device)
        device.memory.reclaim()
        if not ended.failure:
            with contextlib.suppress(AclError):  # as when CUDA has ended before a static destructor
                virtual.sweep(device)
                device.release_cached()


def _let_go_of_handles(device: Device) -> None:
    for handle, thing in handles.live.copy().items():
        if isinstance(thing, AclGraph) and thing.context.device is device:
            thing.destroy()
        elif isinstance(thing, virtual.PhysicalMemory) and thing.device is device:
            handles.withdraw(handle)
