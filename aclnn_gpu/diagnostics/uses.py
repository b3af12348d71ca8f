"""The parts of its operands that a plan reads and writes, and how sure that is.

They come from the steps and not the signature: a fill reads nothing, and attention only so many keys of a cache.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.dtypes import BIT, INT4
from ..core.layout import Layout, overlaps_itself
from ..steps import Buffer, Step, View
from ..steps.kinds import Map, Scatter
from ..steps.plan import Operand, Plan
from .accesses import Access
from .needs import IsZero, Need, needs_of

_MOST_PARTS = 16  # of an operand, beyond which they count as one

Placed = tuple[int, Access]  # with its operand's position, as if that had a data pointer of 0


@dataclass(eq=False)
class Uses:
    accesses: list[Placed]  # reads first
    moves: list[tuple[Placed, Placed]]  # sources and targets of plain copies, where nothing else writes the output


class _Use(NamedTuple):
    view: View
    extent: Need  # how much of it is touched
    is_move: bool


def scattered_output(plan: Plan) -> int | None:
    """The position of the output, if the plan is one that changes its first operand, or a copy, at indices."""
    if not (_scatters(plan) and (first := plan.operands[0]).source):
        return None
    return next((k for k in plan.outputs if plan.operands[k].layout[:2] == first.layout[:2]), None)


def _scatters(plan: Plan) -> list[Scatter]:
    return [step for step in plan.swept_steps if isinstance(step, Scatter) and step.may_collide]


def uses_of(plan: Plan, is_zero: IsZero, scatters_in_place: bool) -> Uses:
    moves = dict(_moves(plan))
    reads, writes = _reads(plan, is_zero, moves), defaultdict[Buffer | None, list[_Use]](list)
    for step in plan.swept_steps:
        extent = Need.SOME if step.is_partial else Need.ALL
        for view in step.outs:
            writes[view.buffer.whole].append(_Use(view, extent, step in moves))

    scattered, read, written = scattered_output(plan), list[Placed](), list[Placed]()
    for k, operand in enumerate(plan.operands):
        if not operand.layout.size:
            continue
        if k == 0 and scattered is not None:
            # Steps may carry all of it to scratch and back, but only the places that are added to must hold numbers.
            need = Need.SOME if _scatters(plan)[0].adds else Need.NOTHING
            if need or not scatters_in_place:
                read.append((k, whole_of(operand, False, not scatters_in_place, need)))
        elif operand.source:
            read += [(k, access) for access in _parts(operand, reads[operand.source], False)]
        if k == scattered and scatters_in_place:
            written.append((k, whole_of(operand, True, False)))
        elif operand.source and not overlaps_itself(operand.layout):
            written += [(k, access) for access in _parts(operand, writes[operand.target], True)]
        elif uses := writes[operand.target]:  # a card may fill what we leave of an output, so all of it counts
            written.append((k, whole_of(operand, True, any(use.extent is Need.ALL for use in uses))))
    only_moved_to = {buffer for buffer, uses in writes.items() if all(use.is_move for use in uses)}
    return Uses(read + written, [ends for step, ends in moves.items() if step.outs[0].buffer.whole in only_moved_to])


def _moves(plan: Plan) -> Iterator[tuple[Step, tuple[Placed, Placed]]]:
    sources = {operand.source: k for k, operand in enumerate(plan.operands)}
    targets = {operand.target: k for k, operand in enumerate(plan.operands)}
    for step in plan.swept_steps:
        if type(step) is Map and step.formula.results == step.formula.parameters and len(step.inputs) == 1:
            (source,), (target,) = step.inputs, step.outs
            i, j = sources.get(source.buffer.whole), targets.get(target.buffer.whole)
            is_plain = source.dtype is target.dtype and not (step.formula.is_partial or overlaps_itself(target.layout))
            if i is not None and j is not None and is_plain:
                yield step, ((i, _of(plan.operands[i], source, False)), (j, _of(plan.operands[j], target, True)))


def _reads(plan: Plan, is_zero: IsZero, moves: dict[Step, tuple[Placed, Placed]]) -> dict[Buffer, list[_Use]]:
    varying = {buffer for operand in plan.operands for buffer in (operand.source, operand.target)}
    needs = []
    for step in plan.swept_steps:
        needs.append(needs_of(step, varies := [view.buffer.whole in varying for view in step.inputs], is_zero))
        varying.update(view.buffer.whole for view in step.outs if any(varies))

    reads: dict[Buffer, list[_Use]] = defaultdict(list)
    demands: dict[Buffer, Need] = {}  # which can only grow, as earlier steps read a slice of scratch too
    for step, own in zip(reversed(plan.swept_steps), reversed(needs), strict=True):
        # What only goes to scratch is needed no more than that scratch is.
        for out in (view.buffer.whole for view in step.outs):
            if demands.get(out) is not Need.ALL:
                demands[out] = _demand(reads[out], out.scratch_bytes) if out.scratch_bytes else Need.ALL
        demand = max(demands[view.buffer.whole] for view in step.outs)
        limit = demand if type(step) is Map or not demand else Need.ALL
        for view, need in zip(step.inputs, own, strict=True):
            if extent := min(need, limit):
                reads[view.buffer.whole].append(_Use(view, extent, step in moves))
    return reads


def _demand(uses: Sequence[_Use], size: int) -> Need:
    """How much of a buffer of `size` bytes its uses need."""
    most = max((use.extent for use in uses), default=Need.NOTHING)
    return most if most < Need.ALL or _sure_bytes(uses) >= size else Need.SOME


def _sure_bytes(uses: Sequence[_Use]) -> int:
    views = {(view.buffer.offset_bytes, view.layout.without_repeats()) for view, n, _ in uses if n is Need.ALL}
    return sum(layout.size * layout.dtype.itemsize for _, layout in views)


def whole_of(operand: Operand, is_written: bool, is_sure: bool = True, need: Need = Need.NOTHING) -> Access:
    return Access.of(operand.name, operand.layout, operand.offset_bytes, is_written, is_sure, need)


def _of(operand: Operand, view: View, is_written: bool) -> Access:
    layout: Layout = view.layout.without_repeats()
    if view.dtype is BIT and layout.is_row_major:  # a mask's padding is never read
        layout = View(view.buffer, layout).as_bytes().layout
    elif view.dtype in (BIT, INT4):
        return whole_of(operand, is_written)
    return Access.of(operand.name, layout, operand.offset_bytes + view.buffer.offset_bytes, is_written)


def _parts(operand: Operand, uses: Sequence[_Use], is_written: bool) -> list[Access]:
    """The accesses that an operand's uses make. The whole operand stands for views that make it up."""
    whole, parts = whole_of(operand, is_written), dict[Access, None]()
    for is_move in (False, True):
        if not (alike := [use for use in uses if use.is_move is is_move and use.view.layout.size]):
            continue
        extents: dict[Access, Need] = {}
        for view, extent, _ in alike:
            part = _of(operand, view, is_written)
            part = whole if part.includes(whole) or not whole.low <= part.low < part.high <= whole.high else part
            extents[part] = max(extent, extents.get(part, extent))
        if extents.get(whole) is Need.ALL or sum(p.size for p, n in extents.items() if n is Need.ALL) == whole.size:
            extents = {whole: Need.ALL}
        elif len(extents) > _MOST_PARTS:
            extents = {whole: _demand(alike, whole.size)}
        for part, extent in extents.items():
            # To copy what nothing wrote is no fault, until the copy is used.
            need = Need.NOTHING if is_written or is_move else extent
            parts[part._replace(is_sure=extent is Need.ALL, need=need)] = None
    return list(parts)
