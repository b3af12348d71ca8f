"""The most arithmetic that the processor can do."""

import ctypes
import functools
import time

from aclnn_gpu.backends.cpu.compiler import CpuKernel, address_of, host
from aclnn_gpu.core.dtypes import F32
from aclnn_gpu.formula import multiply_add
from aclnn_gpu.kernels.cpu.code import Code
from aclnn_gpu.kernels.cpu.memory import Lanes

_CHAINS = 12  # enough to hide the latency of two units
_TURNS = 1_000_000


def _multiply_adds(code: Code) -> None:
    data, lanes = code.pointer(F32), code.lanes_for(F32.itemsize)
    places = [Lanes(code.begin.like(k * lanes), lanes) for k in range(_CHAINS)]
    factor, totals = data[places[0]], [code.variable(data[place]) for place in places]
    for _ in code.units():
        for total in totals:
            total.value = multiply_add(factor, factor, total.value)
    for place, total in zip(places, totals, strict=True):
        data[place] = total.value


@functools.cache
def flops_of_a_core() -> float:
    """Operations on f32 in a second, of which a multiply-add is two."""
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address_of(CpuKernel(_multiply_adds)))
    data = (ctypes.c_float * (_CHAINS * host().processor.register_bytes // F32.itemsize))()
    arguments = ctypes.c_void_p(ctypes.addressof(data))

    def seconds() -> float:
        start = time.thread_time()
        run(0, _TURNS, ctypes.addressof(arguments))
        return time.thread_time() - start

    return 2 * len(data) * _TURNS / min(seconds() for _ in range(20))
