"""CUDA's functions for memory between processes, which the GPU simulator lacks. They serve allocations from 1 MiB."""

import mmap
import struct

import cupy
from simgpu.device.machine import machine
from simgpu.device.memory import Kind, host_bytes

_HANDLE = struct.Struct("=4sQ52x")
_handles = {}  # by allocation
_opened = {}  # each an allocation and a count, by handle


def ipcGetMemHandle(address):
    from aclnn_gpu.backends.cpu.virtual import share_in_place  # late, as this module loads before any program

    allocation = machine.memory.owned(address, "malloc")
    assert allocation.size >= 1 << 20, "smaller ones share their pages with the heap"
    if allocation not in _handles:
        whole_pages = allocation.size + -allocation.size % mmap.PAGESIZE
        _handles[allocation] = _HANDLE.pack(share_in_place(allocation.data.ctypes.data, whole_pages), allocation.size)
    return _handles[allocation]


def ipcOpenMemHandle(handle):
    from aclnn_gpu.backends.cpu.virtual import open_pages

    pages, size = _HANDLE.unpack(handle)
    if handle not in _opened:
        data = host_bytes(open_pages(pages), size)
        _opened[handle] = [machine.memory.add(data, Kind.DEVICE, machine.thread.device, "ipc", 0), 0]
    _opened[handle][1] += 1
    return _opened[handle][0].base


def ipcCloseMemHandle(address):
    allocation = machine.memory.owned(address, "ipc")
    handle = next(handle for handle, (each, _) in _opened.items() if each is allocation)
    _opened[handle][1] -= 1
    if not _opened[handle][1]:
        machine.memory.remove(_opened.pop(handle)[0])


for function in (ipcGetMemHandle, ipcOpenMemHandle, ipcCloseMemHandle):
    setattr(cupy.cuda.runtime, function.__name__, function)
