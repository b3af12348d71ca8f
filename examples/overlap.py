"""Streams a large array through the device in chunks, copying one chunk while another is computed."""

import ctypes

import numpy as np

from aclnn_gpu import acl

CHUNKS, LENGTH = 8, 1 << 20
SIZE = 4 * LENGTH


def check(result):
    *outputs, status = result if isinstance(result, tuple) else (result,)
    if status:
        raise RuntimeError(acl.aclGetRecentErrMsg())
    return outputs[0] if len(outputs) == 1 else outputs


check(acl.aclrtSetDevice(0))
copying, computing = check(acl.aclrtCreateStream()), check(acl.aclrtCreateStream())

# Only pinned host memory is copied asynchronously.
pinned = check(acl.aclrtMallocHost(CHUNKS * SIZE))
data = np.ctypeslib.as_array((ctypes.c_float * (CHUNKS * LENGTH)).from_address(pinned)).reshape(CHUNKS, LENGTH)
data[:] = np.random.default_rng(0).normal(0, 100, data.shape)
expected = data - np.trunc(data)

# Two buffers take turns. Each has an event for each direction in which it changes hands.
buffers = [check(acl.aclrtMalloc(SIZE, acl.ACL_MEM_MALLOC_HUGE_FIRST)) for _ in range(2)]
tensors = [acl.aclCreateTensor([LENGTH], acl.ACL_FLOAT, None, 0, acl.ACL_FORMAT_ND, None, b) for b in buffers]
uploaded, computed = ([check(acl.aclrtCreateEvent()) for _ in range(2)] for _ in range(2))

for chunk in range(CHUNKS + 1):
    turn, last = chunk % 2, 1 - chunk % 2
    if chunk < CHUNKS:
        check(acl.aclrtMemcpyAsync(buffers[turn], SIZE, data[chunk], SIZE, acl.ACL_MEMCPY_HOST_TO_DEVICE, copying))
        check(acl.aclrtRecordEvent(uploaded[turn], copying))
        check(acl.aclrtStreamWaitEvent(computing, uploaded[turn]))
        size, executor = check(acl.aclnnInplaceFracGetWorkspaceSize(tensors[turn]))
        check(acl.aclnnInplaceFrac(None, size, executor, computing))
        check(acl.aclrtRecordEvent(computed[turn], computing))
    if chunk > 0:
        check(acl.aclrtStreamWaitEvent(copying, computed[last]))
        check(acl.aclrtMemcpyAsync(data[chunk - 1], SIZE, buffers[last], SIZE, acl.ACL_MEMCPY_DEVICE_TO_HOST, copying))

check(acl.aclrtSynchronizeStream(copying))
assert np.array_equal(data, expected)
print(f"{CHUNKS} chunks, all correct")

for event in uploaded + computed:
    check(acl.aclrtDestroyEvent(event))
for tensor, buffer in zip(tensors, buffers, strict=True):
    check(acl.aclDestroyTensor(tensor))
    check(acl.aclrtFree(buffer))
check(acl.aclrtFreeHost(pinned))
check(acl.aclrtDestroyStream(copying))
check(acl.aclrtDestroyStream(computing))
check(acl.aclrtResetDevice(0))
