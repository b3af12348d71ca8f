"""The driver's functions for virtual memory, as the GPU simulator would have them. simulated_contexts.py adds them.

A reservation is one allocation of the simulator's, behind which the host's own mappings come and go. So a kernel that
touches an unmapped part kills the process.
"""

import itertools
import os

from simgpu.device.machine import machine
from simgpu.device.memory import Kind, host_bytes, scribble

GRANULE = 2 << 20

_handles = itertools.count(1)
_physical = {}  # the host's handle and the size, by handle
_mapped = {}  # the same pairs, by address
_fresh = set()  # the host's handles of memory that has never been mapped


def _host():
    from aclnn_gpu.backends.cpu.virtual import HostAddressSpace  # late, as this module loads before any program

    return HostAddressSpace(tag=0)


def _behind(address, size):
    return machine.memory.view(address.value, size.value).ctypes.data


def cuDeviceGetAttribute(value, attribute, device):
    assert attribute in (102, 103)
    value._obj.value = 1


def cuMemAddressReserve(base, size, alignment, address, flags):
    assert not size.value % GRANULE
    data = host_bytes(_host().reserve(size.value), size.value)
    base._obj.value = machine.memory.add(data, Kind.DEVICE, machine.thread.device, "reserve", 0).base


def cuMemAddressFree(base, size):
    assert not any(0 <= address - base.value < size.value for address in _mapped)
    _host().unreserve(_behind(base, size), size.value)
    machine.memory.remove(machine.memory.owned(base.value, "reserve"))


def cuMemCreate(handle, size, properties, flags):
    assert not size.value % GRANULE
    assert bytes(properties._obj) == b"".join(
        n.to_bytes(4, "little") for n in (1, 1, 1, machine.thread.device)
    ) + bytes(16)
    handle._obj.value = next(_handles)
    _physical[handle._obj.value] = _host().create(size.value), size.value
    _fresh.add(_physical[handle._obj.value][0])


def cuMemRelease(handle):
    _host().destroy(*_physical.pop(handle.value))


def cuMemMap(address, size, offset, handle, flags):
    pages, whole = _physical[handle.value]
    assert (address.value not in _mapped, size.value, offset.value) == (True, whole, 0)
    _mapped[address.value] = pages, whole


def cuMemSetAccess(address, size, grants, count):
    """Until this, a mapping cannot be touched."""
    assert (1, machine.thread.device, 3) in map(tuple, grants[: count.value])
    _host().map(_behind(address, size), size.value, pages := _mapped[address.value][0])
    if pages in _fresh:
        _fresh.remove(pages)
        scribble(host_bytes(_behind(address, size), size.value))


def cuMemUnmap(address, size):
    assert _mapped.pop(address.value)[1] == size.value
    _host().unmap(_behind(address, size), size.value)


def cuMemExportToShareableHandle(descriptor, handle, kind, flags):
    """The descriptor is that of a file which holds the host's handle."""
    assert kind == 1
    pages, size = _physical[handle.value]
    descriptor._obj.value = os.memfd_create("exported")
    os.write(descriptor._obj.value, size.to_bytes(8) + _host().export(pages, size))


def cuMemImportFromShareableHandle(handle, descriptor, kind):
    assert kind == 1
    exported = os.pread(descriptor.value, 72, 0)
    handle._obj.value, size = next(_handles), int.from_bytes(exported[:8])
    _physical[handle._obj.value] = _host().open(exported[8:], size), size
