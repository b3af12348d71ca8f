"""Stands in for `cupy.cuda.nccl` on the GPU simulator, between threads. Its calls block, as NCCL's first ones do."""

import collections
import os
import queue
import threading

import cupy
import numpy as np
from reference import BF16

runtime = cupy.cuda.runtime

available = True
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_INT64, NCCL_FLOAT16, NCCL_FLOAT32, NCCL_BFLOAT16 = 0, 1, 2, 4, 6, 7, 9
NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN = range(4)

_DTYPES = {0: "i1", 1: "u1", 2: "i4", 4: "i8", 6: "f2", 7: "f4", 9: BF16}
_FOLDS = (np.add, np.multiply, np.maximum, np.minimum)
_mail = collections.defaultdict(queue.SimpleQueue)

calls = collections.Counter()
is_reachable = threading.Event()
is_reachable.set()


def get_unique_id():
    calls["ids"] += 1
    return os.urandom(128)


def groupStart():
    """A send never waits here, and ours all come before the receives."""


groupEnd = groupStart


def _copy(target, source, size, stream):
    runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream)
    runtime.streamSynchronize(stream)


def _read(address, count, datatype, stream):
    values = np.empty(count, _DTYPES[datatype])
    _copy(values.ctypes.data, address, values.nbytes, stream)
    return values


def _write(address, values, stream):
    _copy(address, values.ctypes.data, values.nbytes, stream)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        is_reachable.wait()
        self._size, self._id, self._rank, self._is_aborted = ndev, commId, rank, False

    def _post(self, values, peer):
        calls["posts"] += 1
        _mail[self._id, self._rank, peer].put(values)

    def _take(self, peer):
        while not self._is_aborted:
            try:
                return _mail[self._id, peer, self._rank].get(timeout=0.05)
            except queue.Empty:
                continue
        raise RuntimeError("aborted")

    def _everyones(self, *buffer):
        values = _read(*buffer)
        for peer in range(self._size):
            self._post(values, peer)
        return np.array([self._take(peer) for peer in range(self._size)])

    def _folded(self, op, *buffer):
        values = self._everyones(*buffer)
        return _FOLDS[op].reduce(values, dtype=values.dtype)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        _write(recvbuf, self._folded(op, sendbuf, count, datatype, stream), stream)

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        values = self._folded(op, sendbuf, count, datatype, stream)
        if root == self._rank:
            _write(recvbuf, values, stream)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        values = self._folded(op, sendbuf, self._size * recvcount, datatype, stream)
        _write(recvbuf, values.reshape(self._size, -1)[self._rank], stream)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        _write(recvbuff, self._everyones(sendbuff, count, datatype, stream)[root], stream)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        _write(recvbuf, self._everyones(sendbuf, count, datatype, stream), stream)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._post(_read(sendbuf, count, datatype, stream), peer)

    def recv(self, recvbuf, count, datatype, peer, stream):
        values = self._take(peer)
        assert len(values) == count
        _write(recvbuf, values, stream)

    def check_async_error(self):
        pass

    def destroy(self):
        calls["destroys"] += 1

    def abort(self):
        calls["aborts"] += not self._is_aborted
        self._is_aborted = True
