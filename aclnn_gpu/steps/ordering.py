"""Rewrites a Scatter as steps that give the same bits in whatever order their elements run.

The elements are sorted by place. A Scan, whose grouping is fixed, totals each run of equal places, and only the last
element of a run is stored. Axes that only carry a row along, such as an embedding's features, stay out of the sort.
"""

import functools
import math
from dataclasses import replace

from ..core.dtypes import BOOL, I64, INDEX, Category
from ..core.layout import Axis, Layout, Shape
from ..core.scalars import Scalar
from ..formula import Store, Table, Value, where
from ..formula.folds import fold_runs
from ..formula.tracing import Formula
from .building import Indexed, fill, mapping, scan, scatter
from .kinds import Map, Scatter, Step
from .loops import Loop
from .sorting import sort
from .views import ORIGIN, View

_MOST_ELEMENTS = 2**23  # of a piece, which bounds the workspace


def deterministic(step: Step) -> Step:
    """The step, marked as ordered if it is a Scatter whose results depend on the order. Sums of integers do not."""
    if isinstance(step, Loop):
        return replace(step, body=tuple(map(deterministic, step.body)))
    if not isinstance(step, Scatter) or 0 in step.outs[0].shape:
        return step
    varies = step.outs[0].dtype.category is Category.FLOATING if step.adds else step.may_collide
    return replace(step, is_ordered=varies)


def in_order(step: Scatter) -> list[Step]:
    """Steps that do a Scatter in a fixed order. Of elements stored at one place, the last along `step.axes` stays."""
    axes = step.axes[::-1]
    carried = [axis for axis in axes if _only_carries(step, axis)]
    keyed = [axis for axis in axes if axis not in carried]
    if all(axis.size == 1 for axis in keyed):
        return [replace(step, is_ordered=False)]
    step = _on_axes(step, keyed + carried)
    if (size := math.prod(step.shape)) <= _MOST_ELEMENTS:
        return _by_sorting(step, len(keyed))
    length = max(_MOST_ELEMENTS // (size // step.shape[0]), 1)
    pieces = (_narrowed(step, start, min(length, step.shape[0] - start)) for start in range(0, step.shape[0], length))
    return [part for piece in pieces for part in in_order(piece)]


def _only_carries(step: Scatter, axis: Axis) -> bool:
    """Whether the indices are constant along `axis`, and elements that differ along it can never meet."""
    if any(axis.strides[len(step.outs) + k] for k in step.formula.addressing if k < len(step.inputs)):
        return False
    own, others = abs(axis.strides[0]), [(other.size, other.strides[0]) for other in step.axes]
    others.remove((axis.size, axis.strides[0]))
    others += step.geometry[len(step.geometry) - len(step.outs[0].shape) + len(step.shape) :]
    below = sum((size - 1) * abs(stride) for size, stride in others if abs(stride) <= own)
    above = math.gcd(*(stride for size, stride in others if abs(stride) > own and size > 1))
    return below < own and (not above or below + (axis.size - 1) * own < above)


def _on_axes(step: Scatter, axes: list[Axis]) -> Scatter:
    rank, shape = len(step.shape), tuple(axis.size for axis in axes)
    views = tuple(
        View(buffer, Layout(dtype, shape + sizes[rank:], tuple(axis.strides[k] for axis in axes) + strides[rank:]))
        for k, (buffer, (dtype, sizes, strides)) in enumerate(step.outs + step.inputs)
    )
    return replace(step, outs=views[: len(step.outs)], inputs=views[len(step.outs) :], shape=shape)


def _narrowed(step: Scatter, start: int, length: int) -> Scatter:
    outs, inputs = (tuple(view.narrowed(0, start, length) for view in views) for views in (step.outs, step.inputs))
    return replace(step, outs=outs, inputs=inputs, shape=(length, *step.shape[1:]))


def _by_sorting(step: Scatter, rank: int) -> list[Step]:
    """Orders a Scatter by sorting its elements by their places. Places vary along the first `rank` dimensions."""
    shape, row, indexed = step.shape[:rank], step.shape[rank:], range(len(step.shape), len(step.outs[0].shape))
    count, out = math.prod(shape), step.outs[0]
    first, end = (distance // out.dtype.itemsize for distance in out.permuted([*range(rank), *indexed]).layout.extent())
    locating, valuing = _halves(step.formula, len(step.inputs))
    is_stored, shifts, places = (View.scratch(dtype, shape) for dtype in (BOOL, I64, I64))
    values = tuple(View.scratch(each.dtype, step.shape) for each in step.outs)
    firsts = [view.permuted([*range(rank), *range(len(step.shape), len(view.shape))]) for view in (*step.inputs, out)]
    corners = View(ORIGIN + -first, Layout(INDEX, shape, out.layout.strides[:rank]))
    padded, origins = View.scratch(I64, (count + 1,)), View.scratch(I64, (count,))
    own, following = (_along_rows(padded.narrowed(0, start, count), row) for start in (0, 1))
    steps: list[Step] = [
        Map((is_stored, shifts), tuple(firsts), step.scalars, locating, shape, step.index_names),
        mapping(_place, places, is_stored, shifts, corners, Scalar.of(end - first, I64)),
        *sort(places.reshaped(count), padded.narrowed(0, 0, count), origins, key_bits=(end - first).bit_length()),
        fill(padded.narrowed(0, count, 1), Scalar.of(-1, I64)),
        Map(values, (*step.inputs, out), step.scalars, valuing, step.shape, step.index_names, step.status),
    ]
    for (buffer, (dtype, _, strides)), given in zip(step.outs, values, strict=True):
        layout = Layout(dtype, (*row, end - first), (*strides[rank : len(step.shape)], 1))
        target, terms = Indexed(View(buffer + first * dtype.itemsize, layout)), View.scratch(dtype, (count, *row))
        steps.append(
            mapping(_origin, terms, _along_rows(origins, row), Indexed(given.reshaped(count, *row).moved_last(0)))
        )
        if step.adds:
            steps.append(scan(_total_of_run, terms, 0, terms, own))
        steps.append(scatter(_if_last, [target], terms, own, following, target if step.adds else None))
    return steps


@functools.lru_cache(1024)
def _halves(formula: Formula, inputs: int) -> tuple[Formula, Formula]:
    """Splits a Scatter's formula: one half gives its mask and shift, and the other its values and any report.

    They are for Maps that take the Scatter's output as a last input, only for its sizes and strides.
    """
    mask, shift, fault = formula.effects
    assert mask is not None and shift is not None
    formula = replace(formula, parameters=(*formula.parameters[:inputs], (), *formula.parameters[inputs:]))
    locating = replace(formula, results=((mask,), (shift,)), effects=(None, None, None))
    return locating.pruned(), replace(formula, effects=(mask, None, fault)).pruned()


def _along_rows(column: View, row: Shape) -> View:
    return column.reshaped(*column.shape, *[1] * len(row))


def _place(is_stored: Value, shift: Value, corner: Value, room: Value) -> Value:
    """An element that is not stored goes to a place past the end."""
    return where(is_stored, corner + shift, room)


def _origin(position: Value, values: Table) -> Value:
    return values[position]


def _total_of_run(x: Value, place: Value) -> Value:
    return fold_runs(_add, place, x)[0]


def _add(a: Value, b: Value) -> list[Value]:
    return [a + b]


def _if_last(x: Value, place: Value, following: Value, old: Table | None) -> Store:
    return Store(x if old is None else old[place] + x, where=following != place, at=place)
