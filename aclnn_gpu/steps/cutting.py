"""Rewrites a Reduce or a Scan as several with short slices: for accuracy, and so that few slices fill a machine."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core.layout import Layout, Shape
from ..formula import Element
from ..formula.complex import joined
from ..formula.folds import Fold, Stages
from ..formula.tracing import Formula, Recorder
from .building import fill
from .kinds import Map, Reduce, Scalars, Scan, Step
from .views import View


def cut(step: Reduce, span: int) -> list[Step]:
    """Cuts a step into smaller ones, in which each fold first takes `span` elements at a time of the longest axis."""
    step = _on_fewest_axes(step)
    dim = max(step.dims, key=step.shape.__getitem__)
    if isinstance(step, Scan):
        return _cut_scan(step, dim, span)
    kept = tuple(1 if other in step.dims else size for other, size in enumerate(step.shape))
    folds, spread, summary = step.stages
    steps: list[Step] = []
    inputs = step.inputs
    for fold in folds:
        partials, partial_steps = _fold_pieces(fold, inputs, step.scalars, step.dims, dim, span)
        if summary and not spread and fold is folds[-1]:  # then the last merge can give the results
            shape, stages = partials[0].shape, _summarising(fold, summary, len(inputs))
            outs, firsts = (tuple(_start(v, kept).broadcast_to(shape) for v in vs) for vs in (step.outs, inputs))
            return [*steps, *partial_steps, Reduce(outs, partials + firsts, step.scalars, stages, step.dims)]
        totals = [View.scratch(dtype, kept) for dtype in fold.dtypes]
        outs = tuple(total.broadcast_to(partials[0].shape) for total in totals)
        steps += [*partial_steps, Reduce(outs, partials, (), _merging(fold, is_running=False), step.dims)]
        inputs += tuple(total.broadcast_to(step.shape) for total in totals)
    count = len(spread.results) if spread else 0
    if summary:
        outs, firsts = (tuple(_start(view, kept) for view in views) for views in (step.outs[count:], inputs))
        steps.append(Map(outs, firsts, step.scalars, summary, kept))
    if spread:
        steps.append(Map(step.outs[:count], inputs, step.scalars, spread, step.shape))
    return steps


def _cut_scan(step: Scan, dim: int, span: int) -> list[Step]:
    """Each piece is scanned alone, and combined with the total of those before it."""
    (fold,) = step.stages.folds
    partials, steps = _fold_pieces(fold, step.inputs, step.scalars, step.dims, dim, span)
    before = partials[0].shape[dim] - 1
    carries = [View.scratch(partial.dtype, partial.shape) for partial in partials]
    steps += [fill(carry.narrowed(dim, 0, 1), start) for carry, start in zip(carries, fold.identity, strict=True)]
    later, earlier = (tuple(v.narrowed(dim, k, before) for v in views) for k, views in ((1, carries), (0, partials)))
    steps.append(Scan(later, earlier, (), _merging(fold, is_running=True), (dim,)))
    stages = _carrying(step.stages, len(step.inputs))
    for first, count, length in _pieces(step.shape[dim], span):
        outs, inputs = (_split(views, dim, first * span, count, length) for views in (step.outs, step.inputs))
        inputs += tuple(carry.narrowed(dim, first, count).repeated(dim + 1, length) for carry in carries)
        steps.append(Scan(outs, inputs, step.scalars, stages, (dim + 1,)))
    return steps


def _on_fewest_axes(step: Reduce) -> Reduce:
    folded, kept = step.axes()
    axes = [(axis, True) for axis in folded] + [(axis, False) for axis in kept]
    axes.sort(key=lambda item: -abs(item[0].strides[len(step.outs)]))
    shape = tuple(axis.size for axis, _ in axes)
    views = tuple(
        View(view.buffer, Layout(view.dtype, shape, tuple(axis.strides[k] for axis, _ in axes)))
        for k, view in enumerate((*step.outs, *step.inputs))
    )
    dims = tuple(dim for dim, (_, is_folded) in enumerate(axes) if is_folded)
    return replace(step, outs=views[: len(step.outs)], inputs=views[len(step.outs) :], dims=dims)


def _start(view: View, shape: Shape) -> View:
    return View(view.buffer, view.layout._replace(shape=shape))


def _pieces(size: int, span: int) -> Iterator[tuple[int, int, int]]:
    """The first piece's number, the count and the length: for the whole pieces of an axis, and for the rest."""
    whole, rest = divmod(size, span)
    return (group for group in ((0, whole, span), (whole, 1, rest)) if all(group[1:]))


