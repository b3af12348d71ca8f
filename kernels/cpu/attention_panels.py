"""What attention and its gradient share when there are many queries: each has a lane, so a panel's columns are queries.

Keys and values are then the left factors, which need no packing, and a softmax never combines the lanes of a vector.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from aclnn_gpu.core.dtypes import BIT, BOOL, F32, I32, I64, U32, UNSIGNED_OF_SIZE, DType
from aclnn_gpu.formula import Value, clamp, maximum, minimum, polynomial, where

from .code import Code
from .memory import Lanes, Pointer
from .tiles import TILE_ROWS, multiply_tile, panel_columns, transpose

LOG2_E = 1.4426950408889634
ROWS_MULTIPLE = 64  # whole panels on every processor
SPARE = 16  # after a row: for a tile that reaches past it, and so that a column spreads over the cache's sets
SHORT_TILE_ROWS = 4  # the fewest whose sums do not wait for each other

_FAR = 2**30  # past every key
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer in the low bits, as an exponent
_EXP2 = (1, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)  # a minimax fit from -1/2 to 1/2


def exp2(x: Value) -> Value:
    """2**x to within 2 ulps, for x up to 128, in half the instructions of a formula's. From 2**-127 down it gives 0."""
    x = where(x < -127, -127, x)
    shifted = x + _ROUNDER
    return polynomial(x - (shifted - _ROUNDER), _EXP2) * (shifted.view(I32) << 23).view(F32)


def keys_of_a_block(most_features: int) -> int:
    """Whole tiles, and few enough of wide heads to keep the stack small."""
    return (16 if most_features <= 256 else 4) * TILE_ROWS


def transpose_into(
    code: Code,
    target: Pointer,
    target_pitch: int,
    source: Pointer,
    source_pitch: int,
    rows: Value | int,
    columns: Value | int,
) -> None:
    """Transposes a matrix of 32-bit elements in whole squares, so both sides need room to spare."""
    lanes = code.lanes_for(F32.itemsize)
    for row in code.range(0, rows, lanes):
        for column in code.range(0, columns, lanes):
            corner = source + (row * source_pitch + column)
            square = [(corner + k * source_pitch)[Lanes(row.like(0), lanes)] for k in range(lanes)]
            corner = target + (column * target_pitch + row)
            for k, vector in enumerate(transpose(code, square)):
                (corner + k * target_pitch)[Lanes(row.like(0), lanes)] = vector


def multiply_rows(
    code: Code,
    sums: Pointer,
    pitch: int,
    left: Pointer,
    left_pitch: int,
    count: Value,
    panel: Pointer,
    depth: Value,
    adds: bool,
    panel_pitch: int | None = None,
) -> None:
    """Multiplies `count` rows of `left` by a panel. It may read and write up to three rows more."""
    row = code.variable(0)
    for rows, spare in ((TILE_ROWS, SHORT_TILE_ROWS), (SHORT_TILE_ROWS, 0)):
        with code.repeat_while(lambda: row.value + spare < count):  # noqa: B023
            first = left + row.value * left_pitch
            lefts = [first + k * left_pitch for k in range(rows)]
            multiply_tile(code, sums + row.value * pitch, pitch, lefts, panel, depth, adds, panel_pitch=panel_pitch)
            row.value += rows


class MaskSpans(NamedTuple):
    """What `steps.masks.visible_spans` found, and its strides."""

    first: Pointer
    strides: Sequence[Value]

    @classmethod
    def read(cls, code: Code) -> "MaskSpans":
        return cls(code.pointer(I32), code.integers(4))

    def of(self, sequence: Value, group: Value, head: Value, query: Value) -> Pointer:
        offsets = [index * stride for index, stride in zip((sequence, group, head, query), self.strides, strict=True)]
        return self.first + sum(offsets[1:], offsets[0])


