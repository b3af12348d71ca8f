"""Chooses the tiles of a Reduce or a Scan, and whether to cut it."""

import math
from collections.abc import Hashable, Set

from ...core.division import ceil_div, round_up
from ...core.layout import Axis
from ...steps import Buffer, Reduce, Scan, Step
from ...steps.cutting import cut
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    FULL_CARD,
    along_rows,
    index_bits,
    integer,
    is_aligned,
    launch,
    outer_walk,
    pointers_to,
    printed,
    scalar,
    strides_along,
)

# Slices and elements of each. Few, so that variants are few.
_ALONG = ((128, 8), (16, 64), (4, 256), (1, 2048))
_ACROSS = ((8, 128), (128, 16))
_PER_THREAD = 16
_MOST_CHUNKS = 256  # that one total takes in a row, which bounds a sum's rounding error
_FEWEST_CHUNKS = 4  # of a piece; with fewer, two more launches cost more than they save


def _tile(step: Reduce, folded: Axis, kept: Axis) -> tuple[bool, int, int]:
    """Whether memory runs across the slices, and the tile."""
    leader = len(step.outs)
    if kept.size > 1 and abs(kept.strides[leader]) == 1 != abs(folded.strides[leader]):
        return True, *_ACROSS[kept.size > 32]
    return False, *next((tile for tile in _ALONG if 2 * tile[1] >= folded.size), _ALONG[-1])


def slices_per_program(step: Reduce) -> int:
    (folded,), (kept, *_) = step.axes()
    return _tile(step, folded, kept)[1]


def pieces_of(step: Reduce) -> list[Step]:
    """The smaller steps into which to cut a reduction; none, if one launch does well."""
    (folded, *more), (kept, *outer) = step.axes()
    longest = max([folded, *more], key=lambda axis: axis.size)
    _, slices, chunk = _tile(step, longest, kept)
    programs = ceil_div(kept.size, slices) * math.prod(axis.size for axis in outer)
    span = round_up(ceil_div(longest.size * programs, FULL_CARD), chunk)
    span = max(span, _FEWEST_CHUNKS * chunk)
    if not isinstance(step, Scan):
        span = min(span, _MOST_CHUNKS * chunk)
    return cut(step, span) if more or folded.size > 2 * span else []


def stage_arguments(step: Reduce) -> tuple[Hashable, ...]:
    """The kernel arguments that hold the step's folds and formulas."""
    folds, spread, summary = step.stages
    identities = tuple(tuple(map(scalar, fold.identity)) for fold in folds)
    functions = tuple((printed(fold.terms), printed(fold.combine), along_rows(fold.combine, False)) for fold in folds)
    if isinstance(step, Scan):
        return identities[0], *functions[0], along_rows(folds[0].combine, True), spread and printed(spread)
    return identities, functions, spread and printed(spread), summary and printed(summary)


def lower_reduce(step: Reduce, misaligned: Set[Buffer]) -> Launch:
    (folded,), (kept, *outer) = step.axes()
    is_across, slices, chunk = _tile(step, folded, kept)
    views, bits = step.outs + step.inputs, index_bits(step.outs + step.inputs)
    dense, other = (kept, folded) if is_across else (folded, kept)
    vector = VECTOR_BYTES // step.inputs[0].dtype.itemsize
    hints = [
        vector
        if dense.strides[k] == 1
        and is_aligned(view, misaligned)
        and not any(n % vector for n in (dense.size, *(axis.strides[k] for axis in (other, *outer))))
        else 1
        for k, view in enumerate(views)
    ]
    blocks = ceil_div(kept.size, slices)
    walk = (
        *(integer(axis.size, bits, max(hints) if axis is dense else 1) for axis in (folded, kept)),
        *outer_walk([blocks], outer, hints, bits),
        strides_along(folded, hints, bits),
        strides_along(kept, hints, bits),
    )
    name, stages = "scan_slices" if isinstance(step, Scan) else "fold_slices", stage_arguments(step)
    constants = (tuple(view.dtype.short for view in views), len(step.outs), slices, chunk)
    arguments = (pointers_to(views, hints), tuple(map(scalar, step.scalars)), walk, *stages, *constants)
    return launch(
        f"reduction.{name}",
        blocks * math.prod(axis.size for axis in outer),
        None,
        *arguments,
        warps=slices * chunk // (32 * _PER_THREAD),
    )
