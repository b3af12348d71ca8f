"""HCCL's collectives, sends and receives."""

from __future__ import annotations

import ctypes
import itertools

from ..collectives import operations, tasks
from ..collectives.engine import ITEMSIZES, DeviceBuffer, Message
from ..collectives.errors import invalid
from ..collectives.operations import Operation, Terms
from ..core.hccl import HcclDataType, HcclReduceOp, HcclSendRecvItem, HcclSendRecvType
from ..core.status import AclError, HcclResult
from ..runtime.places import locate
from ..runtime.transfers import require_access
from ._boundary import LONGEST_SEQUENCE, OK, Address, Handle, HostAddress, export
from ._lookup import host_bytes, host_numbers, own_stream, resolve_communicator

_INVALID = HcclResult.HCCL_E_PARA
# As on Atlas A2.
_MULTIPLIED = [HcclDataType[f"HCCL_DATA_TYPE_{name}"] for name in ("INT8", "INT32", "INT64", "FP16", "FP32")]
_REDUCED = [*_MULTIPLIED, HcclDataType.HCCL_DATA_TYPE_INT16, HcclDataType.HCCL_DATA_TYPE_BFP16]


def _dtype(code: int, name: str = "dataType") -> HcclDataType:
    if code not in ITEMSIZES:
        raise invalid(f"{name} is {code}; it must be an HcclDataType")
    return HcclDataType(code)


def _arithmetic(code: int, op: int) -> tuple[HcclDataType, HcclReduceOp]:
    if not HcclReduceOp.HCCL_REDUCE_SUM <= op <= HcclReduceOp.HCCL_REDUCE_MIN:
        raise invalid(f"op is {op}; it must be HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX or HCCL_REDUCE_MIN")
    dtype, reduction = _dtype(code), HcclReduceOp(op)
    if dtype not in (allowed := _MULTIPLIED if reduction is HcclReduceOp.HCCL_REDUCE_PROD else _REDUCED):
        choices = ", ".join(item.name for item in allowed)
        raise AclError(HcclResult.HCCL_E_NOT_SUPPORT, f"dataType is {dtype.name}; {reduction.name} takes {choices}")
    return dtype, reduction


class _CollectiveCall:
    """Checks the arguments of one collective, and holds its communicator and its stream."""

    def __init__(self, comm: Handle, stream: Handle) -> None:
        self._communicator, self._stream = resolve_communicator(comm), own_stream(stream)
        self.rank, self.size, self._device = self._communicator.rank, self._communicator.size, self._communicator.device
        if self._stream.context.device is not self._device:
            raise invalid(f"stream is {self._stream}; it must be on device {self._device.index}, as comm is")

    def peer(self, rank: int, name: str, may_be_self: bool = True) -> int:
        if rank >= self.size or (rank == self.rank and not may_be_self):
            raise invalid(f"{name} is {rank}; it must be {'a' if may_be_self else 'another'} rank below {self.size}")
        return rank

    def buffer(self, name: str, base: Address, count: int, dtype: HcclDataType, offset: int = 0) -> DeviceBuffer:
        if not count:
            return DeviceBuffer(name, 0, 0, dtype)
        if not base:
            raise AclError(HcclResult.HCCL_E_PTR, f"{name} is NULL; it must be device memory")
        itemsize = ITEMSIZES[dtype]
        address = base + offset * itemsize
        place = locate(name, base, address, address + count * itemsize, _INVALID)
        if not place.device:
            raise invalid(f"{name} is {base:#x}, in host memory; it must be device memory")
        require_access(self._device, place.device, name, _INVALID)
        if address % min(itemsize, 8):
            raise invalid(f"{name} is {base:#x}; it must be aligned to its elements of {itemsize} bytes")
        return DeviceBuffer(name, address, count, dtype, place)

    def numbers(self, address: HostAddress, name: str) -> list[int]:
        """Reads a uint64 for each rank from a host array."""
        return host_numbers(address, self.size, "Q", name)

    def parts(
        self, name: str, base: Address, dtype: HcclDataType, counts: list[int], offsets: list[int] | None = None
    ) -> list[Message]:
        """A message for each rank, out of the buffer at `base`. Without `offsets` they lie end to end."""
        starts = offsets or itertools.accumulate(counts, initial=0)
        return [
            Message(peer, self.buffer(name, base, count, dtype, offset))
            for peer, (count, offset) in enumerate(zip(counts, starts, strict=False))
        ]

    def submit(self, operation: Operation) -> int:
        tasks.submit(self._communicator, operation, self._stream)
        return OK

    def all_to_all(
        self, name: str, terms: Terms, sends: list[Message], receives: list[Message], **own_terms: object
    ) -> int:
        sent = {buffer.address for peer, buffer in sends if buffer.length and peer != self.rank}
        if shared := sent.intersection(buffer.address for _, buffer in receives):
            raise invalid(f"sendBuf and recvBuf both cover {min(shared):#x}; they must not overlap")
        return self.submit(operations.exchange(name, terms, sends, receives, self.rank)._replace(own_terms=own_terms))


