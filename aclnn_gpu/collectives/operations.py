"""Each of HCCL's operations, in terms of an engine."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..backends.interface import Queue
from ..core.hccl import HcclDataType, HcclReduceOp
from ..runtime.tasks import Collective, Span
from .engine import DeviceBuffer, Engine, Message, copy, finish, short
from .errors import invalid

Terms = dict[str, object]


class Operation(NamedTuple):
    name: str
    terms: Terms  # the arguments in which all ranks must agree
    reads: Sequence[DeviceBuffer]
    writes: Sequence[DeviceBuffer]
    run: Callable[..., None]  # given an engine and a queue; an exchange also takes the engine's `meanwhile`
    sends: Sequence[Message] = ()
    receives: Sequence[Message] = ()
    is_collective: bool = True  # or only between the ranks that its messages name
    own_terms: Terms | None = None  # the arguments that differ from rank to rank

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self._words().items())})"

    def subject(self) -> Collective:
        sides = ((self.reads, False), (self.writes, True))
        spans = [Span(b.name, b.address, b.size, is_written) for side, is_written in sides for b in side if b.length]
        return Collective(spans, self._words())

    def _words(self) -> dict[str, str]:
        return {
            name: short(value) if isinstance(value, HcclDataType | HcclReduceOp) else str(value)
            for name, value in (self.terms | (self.own_terms or {})).items()
        }


def _unless_empty(
    name: str, terms: Terms, reads: list[DeviceBuffer], writes: list[DeviceBuffer], run: Callable[[Engine, Queue], None]
) -> Operation:
    return Operation(name, terms, reads, writes, run if (reads or writes)[0].length else lambda *_: None)


def all_reduce(source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> Operation:
    terms: Terms = {"count": source.length, "dataType": source.dtype, "op": op}
    return _unless_empty("HcclAllReduce", terms, [source], [target], lambda e, q: e.all_reduce(q, source, target, op))


def reduce(source: DeviceBuffer, target: DeviceBuffer | None, op: HcclReduceOp, root: int) -> Operation:
    terms: Terms = {"count": source.length, "dataType": source.dtype, "op": op, "root": root}
    writes = [target] if target else []
    return _unless_empty("HcclReduce", terms, [source], writes, lambda e, q: e.reduce(q, source, target, op, root))


def reduce_scatter(source: DeviceBuffer, target: DeviceBuffer, op: HcclReduceOp) -> Operation:
    terms: Terms = {"recvCount": target.length, "dataType": source.dtype, "op": op}
    return _unless_empty(
        "HcclReduceScatter", terms, [source], [target], lambda e, q: e.reduce_scatter(q, source, target, op)
    )


def reduce_scatter_unevenly(
    sources: list[DeviceBuffer], target: DeviceBuffer, op: HcclReduceOp, rank: int
) -> Operation:
    def run(engine: Engine, queue: Queue) -> None:
        for root, source in enumerate(sources):
            if source.length:
                engine.reduce(queue, source, target if root == rank else None, op, root)

    terms: Terms = {"sendCounts": [source.length for source in sources], "dataType": target.dtype, "op": op}
    return Operation("HcclReduceScatterV", terms, sources, [target], run)


def broadcast(buffer: DeviceBuffer, root: int, rank: int) -> Operation:
    terms: Terms = {"count": buffer.length, "dataType": buffer.dtype, "root": root}
    reads, writes = ([buffer], []) if rank == root else ([], [buffer])
    return _unless_empty("HcclBroadcast", terms, reads, writes, lambda e, q: e.broadcast(q, buffer, root))


def all_gather(source: DeviceBuffer, target: DeviceBuffer) -> Operation:
    terms: Terms = {"sendCount": source.length, "dataType": source.dtype}
    return _unless_empty("HcclAllGather", terms, [source], [target], lambda e, q: e.all_gather(q, source, target))


def barrier() -> Operation:
    return Operation("HcclBarrier", {}, [], [], lambda engine, queue: engine.barrier(queue))


def exchange(name: str, terms: Terms, sends: list[Message], receives: list[Message], rank: int) -> Operation:
    """A collective that only moves data. What a rank sends to itself is copied."""
    sources, targets = ([buffer for peer, buffer in side if peer == rank] for side in (sends, receives))
    if (sent := [buffer.size for buffer in sources]) != (received := [buffer.size for buffer in targets]):
        raise invalid(f"rank {rank} sends itself {sent} bytes and receives {received}; they must match")
    outgoing, incoming = ([m for m in side if m.peer != rank and m.buffer.length] for side in (sends, receives))

    def run(engine: Engine, queue: Queue, meanwhile: Callable[[], None] = lambda: None) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source.length:
                copy(queue, target.address, source.address, source.size)
        if outgoing or incoming:
            engine.exchange(queue, outgoing, incoming, meanwhile)
        finish(queue)

    reads, writes = ([message.buffer for message in side] for side in (sends, receives))
    return Operation(name, terms, reads, writes, run, sends, receives)


def point_to_point(name: str, sends: list[Message], receives: list[Message], rank: int) -> Operation:
    terms: Terms = {
        word: ", ".join(f"{contents(buffer)} {way} rank {peer}" for peer, buffer in side)
        for word, way, side in (("sends", "to", sends), ("receives", "from", receives))
        if side
    }
    return exchange(name, terms, sends, receives, rank)._replace(is_collective=False)


def contents(buffer: DeviceBuffer) -> str:
    return f"{buffer.length} {short(buffer.dtype)}"
