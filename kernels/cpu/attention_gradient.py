"""Attention's gradient in one pass: each block of weights is found again, and adds to the gradients of all factors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import F32, I32, I64, DType
from aclnn_gpu.formula import Value, maximum, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .caches import CacheBlock, StridedBlock
from .code import Code, divide, pieces_in
from .memory import Lanes, Pointer
from .operands import LoopAxis, Strides, read_operands
from .tiles import TILE_ROWS, clear, multiply_tile, panel_columns

_KEYS = 192  # whole tiles, and whole panels
_PITCH = _KEYS + 16  # at which a column of weights spreads over the cache's sets


class GradientForm(NamedTuple):
    """What is compiled in of an AttentionGradient step, under the names that it has there."""

    arrays: tuple[bool, ...]
    has_means: bool
    has_bias_gradient: bool
    bits_operand: int | None


def most_queries(most_features: int) -> int:
    """The height of a block, such that the kernel needs less than 1 MiB of stack."""
    return (16 if most_features <= 384 else 8) * TILE_ROWS


def differentiate(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    key_strides: Strides,
    form: GradientForm,
    most_features: int,
) -> None:
    """The operands are those that the step walks, but that the gradients of keys and values are sums in f32, unscaled,
    whose rows have room for whole panels.

    A unit of work takes one share of the blocks of queries, for some sequences and heads. Each share has its own sums,
    so no two units add to one place. Own arguments: the queries of a block; the shares, and how far apart their sums
    are; the sequences and the heads of a unit; the features of a key and of a value; and the extent, with an address
    for each array. The axes are the step's.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    height, shares, share_pitch, own_sequences, own_heads, depth, breadth = code.integers(7)
    extent: list[Any] = [code.pointer(I64) if is_array else code.integers(1)[0] for is_array in form.arrays]
    keys = LoopAxis(code, key_strides)
    queries, heads, groups, sequences = (LoopAxis(code, (None,) * len(dtypes)) for _ in range(4))
    first_factor = 3 + form.has_bias_gradient
    first_term = first_factor + 6 + form.has_means

    for unit in code.units():
        plane, share = divide(unit, shares)
        down, across = divide(plane, (groups.size * heads.size).quotient(own_heads))
        for turn in code.range(0, own_sequences * own_heads):
            sequence, head = divide(turn, own_heads)
            sequence, head = down * own_sequences + sequence, across * own_heads + head
            own = [x[sequence] if is_array else x for x, is_array in zip(extent, form.arrays, strict=True)]
            first_query, query_count, first_key, key_count, before, after, prefix, first_bit = own
            group, member = divide(head, heads.size)
            corner = heads.advance(groups.advance(sequences.advance(operands, sequence), group), member)
            at_tokens = keys.advance(queries.advance(corner, first_query), first_key)
            for k in (0, 1, 2, *range(first_factor, first_term)):
                corner[k] = at_tokens[k] + share * share_pitch if k in (1, 2) else at_tokens[k]
            if (bits := form.bits_operand) is not None:
                corner[bits] += first_bit + head * query_count * key_count
                queries.strides[bits] = key_count
            for first in code.range(share * height, query_count, shares * height):
                count = minimum(height, query_count - first)
                end = minimum(maximum(first + count + after, prefix), key_count)
                block = _QueryBlock(code, formula, scalars, form, most_features, (queries, keys), (depth, breadth))
                block.load(queries.advance(corner, first), count, (first - before, first + after, prefix))
                block.differentiate(maximum(first - before, 0), end)


