"""The bytes that a task reads and writes."""

import functools
from dataclasses import dataclass

from ..backends.interface import Rows
from ..core.division import ceil_div
from ..core.dtypes import BIT, U8
from ..core.layout import Layout, may_share_bytes
from ..core.steps import Map
from ..runtime.tasks import Call, Fill, Transfer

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


@functools.lru_cache(4096, typed=True)
def footprint(subject: Call | Transfer) -> tuple[Access, ...]:
    """Reads come first."""
    if isinstance(subject, Fill):
        return (Access.of("devPtr", _bytes(subject.size), subject.address, True),)
    if isinstance(subject, Rows):
        shape = (subject.height, subject.width)
        return (
            Access.of("src", Layout(U8, shape, (subject.source_pitch, 1)), subject.source, False),
            Access.of("dst", Layout(U8, shape, (subject.target_pitch, 1)), subject.target, True),
        )
    return _of_call(subject)


def _of_call(call: Call) -> tuple[Access, ...]:
    """From the steps and not the signature: a fill reads nothing, and a mask's padding is never read."""
    steps = call.plan.steps
    read = {view.buffer for step in steps for view in step.inputs}
    written = {step.out.buffer for step in steps} | {part.whole for part in call.plan.parts}
    packed = {
        view.buffer: _bytes(ceil_div(view.layout.size, 8))
        for step in steps
        if isinstance(step, Map)
        for view in step.views
        if view.layout.dtype is BIT
    }
    accesses = [
        Access.of(operand.name, packed.get(buffer, layout), pointer + operand.offset_bytes, is_written)
        for is_written, buffers in ((False, read), (True, written))
        for operand, pointer in zip(call.plan.operands, call.data, strict=True)
        for buffer, layout in [operand.view]
        if buffer in buffers
    ]
    if call.workspace_bytes:
        accesses.append(Access.of(WORKSPACE, _bytes(call.workspace_bytes), call.workspace, True))
    return tuple(accesses)


def arguments(subject: Call | Transfer) -> dict[str, str]:
    """In words, by name."""
    if isinstance(subject, Call):
        tensors = {
            operand.name: f"{operand.view.layout} at {pointer + operand.offset_bytes:#x}"
            for operand, pointer in zip(subject.plan.operands, subject.data, strict=True)
        }
        return {name: tensors.get(name, text) for name, text in subject.plan.arguments}
    return {access.name: f"{access.size} bytes at {access.address:#x}" for access in footprint(subject)}


def _bytes(count: int) -> Layout:
    return Layout.row_major(U8, (count,))
