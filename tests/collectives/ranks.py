"""Ranks, driven through `aclnn_gpu.acl` alone."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import H2D, Program, ok
from reference import BF16

from aclnn_gpu import acl
from aclnn_gpu.core.hccl import HcclCommConfig, HcclSendRecvItem

SUM, PROD, MAX, MIN = range(4)
FP32, INT32 = acl.HCCL_DATA_TYPE_FP32, acl.HCCL_DATA_TYPE_INT32
TYPES = {
    np.dtype(dtype): getattr(acl, f"HCCL_DATA_TYPE_{name}")
    for dtype, name in [
        *[("i1", "INT8"), ("i2", "INT16"), ("i4", "INT32"), ("i8", "INT64"), ("u1", "UINT8"), ("u8", "UINT64")],
        *[("f2", "FP16"), (BF16, "BFP16"), ("f4", "FP32"), ("f8", "FP64")],
    ]
}
TASK_FAILED = acl.ACL_ERROR_RT_AICPU_EXCEPTION


def config(**fields):
    made = HcclCommConfig(**{"hcclExecTimeOut": -1} | fields)
    ctypes.memmove(ctypes.byref(made), struct.pack("QI", ctypes.sizeof(made), acl.HCCL_COMM_CONFIG_MAGIC_WORD), 12)
    return made


def items(*rows):
    return (HcclSendRecvItem * len(rows))(*rows), len(rows)


def u64(values):
    return np.array(values, np.uint64)


class Rank(Program):
    def __init__(self, rank, size, device=None):
        super().__init__(rank % ok(acl.aclrtGetDeviceCount()) if device is None else device)
        self.rank, self.size, self.comm = rank, size, None

    def join(self, root, **fields):
        return self.adopt(ok(acl.HcclCommInitRootInfoConfig(self.size, root, self.rank, config(**fields))))

    def adopt(self, comm):
        self.comm = comm
        self.callback(acl.HcclCommDestroy, comm)
        return self

    def up(self, values, dtype=np.float32):
        values = np.asarray(values, dtype)
        address = self.allocate(values.nbytes or 1)
        if values.size:
            ok(acl.aclrtMemcpy(address, values.nbytes, values, values.nbytes, H2D))
        return address

    def down(self, address, count, dtype=np.float32):
        self.wait()
        return self.download(address, count, dtype).tolist() if count else []

    def call(self, name, *arguments, stream=None):
        return getattr(acl, f"Hccl{name}")(*arguments, self.comm, stream or self.stream)

    def do(self, name, *arguments, stream=None):
        ok(self.call(name, *arguments, stream=stream))

    def add_up(self, count=4):
        """Queues an AllReduce of ones."""
        data = self.up(np.ones(count))
        self.do("AllReduce", data, data, count, FP32, SUM)
        return data

    def failure(self):
        """The communicator's status, and the stream's message."""
        assert acl.aclrtSynchronizeStream(self.stream) == TASK_FAILED
        message = acl.aclGetRecentErrMsg()
        return ok(acl.HcclGetCommAsyncError(self.comm)), message


def on_threads(size, function):
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(function, range(size)))


def on_ranks(size, scenario, device=None, **fields):
    """With a thread for each. Returns their results."""
    root = ok(acl.HcclGetRootInfo())

    def run(number):
        with Rank(number, size, device) as rank:
            return scenario(rank.join(root, **{"hcclExecTimeOut": 60} | fields))

    return on_threads(size, run)
