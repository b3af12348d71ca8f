"""Packs a graph's neighbouring Maps and Reduces into launches of one kernel, `fused.run`.

Steps that depend on each other form a chain. It is cut into parts that are independent, and a program runs all the
steps of one part. Chains that do not depend on each other share a launch, side by side.

A Reduce keeps its own launch's arguments, tiles and warps, and so adds in the same order.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from ...core.division import ceil_div
from ...core.partitions import PartitionedRange
from ...steps import Map, Reduce
from ..interface import Argument, Launch
from .arguments import FULL_CARD, MOST_ARGUMENTS, GpuKernel, Slot, index_bits, power_of_two
from .elementwise import THREADS, lower_map, lower_strided, strided_vector, vectors_per_program
from .reduction import slices_per_program

_MOST_STAGES = 24  # of a kernel, which bounds the time to compile it
_MOST_TURNS = 4  # that a program takes at a Map, unless the card is full; more would cost more than a launch does
_MOST_PROGRAMS_BESIDE = 8 * FULL_CARD  # beyond which a launch is too long to gain from sharing
_FEW_PROGRAMS = 4
_FEW_ELEMENTS = 32  # in a part, so that their walk does not matter
_WARPS = THREADS // 32
_BRANCH_WORDS = 2
_COUNT = Slot("i32")


class _Stage:
    """A step, with its own launch. Its parts are equal pieces of the outermost axis of its loop."""

    def __init__(self, launch: Launch, step: Map | Reduce) -> None:
        assert isinstance(launch.kernel, GpuKernel)
        self.launch, self.kernel, self.step = launch, launch.kernel, step
        if isinstance(step, Map):
            self._axis, self.warps = step.axes[-1], set[int]()
            self.most_parts = self._axis.size
            self.words, self._vector = len(lower_strided(step, 1, THREADS).arguments), strided_vector(step)
        else:
            kept, self.warps = step.axes()[1], {self.kernel.warps}
            self._axis, slices = kept[-1], slices_per_program(step) if len(kept) == 1 else 1
            self.most_parts = 1 if self._axis.size % slices else self._axis.size // slices
            self.words = len(launch.arguments)
        self.words += 1 + _BRANCH_WORDS
        self._whole = self.ranges(1)

    def ranges(self, parts: int) -> list[PartitionedRange]:
        (size, strides), outs = self._axis, len(self.step.outs)
        return [
            PartitionedRange.of(layout, buffer.offset_bytes, size, stride, size // parts, k < outs)
            for k, ((buffer, layout), stride) in enumerate(zip(self.step.outs + self.step.inputs, strides, strict=True))
        ]

    def conflicts_with(self, other: "_Stage") -> bool:
        return any(a.conflicts_with(b) for a in self._whole for b in other._whole)

    def keeps_pace_with(self, other: "_Stage", parts: int) -> bool:
        pairs = itertools.product(self.ranges(parts), other.ranges(parts))
        return all(a.keeps_pace_with(b) for a, b in pairs if a.conflicts_with(b))

    def turns(self, parts: int) -> float:
        """How many programs' work a part is; infinite if it would be slow."""
        if isinstance(self.step, Reduce):
            turns, most = ceil_div(self.launch.size, parts), 1
        else:
            elements, vector = self._part(parts)
            had_a_better_walk = vector == 1 and self.kernel.function != "elementwise.strided"
            if had_a_better_walk and self.launch.size > _FEW_PROGRAMS and elements > _FEW_ELEMENTS:
                return math.inf
            turns, most = ceil_div(elements, vector * vectors_per_program(vector)), _MOST_TURNS
        return turns if turns <= most or parts >= FULL_CARD else math.inf

    def _part(self, parts: int) -> tuple[int, int]:
        """The elements of a Map's part, and of each of its vectors."""
        assert isinstance(self.step, Map)
        elements, vector = math.prod(self.step.shape), self._vector
        if self.most_parts % parts:  # as when it is alone, and the last part may be short
            return ceil_div(elements // vector, parts) * vector, vector
        return elements // parts, 1 if elements // parts % vector else vector

    def arguments(self, parts: int, warps: int) -> tuple[Hashable, Sequence[Argument]]:
        """The signature and the values that `fused.run` takes for a stage."""
        if isinstance(self.step, Reduce):
            kind = self.kernel.function.partition(".")[2]
            return (kind, _COUNT, self.kernel.signature[1:]), (self.launch.size // parts, *self.launch.arguments)
        elements, vector = self._part(parts)
        block = min(
            max(power_of_two(elements // vector), 32 * warps), 2 * vectors_per_program(vector) * warps // _WARPS
        )
        launch = lower_strided(self.step, vector, block)
        assert isinstance(launch.kernel, GpuKernel)
        return ("strided", _COUNT, launch.kernel.signature), (elements // vector, *launch.arguments)


@dataclass(eq=False)
class _Chain:
    stages: Sequence[_Stage]
    most_parts: int  # any divisor of which gives independent parts
    parts: int


def fuse(launches: Iterable[Launch]) -> list[Launch]:
    fused: list[Launch] = []
    chains: list[_Chain] = []
    for launch in launches:
        stages = _stages_of(launch)
        for stage in stages:
            if not (grown := _with_stage(chains, stage)):
                fused += _launches_of(chains)
            chains = grown or [_alone(stage)]
        if not stages:
            fused += [*_launches_of(chains), launch]
            chains = []
    return fused + _launches_of(chains)


def _stages_of(launch: Launch) -> list[_Stage]:
    """None if the launch is better left as it is."""
    if len(launch.steps) > 1 and launch.size > FULL_CARD:
        return []
    stages = []
    for step in launch.steps:
        if 0 in step.shape or index_bits(step.outs + step.inputs) > 32:
            return []
        stages.append(_Stage(lower_map(step, frozenset()) if isinstance(step, Map) else launch, step))
    return stages if all(stage.turns(stage.launch.size) < math.inf for stage in stages) else []


def _alone(stage: _Stage) -> _Chain:
    return _Chain([stage], stage.most_parts, stage.launch.size)


def _with_stage(chains: Sequence[_Chain], stage: _Stage) -> list[_Chain]:
    """The chains of a launch that has room for one more stage, with that stage; otherwise none."""
    stages = [*(each for chain in chains for each in chain.stages), stage]
    if len(stages) > _MOST_STAGES or sum(each.words for each in stages) > MOST_ARGUMENTS or len(_warps_of(stages)) > 1:
        return []
    earlier = [each for each in stages[:-1] if each.conflicts_with(stage)]
    needed = [chain for chain in chains if any(each in earlier for each in chain.stages)]
    if not (joined := _joined(needed, earlier, stage) if needed else _alone(stage)):
        return []
    found = [*(chain for chain in chains if chain not in needed), joined]
    return found if len(found) == 1 or max(chain.parts for chain in found) <= _MOST_PROGRAMS_BESIDE else []


def _joined(chains: Sequence[_Chain], earlier: Sequence[_Stage], stage: _Stage) -> _Chain | None:
    """One chain of those chains and then the stage, which depends on the `earlier` among their stages."""
    # Parts that are independent stay so when neighbours are put together, so only the finest cut needs a test.
    most_parts = math.gcd(stage.most_parts, *(chain.most_parts for chain in chains))
    if not all(stage.keeps_pace_with(each, most_parts) for each in earlier):
        most_parts = 1
    stages = [*(each for chain in chains for each in chain.stages), stage]
    enough = _FEW_PROGRAMS * max(each.launch.size for each in stages)
    choices = [parts for parts in _divisors(most_parts) if parts <= enough]
    turns, parts = min((max(each.turns(parts) for each in stages), parts) for parts in choices)
    return _Chain(stages, most_parts, parts) if turns < math.inf else None


@functools.lru_cache(256)
def _divisors(number: int) -> set[int]:
    return {k for low in range(1, math.isqrt(number) + 1) if not number % low for k in (low, number // low)}


def _warps_of(stages: Iterable[_Stage]) -> set[int]:
    return {warps for stage in stages for warps in stage.warps}


def _launches_of(chains: Sequence[_Chain]) -> list[Launch]:
    stages = [stage for chain in chains for stage in chain.stages]
    if len(stages) < 2:
        return [stage.launch for stage in stages]
    (warps,) = _warps_of(stages) or {_WARPS}
    branches, values, programs = [], list[Argument](), 0
    for chain in chains:
        signatures, own_values = zip(*(stage.arguments(chain.parts, warps) for stage in chain.stages), strict=True)
        branches.append((_COUNT, _COUNT, signatures))
        values += [programs, chain.parts, *itertools.chain(*own_values)]
        programs += chain.parts
    signature = (tuple(branches), tuple(len(chain.stages) for chain in chains))
    return [Launch(GpuKernel("fused.run", signature, warps), programs, values)]