class SeenKeys:
    """Which keys each of some queries sees, and the terms of a panel of those queries, laid out as its scores are.

    `begin` and `end` are the first key that any query sees, and the one after the last.
    """

    def __init__(self, code: Code, dtypes: Sequence[DType], mask: int | None, most_rows: int, most_keys: int) -> None:
        """`dtypes` are those of the terms, and `mask` says which of those is one."""
        self._code, self._dtypes, self._mask = code, dtypes, mask
        self._width, self._pitch = panel_columns(code.processor), most_keys + SPARE
        self._lows, self._highs, self._solids = (code.array(I32, most_rows) for _ in range(3))
        self._staged = [code.array(U32, self._pitch * self._width) for _ in dtypes]
        self._rows = code.array(U32, self._pitch * self._width) if dtypes else None
        self.begin, self.end = code.variable(_FAR), code.variable(0)

    def set(self, row: Value, low: Value, high: Value, span: Pointer) -> None:
        """Notes a query's band, from `low` up to `high`. `span` is read only if there is a mask."""
        low, solid = maximum(low, 0), high
        if self._mask is not None:
            first, last, unbroken = (span[k].cast(I64) for k in range(3))
            low, high, solid = maximum(low, first), minimum(high, last), minimum(high, unbroken)
        sees_any = low < high
        low, high, solid = where(sees_any, low, _FAR), where(sees_any, high, 0), where(sees_any, solid, 0)
        self._lows[row], self._highs[row], self._solids[row] = (x.cast(I32) for x in (low, high, solid))
        self.begin.value, self.end.value = minimum(self.begin.value, low), maximum(self.end.value, high)

    def choose(self, first_row: Value, start: Value, size: Value) -> tuple[Value, Value]:
        """Turns to a panel and a block of keys. Gives the part of that block of which the panel sees anything."""
        at, self._start = Lanes(first_row, self._width), start
        self._low, self._high, solid = self._lows[at], self._highs[at], self._solids[at]

        def place(combine: Callable[..., Value], keys: Value, low: Value | int, high: Value) -> Value:
            return clamp(self._code.across_lanes(combine, keys)[0].cast(I64) - start, low, high)

        begin = place(minimum, self._low, 0, size)
        end = place(maximum, self._high, begin, size)
        inner_begin = place(maximum, self._low, begin, end)
        self._cuts = begin, inner_begin, place(minimum, solid, inner_begin, end), end
        self._has_gaps = self._code.any_lane(solid < self._high)
        return begin, end

    def stage(self, terms_of: Callable[[Value], Sequence[Pointer]]) -> None:
        """Reads the terms. `terms_of` a lane gives its own, along the keys. A mask with no gaps needs no reading."""
        code, (begin, _, _, end) = self._code, self._cuts
        for k, staged in enumerate(self._staged):
            assert self._rows
            with code.when(self._has_gaps if k == self._mask else begin < end):
                for lane in code.range(0, self._width):
                    term = terms_of(lane)[k]
                    term += (self._start + begin) * term.stride
                    for at in code.vectors(end - begin, code.lanes_for(F32.itemsize)):
                        x = term[at]
                        bits = x if x.dtype is BOOL else x.view(UNSIGNED_OF_SIZE[x.dtype.itemsize])
                        (self._rows + lane * self._pitch)[at.whole] = bits.cast(U32)
                target = staged + begin * self._width
                transpose_into(code, target, self._width, self._rows, self._pitch, self._width, end - begin)

    def terms(self, key: Value, is_inner: bool = True) -> list[Value]:
        """The terms of a key of the block. The mask is 0 for an inner key, which every query sees."""
        found = []
        for k, (staged, dtype) in enumerate(zip(self._staged, self._dtypes, strict=True)):
            bits = staged[Lanes(key * self._width, self._width)]
            if k == self._mask:
                bits = bits.like(0) if is_inner else where(self._has_gaps, bits, 0)
            found.append(bits != 0 if dtype in (BIT, BOOL) else bits.cast(UNSIGNED_OF_SIZE[dtype.itemsize]).view(dtype))
        return found

    def each_key(self) -> Iterator[tuple[Value, list[Value], Callable[[Value, float], Value]]]:
        """Each key in turn, with its terms and a function that replaces a value where that key is outside the band.

        The body is printed twice, the second time for inner keys, where that function does nothing.
        """
        code, (begin, inner_begin, inner_end, end) = self._code, self._cuts
        for side in code.range(0, 2):
            stop = where(side == 0, inner_begin, end)
            for key in code.range(where(side == 0, begin, inner_end), stop):
                number = (self._start + key).cast(I32)
                inside = (self._low <= number) & (number < self._high)
                yield key, self.terms(key, is_inner=False), lambda x, other: where(inside, x, other)  # noqa: B023
            for key in code.range(stop, inner_end):
                yield key, self.terms(key), lambda x, _: x
