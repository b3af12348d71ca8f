"""Reduces and Scans. The axes are the folded one, the innermost kept one, and the outer ones."""

from collections.abc import Sequence
from typing import Any

from aclnn_gpu.core.dtypes import DType
from aclnn_gpu.formula import Value, minimum
from aclnn_gpu.formula.folds import Fold, Stages
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .memory import Lanes, Pointer
from .operands import LoopAxis, Strides, at_outer_index, read_operands
from .primitives import lanes_of

BLOCK = 1024  # the most slices in a unit of work
_POSITIONS = 8  # that are read together, as memory gives several streams faster than one
_FEWEST_SCANNED_LANES = 8  # that repay the shuffles


class _SliceWalk:
    """A unit of work is neighbouring slices. Own argument: how many."""

    def __init__(
        self,
        code: Code,
        stages: Stages,
        dtypes: tuple[DType, ...],
        scalar_dtypes: tuple[DType, ...],
        strides: tuple[Strides, Strides],
    ) -> None:
        self.code, self.stages = code, stages
        self._operands, self.scalars = read_operands(code, dtypes, scalar_dtypes)
        (self._block,) = code.integers(1)
        self.folded, self.kept = (LoopAxis(code, known) for known in strides)
        self._spread, summaries = (len(formula.results) if formula else 0 for formula in stages[1:])
        self._outs = self._spread + summaries

    def locate(self, unit: Value) -> tuple[list[Pointer], Value]:
        """The operands at its first slice, and the number of slices."""
        plane, block = divide(unit, pieces_in(self.kept.size, self._block))
        first = block * self._block
        pointers = self.kept.advance(at_outer_index(self.code, self._operands, plane), first)
        return pointers, minimum(self._block, self.kept.size - first)

    def identity(self, fold: Fold) -> list[Value]:
        return [self.code.apply("constant", dtype, detail=bits) for dtype, bits in fold.identity]

    def apply(
        self, formula: Formula, operands: Sequence[Pointer], at: Lanes | int, totals: Sequence[Value]
    ) -> list[Any]:
        inputs = (x[at] if k in formula.used else self.code.unused for k, x in enumerate(operands[self._outs :]))
        return formula(*inputs, *totals, *self.scalars)

    def prefetch(self, operands: Sequence[Pointer], *where: Any) -> None:
        operands[self._outs].prefetch(*where)

    def spread(self, operands: Sequence[Pointer], at: Lanes | int, totals: Sequence[Value]) -> None:
        assert self.stages.spread
        for out, value in zip(operands, self.apply(self.stages.spread, operands, at, totals), strict=False):
            out[at] = value

    def summarise(self, operands: Sequence[Pointer], at: Lanes | int, totals: Sequence[Value]) -> None:
        assert self.stages.summary
        results = self.apply(self.stages.summary, operands, at, totals)
        for out, value in zip(operands[self._spread :], results, strict=False):
            out[at] = value


def along_slices(code: Code, width: int, streams: int, *description: Any) -> None:
    """A slice has `width` totals, which are combined at its end.

    So many `streams` go together, each through its own part of the unit's slices, as memory gives several faster.
    """
    p = _SliceWalk(code, *description)
    for unit in code.units():
        first, count = p.locate(unit)
        part = pieces_in(count, streams)
        for index in code.range(0, part):
            indices = [index, *(index + k * part for k in range(1, streams))]
            slices = [(p.folded.along(p.kept.advance(first, minimum(k, count - 1))), list[Value]()) for k in indices]
            for fold in p.stages.folds:
                identity = p.identity(fold)
                all_partials = [[code.variable(start, width) for start in identity] for _ in slices]
                for lanes in code.vectors(p.folded.size, width):
                    for (operands, totals), partials in zip(slices, all_partials, strict=True):
                        if not totals and (streams == 1 or not code.processor.follows_streams):
                            p.prefetch(operands, lanes)
                        terms = map(lanes.only, p.apply(fold.terms, operands, lanes, totals), identity)
                        combined = fold.combine(*(partial.value for partial in partials), *terms)
                        for partial, value in zip(partials, combined, strict=True):
                            partial.value = value
                for (_, totals), partials in zip(slices, all_partials, strict=True):
                    totals += code.across_lanes(fold.combine, *(partial.value for partial in partials))
            for k, (operands, totals) in zip(indices, slices, strict=True):
                with code.when(k < count):
                    if p.stages.summary:
                        p.summarise(operands, 0, totals)
                    if p.stages.spread:
                        for lanes in code.vectors(p.folded.size, min(width, code.lanes_for(p.stages.spread.widest, 2))):
                            p.spread(operands, lanes, totals)


