"""The bytes that a task reads and writes."""

import functools
from dataclasses import dataclass

from ..core.dtypes import BIT, U8
from ..core.layout import Layout, may_share_bytes
from ..runtime.tasks import Call, Fill, Transfer
from ..steps.plan import Plan

WORKSPACE = "workspace"


@dataclass(frozen=True, eq=False, slots=True)
class Access:
    name: str  # of the argument
    layout: Layout
    address: int
    is_written: bool
    low: int
    high: int

    @classmethod
    def of(cls, name: str, layout: Layout, address: int, is_written: bool) -> "Access":
        low, high = layout.extent()
        return cls(name, layout, int(address), is_written, address + low, address + high)

    @property
    def size(self) -> int:
        """In bytes, counting a broadcast element once."""
        return self.layout.without_repeats().size * self.layout.dtype.itemsize

    def overlaps(self, other: "Access") -> bool:
        return self.low < other.high and other.low < self.high and _share_bytes(self, other)


@functools.lru_cache(4096)
def _share_bytes(first: Access, second: Access) -> bool:
    return may_share_bytes(first.layout, first.address, second.layout, second.address)


def footprint(subject: Call | Transfer) -> tuple[Access, ...]:
    """Reads come first."""
    if isinstance(subject, Call):
        return _of_call(subject.plan, tuple(subject.data), subject.workspace, subject.workspace_bytes)
    return _of_transfer(subject)


@functools.lru_cache(4096, typed=True)
def _of_transfer(subject: Transfer) -> tuple[Access, ...]:
    if isinstance(subject, Fill):
        return (Access.of("devPtr", _bytes(subject.size), subject.address, True),)
    shape = (subject.height, subject.width)
    return (
        Access.of("src", Layout(U8, shape, (subject.source_pitch, 1)), subject.source, False),
        Access.of("dst", Layout(U8, shape, (subject.target_pitch, 1)), subject.target, True),
    )


@functools.lru_cache(4096)
def _of_call(plan: Plan, data: tuple[int, ...], workspace: int, workspace_bytes: int) -> tuple[Access, ...]:
    """From the steps and not the signature: a fill reads nothing, and a mask's padding is never read."""
    inputs = [view for step in plan.steps for view in step.inputs]
    read = {view.buffer.whole for view in inputs}
    written = {view.buffer.whole for step in plan.steps for view in step.outs}
    packed = {view.buffer: view.as_bytes().layout for view in inputs if view.dtype is BIT}
    accesses = [
        Access.of(operand.name, packed.get(buffer, operand.layout), pointer + operand.offset_bytes, is_written)
        for is_written, buffers in ((False, read), (True, written))
        for operand, pointer in zip(plan.operands, data, strict=True)
        if (buffer := operand.target if is_written else operand.source) in buffers and buffer and operand.layout.size
    ]
    if workspace_bytes:
        accesses.append(Access.of(WORKSPACE, _bytes(workspace_bytes), workspace, True))
    return tuple(accesses)


def arguments(subject: Call | Transfer) -> dict[str, str]:
    """In words, by name."""
    if not isinstance(subject, Call):
        return {access.name: f"{access.size} bytes at {access.address:#x}" for access in footprint(subject)}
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
    return Layout.row_major(U8, (count,))
