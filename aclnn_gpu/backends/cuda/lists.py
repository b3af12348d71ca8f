"""Launches the members of a StepGroup together, from a table of their pointers, sizes and scalars."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import NamedTuple, TypeGuard, cast

from ...core.division import ceil_div
from ...core.layout import Axis
from ...steps import Buffer, Map, Reduce, Step, View
from ...steps.grouping import StepGroup, in_stages, pooled
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    MOST_ARGUMENTS,
    divisor,
    index_bits,
    integer,
    is_aligned,
    launch,
    pointer,
    scalar,
    smallest_of,
    words_in,
)
from .elementwise import formula_and_spec, usable_vector, vectors_per_program
from .reduction import pieces_of, stage_arguments

Lower = Callable[[Step, Set[Buffer]], list[Launch]]

_SHORT_TABLES = (4, 32)  # entries; the only other length is the most that fit, so that variants are few
_CHUNK = 2048  # elements of a slice that a program takes at a time
# Elements beyond which a Map that cannot move vectors here gains more from a walk of its own than a launch costs.
_MOST_IN_ODD_ROWS, _MOST_SCATTERED = 2**20, 2**16


class _Variant(NamedTuple):
    """What the steps of one launch have in common."""

    function: str
    formula: Hashable
    dtypes: Hashable
    strides: tuple[int, ...]  # of the operands, from one element to the next
    vector: int


def lower_group(group: StepGroup, misaligned: Set[Buffer], lower: Lower) -> list[Launch]:
    """`lower` takes the steps that cannot share a launch."""
    chains = [(pieces_of(step) if _has_dense_slices(step) else []) or [step] for step in group.members]
    if any(len(chain) > 1 for chain in chains):
        stages = pooled(chains if group.is_ordered else in_stages(chains), group)
    else:
        stages = [list(group.members)]
    if group.is_ordered:
        return [each for stage in stages for step in stage for each in lower(step, misaligned)]
    return [each for stage in stages for each in _lower_stage(stage, misaligned, lower)]


def _lower_stage(steps: Sequence[Step], misaligned: Set[Buffer], lower: Lower) -> Iterator[Launch]:
    by_variant: dict[_Variant | None, list[Step]] = defaultdict(list)
    for step in steps:
        by_variant[_variant_of(step, misaligned)].append(step)
    for variant, alike in by_variant.items():
        if variant is None or len(alike) == 1:
            yield from (each for step in alike for each in lower(step, misaligned))
        elif isinstance(alike[0], Map):
            yield from _launch_maps(variant, cast(list[Map], alike))
        else:
            yield from _launch_folds(variant, cast(list[Reduce], alike))


def _variant_of(step: Step, misaligned: Set[Buffer]) -> _Variant | None:
    """None for a step that needs a launch of its own."""
    views = step.outs + step.inputs
    dtypes = tuple(view.dtype for view in views)
    if index_bits(views) > 32:
        return None
    if isinstance(step, Reduce):
        if not _has_dense_slices(step) or pieces_of(step):
            return None
        (folded,), _ = step.axes()
        vector = _vector(views, folded, [], misaligned) if folded.size >= _CHUNK else 1
        return _Variant("dense_folds", step.stages, dtypes, folded.strides, vector)
    assert isinstance(step, Map)
    inner, *outer = step.axes
    is_dense = inner.strides[0] == 1 and set(inner.strides) <= {0, 1}
    if is_dense and not outer:
        return _Variant("dense_maps", step.formula, dtypes, inner.strides, _whole_vector(views, inner))
    if is_dense and (vector := _vector(views, inner, outer, misaligned)) > 1:
        return _Variant("strided_maps", step.formula, dtypes, inner.strides, vector)
    if math.prod(step.shape) > (_MOST_IN_ODD_ROWS if is_dense else _MOST_SCATTERED):
        return None
    return _Variant("strided_maps", step.formula, dtypes, (0,) * len(views), 1)


def _has_dense_slices(step: Step) -> TypeGuard[Reduce]:
    """Whether it is a Reduce of one dense slice, or of long ones that follow one another."""
    if not isinstance(step, Reduce):
        return False
    (folded, *more), (kept, *outer) = step.axes()
    if more or outer or not folded.size or not set(folded.strides) <= {0, 1}:
        return False
    pitches = tuple(folded.size if stride else int(k < len(step.outs)) for k, stride in enumerate(folded.strides))
    return kept.size == 1 or (folded.size >= _CHUNK and kept.strides == pitches)


def _moving(views: Sequence[View], inner: Axis) -> list[View]:
    return [view for view, stride in zip(views, inner.strides, strict=True) if stride]


def _whole_vector(views: Sequence[View], inner: Axis) -> int:
    return VECTOR_BYTES // max(view.dtype.itemsize for view in _moving(views, inner))


def _vector(views: Sequence[View], inner: Axis, outer: list[Axis], misaligned: Set[Buffer]) -> int:
    """The elements of a vector, if the operands that are dense along `inner` fall into aligned ones; else 1."""
    if not all(is_aligned(view, misaligned) for view in _moving(views, inner)):
        return 1
    return usable_vector(_whole_vector(views, inner), [inner, *outer], dense_axes=1)


def _launch_maps(variant: _Variant, steps: Sequence[Map]) -> list[Launch]:
    counts = [math.prod(step.shape) for step in steps]
    block, singles = vectors_per_program(variant.vector), vectors_per_program(1)
    if max(counts) == 1:  # as for an optimiser's rates, whose formula is too long to repeat for lanes that never exist
        variant, block, singles = variant._replace(vector=1), 1, 1
    programs = [ceil_div(count, block * variant.vector) for count in counts]
    constants = (*formula_and_spec(steps[0], variant.vector), block)
    if variant.function == "dense_maps":
        launches = _launches(variant, steps, programs, [(integer(n, 32),) for n in counts], *constants, singles)
    else:
        all_axes = [step.axes for step in steps]
        rank = max(map(len, all_axes))
        sizes = [_strided_sizes(variant, axes, rank) for axes in all_axes]
        launches = _launches(variant, steps, programs, sizes, *constants)
    # A few steps, as of a rotation's two halves, may gain more from being fused with their neighbours.
    found = list(launches)
    return [found[0]._replace(steps=steps)] if len(found) == 1 and len(steps) <= _SHORT_TABLES[0] else found


def _strided_sizes(variant: _Variant, axes: list[Axis], rank: int) -> tuple[Hashable, ...]:
    inner, *outer = axes + [Axis(1, (0,) * len(variant.strides))] * (rank - len(axes))
    sizes = [inner.size // variant.vector, *(axis.size for axis in outer)]
    strides = tuple(
        tuple(
            integer(n, 32)
            for n in (inner.strides[k], *(x.strides[k] // (variant.vector if lane else 1) for x in outer))
        )
        for k, lane in enumerate(variant.strides)
    )
    return integer(math.prod(sizes), 32), tuple(divisor(size, 32) for size in sizes[:-1]), strides


def _launch_folds(variant: _Variant, steps: Sequence[Reduce]) -> Iterator[Launch]:
    first, all_axes = steps[0], [step.axes() for step in steps]
    sizes = [(integer(folded.size // variant.vector, 32),) for (folded,), _ in all_axes]
    dtypes = tuple(view.dtype.short for view in first.outs + first.inputs)
    constants = (*stage_arguments(first), dtypes, len(first.outs), variant.vector, _CHUNK)
    return _launches(variant, steps, [kept.size for _, (kept,) in all_axes], sizes, divisor(1, 32), *constants)


def _launches(
    variant: _Variant,
    steps: Sequence[Map] | Sequence[Reduce],
    programs: Sequence[int],
    sizes: Sequence[tuple[Hashable, ...]],
    *rest: Hashable,
) -> Iterator[Launch]:
    """As few launches as hold the steps, each of which has so many programs. `rest` are the kernel's last arguments."""
    columns, shared, places = _columns(steps, sizes)
    entries = list(zip(*columns, strict=True))
    most = (MOST_ARGUMENTS - words_in((shared, rest))) // (1 + words_in(entries[0]))
    length = smallest_of([*(short for short in _SHORT_TABLES if short < most), most], len(entries))
    for start in range(0, len(entries), length):
        table, total = [], 0
        for k in range(start, min(start + length, len(entries))):
            table.append((integer(total, 32), *entries[k]))
            total += programs[k]
        table += [(integer(total, 32), *entries[start])] * (length - len(table))  # which no program reaches
        yield launch(f"lists.{variant.function}", total, tuple(table), shared, places, variant.strides, *rest)