class _QueryBlock:
    """Some queries of one head, and their room on the stack."""

    def __init__(
        self,
        code: Code,
        formula: Formula,
        scalars: list[Any],
        form: GradientForm,
        most_features: int,
        axes: tuple[LoopAxis, LoopAxis],
        features: tuple[Value, Value],
    ) -> None:
        self._code, self._formula, self._scalars, self._form, self._room = code, formula, scalars, form, most_features
        (self._queries, self._keys), (self._depth, self._breadth) = axes, features
        self._width, self._lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        rows = most_queries(most_features)
        self._query, self._of_mean, self._of_query = (code.array(F32, rows * most_features) for _ in range(3))
        self._weights, self._of_scores = (code.array(F32, rows * _PITCH) for _ in range(2))
        self._shared, self._totals = code.array(F32, rows), code.array(F32, rows)
        self._panel = code.array(F32, max(most_features, _KEYS) * self._width)

    def _factors(self, pointers: list[Pointer]) -> list[Pointer]:
        return pointers[3 + self._form.has_bias_gradient :]

    def load(self, corner: list[Pointer], count: Value, band: tuple[Value, Value, Value]) -> None:
        """Reads the queries and their means' gradients. `band` is the first query's two ends, and the prefix."""
        code, self._corner, self._count, self._band = self._code, corner, count, band
        clear(code, self._of_query, pieces_in(count, TILE_ROWS) * (TILE_ROWS * self._room))
        for row in code.range(0, count):
            factors = self._factors(self._queries.advance(corner, row))
            query, of_mean = factors[0], factors[3]
            for rows, source, size in ((self._query, query, self._depth), (self._of_mean, of_mean, self._breadth)):
                for at in code.vectors(size, self._lanes):
                    (rows + row * self._room)[at] = source[at].cast(F32)
            self._shared[row], self._totals[row] = 0, 0
            if self._form.has_means:
                self._shared[row] = self._dot(of_mean, factors[6])

    def _dot(self, a: Pointer, b: Pointer) -> Value:
        zero = self._code.constant(0, F32)
        return self._code.fold(Value.__add__, zero, self._breadth, lambda at: a[at].cast(F32) * b[at].cast(F32))

    def differentiate(self, begin: Value, end: Value) -> None:
        """Stores the queries' gradients, and adds to the others, for the keys from `begin` up to `end`."""
        code, room = self._code, self._room
        if not self._form.has_means:
            self._find_shared_terms(begin, end)
        for start, size, key in self._multiplied_blocks(begin, end):
            for row in code.range(0, self._count):
                of_bias = self._keys.advance(self._queries.advance(self._corner, row), start)[3]
                for at, (_, kept, of_score) in self._results(row, start, size, self._shared[row]):
                    (self._weights + row * _PITCH)[at.whole] = kept
                    (self._of_scores + row * _PITCH)[at.whole] = of_score
                    if self._form.has_bias_gradient:
                        of_bias[at] += of_score
            for column in code.range(0, self._depth, self._width):
                key.pack_values(self._panel, column, self._depth)
                self._multiply(self._of_query + column, room, self._of_scores, _PITCH, size, adds=True)
            _, of_key, of_value, *_ = self._keys.advance(self._corner, start)
            self._add_transposed(of_key, self._of_scores, size, self._query, self._depth)
            self._add_transposed(of_value, self._weights, size, self._of_mean, self._breadth)
        for row in code.range(0, self._count):
            out = self._queries.advance(self._corner, row)[0]
            for at in code.vectors(self._depth, self._lanes):
                out[at] = ((self._of_query + row * room)[at] * self._scalars[-1]).cast(out.dtype)

    def _find_shared_terms(self, begin: Value, end: Value) -> None:
        code, zero = self._code, self._code.constant(0, F32)
        for start, size, _ in self._multiplied_blocks(begin, end):
            for row in code.range(0, self._count):
                weighted, whole = code.variable(zero, self._lanes), code.variable(zero, self._lanes)
                for at, (weight, _, of_score) in self._results(row, start, size, zero):
                    weighted.value += at.only(of_score, zero)
                    whole.value += at.only(weight, zero)
                self._shared[row] += code.across_lanes(Value.__add__, weighted.value)[0]
                self._totals[row] += code.across_lanes(Value.__add__, whole.value)[0]
        for row in code.range(0, self._count):
            self._shared[row] = where(self._totals[row] == 0, 0, self._shared[row] / self._totals[row])

    def _multiplied_blocks(self, begin: Value, end: Value) -> Iterator[tuple[Value, Value, CacheBlock]]:
        """Each block's first key, size and keys, once its products with the queries and means' gradients are found."""
        code, (_, key_pitch, value_pitch, *_) = self._code, self._keys.strides[3 + self._form.has_bias_gradient :]
        for start in code.range(begin, end, _KEYS):
            size, (_, key, value, *_) = (
                minimum(end - start, _KEYS),
                self._factors(self._keys.advance(self._corner, start)),
            )
            keys, values = StridedBlock(code, size, key, key_pitch), StridedBlock(code, size, value, value_pitch)
            for out, left, right, features in (
                (self._weights, self._query, keys, self._depth),
                (self._of_scores, self._of_mean, values, self._breadth),
            ):
                for column in code.range(0, size, self._width):
                    right.pack_keys(self._panel, column, features)
                    self._multiply(out + column, _PITCH, left, self._room, features, adds=False)
            yield start, size, keys

    def _results(self, row: Value, start: Value, size: Value, shared: Value) -> Iterator[tuple[Lanes, list[Value]]]:
        """The formula's results for each vector of a row's products. They are 0 outside the band."""
        factors = self._factors(self._keys.along(self._keys.advance(self._queries.advance(self._corner, row), start)))
        statistics, terms = (factors[4][0], factors[5][0], shared), factors[6 + self._form.has_means :]
        first, last, prefix = self._band
        ends = (first + row - start, maximum(last + row, prefix - 1) - start)
        low, high = (minimum(maximum(end, -1), _KEYS).cast(I32) for end in ends)
        for at in self._code.vectors(size, self._lanes):
            products = [(rows + row * _PITCH)[at.whole] for rows in (self._weights, self._of_scores)]
            column = at.start.cast(I32) + at.numbers(I32)
            results = self._formula(*products, *statistics, *(x[at] for x in terms), *self._scalars)
            yield at, [where((low <= column) & (column <= high), result, 0) for result in results]

    def _multiply(self, out: Pointer, pitch: int, left: Pointer, left_pitch: int, depth: Value, adds: bool) -> None:
        """Multiplies a row of `left` for each query by the panel."""
        for row in self._code.range(0, self._count, TILE_ROWS):
            tile = [left + minimum(row + k, self._count - 1) * left_pitch for k in range(TILE_ROWS)]
            multiply_tile(self._code, out + row * pitch, pitch, tile, self._panel, depth, adds)

    def _add_transposed(self, sums: Pointer, left: Pointer, size: Value, right: Pointer, features: Value) -> None:
        """Adds to the sums of each of `size` keys the rows of `right`, weighted by that key's column of `left`."""
        code, pitch = self._code, self._keys.strides[1]
        whole = size.quotient(TILE_ROWS) * TILE_ROWS
        for column in code.range(0, features, self._width):
            StridedBlock(code, self._count, right, self._room).pack_values(self._panel, column, features)
            # A ragged tile would reach the next sequence's sums, which are another unit's.
            for begin, end, rows in ((0, whole, TILE_ROWS), (whole, size, 1)):
                for key in code.range(begin, end, rows):
                    tile = [(left + key + k).by(_PITCH) for k in range(rows)]
                    multiply_tile(code, sums + key * pitch + column, pitch, tile, self._panel, self._count)
