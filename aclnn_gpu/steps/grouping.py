"""Finds runs of steps that may run in any order, as those for a list's tensors do, so that they can share launches."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..core.division import round_up
from ..core.dtypes import BIT, INDEX, INT4
from ..core.ranges import clusters
from .kinds import Map, Reduce, Step
from .views import Buffer, View

_POOL_ALIGNMENT = 16  # bytes, as vectors need


@dataclass(eq=False)
class StepGroup(Step):
    """Maps or Reduces of which none touches what another writes, unless their buffers overlap in memory.

    All name the same scratch, so the workspace does not depend on how they are launched. No plan holds one.
    """

    members: Sequence[Step]
    is_ordered: bool  # whether buffers may overlap, so that the members must run one after another


def grouped(steps: Iterable[Step], is_ordered: bool = False) -> Iterator[Step]:
    """The steps, with a StepGroup in place of each run of like steps that are independent."""
    for likeness, run in itertools.groupby(steps, _likeness):
        members = list(run)
        if likeness and len(members) > 1 and _are_independent(members):
            outs = tuple(view for step in members for view in step.outs)
            yield StepGroup(outs, tuple(view for step in members for view in step.inputs), members, is_ordered)
        else:
            yield from members


def in_stages(chains: Iterable[Sequence[Step]]) -> list[list[Step]]:
    """Rearranges independent chains of steps as stages, within each of which the order is free."""
    stages: dict[int, list[Step]] = defaultdict(list)
    for chain in chains:
        for number, step in enumerate(grouped(chain)):
            stages[number] += step.members if isinstance(step, StepGroup) else [step]
    return list(stages.values())


def pooled(sequences: Sequence[Sequence[Step]], group: StepGroup) -> list[list[Step]]:
    """The steps, with all scratch that the group does not name moved into one buffer, where each has its own room."""
    known, pool = _scratch_of(group), Buffer()
    starts: dict[Buffer, int] = {}

    def moved(view: View) -> View:
        whole = view.buffer.whole
        if not whole.scratch_bytes or whole in known:
            return view
        if whole not in starts:
            starts[whole] = pool.scratch_bytes
            pool.scratch_bytes += round_up(whole.scratch_bytes, _POOL_ALIGNMENT)
        return View(pool + (starts[whole] + view.buffer.offset_bytes), view.layout)

    return [
        [replace(step, outs=tuple(map(moved, step.outs)), inputs=tuple(map(moved, step.inputs))) for step in steps]
        for steps in sequences
    ]


def _likeness(step: Step) -> Hashable:
    """What the steps of a run have in common. None for a step that joins no run."""
    is_plain = type(step) is Reduce or (type(step) is Map and not step.index_names)
    if not is_plain or any(view.dtype in (BIT, INT4, INDEX) for view in step.outs + step.inputs):
        return None
    return isinstance(step, Reduce), len(step.outs), len(step.inputs), _scratch_of(step)


def _scratch_of(step: Step) -> frozenset[Buffer]:
    return frozenset(view.buffer.whole for view in step.outs + step.inputs if view.buffer.whole.scratch_bytes)


def _are_independent(steps: Sequence[Step]) -> bool:
    uses: dict[Buffer, list[tuple[View, int]]] = {view.buffer.whole: [] for step in steps for view in step.outs}
    for number, step in enumerate(steps):
        for view in step.outs + step.inputs:
            if view.buffer.whole in uses:
                uses[view.buffer.whole].append((view, number))
    return all(map(_are_apart, uses.values()))


def _are_apart(uses: Sequence[tuple[View, int]]) -> bool:
    """Whether views of one buffer surely share no byte, unless they have the same number.

    The parts of a tensor along an inner dimension interleave, but lie apart modulo the pitch of its rows.
    """
    (first, number), *others = uses
    if all(other == number for _, other in others):
        return True
    pitches = {abs(stride) * first.dtype.itemsize for stride in first.layout.strides}
    return any(_are_apart_modulo(uses, pitch) for pitch in (0, *pitches - {0}))


def _are_apart_modulo(uses: Sequence[tuple[View, int]], pitch: int) -> bool:
    """A pitch of 0 compares the views' whole ranges."""
    ranges = []
    for (buffer, layout), number in uses:
        strides = tuple(
            stride if not pitch or stride * layout.dtype.itemsize % pitch else 0 for stride in layout.strides
        )
        low, high = layout._replace(strides=strides).extent()
        start = (buffer.offset_bytes + low) % pitch if pitch else buffer.offset_bytes + low
        if pitch and start + high - low > pitch:
            return False
        ranges.append((start, start + high - low, number))
    return all(len(set(cluster)) == 1 for cluster in clusters(ranges))
