"""Pooling and resampling, one dimension at a time. Each position of the result draws on a few taps of the input."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ...core.dtypes import F32, I32, I64, DType, widened
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, clamp, fold, is_nan, total, where
from ...formula.complex import convert_real
from ...steps import Indexed, Step, View, copy, mapping, reduction, scatter
from ..arguments import MOST_ELEMENTS
from ..formulas import Forwarded, look_up
from .images import LONGEST, Piece, part, pieces, sums_for
from .windows import Slide, windows_in

_TAPS_PER_STEP = 4
_WIDEST_IN_ONE_PASS = 3  # of a max pool in two dimensions, which then needs no scratch and so no pieces
_MOST_STEPS = 4  # beyond which all the taps are gathered, and then reduced


class Taps(NamedTuple):
    """How one dimension is resampled: from `size` positions to `length`, each with `width` taps.

    The formula `rule` takes a position, the number of a tap, the weights' dtype and the `arguments`. It gives the tap's
    index, which is then clamped, and its weight, which is 0 for a tap to ignore. If `divides`, it also gives the tap's
    share of the divisor.
    """

    size: int
    length: int
    width: int
    rule: Callable[..., Sequence[Value]]
    arguments: tuple[Hashable, ...]
    divides: bool = False
    tiles: bool = False  # whether the taps are the input's positions in order
    slide: Slide | None = None  # if they are its windows, whose weights are 1 but in the padding


def integers(*numbers: int) -> tuple[Scalar, ...]:
    return tuple(Scalar.of(number, I64) for number in numbers)


def resampled_shape(x: View, axes: Sequence[Taps]) -> Shape:
    return (*x.shape[: -len(axes)], *(taps.length for taps in axes))


class _Pass:
    """The tables of one dimension. They have one for the taps, before those of the tensors."""

    def __init__(self, taps: Taps, dim: int, rank: int, dtype: DType) -> None:
        self.taps, self.dim = taps, dim
        shape = (taps.width, *(taps.length if other == dim else 1 for other in range(rank)))
        if math.prod(shape) > MOST_ELEMENTS:
            raise invalid(f"there are {taps.length} windows of {taps.width}; they may have 2^40 elements in all")
        # Wide windows share their taps, so a table for their padded row does for all, and is far smaller.
        self._slide = slide = taps.slide if taps.width > _TAPS_PER_STEP else None
        self._is_unrolled = taps.width <= _TAPS_PER_STEP * (1 if slide or taps.tiles else _MOST_STEPS)
        stored = self.resized(shape[1:], (slide.windows - 1) * slide.stride + slide.span) if slide else shape
        tables = [View.scratch(I32, stored), View.scratch(dtype, stored)]
        self._stored_indices = tables[0]
        self.indices, self.weights = map(self._in_windows, tables)
        self.divisors = View.scratch(dtype, shape[1:]) if taps.divides else None
        positions = View.positions(shape, 0), View.positions(shape, dim + 1)
        last, rule = Scalar.of(taps.size - 1, I64), (taps.rule, dtype, *taps.arguments)
        self.tabulating: list[Step] = [
            mapping(_of_padded_row, tables, View.positions(stored, dim), Scalar.of(slide.before, I64), last)
            if slide
            else mapping(_tabulated, tables, *positions, last, *rule)
        ]
        if self.divisors:
            self.tabulating.append(reduction(_divisor, self.divisors.repeated(0), (0,), *positions, *rule))

    def _in_windows(self, stored: View) -> View:
        if not self._slide:
            return stored
        last, windows = len(stored.shape) - 1, windows_in(stored.moved_last(self.dim), [self._slide])
        return windows.permuted([last, *range(self.dim), last + 1, *range(self.dim, last)])

    def resized(self, shape: Shape, size: int) -> Shape:
        return (*shape[: self.dim], size, *shape[self.dim + 1 :])

    def indexed(self, x: View) -> Indexed:
        return Indexed(x.repeated(self.dim + 1).moved_last(self.dim))

    def _unrolled(self, outs: list[View], kept: Sequence[DType]) -> Iterator[tuple[list[View], list[Any], list[View]]]:
        """For each step: its outputs, those of the step before, and the indices and weights of its taps."""
        partial, width = [View.scratch(dtype, outs[0].shape) for dtype in kept], self.taps.width
        for first in range(0, width, _TAPS_PER_STEP):
            taps = range(first, min(first + _TAPS_PER_STEP, width))
            yield outs if taps.stop == width else partial, partial if first else [None] * len(kept), self.tables(taps)

    def tables(self, taps: range) -> list[View]:
        """The indices and the weights of each of those taps."""
        return [table.selected(0, k) for k in taps for table in (self.indices, self.weights)]

    def tiles(self, x: View) -> View:
        split = x.split(self.dim, self.taps.length, self.taps.width)
        return split.permuted([self.dim + 1, *range(self.dim + 1), *range(self.dim + 2, len(split.shape))])

    def gathered(self, x: View) -> tuple[View, list[Step]]:
        if self.taps.tiles:
            return self.tiles(x), []
        indices = self._stored_indices
        *taps, length = *indices.shape[: -len(x.shape)], indices.shape[self.dim - len(x.shape)]
        scratch = View.scratch(x.dtype, (*taps, *self.resized(x.shape, length)))
        gathering = mapping(look_up, scratch.as_unsigned(), self.indexed(x.as_unsigned()), indices)
        return self._in_windows(scratch), [gathering]

    def pick(self, out: View, x: View) -> list[Step]:
        return [mapping(look_up, out.as_unsigned(), self.indexed(x.as_unsigned()), self.indices.selected(0, 0))]

    def blend(self, out: View, x: View) -> list[Step]:
        if self._is_unrolled:
            return [
                mapping(_sum_of_few, sums, self.indexed(x), *earlier, self.divisors if sums[0] is out else None, *rows)
                for sums, earlier, rows in self._unrolled([out], [self.weights.dtype])
            ]
        terms, steps = self.gathered(x)
        return [*steps, reduction(_sum_of_many, out.repeated(0), (0,), terms, self.weights, self.divisors)]

    def spread(self, out: View, y: View) -> list[Step]:
        if self.taps.tiles:
            return [mapping(_share, self.tiles(out), y, self.weights, self.divisors)]
        sums, clearing, afterwards = sums_for(out)
        terms = (y.repeated(0, self.taps.width), self.weights, self.divisors, self.indices)
        return [clearing, scatter(_share_at, [self.indexed(sums)], *terms, adds=True), *afterwards]

    def choose(self, outs: list[View], x: View, places: View | None, pitch: Scalar) -> list[Step]:
        """Plans the choice of the greatest tap along this dimension.

        `places` have the shares of earlier passes in each element's place. A step here is worth `pitch`.
        """
        if self._is_unrolled:
            tables = (self.indexed(x), places and self.indexed(places))
            return [
                mapping(_greatest_of_few, best, *tables, *earlier, pitch, *rows)
                for best, earlier, rows in self._unrolled(outs, [self.weights.dtype, I32])
            ]
        (terms, steps), (inner, more) = self.gathered(x), self.gathered(places) if places else (None, [])
        outs = [out.repeated(0) for out in outs]
        return [
            *steps,
            *more,
            reduction(_greatest_of_many, outs, (0,), terms, inner, pitch, self.indices, self.weights),
        ]


def _plan(x: Shape, dtype: DType, axes: Sequence[Taps | None]) -> tuple[list[_Pass], list[Step], list[Piece]]:
    """A pass for each axis that changes, last first; the steps that make their tables; and the pieces of the batch."""
    first = len(x) - len(axes)
    passes = [_Pass(taps, dim, len(x), widened(dtype)) for dim, taps in enumerate(axes, first) if taps][::-1]
    cost = math.prod(max(taps.size, taps.length) if taps else x[dim] for dim, taps in enumerate(axes, first))
    return passes, [step for one in passes for step in one.tabulating], pieces(x[:first], cost)


def resample(out: View, x: View, axes: Sequence[Taps | None], picks: bool = False) -> list[Step]:
    """Weighted sums along the last dimensions; or if it `picks`, the bits of the only tap."""
    passes, steps, batch = _plan(x.shape, F32 if picks else x.dtype, axes)
    if not passes or not out.layout.size:
        return [copy(out, x)] if out.layout.size else []
    # The last dimension is the slow one to gather along, so it is done while there is least.
    passes = passes if out.layout.size >= x.layout.size else passes[::-1]
    for piece in batch:
        source = part(x, piece)
        for one in passes:
            shape = one.resized(source.shape, one.taps.length)
            target = (
                part(out, piece) if one is passes[-1] else View.scratch(x.dtype if picks else one.weights.dtype, shape)
            )
            steps += one.pick(target, source) if picks else one.blend(target, source)
            source = target
    return steps


def resample_backward(out: View, y: View, axes: Sequence[Taps | None]) -> list[Step]:
    """The transpose of `resample`."""
    passes, steps, batch = _plan(out.shape, y.dtype, axes)
    if not passes:
        return [copy(out, y)]
    passes = passes if out.layout.size >= y.layout.size else passes[::-1]
    for piece in batch:
        source = part(y, piece)
        for one in passes:
            shape = one.resized(source.shape, one.taps.size)
            target = part(out, piece) if one is passes[-1] else View.scratch(one.weights.dtype, shape)
            steps += one.spread(target, source)
            source = target
    return steps


def greatest(out: View, places: View, x: View, axes: Sequence[Taps]) -> list[Step]:
    """The greatest of the taps, and its place in the plane: the first of equals, or the last NaN."""
    if not out.layout.size:
        return []
    passes, steps, batch = _plan(x.shape, x.dtype, axes)
    if len(passes) == 2 and max(taps.width for taps in axes) <= _WIDEST_IN_ONE_PASS:
        rows, columns = (one.tables(range(one.taps.width)) for one in passes[::-1])
        planes, pitch = (
            Indexed(x.repeated(len(x.shape) - 2).repeated(len(x.shape) - 2), (None, None)),
            Scalar.of(x.shape[-1], I32),
        )
        return [*steps, mapping(_greatest_in_plane, [out, places], planes, pitch, len(rows), *rows, *columns)]
    # The last dimension is slow to gather along, so it is done while there is least. Places are gathered too, though.
    passes = passes[::-1] if x.shape[-2] > 2 * out.shape[-2] else passes
    for piece in batch:
        source, inner = part(x, piece), None
        for one in passes:
            shape = one.resized(source.shape, one.taps.length)
            targets = [View.scratch(dtype, shape) for dtype in (one.weights.dtype, I32)]
            targets = [part(out, piece), part(places, piece)] if one is passes[-1] else targets
            steps += one.choose(targets, source, inner, Scalar.of(math.prod(x.shape[one.dim + 1 :]), I32))
            source, inner = targets
    return steps


def _tabulated(
    tap: Value,
    position: Value,
    last: Value,
    rule: Callable[[Value, Value, *Forwarded], Sequence[Value]],
    *arguments: *Forwarded,
) -> list[Value]:
    index, weight, *_ = rule(position, tap, *arguments)
    return [clamp(index, 0, last), weight]


def _of_padded_row(position: Value, before: Value, last: Value) -> list[Value]:
    index = position - before
    return [clamp(index, 0, last), (index >= 0) & (index <= last)]


def _divisor(
    tap: Value, position: Value, rule: Callable[[Value, Value, *Forwarded], Sequence[Value]], *arguments: *Forwarded
) -> Value:
    return total(rule(position, tap, *arguments)[2])


def weighted(x: Value, weight: Value) -> Value:
    """x * weight, where an element that weighs nothing spreads no NaN."""
    return where(weight == 0, 0, convert_real(x, weight.dtype) * weight)


def _over(x: Value, divisor: Value | None) -> Value:
    """`x` over the divisor, if there is one. With no taps, the result is 0."""
    return x if divisor is None else x / where(divisor == 0, 1, divisor)


def _sum_of_few(x: Table, earlier: Value | None, divisor: Value | None, *rows: Value) -> Value:
    first, *others = (weighted(x[index], weight) for index, weight in zip(rows[::2], rows[1::2], strict=True))
    return _over(sum(others, first if earlier is None else earlier + first), divisor)


def _sum_of_many(x: Value, weight: Value, divisor: Value | None) -> Value:
    return _over(total(weighted(x, weight)), divisor)


def _share(y: Value, weight: Value, divisor: Value | None) -> Value:
    return _over(weighted(y, weight), divisor)


def _share_at(y: Value, weight: Value, divisor: Value | None, index: Value) -> Store:
    return Store(_share(y, weight, divisor), at=index)


def _candidate(x: Value, inner: Value | None, pitch: Value, index: Value, weight: Value) -> list[Value]:
    place = index * pitch if inner is None else where(inner == LONGEST, LONGEST, index * pitch + inner)
    return [where(weight == 0, -math.inf, convert_real(x, weight.dtype)), where(weight == 0, LONGEST, place)]


def _greater(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
    b_wins = (b > a) | (b == a) & (j < i) | is_nan(b) & (~is_nan(a) | (j > i))
    return [where(b_wins, b, a), where(b_wins, j, i)]


def _greatest_of_few(
    x: Table, inner: Table | None, best: Value | None, place: Value | None, pitch: Value, *rows: Value
) -> list[Value]:
    taps = zip(rows[::2], rows[1::2], strict=True)
    candidates = [_candidate(x[index], inner[index] if inner else None, pitch, index, weight) for index, weight in taps]
    earlier = [] if best is None or place is None else [[best, place]]
    return functools.reduce(lambda a, b: _greater(*a, *b), earlier + candidates)


def _greatest_in_plane(x: Table, pitch: Value, split: int, *tables: Value) -> list[Value]:
    """The first `split` tables are those of the rows. Taps come in the order of their places, which settles ties."""
    rows, columns = (list(zip(part[::2], part[1::2], strict=True)) for part in (tables[:split], tables[split:]))
    best, place = rows[0][1].like(-math.inf), pitch.like(LONGEST)
    for (row, weight), (column, other) in itertools.product(rows, columns):
        value = convert_real(x[row, column], weight.dtype)
        wins = (weight != 0) & (other != 0) & ((value > best) | is_nan(value) | (place == LONGEST))
        best, place = where(wins, value, best), where(wins, row * pitch + column, place)
    return [best, place]


def _greatest_of_many(x: Value, inner: Value | None, pitch: Value, index: Value, weight: Value) -> list[Value]:
    return fold(_greater, (-math.inf, LONGEST), *_candidate(x, inner, pitch, index, weight))