def _columns(
    steps: Sequence[Map] | Sequence[Reduce], sizes: Sequence[tuple[Hashable, ...]]
) -> tuple[list[Sequence[Hashable]], tuple[Hashable, ...], Hashable]:
    """The table's columns, the values that all steps share, and the places among those that the kernels take.

    A pointer or a scalar that is the same for all steps needs no column, and two that are equal in each need one.
    """
    own: dict[Hashable, Sequence[Hashable]] = dict(enumerate(zip(*sizes, strict=True)))
    shared: dict[Hashable, Hashable] = {}
    of_sizes = list(own)

    def add(identities: tuple[Hashable, ...], arguments: Sequence[Hashable]) -> Hashable:
        if len(set(identities)) == 1:
            shared[identities] = arguments[0]
        else:
            own[identities] = arguments
        return identities

    of_pointers = [
        add(
            tuple((view.buffer.whole, view.buffer.offset_bytes, view.dtype) for view in views),
            [pointer(view.buffer, view.dtype) for view in views],
        )
        for views in zip(*(step.outs + step.inputs for step in steps), strict=True)
    ]
    of_scalars = [add(values, [*map(scalar, values)]) for values in zip(*(step.scalars for step in steps), strict=True)]
    order = [*own, *shared]
    places = tuple(tuple(map(order.index, keys)) for keys in (of_pointers, of_scalars, of_sizes))
    return list(own.values()), tuple(shared.values()), places
