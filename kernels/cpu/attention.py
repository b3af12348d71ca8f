"""Attention, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import BOOL, F32, I32, I64, DType
from aclnn_gpu.formula import Value, exp, maximum, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .caches import CacheBlock, PagedBlock, StridedBlock, locate_in_pages
from .code import Code, divide, pieces_in
from .memory import Lanes, Pointer
from .operands import LoopAxis, Strides, read_operands
from .tiles import TILE_ROWS, clear, multiply_tile, panel_columns

MOST_ROWS = 16 * TILE_ROWS  # of a unit, which all share its packing
_KEYS = 256


class Form(NamedTuple):
    """What is compiled in of an Attention step, under the names that it has there."""

    arrays: tuple[bool, ...]
    is_packed: bool
    is_paged: bool
    has_rope: bool
    bits_operand: int | None


def attend(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    key_strides: Strides,
    form: Form,
    tile_rows: int,
    most_features: int,
) -> None:
    """The operands are those that the step walks. A row is a query of one head, and the heads that share their keys
    are neighbours.

    A unit of work is some rows of one sequence. Own arguments: how many rows; the units of a key head; the features of
    a key, of its rope and of a value; the extent, with an address for each array; and the page table, its two strides
    and the size of a page. The axes are the step's.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    height, per_plane, depth, rope_depth, breadth = code.integers(5)
    extent: list[Any] = [code.pointer(I64) if is_array else code.integers(1)[0] for is_array in form.arrays]
    page_table, (table_pitch, table_stride, page_size) = code.pointer(I32), code.integers(3)
    keys = LoopAxis(code, key_strides)
    queries, heads, groups, sequences, pages = (LoopAxis(code, (None,) * len(dtypes)) for _ in range(5))
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    lefts, sums = (code.array(F32, (MOST_ROWS + TILE_ROWS) * most_features) for _ in range(2))
    weights, panel = (
        code.array(F32, (MOST_ROWS + TILE_ROWS) * _KEYS),
        code.array(F32, max(most_features, _KEYS) * width),
    )
    peaks, totals = code.array(F32, MOST_ROWS), code.array(F32, MOST_ROWS)
    first_term, cached = (8, (4, 5, 7)) if form.has_rope else (6, (4, 5))

    for unit in code.units():
        plane, down = divide(unit, per_plane)
        sequence, group = divide(plane, groups.size)
        if form.is_packed:
            sequence, down = _packed_unit(code, extent[0], sequences.size, heads.size, height, down)
        own = [number[sequence] if is_array else number for number, is_array in zip(extent, form.arrays, strict=True)]
        first_query, query_count, first_key, key_count, before, after, prefix, first_bit = own
        corner = groups.advance(sequences.advance(operands, sequence), group)
        corner[:first_term] = keys.advance(queries.advance(corner, first_query), first_key)[:first_term]
        first = down * height
        count = maximum(minimum(height, query_count * heads.size - first), 0)

        # These are called only while this turn of the loop is printed, which is the only one.
        def locate(row: Value) -> tuple[Value, list[Pointer]]:
            query, head = divide(row, heads.size)
            pointers = heads.advance(queries.advance(corner, query), head)  # noqa: B023
            if (k := form.bits_operand) is not None:
                pointers[k] += first_bit + ((group * heads.size + head) * query_count + query) * key_count  # noqa: B023
            return query, pointers

        def multiply(out: Pointer, pitch: int, left: Pointer, step: int, size: Value, count: Value = count) -> None:
            for row in code.range(0, count, tile_rows):
                tile = [left + minimum(row + k, count - 1) * step for k in range(tile_rows)]
                multiply_tile(code, out + row * pitch, pitch, tile, panel, size, adds=left is weights)

        clear(code, sums, pieces_in(count, tile_rows) * (tile_rows * most_features))
        for row in code.range(0, count):
            peaks[row], totals[row], pointers = -math.inf, 0, locate(first + row)[1]
            for at in code.vectors(depth, lanes):
                (lefts + row * most_features)[at] = pointers[3][at].cast(F32)
            for at in code.vectors(rope_depth, lanes) if form.has_rope else ():
                (lefts + row * most_features + depth)[at] = pointers[6][at].cast(F32)

        end = minimum(maximum((first + count - 1).quotient(heads.size) + after + 1, prefix), key_count)
        end = where(count > 0, end, 0)
        if len(dtypes) > first_term:  # a mask often hides the last keys, which are later tokens or a cache's padding
            seen = code.variable(0)
            for row in code.range(0, count):
                inputs = keys.along(locate(first + count - 1 - row)[1])[first_term:]
                seen.value = _end_of_unmasked(code, formula, inputs, scalars, seen.value, end)
            end = seen.value
        for start in code.range(maximum(first.quotient(heads.size) - before, 0), end, _KEYS):
            size = minimum(end - start, _KEYS)
            blocks: Sequence[CacheBlock]
            if form.is_paged:
                paged = [(PagedBlock(code, size, corner[k], _KEYS), pages.strides[k], keys.strides[k]) for k in cached]
                numbers = (page_table + sequence * table_pitch).by(table_stride)
                locate_in_pages(code, paged, numbers, page_size, pages.size, start, size)
                blocks = [rows for rows, _, _ in paged]
            else:
                blocks = [
                    StridedBlock(code, size, corner[k] + start * keys.strides[k], keys.strides[k]) for k in cached
                ]
            for column in code.range(0, size, width):
                blocks[0].pack_keys(panel, column, depth)
                if form.has_rope:
                    blocks[2].pack_keys(panel + depth * width, column, rope_depth)
                multiply(weights + column, _KEYS, lefts, most_features, depth + rope_depth)
            for row in code.range(0, count):
                position, pointers = locate(first + row)
                band = (position - before - start, maximum(position + after, prefix - 1) - start)
                inputs = keys.along(keys.advance(pointers, start))[first_term:]
                fading = _weigh(
                    code, formula, weights + row * _KEYS, size, band, inputs, scalars, peaks + row, totals + row
                )
                for at in code.whole_vectors(0, breadth + (lanes - 1), lanes):
                    (sums + row * most_features)[at] *= fading
            for column in code.range(0, breadth, width):
                blocks[1].pack_values(panel, column, breadth)
                multiply(sums + column, most_features, weights, _KEYS, size)

        for row in code.range(0, count):
            out, peak, total = locate(first + row)[1][:3]
            peak[0], total[0] = peaks[row], totals[row]
            for at in code.vectors(breadth, lanes):
                mean = (sums + row * most_features)[at] / totals[row]
                out[at] = where(totals[row] == 0, 0, mean).cast(out.dtype)


