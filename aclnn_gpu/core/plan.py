"""The result of phase 1: steps over the operands, valid for any addresses."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .layout import may_share_bytes
from .steps import Buffer, Compact, Part, Step, View, copy


class Operand(NamedTuple):
    name: str
    view: View
    offset_bytes: int  # from the tensor's data pointer to its first element
    is_read: bool
    is_written: bool


class _Hazard(NamedTuple):
    """An input that may lie in the memory of an output."""

    source: int
    target: int
    is_safe_in_place: bool


@dataclass(frozen=True, eq=False)
class Plan:
    operator: str
    family: str
    arguments: tuple[tuple[str, str], ...]  # each one's name and, unless it is a tensor, its value in words
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    explain_status: Callable[[int], str] | None  # for steps that can fail on their data

    @functools.cached_property
    def finds_length(self) -> bool:
        """Whether the data decide the output's length."""
        return any(isinstance(step, Compact) for step in self.steps)

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The addresses within the output at which steps write."""
        return [step.out.buffer for step in self.steps if isinstance(step.out.buffer, Part)]

    def overwritten_inputs(self, addresses: Sequence[int]) -> frozenset[Buffer]:
        """The inputs that the steps might overwrite before reading, given each operand's first element."""
        found = set()
        for source, target, is_safe_in_place in self._hazards():
            here, there = addresses[source], addresses[target]
            if not (here and there) or (here == there and is_safe_in_place):
                continue
            read, written = self.operands[source].view, self.operands[target].view
            (low, high), (other_low, other_high) = read.layout.extent(), written.layout.extent()
            ranges_meet = here + low < there + other_high and there + other_low < here + high
            if ranges_meet and may_share_bytes(read.layout, here, written.layout, there):
                found.add(read.buffer)
        return frozenset(found)

    def _hazards(self) -> list[_Hazard]:
        works_in_place = all(step.works_in_place for step in self.steps)
        read = {view.buffer for step in self.steps for view in step.inputs}
        return [
            _Hazard(i, j, works_in_place and source.view.layout.coincides_with(target.view.layout))
            for j, target in enumerate(self.operands)
            if target.is_written
            for i, source in enumerate(self.operands)
            if i != j and source.view.buffer in read
        ]

    def steps_staging(self, buffers: frozenset[Buffer]) -> list[Step]:
        """The steps, changed to read `buffers` from copies made beforehand in the workspace."""
        copies: list[Step] = []

        def staged(view: View) -> View:
            if view.buffer not in buffers:
                return view
            distinct = View(view.buffer, view.layout.without_repeats())
            scratch = View.scratch(view.layout.dtype, distinct.layout.shape)
            copies.append(copy(scratch, distinct))
            return scratch.broadcast_to(view.layout.shape)

        steps = [step.reading(tuple(map(staged, step.inputs))) for step in self.steps]
        return copies + steps
