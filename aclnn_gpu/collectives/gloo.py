"""Gloo, which works on host memory: a CPU device's own, or pinned copies of a GPU's."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from json import dumps, loads
from typing import Any, NamedTuple

from ..backends.interface import NativeDevice, Queue
from ..core.division import round_up
from ..core.hccl import HcclDataType, HcclReduceOp
from ..core.threads import new_lock
from . import sockets
from .engine import DeviceBuffer, Message, copy, finish, short
from .meetings import Meeting
from .pytorch import torch
from .sockets import Address

_DTYPES = {"INT8": "int8", "INT16": "int16", "INT32": "int32", "INT64": "int64"}
_DTYPES |= {"FP16": "float16", "BFP16": "bfloat16", "FP32": "float32"}
_ALIGNMENT = 64
_PARCEL_TAG, _UNUSED_TAG = 2**31 - 2, 2**31 - 1
_WRITABLE = 0x200
_view_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)

_listening = new_lock()


class Parcel(NamedTuple):
    """A few bytes on their way. Those between two ranks keep their order."""

    data: bytearray
    work: Any
    limit: timedelta

    def wait(self) -> bytearray:
        self.work.wait(self.limit)
        return self.data


class GlooEngine:
    def __init__(self, meeting: Meeting, rank: int, host: str, device: NativeDevice, seconds: float) -> None:
        self._rank, self._size, self._device = rank, meeting.size, device
        self._staging = self._staging_bytes = 0
        self._unfinished: object = None
        self._torch = torch()
        kind = self._torch.distributed.ProcessGroupGloo
        eagerly = {"lazy_init": False} if "lazy_init" in kind.create_device.__doc__ else {}  # PyTorch 2.7 always is
        with _listening:
            transport, listener = sockets.find_listener(lambda: kind.create_device(hostname=host, **eagerly))
        options, self._limit = kind._Options(), timedelta(seconds=seconds)
        options._devices, options._threads = [transport], 1
        can_change_limit = self._torch.__version__ >= "2.11"  # or the one for connecting stays for all collectives
        options._timeout = timedelta(seconds=meeting.seconds if can_change_limit else max(meeting.seconds, seconds))
        self._store = _store_class()(meeting)  # whose Python half PyTorch does not keep alive
        self._store.set(f"listener {rank}", dumps(listener).encode())
        self._group = kind(self._store, rank, self._size, options)
        listeners = {Address(*loads(self._store.get(f"listener {peer}"))) for peer in range(self._size)}
        sockets.withhold_those_at(listeners)

    def limit_waits(self) -> None:
        """Makes the limit for operations the default for waits. Sends and receives must each still be given it."""
        self._group._set_default_timeout(self._limit)

    def all_reduce(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None:
        copy(queue, target.address, source.address, source.size)
        with self._on_host(queue, [target], [target]) as (data,), self._as_numbers(data, target.dtype) as numbers:
            self._group.allreduce([numbers], self._op(op)).wait()

    def reduce(
        self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer | None, op: HcclReduceOp, root: int
    ) -> None:
        if target:
            copy(queue, target.address, source.address, source.size)
        with (
            self._on_host(queue, [target or source], [target] if target else []) as (data,),
            self._as_numbers(data if target else data.clone(), source.dtype) as numbers,  # Gloo writes on every rank
        ):
            self._group.reduce(numbers, root, self._op(op)).wait()

    def reduce_scatter(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> None:
        """Gloo's own also reduces a copy of the whole, and in PyTorch 2.7 it adds whatever the op."""
        with (
            self._on_host(queue, [source], [target]) as tensors,
            self._as_numbers(tensors[-1], target.dtype) as numbers,
        ):
            whole = self._typed(tensors[0], source.dtype).to(numbers.dtype, copy=True)
            self._group.allreduce([whole], self._op(op)).wait()
            numbers.copy_(whole.view(self._size, -1)[self._rank])

    def broadcast(self, queue: Queue, buffer: DeviceBuffer, root: int) -> None:
        with self._on_host(queue, *(([buffer], []) if root == self._rank else ([], [buffer]))) as (data,):
            self._group.broadcast(data, root).wait()

    def all_gather(self, queue: Queue, source: DeviceBuffer, target: DeviceBuffer) -> None:
        with self._on_host(queue, [source], [target]) as tensors:
            self._group._allgather_base(tensors[-1], tensors[0]).wait()

    def exchange(
        self, queue: Queue, sends: Sequence[Message], receives: Sequence[Message], meanwhile: Callable[[], None]
    ) -> None:
        """The tag is the size, since Gloo ends the process when more arrives than was asked for."""
        reads, writes = ([message.buffer for message in messages] for messages in (sends, receives))
        with self._on_host(queue, reads, writes) as tensors:
            data = dict(zip(dict.fromkeys([*reads, *writes]), tensors, strict=True))
            works = [
                post([data[buffer]], peer, buffer.size % _PARCEL_TAG)
                for post, messages in ((self._group.recv, receives), (self._group.send, sends))
                for peer, buffer in messages
            ]
            try:
                meanwhile()
            except Exception:
                self._unfinished = works, reads, writes  # Gloo may go on using them until we abort
                raise
            for work in works:
                work.wait(self._limit)

    def barrier(self, queue: Queue) -> None:
        finish(queue)
        self._group.barrier().wait()

    def post(self, peer: int, data: bytes) -> Parcel:
        return self._parcel(self._group.send, peer, bytearray(data))

    def expect(self, peer: int, size: int) -> Parcel:
        return self._parcel(self._group.recv, peer, bytearray(size))

    def gather_bytes(self, own: bytes) -> list[bytes]:
        """Every rank's `own` bytes, which must all be of one length."""
        everyones = bytearray(self._size * len(own))
        tensors = (self._torch.frombuffer(data, dtype=self._torch.uint8) for data in (everyones, bytearray(own)))
        self._group._allgather_base(*tensors).wait()
        return [bytes(everyones[start : start + len(own)]) for start in range(0, len(everyones), len(own))]

    def abort(self) -> None:
        """Gloo has no call for this, but it closes every connection when a receive runs out of time."""
        group = self._group
        for peer in set(range(self._size)) - {self._rank} if group else ():
            with contextlib.suppress(RuntimeError):
                group.recv([self._torch.empty(1, device="cpu")], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))

    def close(self) -> None:
        self._group = None
        self._unfinished = None
        self._release_staging()

    def _parcel(self, start: Callable[..., Any], peer: int, data: bytearray) -> Parcel:
        work = start([self._torch.frombuffer(data, dtype=self._torch.uint8)], peer, _PARCEL_TAG)
        return Parcel(data, work, self._limit)

    def _op(self, op: HcclReduceOp) -> Any:
        return getattr(self._torch.distributed.ReduceOp, short(op).replace("PROD", "PRODUCT"))

    def _typed(self, data: Any, dtype: HcclDataType) -> Any:
        return data.view(getattr(self._torch, _DTYPES[short(dtype)]))

    @contextlib.contextmanager
    def _as_numbers(self, data: Any, dtype: HcclDataType) -> Iterator[Any]:
        typed = self._typed(data, dtype)
        numbers = typed.int() if typed.dtype is self._torch.int16 else typed  # which Gloo lacks
        yield numbers
        if numbers is not typed:
            typed.copy_(numbers)

    @contextlib.contextmanager
    def _on_host(self, queue: Queue, reads: list[DeviceBuffer], writes: list[DeviceBuffer]) -> Iterator[list[Any]]:
        """A tensor of bytes for each distinct buffer."""
        buffers = list(dict.fromkeys([*reads, *writes]))
        if self._device.ordinal is None:
            yield [self._tensor(buffer.address & ~self._device.address_tag, buffer.size) for buffer in buffers]
            return
        places = dict(zip(buffers, self._stage(buffers), strict=True))
        for buffer in reads:
            copy(queue, places[buffer], buffer.address, buffer.size)
        finish(queue)
        yield [self._tensor(place, buffer.size) for buffer, place in places.items()]
        for buffer in writes:
            copy(queue, buffer.address, places[buffer], buffer.size)
        finish(queue)

    def _tensor(self, address: int, size: int) -> Any:
        return self._torch.frombuffer(_view_at(address, size, _WRITABLE), dtype=self._torch.uint8)

    def _stage(self, buffers: list[DeviceBuffer]) -> list[int]:
        """Pinned room for each buffer.

        It is not from the pool, which may wait for the very stream that waits for us.
        """
        *offsets, size = itertools.accumulate((round_up(buffer.size, _ALIGNMENT) for buffer in buffers), initial=0)
        if size > self._staging_bytes:
            self._release_staging()
            self._staging, self._staging_bytes = self._device.pinned.allocate(size), size
        return [self._staging + offset for offset in offsets]

    def _release_staging(self) -> None:
        staging, self._staging, self._staging_bytes = self._staging, 0, 0
        if staging:
            self._device.pinned.release(staging)


@functools.cache
def _store_class() -> Any:
    class GlooStore(torch().distributed.Store):  # type: ignore[misc]
        """All that Gloo asks of one of PyTorch's stores, in order to connect."""

        def __init__(self, meeting: Meeting) -> None:
            super().__init__()
            self._meeting, self._known = meeting, dict[str, str]()

        def set(self, key: str, value: bytes) -> None:
            self._known = self._meeting.look({key: value.hex()})

        def wait(self, keys: list[str], *_: timedelta) -> None:
            while not self._known.keys() >= {*keys}:
                self._meeting.nap()
                self._known = self._meeting.look()

        def get(self, key: str) -> bytes:
            self.wait([key])
            return bytes.fromhex(self._known[key])

    return GlooStore
