"""The launches that sort rows, or select from them. No choice here can change a result.

A short row takes one program. Of a long one, what is wanted is first selected if that is little; all else is sorted by
radix.
"""

import functools
from collections.abc import Hashable, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...core.division import ceil_div, round_up
from ...core.dtypes import I32, I64, U64, DType
from ...core.scalars import Scalar
from ...steps import Buffer, Sort, View, mapping
from ...steps.sorting import KeyMasks, key_dtype, key_of
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    FULL_CARD,
    KernelArgument,
    Printed,
    divisor,
    integer,
    is_aligned,
    launch,
    pointer,
    power_of_two,
    printed,
    scalar,
    smallest_of,
)

_LONGEST_SHORT_ROW = 4096
_LEAST_TILE = 512  # elements in a program that sorts short rows
_DEPTH = 8  # elements in a thread; more would leave registers for too few warps
_MOST_PICKED = 8  # each is a pass over the row; more are better sorted
_PICKING_WIDTHS = (8, 64, 256, 1024, _LONGEST_SHORT_ROW)
_GROUP, _GROUPS = 32, 64  # elements that share a minimum, and groups in a program
_LEAST_GAIN = 4  # how many times shorter a selection must make a row that could be sorted as it is

_TILE = 2048  # elements that a program of the radix kernels takes at a time
_DIGIT_BITS = 8
_MOST_SEGMENTS = 256  # of a row, since each of its programs reads the counts of all


@dataclass(frozen=True)
class _SortSource:
    """Rows of elements that are to be sorted."""

    elements: View  # as unsigned integers
    masks: KeyMasks
    key_bits: int
    is_aligned: bool = True  # whether the first row is
    positions: View | None = None  # unless each element is at its own

    @property
    def count(self) -> int:
        return self.elements.shape[0]

    @property
    def length(self) -> int:
        return self.elements.shape[1]

    @property
    def key(self) -> Printed:
        return _printed_key(self.elements.dtype)

    @property
    def vector(self) -> int:
        """How many elements may be loaded at once."""
        vector = VECTOR_BYTES // self.elements.dtype.itemsize
        return (
            vector
            if self.is_aligned and not self.length % vector and not self.elements.layout.strides[0] % vector
            else 1
        )

    def arguments(self, vector: int = 1) -> tuple[Hashable, Hashable]:
        """The source and the masks."""
        buffer, (dtype, _, (pitch, _)) = self.elements
        source = (
            pointer(buffer, dtype, vector > 1),
            integer(pitch, divisor=vector),
            _pointer_or_null(self.positions, I32),
        )
        return source, tuple(scalar(Scalar(dtype, mask)) for mask in self.masks)

    def in_scratch(self, length: int, with_positions: bool) -> "_SortSource":
        """Room for so many elements of each row."""
        elements, positions = (View.scratch(dtype, (self.count, length)) for dtype in (self.elements.dtype, I32))
        return replace(self, elements=elements, is_aligned=True, positions=positions if with_positions else None)


class _SortTarget(NamedTuple):
    values: View | None
    positions: View | None

    @property
    def wanted(self) -> int:
        return next(view for view in self if view).shape[1]

    def argument(self, dtype: DType) -> Hashable:
        positions = [
            _pointer_or_null(self.positions if self.positions and self.positions.dtype is each else None, each)
            for each in (I32, I64)
        ]
        return (_pointer_or_null(self.values, dtype), *positions, integer(self.wanted, 32))


def lower_sort(step: Sort, misaligned: Set[Buffer]) -> list[Launch]:
    x = step.inputs[0]
    rows = _SortSource(x.as_unsigned(), KeyMasks.of(x.dtype, step.descending), step.key_bits, is_aligned(x, misaligned))
    return _sort(_SortTarget(step.values, step.positions), rows, step.ranks or step.rank)


def least_keys(out: View, keys: View, key_bits: int) -> list[Launch]:
    """Fills each row of `out` with the least of a row of unsigned `keys`, in order."""
    return _sort(_SortTarget(out, None), _SortSource(keys, KeyMasks.of(keys.dtype), key_bits))


