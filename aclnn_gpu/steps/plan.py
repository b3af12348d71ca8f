"""The result of phase 1: steps over the operands, valid for any addresses and nearly any scalars."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.dtypes import BIT, INT4, U8
from ..core.layout import Layout, may_share_bytes
from ..core.ranges import clusters
from ..core.signature import Parameter
from .building import copy
from .kinds import Length, Step
from .late_scalars import Guard
from .loops import Loop, swept_steps
from .views import Buffer, View

MOST_CACHED_BYTES = 64 << 20  # of host memory, for each cache of plans
_BYTES_PER_PLAN, _BYTES_PER_VIEW = 3000, 700  # as tracemalloc measures them, with a program
_BYTES_PER_UNROLLED_VIEW = 250  # in each iteration of a loop, where a back end unrolls it
_MOST_PAIRS = 64  # with more, sorting the ranges is quicker than trying each
NOTHING_STAGED: frozenset[Buffer] = frozenset()


class Operand(NamedTuple):
    """A tensor argument. That of an in-place twin is read through one buffer and written through another."""

    name: str
    layout: Layout
    offset_bytes: int  # from the tensor's data pointer to its first element
    low: int  # from the data pointer to its lowest byte
    high: int  # from the data pointer to the end of its highest byte; `low` if it is empty
    source: Buffer | None
    target: Buffer | None


class Plan:
    def __init__(
        self,
        operator: str,
        family: str,
        parameters: Sequence[Parameter],
        operands: Sequence[Operand],
        steps: Sequence[Step],
        guards: Sequence[Guard],
    ) -> None:
        self.operator, self.family, self.parameters = operator, family, parameters
        self.steps, self.guards = steps, guards
        self.has_lists = len(steps) > 1 and any(parameter.base_type == "aclTensorList" for parameter in parameters)
        self.programs: dict[Hashable, Any] = {}  # the runtime's
        self.reports: list[tuple[Buffer, Callable[[int], str]]] = []
        self._decided: dict[Buffer | None, int] = {}  # the dimensions of outputs whose size the data decide
        views, unrolled_views = len(operands), 0
        for step in steps:
            views += len(step.outs) + len(step.inputs)
            if type(step) is Loop:
                unrolled_views += step.count * (len(step.outs) + len(step.inputs))
                self.reports += [report for part in step.body if (report := part.report)]
            elif report := step.report:
                self.reports.append(report)
            if type(step) is Length:
                self._decided.update(step.decided)
        self.host_bytes = _BYTES_PER_PLAN + _BYTES_PER_VIEW * views + _BYTES_PER_UNROLLED_VIEW * unrolled_views
        self.finds_length = bool(self._decided)
        self._read = [k for k, o in enumerate(operands) if o.source and o.high > o.low]
        self.outputs = [k for k, o in enumerate(operands) if o.target]
        self._written = [k for k in self.outputs if operands[k].high > operands[k].low]
        self._verdicts: dict[tuple[int, int], tuple[bool, bool]] = {}
        self._place(operands)

    def _place(self, operands: Sequence[Operand]) -> None:
        """Sets all that depends on the operands' offsets."""
        self.operands, self.offsets = operands, [o.offset_bytes for o in operands]
        self.spans = [(o.low, o.high, o.offset_bytes, o.layout.dtype.itemsize) for o in operands]
        self._pairs = None
        if len(self._read) * len(self._written) <= _MOST_PAIRS:
            self._pairs = [
                (i, j, operands[i].low - operands[j].high, operands[i].high - operands[j].low)
                for j in self._written
                for i in self._read
                if operands[i].source is not operands[j].target
            ]

    def shifted(self, offsets: Sequence[int]) -> "Plan":
        """The same steps and programs, for operands that start so many elements further into their storage."""
        operands = []
        for operand, offset in zip(self.operands, offsets, strict=True):
            name, layout, offset_bytes, low, high, source, target = operand
            distance = offset * layout.dtype.itemsize
            reach = distance if high > low else 0
            operands.append(Operand(name, layout, offset_bytes + distance, low + reach, high + reach, source, target))
        plan = object.__new__(Plan)
        plan.__dict__.update(self.__dict__)
        plan._place(operands)
        return plan

    @functools.cached_property
    def swept_steps(self) -> list[Step]:
        """The steps with their loops opened, for those who ask what is read and written."""
        return list(swept_steps(self.steps))

    def layouts_for(self, length: int) -> dict[int, Layout]:
        """The layouts of the operands whose size the data decide."""
        dims = self._decided
        return {k: o.layout.cut_to(dims[o.target], length) for k, o in enumerate(self.operands) if o.target in dims}

    def overwritten_inputs(self, data: Sequence[int]) -> frozenset[Buffer]:
        """The inputs that the steps might read after overwriting them, given the tensors' data pointers."""
        found = NOTHING_STAGED
        for i, j, least, most in self._meeting(data) if self._pairs is None else self._pairs:
            if least < data[j] - data[i] < most and self._is_overwritten(i, j, data[i], data[j]):
                found |= {self.operands[i].source}  # type: ignore[assignment]
        return found

    def _meeting(self, data: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
        """The entries of `_pairs` whose ranges meet."""
        operands, sides = self.operands, (self._read, self._written)
        starts = sorted((data[k] + operands[k].low, side, k) for side in (0, 1) for k in sides[side] if data[k])
        unfinished: list[list[int]] = [[], []]
        for start, side, k in starts:
            unfinished[1 - side] = [n for n in unfinished[1 - side] if data[n] + operands[n].high > start]
            for i, j in ((n, k) if side else (k, n) for n in unfinished[1 - side]):
                if operands[i].source is not operands[j].target:
                    yield i, j, operands[i].low - operands[j].high, operands[i].high - operands[j].low
            unfinished[side].append(k)

    def _is_overwritten(self, i: int, j: int, here: int, there: int) -> bool:
        read, written = self.operands[i], self.operands[j]
        if (verdict := self._verdicts.get((i, j))) is None:
            verdict = self._verdicts[i, j] = self._judge(read.source, written.target)
        is_safe, is_safe_in_place = verdict
        distance = there + written.offset_bytes - here - read.offset_bytes
        if is_safe or (is_safe_in_place and not distance) or not (here and there):
            return False
        return _share_bytes(read.layout, 0, written.layout, distance)

    @functools.cached_property
    def _users(self) -> dict[Buffer | None, list[int]]:
        """The steps that read or write each buffer."""
        users: dict[Buffer | None, list[int]] = {}
        for k, step in enumerate(self.steps):
            for view in (*step.outs, *step.inputs):
                users.setdefault(view.buffer.whole, []).append(k)
        return users

    def steps_share_memory(self, data: Sequence[int]) -> bool:
        """Whether, at these data pointers, one step may write memory that another touches through another buffer.

        Staging does not settle that: it lets a step overwrite what an earlier one has read or written.
        """
        ranges = [
            (data[k] + self.operands[k].low, data[k] + self.operands[k].high, use) for k, use in self._uses if data[k]
        ]
        return any(
            len(uses) > 1 and any(is_written for is_written, _ in uses) and len({k for _, ks in uses for k in ks}) > 1
            for uses in clusters(ranges)
        )

    @functools.cached_property
    def _uses(self) -> list[tuple[int, tuple[bool, list[int]]]]:
        """For each buffer in use: its operand's position, then whether it is written, and the steps that use it."""
        return [
            (k, (buffer is operand.target, self._users[buffer]))
            for k, operand in enumerate(self.operands)
            for buffer in {operand.source, operand.target}
            if buffer in self._users and operand.high > operand.low
        ]

    def _judge(self, source: Buffer | None, target: Buffer | None) -> tuple[bool, bool]:
        """Whether all reading comes before all writing; or does so for each element, if the two start together."""
        is_safe, is_written = True, False
        for step in (self.steps[k] for k in sorted({*self._users.get(source, ()), *self._users.get(target, ())})):
            outs = [out for out in step.outs if out.buffer.whole is target]
            for position, view in enumerate(step.inputs):
                if view.buffer.whole is source and (outs or is_written):
                    is_safe = False
                    if is_written or not step.reads_in_step(position) or not all(_coincide(view, o) for o in outs):
                        return False, False
            is_written |= bool(outs)
        return is_safe, True

    def steps_staging(self, buffers: frozenset[Buffer]) -> Sequence[Step]:
        """The steps, changed to read `buffers` from copies made beforehand in the workspace."""
        if not buffers:
            return self.steps
        copies: list[Step] = []

        @functools.cache
        def stand_in(view: View) -> View:
            if view.buffer.whole not in buffers:
                return view
            if not view.layout.size:
                # After a reduction over nothing, its formula still reads what is repeated along the empty dimension.
                shape = tuple(
                    size or int(not stride) for size, stride in zip(view.shape, view.layout.strides, strict=True)
                )
                once = View(view.buffer, view.layout._replace(shape=shape))
                return view if 0 in shape else stand_in(once).broadcast_to(view.shape)
            if view.dtype is INT4:
                spanned = View(view.buffer, Layout.row_major(U8, (view.layout.extent()[1] // 2,)))
                return View(stand_in(spanned).buffer, view.layout)
            low, high = view.layout.extent()
            if view.dtype is not BIT and view.layout.without_repeats().size * view.dtype.itemsize > high - low:
                # It overlaps itself, as windows do, so what it spans is less to copy.
                spanned = View(view.buffer + low, Layout.row_major(view.dtype, ((high - low) // view.dtype.itemsize,)))
                return View(stand_in(spanned).buffer + -low, view.layout)
            distinct = view.as_bytes() if view.dtype is BIT else View(view.buffer, view.layout.without_repeats())
            copies.append(copy(scratch := View.scratch(distinct.dtype, distinct.shape), distinct))
            return scratch.as_bits(view.shape) if view.dtype is BIT else scratch.broadcast_to(view.shape)

        steps = [
            step.with_inputs(stand_in)
            if type(step) is Loop
            else replace(step, inputs=tuple(map(stand_in, step.inputs)))
            for step in self.steps
        ]
        return [*copies, *steps]


_share_bytes = functools.lru_cache(1024)(may_share_bytes)


def _coincide(a: View, b: View) -> bool:
    return a.buffer.offset_bytes == b.buffer.offset_bytes and a.dtype is not BIT and a.layout.coincides_with(b.layout)