def _packed_unit(
    code: Code, first_queries: Pointer, sequences: Value, heads: Value, height: Value, unit: Value
) -> tuple[Value, Value]:
    """The sequence that a unit belongs to, and which of its units that is. Each has a spare one, for its ragged end."""

    def first_unit(sequence: Value) -> Value:
        return (first_queries[sequence] * heads).quotient(height) + sequence  # type: ignore[no-any-return]

    low, high = code.variable(0), code.variable(sequences)
    with code.repeat_while(lambda: low.value + 1 < high.value):
        middle = low.value + high.value >> 1
        is_reached = first_unit(middle) <= unit
        low.value, high.value = where(is_reached, middle, low.value), where(is_reached, high.value, middle)
    return low.value, unit - first_unit(low.value)


def _end_of_unmasked(
    code: Code, formula: Formula, inputs: list[Pointer], scalars: list[Any], least: Value, most: Value
) -> Value:
    """Where a row's unmasked keys end, to within a vector. It is no less than `least`, where the search stops."""
    end, lanes = code.variable(most), code.lanes_for(F32.itemsize)

    def ends_masked() -> Value:
        is_masked = code.variable(most.like(False, BOOL))
        with code.when((end.value > least) & (end.value >= lanes)):
            at = Lanes(end.value - lanes, lanes)
            score = formula(code.constant(0, F32), *(x[at] for x in inputs), *scalars)[0]
            is_masked.value = ~code.any_lane(score != -math.inf)
        return is_masked.value

    with code.repeat_while(ends_masked):
        end.value -= lanes
    return maximum(end.value, least)


def _weigh(
    code: Code,
    formula: Formula,
    row: Pointer,
    size: Value,
    band: tuple[Value, Value],
    inputs: list[Pointer],
    scalars: list[Any],
    peak: Pointer,
    total: Pointer,
) -> Value:
    """Turns a row of products into weights. Returns the factor for those of earlier blocks."""
    lowest, (low, high) = code.constant(-math.inf, F32), (minimum(maximum(end, -1), _KEYS).cast(I32) for end in band)

    def score(at: Lanes) -> Value:
        column = at.start.cast(I32) + at.numbers(I32)
        found = formula(row[at], *(x[at] for x in inputs), *scalars)[0]
        row[at] = found = where((low <= column) & (column <= high), found, lowest)
        return found

    greatest = maximum(code.fold(lambda a, b: where(b > a, b, a), lowest, size, score), peak[0])
    origin = where(greatest == lowest, 0, greatest)

    def weight(at: Lanes) -> Value:
        found = exp(row[at] - origin, is_at_most_zero=True)
        row[at] = found * formula(row[at], *(x[at] for x in inputs), *scalars)[1]
        return found

    fading = exp(peak[0] - origin, is_at_most_zero=True)
    peak[0], total[0] = greatest, total[0] * fading + code.fold(Value.__add__, lowest.like(0), size, weight)
    return fading