@export(
    "HcclResult HcclAllReduce(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType, HcclReduceOp op, "
    "HcclComm comm, aclrtStream stream)"
)
def HcclAllReduce(
    sendBuf: Address, recvBuf: Address, count: int, dataType: int, op: int, comm: Handle, stream: Handle
) -> int:
    """Gives every rank the reduction of all ranks' elements."""
    call, (dtype, reduction) = _CollectiveCall(comm, stream), _arithmetic(dataType, op)
    source, target = call.buffer("sendBuf", sendBuf, count, dtype), call.buffer("recvBuf", recvBuf, count, dtype)
    return call.submit(operations.all_reduce(source, target, reduction))


@export(
    "HcclResult HcclReduce(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType, HcclReduceOp op, "
    "uint32_t root, HcclComm comm, aclrtStream stream)"
)
def HcclReduce(
    sendBuf: Address, recvBuf: Address, count: int, dataType: int, op: int, root: int, comm: Handle, stream: Handle
) -> int:
    """Gives the root alone the reduction of all ranks' elements."""
    call, (dtype, reduction) = _CollectiveCall(comm, stream), _arithmetic(dataType, op)
    target = call.buffer("recvBuf", recvBuf, count, dtype) if call.peer(root, "root") == call.rank else None
    return call.submit(operations.reduce(call.buffer("sendBuf", sendBuf, count, dtype), target, reduction, root))


@export(
    "HcclResult HcclReduceScatter(void *sendBuf, void *recvBuf, uint64_t recvCount, HcclDataType dataType, "
    "HcclReduceOp op, HcclComm comm, aclrtStream stream)"
)
def HcclReduceScatter(
    sendBuf: Address, recvBuf: Address, recvCount: int, dataType: int, op: int, comm: Handle, stream: Handle
) -> int:
    """Gives each rank an equal part of the reduction of all ranks' elements."""
    call, (dtype, reduction) = _CollectiveCall(comm, stream), _arithmetic(dataType, op)
    source = call.buffer("sendBuf", sendBuf, call.size * recvCount, dtype)
    return call.submit(operations.reduce_scatter(source, call.buffer("recvBuf", recvBuf, recvCount, dtype), reduction))


@export(
    "HcclResult HcclReduceScatterV(void *sendBuf, const void *sendCounts, const void *sendDispls, void *recvBuf, "
    "uint64_t recvCount, HcclDataType dataType, HcclReduceOp op, HcclComm comm, aclrtStream stream)"
)
def HcclReduceScatterV(
    sendBuf: Address,
    sendCounts: HostAddress,
    sendDispls: HostAddress,
    recvBuf: Address,
    recvCount: int,
    dataType: int,
    op: int,
    comm: Handle,
    stream: Handle,
) -> int:
    """HcclReduceScatter with unequal parts. Counts and displacements are arrays of uint64, in elements."""
    call, (dtype, reduction) = _CollectiveCall(comm, stream), _arithmetic(dataType, op)
    counts = call.numbers(sendCounts, "sendCounts")
    if recvCount != counts[call.rank]:
        raise invalid(f"recvCount is {recvCount}; it must be sendCounts[{call.rank}], which is {counts[call.rank]}")
    parts = call.parts("sendBuf", sendBuf, dtype, counts, call.numbers(sendDispls, "sendDispls"))
    sources, target = [part.buffer for part in parts], call.buffer("recvBuf", recvBuf, recvCount, dtype)
    return call.submit(operations.reduce_scatter_unevenly(sources, target, reduction, call.rank))


@export(
    "HcclResult HcclBroadcast(void *buf, uint64_t count, HcclDataType dataType, uint32_t root, HcclComm comm, "
    "aclrtStream stream)"
)
def HcclBroadcast(buf: Address, count: int, dataType: int, root: int, comm: Handle, stream: Handle) -> int:
    """Gives every rank the root's elements."""
    call = _CollectiveCall(comm, stream)
    buffer = call.buffer("buf", buf, count, _dtype(dataType))
    return call.submit(operations.broadcast(buffer, call.peer(root, "root"), call.rank))


