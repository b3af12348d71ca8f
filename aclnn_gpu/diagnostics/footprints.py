"""The bytes that a task reads and writes."""

import functools
from typing import NamedTuple

from ..core.dtypes import BIT, U8
from ..core.layout import Layout, loop_axes, may_share_bytes
from ..runtime.tasks import Call, Collective, Fill, Transfer
from ..steps.plan import Plan

WORKSPACE = "workspace"


_new_tuple = tuple.__new__


class Access(NamedTuple):
    name: str  # of the argument
    layout: Layout
    is_written: bool
    is_dense: bool  # whether it touches every byte from `low` up to `high`
    address: int
    low: int
    high: int

    @classmethod
    def of(cls, name: str, layout: Layout, address: int, is_written: bool) -> "Access":
        is_dense, low, high = _outline(layout)
        return cls(name, layout, is_written, is_dense, int(address), address + low, address + high)

    @property
    def size(self) -> int:
        """In bytes, counting a broadcast element once."""
        return self.layout.without_repeats().size * self.layout.dtype.itemsize

    def overlaps(self, other: "Access") -> bool:
        if self.high <= other.low or other.high <= self.low:
            return False
        return (self.is_dense and other.is_dense) or _share_bytes(self, other)


@functools.lru_cache(1024)
def _outline(layout: Layout) -> tuple[bool, int, int]:
    (_, (stride,)), *outer = loop_axes(layout.without_repeats().shape, [layout.strides])
    return abs(stride) == 1 and not outer, *layout.extent()


@functools.lru_cache(4096)
def _share_bytes(first: Access, second: Access) -> bool:
    return may_share_bytes(first.layout, first.address, second.layout, second.address)


def footprint(subject: Call | Transfer | Collective) -> tuple[Access, ...]:
    """Reads come first."""
    if not isinstance(subject, Call):
        return _of_transfer(subject)
    data = subject.data
    accesses = [
        _new_tuple(Access, (name, layout, is_written, is_dense, data[k] + start, data[k] + low, data[k] + high))
        for k, (name, layout, is_written, is_dense, start, low, high) in relative_footprint(subject.plan)
    ]
    if subject.workspace_bytes:
        accesses.append(Access.of(WORKSPACE, _bytes(subject.workspace_bytes), subject.workspace, True))
    return tuple(accesses)


def _of_transfer(subject: Transfer | Collective) -> tuple[Access, ...]:
    if isinstance(subject, Collective):
        return tuple(Access.of(name, _bytes(size), at, is_written) for name, at, size, is_written in subject.spans)
    if isinstance(subject, Fill):
        return (Access.of("devPtr", _bytes(subject.size), subject.address, True),)
    shape = (subject.height, subject.width)
    return (
        Access.of("src", Layout(U8, shape, (subject.source_pitch, 1)), subject.source, False),
        Access.of("dst", Layout(U8, shape, (subject.target_pitch, 1)), subject.target, True),
    )


@functools.lru_cache(1024)
def relative_footprint(plan: Plan) -> list[tuple[int, Access]]:
    """Each access with its operand's position, as if that had a data pointer of 0.

    From the steps and not the signature: a fill reads nothing, and a mask's padding is never read.
    """
    inputs = [view for step in plan.steps for view in step.inputs]
    read = {view.buffer.whole for view in inputs}
    written = {view.buffer.whole for step in plan.steps for view in step.outs}
    packed = {view.buffer: view.as_bytes().layout for view in inputs if view.dtype is BIT}
    return [
        (position, Access.of(operand.name, packed.get(buffer, operand.layout), operand.offset_bytes, is_written))
        for is_written, buffers in ((False, read), (True, written))
        for position, operand in enumerate(plan.operands)
        if (buffer := operand.target if is_written else operand.source) in buffers and buffer and operand.layout.size
    ]


def arguments(subject: Call | Transfer | Collective) -> dict[str, str]:
    """In words, by name."""
    if not isinstance(subject, Call):
        places = {access.name: f"{access.size} bytes at {access.address:#x}" for access in footprint(subject)}
        return places | subject.terms if isinstance(subject, Collective) else places
    described: dict[str, str] = {}
    tensors = [
        (o.name, f"{o.layout} at {at + o.offset_bytes:#x}")
        for o, at in zip(subject.plan.operands, subject.data, strict=True)
    ]
    for parameter, value in zip(subject.plan.parameters, subject.arguments, strict=True):
        own = {name: text for name, text in tensors if name.partition("[")[0] == parameter.name}
        described |= own or {parameter.name: "NULL" if value is None else str(getattr(value, "value", value))}
    return described


def _bytes(count: int) -> Layout:
    return Layout(U8, (count,), (1,))