def scan_along_slices(code: Code, is_vectorised: bool, *description: Any) -> None:
    """One slice at a time. A vector is scanned by itself, and then combined with the total of all before it."""
    p = _SliceWalk(code, *description)
    (fold,) = p.stages.folds
    width = min(code.lanes_for(max(dtype.itemsize for dtype in fold.dtypes)), 16)
    width = width if is_vectorised and width >= _FEWEST_SCANNED_LANES else 1
    for unit in code.units():
        first, count = p.locate(unit)
        for index in code.range(0, count):
            operands, identity = p.folded.along(p.kept.advance(first, index)), p.identity(fold)
            carries = [code.variable(start) for start in identity]
            for lanes in code.vectors(p.folded.size, width):
                terms = [code.spread(term, width) for term in p.apply(fold.terms, operands, lanes, ())]
                totals = fold.combine(*(carry.value for carry in carries), *_scanned(code, fold, identity, terms))
                totals = [code.spread(total, width) for total in totals]
                for carry, total in zip(carries, totals, strict=True):
                    carry.value = code.shuffle(total, total, [width - 1]) if width > 1 else total
                p.spread(operands, lanes, totals)


def _scanned(code: Code, fold: Fold, identity: list[Value], terms: list[Value]) -> list[Value]:
    """Each round doubles the run of lanes that each lane holds the total of."""
    width = lanes_of(*terms)
    for run in (1 << k for k in range(width.bit_length() - 1)):
        shift = range(width - run, 2 * width - run)
        earlier = [code.shuffle(code.spread(a, width), b, shift) for a, b in zip(identity, terms, strict=True)]
        terms = fold.combine(*earlier, *terms)
    return terms


def across_slices(code: Code, is_running: bool, *description: Any) -> None:
    """A slice to each lane, and all of a unit's slices at each few positions in turn."""
    p = _SliceWalk(code, *description)
    width = code.lanes_for(max(dtype.itemsize for fold in p.stages.folds for dtype in fold.dtypes), 2)
    width = min(width, 16)
    for unit in code.units():
        first, count = p.locate(unit)
        totals: list[Pointer] = []
        for fold in p.stages.folds:
            partials = [code.array(dtype, BLOCK) for dtype in fold.dtypes]
            for start in code.range(0, count, width):
                for partial, value in zip(partials, p.identity(fold), strict=True):
                    partial[Lanes(start, width)] = value
            for start in code.range(0, p.folded.size, _POSITIONS):
                for lanes in code.vectors(count, width):
                    whole = lanes.whole
                    so_far = [code.variable(partial[whole]) for partial in partials]
                    for position in code.range(start, minimum(start + _POSITIONS, p.folded.size)):
                        operands, ahead = (p.kept.along(p.folded.advance(first, position + k)) for k in (0, _POSITIONS))
                        p.prefetch(ahead, lanes, 0)
                        terms = p.apply(fold.terms, operands, lanes, [total[whole] for total in totals])
                        combined = fold.combine(*(total.value for total in so_far), *terms)
                        for total, value in zip(so_far, combined, strict=True):
                            total.value = value
                        if is_running:
                            p.spread(operands, lanes, combined)
                    for partial, total in zip(partials, so_far, strict=True):
                        partial[whole] = total.value
            totals += partials
        if p.stages.summary:
            for lanes in code.vectors(count, width):
                p.summarise(p.kept.along(first), lanes, [total[lanes] for total in totals])
        if p.stages.spread and not is_running:
            for position in code.range(0, p.folded.size):
                for lanes in code.vectors(count, width):
                    p.spread(p.kept.along(p.folded.advance(first, position)), lanes, [t[lanes] for t in totals])
