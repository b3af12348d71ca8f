"""Adds CUDA's contexts to the GPU simulator, which knows only devices. Name it in SIMGPU_EXTENSIONS.

The rules are those of NVIDIA's documents for CUDA 12 and 13. `setDevice`, and any runtime call that uses a device,
starts that device's context and binds it to the thread. The driver's calls need one to be bound already.
"""

import ctypes
import threading
from types import SimpleNamespace

import cupy
import simulated_launches
import simulated_mappings
from simgpu.device.machine import machine

driver = cupy.cuda.driver

_FIRST_CONTEXT = 0x5000
_INVALID_CONTEXT = 201

started = set()  # the devices that have a context


class _Thread(threading.local):
    def __init__(self):
        self.depth, self.streams = 0, {}
        self.context, self.selected = 0, 0

    @property
    def device(self):
        return self.context - _FIRST_CONTEXT if self.context else self.selected

    @device.setter
    def device(self, ordinal):
        started.add(ordinal)
        self.context, self.selected = _FIRST_CONTEXT + ordinal, ordinal


def _check(sticky=True, check=machine.check):
    if sticky and not machine.thread.context:
        machine.thread.device = machine.thread.selected
    check(sticky)


def _needing_a_context(function):
    def call(*arguments):
        if not machine.thread.context:
            raise driver.CUDADriverError(_INVALID_CONTEXT)
        return function(*arguments)

    return call


def _set_current(context):
    assert not context or context - _FIRST_CONTEXT in started
    machine.thread.context = context


machine.thread, machine.check = _Thread(), _check
driver.ctxGetCurrent, driver.ctxSetCurrent = lambda: machine.thread.context, _set_current
for name in ("moduleLoadData", "moduleGetFunction", "launchKernel"):
    setattr(driver, name, _needing_a_context(getattr(driver, name)))

_library = SimpleNamespace(**vars(simulated_launches) | vars(simulated_mappings))
ctypes.cdll.LoadLibrary = lambda name: _library if name == "libcuda.so.1" else ctypes.CDLL(name)