def _split(views: Sequence[View], dim: int, start: int, count: int, length: int) -> tuple[View, ...]:
    return tuple(view.narrowed(dim, start, count * length).split(dim, count, length) for view in views)


def _fold_pieces(
    fold: Fold, inputs: Sequence[View], scalars: Scalars, dims: Sequence[int], dim: int, span: int
) -> tuple[tuple[View, ...], list[Step]]:
    """The totals of the pieces along `dim`, and the steps that find them.

    In memory the other folded `dims` come just before that one, so that the totals can be merged along one axis.
    """
    shape = inputs[0].shape
    groups = list(_pieces(shape[dim], span))
    pieces = sum(count for _, count, _ in groups)
    order = sorted(range(len(shape)), key=lambda other: (dim, other == dim) if other in dims else (other, False))
    stored = tuple(pieces if other == dim else shape[other] for other in order)
    places = [order.index(other) for other in range(len(shape))]
    partials = tuple(View.scratch(dtype, stored).permuted(places) for dtype in fold.dtypes)
    stages = _alone(fold, len(inputs))
    steps: list[Step] = []
    for first, count, length in groups:
        outs = tuple(partial.narrowed(dim, first, count).repeated(dim + 1, length) for partial in partials)
        steps.append(Reduce(outs, _split(inputs, dim, first * span, count, length), scalars, stages, (dim + 1,)))
    return partials, steps


def _parameters_of(formula: Formula, recorder: Recorder) -> list[Element]:
    return [joined(*(recorder.parameter(formula.instructions[k].dtype) for k in group)) for group in formula.parameters]


@functools.lru_cache(1024)
def _alone(fold: Fold, inputs: int) -> Stages:
    """Stages that store the fold's totals as they are."""
    recorder = Recorder()
    given, totals = _parameters_of(fold.terms, recorder), list(map(recorder.parameter, fold.dtypes))
    return Stages((fold,), None, recorder.formula(given[:inputs] + totals + given[inputs:], totals))


@functools.lru_cache(1024)
def _merging(fold: Fold, is_running: bool) -> Stages:
    """Stages that fold the totals of the pieces."""
    recorder = Recorder()
    partials = list(map(recorder.parameter, fold.dtypes))
    folds, _, totals = _alone(fold._replace(terms=recorder.formula(partials, partials)), len(partials))
    return Stages(folds, totals, None) if is_running else Stages(folds, None, totals)


@functools.lru_cache(1024)
def _summarising(fold: Fold, summary: Formula, inputs: int) -> Stages:
    """Stages that fold the totals of the pieces and go on to a summary, whose `inputs` follow those totals."""
    recorder = Recorder()
    partials, given = list(map(recorder.parameter, fold.dtypes)), _parameters_of(summary, recorder)
    terms = recorder.formula([*partials, *given[:inputs], *given[inputs + len(partials) :]], partials)
    return Stages((fold._replace(terms=terms),), None, recorder.formula([*partials, *given], summary(*given)))


@functools.lru_cache(1024)
def _carrying(stages: Stages, inputs: int) -> Stages:
    """A scan's stages with further inputs: the totals to start from."""
    (fold,), spread, _ = stages
    assert spread
    recorder = Recorder()
    given = _parameters_of(fold.terms, recorder)
    xs, scalars = given[:inputs], given[inputs:]
    carries, totals = (list(map(recorder.parameter, fold.dtypes)) for _ in range(2))
    terms = recorder.formula(xs + carries + scalars, fold.terms(*given))
    results = spread(*xs, *fold.combine(*carries, *totals), *scalars)
    return Stages((fold._replace(terms=terms),), recorder.formula(xs + carries + totals + scalars, results), None)
