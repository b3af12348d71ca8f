"""Attention's gradient in one pass: each block of weights is found again, and adds to the gradients of all factors."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import F32, I64, DType
from aclnn_gpu.formula import Value, maximum, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .attention_few_rows import dots
from .attention_panels import (
    LOG2_E,
    ROWS_MULTIPLE,
    SHORT_TILE_ROWS,
    SPARE,
    MaskSpans,
    SeenKeys,
    exp2,
    keys_of_a_block,
    multiply_rows,
    transpose_into,
)
from .caches import StridedBlock, widen
from .code import Code, divide
from .memory import Lanes, Pointer
from .operands import LoopAxis, Strides, read_operands
from .tiles import TILE_ROWS, clear, multiply_tile, panel_columns


class GradientForm(NamedTuple):
    """What is compiled in of an AttentionGradient step, mostly under the names that it has there."""

    arrays: tuple[bool, ...]
    has_few_rows: bool
    has_means: bool
    has_bias_gradient: bool
    bits_operand: int | None
    mask_term: int | None


def most_queries(most_features: int) -> int:
    """The height of a block, which is less for wide heads, to keep the stack small."""
    return (2 if most_features <= 256 else 1) * ROWS_MULTIPLE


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
    are; the sequences and the heads of a unit; the features of a key and of a value; the extent, with an address for
    each array; and the mask's spans. The axes are the step's.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    height, shares, share_pitch, own_sequences, own_heads, depth, breadth = code.integers(7)
    extent: list[Any] = [code.pointer(I64) if is_array else code.integers(1)[0] for is_array in form.arrays]
    spans, keys = MaskSpans.read(code), LoopAxis(code, key_strides)
    queries, heads, groups, sequences = (LoopAxis(code, (None,) * len(dtypes)) for _ in range(4))
    most_rows, width = most_queries(most_features), panel_columns(code.processor)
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
                seen = SeenKeys(code, dtypes[first_term:], form.mask_term, most_rows, keys_of_a_block(most_features))
                for row in code.range(0, count + width - 1 & -width):
                    query = first + minimum(row, count - 1)  # which also fills the last panel
                    high = minimum(maximum(query + after + 1, prefix), key_count)
                    seen.set(row, query - before, high, spans.of(sequence, group, member, query))
                block = _QueryBlock(code, formula, scalars, form, most_features, (queries, keys), (depth, breadth))
                block.load(queries.advance(corner, first), count, seen)
                block.differentiate()


class _QueryBlock:
    """Some queries of one head, and their room on the stack. Weights have a row for each key."""

    def __init__(
        self,
        code: Code,
        formula: Formula,
        scalars: list[Value],
        form: GradientForm,
        most_features: int,
        axes: tuple[LoopAxis, LoopAxis],
        features: tuple[Value, Value],
    ) -> None:
        self._code, self._formula, self._scalars, self._form = code, formula, scalars, form
        (self._queries, self._keys), self._features = axes, features
        self._width, self._lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
        rows, self._most_keys = most_queries(most_features), keys_of_a_block(most_features)
        self._pitch, self._key_pitch, keys = most_features + SPARE, rows + SPARE, self._most_keys + SPARE
        # Each pair is for the products of queries with keys, and for those of the means' gradients with values.
        self._rows, self._panels = ([code.array(F32, rows * self._pitch) for _ in range(2)] for _ in range(2))
        self._cached = [code.array(F32, (self._most_keys + TILE_ROWS) * self._pitch) for _ in range(2)]
        self._products = [code.array(F32, keys * self._key_pitch) for _ in range(2)]
        self._of_queries = code.array(F32, rows * self._pitch)
        self._origins, self._inverses, self._shared, self._totals = (code.array(F32, rows) for _ in range(4))
        self._ends = code.array(I64, rows)  # of the keys that each panel sees, by its first row

    def _factors(self, pointers: list[Pointer]) -> list[Pointer]:
        return pointers[3 + self._form.has_bias_gradient :]

    def _of_row(self, row: Value) -> list[Pointer]:
        return self._queries.advance(self._corner, minimum(row, self._count - 1))

    def load(self, corner: list[Pointer], count: Value, seen: SeenKeys) -> None:
        """Reads the queries, their means' gradients and their statistics."""
        code, width, self._corner, self._count, self._seen = self._code, self._width, corner, count, seen
        for first in code.range(0, count, width):
            for row in code.range(first, first + width):
                query, _, _, of_mean, peak, total, *others = self._factors(self._of_row(row))
                for rows, source, size in zip(self._rows, (query, of_mean), self._features, strict=True):
                    (rows + row * self._pitch)[Lanes(size - 1 & -width, width)] = 0  # as these serve as panels too
                    widen(code, rows + row * self._pitch, source, size)
                # A sum that is NaN goes to the origin, from where it reaches no weight outside the band.
                is_usable = abs(total[0]) > 0
                self._origins[row] = where(is_usable, peak[0], total[0] + math.inf)
                self._inverses[row], self._totals[row] = where(is_usable, 1 / total[0], 0), 0
                self._shared[row] = self._dot(of_mean, others[0]) if self._form.has_means else 0
            own = first * self._pitch
            for panels, rows, size in zip(self._panels, self._rows, self._features, strict=True):
                transpose_into(code, panels + own, width, rows + own, self._pitch, width, size)
            clear(code, self._of_queries + own, (self._features[0] + TILE_ROWS) * width)

    def _dot(self, a: Pointer, b: Pointer) -> Value:
        zero = self._code.constant(0, F32)
        return self._code.fold(Value.__add__, zero, self._features[1], lambda at: a[at].cast(F32) * b[at].cast(F32))

    def differentiate(self) -> None:
        """Stores the queries' gradients, and adds to the others."""
        code, width, pitch, (weights, of_scores) = self._code, self._width, self._pitch, self._products
        if not self._form.has_means:
            self._find_shared_terms()
        for start, size in self._blocks():
            for first, begin, end in self._multiplied_panels(start, size):
                for at, (_, kept, of_score) in self._results(first, self._shared[Lanes(first, width)]):
                    weights[at], of_scores[at] = kept, of_score
                for unseen in code.range(0, size - (end - begin)):
                    at = Lanes(where(unseen < begin, unseen, unseen + end - begin) * self._key_pitch + first, width)
                    weights[at], of_scores[at] = 0, 0
                own, self._ends[first] = of_scores + begin * self._key_pitch + first, where(begin < end, end, 0)
                sums, keys = self._of_queries + first * pitch, (self._cached[0] + begin * pitch).by(pitch)
                multiply_rows(code, sums, width, keys, 1, self._features[0], own, end - begin, True, self._key_pitch)
                if self._form.has_bias_gradient:
                    self._add_to_bias(first, own, start + begin, end - begin)
            _, of_key, of_value, *_ = self._keys.advance(self._corner, start)
            self._add_to_keys(of_key, of_scores, size, self._rows[0], self._features[0])
            self._add_to_keys(of_value, weights, size, self._rows[1], self._features[1])

        rows, depth = self._rows[0], self._features[0]
        for first in code.range(0, self._count, width):
            transpose_into(code, rows, pitch, self._of_queries + first * pitch, width, depth, width)
            for row in code.range(first, minimum(first + width, self._count)):
                out = self._of_row(row)[0]
                for at in code.vectors(depth, self._lanes):
                    out[at] = ((rows + (row - first) * pitch)[at.whole] * self._scalars[-1]).cast(out.dtype)

    def _find_shared_terms(self) -> None:
        code, zero = self._code, self._code.constant(0, F32)
        for start, size in self._blocks():
            for first, _, _ in self._multiplied_panels(start, size):
                weighted, whole = code.variable(zero, self._width), code.variable(zero, self._width)
                for _, (weight, _, of_score) in self._results(first, zero):
                    weighted.value += of_score
                    whole.value += weight
                self._shared[Lanes(first, self._width)] += weighted.value
                self._totals[Lanes(first, self._width)] += whole.value
        for first in code.range(0, self._count, self._width):
            at = Lanes(first, self._width)
            self._shared[at] = where(self._totals[at] == 0, 0, self._shared[at] / self._totals[at])

    def _blocks(self) -> Iterator[tuple[Value, Value]]:
        """The first key and the size of each block, once its keys and values are on the stack."""
        code, end, pitches = self._code, self._seen.end.value, self._keys.strides[4 + self._form.has_bias_gradient :]
        for start in code.range(self._seen.begin.value, end, self._most_keys):
            size, sources = (
                minimum(end - start, self._most_keys),
                self._factors(self._keys.advance(self._corner, start)),
            )
            for k, (cached, features) in enumerate(zip(self._cached, self._features, strict=True)):
                StridedBlock(code, size, sources[1 + k], pitches[k]).widen(cached, self._pitch, features)
            yield start, size

    def _multiplied_panels(self, start: Value, size: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Each panel's first row and the part of the block that it sees, once its products and terms are there."""
        code, pitch, first_term = self._code, self._pitch, 6 + self._form.has_means
        for first in code.range(0, self._count, self._width):
            begin, end = self._seen.choose(first, start, size)
            for k, (products, cached, depth) in enumerate(
                zip(self._products, self._cached, self._features, strict=True)
            ):
                own, keys = products + begin * self._key_pitch + first, cached + begin * pitch
                if k == 0 and self._form.has_few_rows:
                    self._multiply_by_dots(own, keys, end - begin, first)
                else:
                    panel = self._panels[k] + first * pitch
                    multiply_rows(code, own, self._key_pitch, keys, pitch, end - begin, panel, depth, False)
            self._seen.stage(lambda lane: self._factors(self._keys.along(self._of_row(first + lane)))[first_term:])  # noqa: B023
            yield first, begin, end

    def _multiply_by_dots(self, products: Pointer, keys: Pointer, size: Value, first: Value) -> None:
        """Sums as the forward kernel for few rows does. Scores that rounded otherwise would not fit the statistics."""
        code, lanes = self._code, self._lanes
        for key in code.range(0, size):
            products[Lanes(key * self._key_pitch, self._width)] = 0
        for key in code.range(0, size, lanes):
            some = [keys + minimum(key + k, size - 1) * self._pitch for k in range(lanes)]
            for row in code.range(first, minimum(first + self._width, self._count)):
                found = dots(code, self._rows[0] + row * self._pitch, some, self._features[0])
                for k in range(lanes):
                    products[(key + k) * self._key_pitch + row - first] = code.shuffle(found, found, [k])

    def _results(self, first: Value, shared: Value) -> Iterator[tuple[Lanes, tuple[Value, Value, Value]]]:
        """The place of each key's weights in a panel; and those, what dropout makes of them, and the scores' gradients.

        All are 0 outside the band.
        """
        origin, inverse = (numbers[Lanes(first, self._width)] for numbers in (self._origins, self._inverses))
        for key, terms, in_band_or in self._seen.each_key():
            at = Lanes(key * self._key_pitch + first, self._width)
            score, of_weight = self._formula(*(products[at] for products in self._products), *terms, *self._scalars)
            octaves = in_band_or((score - origin) * LOG2_E, -math.inf)
            weight = exp2(where(octaves > 128, 128, octaves)) * inverse  # the caller's statistics may be too small
            kept = self._formula(weight, weight, *terms, *self._scalars)[1]
            yield at, (weight, kept, weight * in_band_or(of_weight - shared, 0))

    def _add_to_bias(self, first: Value, of_scores: Pointer, start: Value, size: Value) -> None:
        code, pitch = self._code, self._most_keys + SPARE
        rows = code.array(F32, self._width * pitch)
        transpose_into(code, rows, pitch, of_scores, self._key_pitch, size, self._width)
        for row in code.range(first, minimum(first + self._width, self._count)):
            of_bias = self._keys.advance(self._of_row(row), start)[3]
            for at in code.vectors(size, self._lanes):
                of_bias[at] += (rows + (row - first) * pitch)[at.whole]

    def _add_to_keys(self, sums: Pointer, weights: Pointer, size: Value, rows: Pointer, features: Value) -> None:
        """Adds to the sums of each of `size` keys the `rows`, weighted by that key's row of `weights`."""
        code, pitch, key, first = self._code, self._keys.strides[1], self._code.variable(0), self._code.variable(0)
        # A ragged tile would reach the next sequence's sums, which are another unit's.
        for height in (TILE_ROWS, SHORT_TILE_ROWS, 1):
            with code.repeat_while(lambda: key.value + height <= size):  # noqa: B023
                # Under a causal mask, the first panels see none of the later keys.
                with code.repeat_while(
                    lambda: (first.value + self._width < self._count) & (self._ends[first.value] <= key.value)
                ):
                    first.value += self._width
                corner, depth = weights + (key.value * self._key_pitch + first.value), self._count - first.value
                lefts = [corner + k * self._key_pitch for k in range(height)]
                for column in code.range(0, features, self._width):
                    target, panel = sums + key.value * pitch + column, rows + first.value * self._pitch + column
                    multiply_tile(code, target, pitch, lefts, panel, depth, panel_pitch=self._pitch)
                key.value += height