@export(
    "HcclResult HcclScatter(void *sendBuf, void *recvBuf, uint64_t recvCount, HcclDataType dataType, uint32_t root, "
    "HcclComm comm, aclrtStream stream)"
)
def HcclScatter(
    sendBuf: Address, recvBuf: Address, recvCount: int, dataType: int, root: int, comm: Handle, stream: Handle
) -> int:
    """Gives each rank an equal part of the root's elements."""
    call, dtype = _CollectiveCall(comm, stream), _dtype(dataType)
    receives = [Message(call.peer(root, "root"), call.buffer("recvBuf", recvBuf, recvCount, dtype))]
    sends = call.parts("sendBuf", sendBuf, dtype, [recvCount] * call.size) if root == call.rank else []
    terms: Terms = {"recvCount": recvCount, "dataType": dtype, "root": root}
    return call.submit(operations.exchange("HcclScatter", terms, sends, receives, call.rank))


@export(
    "HcclResult HcclAllGather(void *sendBuf, void *recvBuf, uint64_t sendCount, HcclDataType dataType, HcclComm comm, "
    "aclrtStream stream)"
)
def HcclAllGather(
    sendBuf: Address, recvBuf: Address, sendCount: int, dataType: int, comm: Handle, stream: Handle
) -> int:
    """Gives every rank all ranks' elements, end to end."""
    call, dtype = _CollectiveCall(comm, stream), _dtype(dataType)
    source = call.buffer("sendBuf", sendBuf, sendCount, dtype)
    return call.submit(operations.all_gather(source, call.buffer("recvBuf", recvBuf, call.size * sendCount, dtype)))


@export(
    "HcclResult HcclAllGatherV(void *sendBuf, uint64_t sendCount, void *recvBuf, const void *recvCounts, "
    "const void *recvDispls, HcclDataType dataType, HcclComm comm, aclrtStream stream)"
)
def HcclAllGatherV(
    sendBuf: Address,
    sendCount: int,
    recvBuf: Address,
    recvCounts: HostAddress,
    recvDispls: HostAddress,
    dataType: int,
    comm: Handle,
    stream: Handle,
) -> int:
    """HcclAllGather with unequal parts."""
    call, dtype = _CollectiveCall(comm, stream), _dtype(dataType)
    source, counts = call.buffer("sendBuf", sendBuf, sendCount, dtype), call.numbers(recvCounts, "recvCounts")
    receives = call.parts("recvBuf", recvBuf, dtype, counts, call.numbers(recvDispls, "recvDispls"))
    sends = [Message(peer, source) for peer in range(call.size)]
    terms: Terms = {"recvCounts": counts, "dataType": dtype}
    return call.submit(operations.exchange("HcclAllGatherV", terms, sends, receives, call.rank))


@export(
    "HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount, HcclDataType sendType, const void *recvBuf, "
    "uint64_t recvCount, HcclDataType recvType, HcclComm comm, aclrtStream stream)"
)
def HcclAlltoAll(
    sendBuf: Address,
    sendCount: int,
    sendType: int,
    recvBuf: Address,
    recvCount: int,
    recvType: int,
    comm: Handle,
    stream: Handle,
) -> int:
    """Each rank sends an equal part to each."""
    call, dtype = _CollectiveCall(comm, stream), _dtype(sendType, "sendType")
    if (recvCount, recvType) != (sendCount, sendType):
        raise invalid(
            f"recvCount is {recvCount} and recvType {recvType}; they must be {sendCount} and {sendType}, as sent"
        )
    sends = call.parts("sendBuf", sendBuf, dtype, [sendCount] * call.size)
    receives = call.parts("recvBuf", recvBuf, dtype, [recvCount] * call.size)
    return call.all_to_all("HcclAlltoAll", {"sendCount": sendCount, "sendType": dtype}, sends, receives)


@export(
    "HcclResult HcclAlltoAllV(const void *sendBuf, const void *sendCounts, const void *sdispls, HcclDataType sendType, "
    "const void *recvBuf, const void *recvCounts, const void *rdispls, HcclDataType recvType, HcclComm comm, "
    "aclrtStream stream)"
)
def HcclAlltoAllV(
    sendBuf: Address,
    sendCounts: HostAddress,
    sdispls: HostAddress,
    sendType: int,
    recvBuf: Address,
    recvCounts: HostAddress,
    rdispls: HostAddress,
    recvType: int,
    comm: Handle,
    stream: Handle,
) -> int:
    """HcclAlltoAll with unequal parts."""
    call, sent, received = _CollectiveCall(comm, stream), _dtype(sendType, "sendType"), _dtype(recvType, "recvType")
    outgoing = call.numbers(sendCounts, "sendCounts"), call.numbers(sdispls, "sdispls")
    incoming = call.numbers(recvCounts, "recvCounts"), call.numbers(rdispls, "rdispls")
    sends, receives = (
        call.parts("sendBuf", sendBuf, sent, *outgoing),
        call.parts("recvBuf", recvBuf, received, *incoming),
    )
    own = {"sendCounts": outgoing[0], "sendType": sent, "recvCounts": incoming[0], "recvType": received}
    return call.all_to_all("HcclAlltoAllV", {}, sends, receives, **own)


