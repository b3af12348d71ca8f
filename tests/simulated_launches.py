"""The driver's functions that the C library calls, as the GPU simulator would have them. See simulated_contexts.py."""

from ctypes import CFUNCTYPE, POINTER, c_int, c_uint, c_uint64

import cupy

driver = cupy.cuda.driver


@CFUNCTYPE(c_int, c_uint64, *[c_uint] * 7, *[c_uint64] * 3)
def cuLaunchKernel(*arguments):
    try:
        driver.launchKernel(*arguments)
    except driver.CUDADriverError as error:
        return error.status
    return 0


@CFUNCTYPE(c_int, POINTER(c_uint64))
def cuCtxGetCurrent(context):
    context[0] = driver.ctxGetCurrent()
    return 0


@CFUNCTYPE(c_int, c_uint64)
def cuCtxSetCurrent(context):
    driver.ctxSetCurrent(context)
    return 0