def _sort(target: _SortTarget, rows: _SortSource, rank: int | View = 0) -> list[Launch]:
    wanted, is_short = target.wanted, rows.length <= _LONGEST_SHORT_ROW
    is_large = rows.length > _LEAST_TILE and rows.count * rows.length >= FULL_CARD * _LONGEST_SHORT_ROW
    most_revisited = _LONGEST_SHORT_ROW if not is_short else rows.length // _LEAST_GAIN if is_large else 0
    if rank == 0 and wanted * _GROUP <= most_revisited and not rows.positions:
        return _by_groups(target, rows)
    if is_short:
        return [_in_programs(target, rows, rank)]
    if wanted == 1:
        return _radix_select(target, rows, rank)
    if wanted <= max(rows.length // _LEAST_GAIN, _LONGEST_SHORT_ROW):
        chosen = rows.in_scratch(wanted, bool(target.positions))
        return _radix_select(_SortTarget(chosen.elements, chosen.positions), rows, wanted - 1) + _sort(target, chosen)
    return _radix_sort(target, rows)


def _in_programs(target: _SortTarget, rows: _SortSource, rank: int | View, groups: View | None = None) -> Launch:
    length, shape = target.wanted * _GROUP if groups else rows.length, (integer(rows.count), integer(rows.length, 32))
    operands = (target.argument(rows.elements.dtype), *rows.arguments(), _pointer_or_null(groups, I32))
    arguments = (*operands, _rank_argument(rank), shape)
    if isinstance(rank, int) and rank + target.wanted <= _MOST_PICKED:
        tile = max(width := smallest_of(_PICKING_WIDTHS, length), _LEAST_TILE)
        constants = (rows.key, _GROUP, tile // width, width, _MOST_PICKED)
        programs = ceil_div(rows.count * width, tile)
        return launch("sorting.pick_least", programs, *arguments, *constants, warps=_warps(tile))
    tile = max(width := power_of_two(max(length, _DEPTH)), _LEAST_TILE)
    sizes = (integer(width.bit_length() - 1, 32), rows.key, _GROUP, tile, _DEPTH)
    return launch("sorting.sort_rows", ceil_div(rows.count * width, tile), *arguments, *sizes, warps=_warps(tile))


def _by_groups(target: _SortTarget, rows: _SortSource) -> list[Launch]:
    """The k least elements lie in the k groups with the least minima, of which the earlier wins a tie."""
    dtype, groups = rows.elements.dtype, ceil_div(rows.length, _GROUP)
    minima, leading = View.scratch(dtype, (rows.count, groups)), View.scratch(I32, (rows.count, target.wanted))
    parts = ceil_div(groups, _GROUPS)
    sizes = (integer(rows.length, 32, rows.vector), divisor(parts), rows.key, _GROUP, _GROUPS)
    return [
        launch(
            "sorting.least_of_groups",
            rows.count * parts,
            pointer(minima.buffer, dtype),
            *rows.arguments(rows.vector),
            *sizes,
        ),
        *_sort(_SortTarget(None, leading), _SortSource(minima, KeyMasks.of(dtype), rows.key_bits)),
        _in_programs(target, rows, 0, leading),
    ]


class _Segments:
    """How the radix kernels share out long rows."""

    def __init__(self, rows: _SortSource) -> None:
        most = min(ceil_div(FULL_CARD, rows.count), _MOST_SEGMENTS)
        span = round_up(ceil_div(rows.length, most), _TILE)
        per_row = ceil_div(rows.length, span)
        self.count, self._walk = (
            rows.count * per_row,
            (integer(rows.length, 32), integer(span, 32), divisor(per_row, 32)),
        )

    def new_counts(self) -> KernelArgument:
        return pointer(Buffer(self.count * I32.itemsize << _DIGIT_BITS), I32, is_aligned=True)

    def launch(
        self, function: str, rows: _SortSource, *first: Hashable, shift: int | None = None, depth: int | None = None
    ) -> Launch:
        """The kernel takes the `first` arguments, the rows, the walk, any shift, the key, the tile and any depth."""
        shifts, depths = [] if shift is None else [integer(shift, 32)], [depth] if depth else []
        arguments = (*first, *rows.arguments(), self._walk, *shifts, rows.key, _TILE, *depths)
        return launch(f"radix.{function}", self.count, *arguments, warps=_warps(_TILE))


def _radix_sort(target: _SortTarget, rows: _SortSource) -> list[Launch]:
    segments, launches, shifts = _Segments(rows), [], range(0, rows.key_bits, _DIGIT_BITS)
    for shift in shifts:  # each pass has new scratch, which takes the room of what is dead by then
        counts, spare = segments.new_counts(), rows.in_scratch(rows.length, bool(target.positions))
        out = (target if shift == shifts[-1] else _SortTarget(spare.elements, spare.positions)).argument(
            rows.elements.dtype
        )
        launches += [
            segments.launch("count_digits", rows, counts, shift=shift),
            segments.launch("scatter_by_digit", rows, out, counts, shift=shift, depth=_DEPTH),
        ]
        rows = spare
    return launches


def _radix_select(target: _SortTarget, rows: _SortSource, rank: int | View) -> list[Launch]:
    segments, dtype = _Segments(rows), rows.elements.dtype
    top, *others = range(0, 8 * dtype.itemsize, _DIGIT_BITS)[::-1]
    search = (pointer(Buffer(3 * U64.itemsize * segments.count), U64), _rank_argument(rank))
    launches = [segments.launch("count_digits", rows, counts := segments.new_counts(), shift=top)]
    for shift in others:
        counts, earlier = segments.new_counts(), counts
        launches.append(segments.launch("count_candidates", rows, counts, earlier, *search, shift=shift))
    return [*launches, segments.launch("collect", rows, target.argument(dtype), counts, *search)]


def _warps(tile: int) -> int:
    return tile // (32 * _DEPTH)


def _rank_argument(rank: int | View) -> Hashable:
    return (
        (pointer(rank.buffer, I64), integer(0, 32)) if isinstance(rank, View) else (pointer(0, I64), integer(rank, 32))
    )


def _pointer_or_null(view: View | None, dtype: DType) -> KernelArgument:
    return pointer(view.buffer if view else 0, dtype)


@functools.cache
def _printed_key(dtype: DType) -> Printed:
    masks = [Scalar(dtype, 0)] * len(KeyMasks._fields)
    return printed(mapping(key_of, View.scratch(key_dtype(dtype), ()), View.scratch(dtype, ()), *masks).formula)