@export(
    "HcclResult HcclAlltoAllVC(const void *sendBuf, const void *sendCountMatrix, HcclDataType sendType, "
    "const void *recvBuf, HcclDataType recvType, HcclComm comm, aclrtStream stream)"
)
def HcclAlltoAllVC(
    sendBuf: Address,
    sendCountMatrix: HostAddress,
    sendType: int,
    recvBuf: Address,
    recvType: int,
    comm: Handle,
    stream: Handle,
) -> int:
    """HcclAlltoAllV, given a matrix of what every rank sends to every other, with a row for each sender."""
    call, sent, received = _CollectiveCall(comm, stream), _dtype(sendType, "sendType"), _dtype(recvType, "recvType")
    rank, size, matrix = call.rank, call.size, host_numbers(sendCountMatrix, call.size**2, "Q", "sendCountMatrix")
    sends = call.parts("sendBuf", sendBuf, sent, matrix[rank * size : (rank + 1) * size])
    receives = call.parts("recvBuf", recvBuf, received, matrix[rank::size])
    terms: Terms = {"sendCountMatrix": matrix, "sendType": sent}
    return call.all_to_all("HcclAlltoAllVC", terms, sends, receives, recvType=received)


@export("HcclResult HcclBarrier(HcclComm comm, aclrtStream stream)")
def HcclBarrier(comm: Handle, stream: Handle) -> int:
    """Holds the stream until every rank's has come this far."""
    return _CollectiveCall(comm, stream).submit(operations.barrier())


@export(
    "HcclResult HcclSend(void *sendBuf, uint64_t count, HcclDataType dataType, uint32_t destRank, HcclComm comm, "
    "aclrtStream stream)"
)
def HcclSend(sendBuf: Address, count: int, dataType: int, destRank: int, comm: Handle, stream: Handle) -> int:
    """Holds the stream until the other rank receives."""
    call = _CollectiveCall(comm, stream)
    message = Message(call.peer(destRank, "destRank", False), call.buffer("sendBuf", sendBuf, count, _dtype(dataType)))
    return call.submit(operations.point_to_point("HcclSend", [message], [], call.rank))


@export(
    "HcclResult HcclRecv(void *recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank, HcclComm comm, "
    "aclrtStream stream)"
)
def HcclRecv(recvBuf: Address, count: int, dataType: int, srcRank: int, comm: Handle, stream: Handle) -> int:
    """Receives what the other rank sends next."""
    call = _CollectiveCall(comm, stream)
    message = Message(call.peer(srcRank, "srcRank", False), call.buffer("recvBuf", recvBuf, count, _dtype(dataType)))
    return call.submit(operations.point_to_point("HcclRecv", [], [message], call.rank))


@export(
    "HcclResult HcclBatchSendRecv(HcclSendRecvItem *sendRecvInfo, uint32_t itemNum, HcclComm comm, aclrtStream stream)"
)
def HcclBatchSendRecv(sendRecvInfo: HostAddress, itemNum: int, comm: Handle, stream: Handle) -> int:
    """Sends and receives that do not wait for each other."""
    call, stride = _CollectiveCall(comm, stream), ctypes.sizeof(HcclSendRecvItem)
    if not 1 <= itemNum <= LONGEST_SEQUENCE:
        raise invalid(f"itemNum is {itemNum}; it must be from 1 to {LONGEST_SEQUENCE}")
    data = host_bytes(sendRecvInfo, itemNum * stride, "sendRecvInfo")
    sends, receives = sides = list[Message](), list[Message]()
    for position in range(itemNum):
        item, name = HcclSendRecvItem.from_buffer_copy(data, position * stride), f"sendRecvInfo[{position}]"
        if item.sendRecvType > HcclSendRecvType.HCCL_RECV:
            raise invalid(f"{name}.sendRecvType is {item.sendRecvType}; it must be HCCL_SEND or HCCL_RECV")
        buffer = call.buffer(f"{name}.buf", item.buf, item.count, _dtype(item.dataType, f"{name}.dataType"))
        sides[item.sendRecvType].append(Message(call.peer(item.remoteRank, f"{name}.remoteRank"), buffer))
    return call.submit(operations.point_to_point("HcclBatchSendRecv", sends, receives, call.rank))


@export("HcclResult HcclGroupStart(void)")
def HcclGroupStart() -> int:
    """Holds back this thread's sends and receives. Groups may nest."""
    tasks.begin_group()
    return OK


@export("HcclResult HcclGroupEnd(void)")
def HcclGroupEnd() -> int:
    """Queues the sends and receives since HcclGroupStart as one batch."""
    tasks.end_group()
    return OK
