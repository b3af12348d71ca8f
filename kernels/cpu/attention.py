"""Attention, a block of keys at a time: a row's sums are rescaled whenever its greatest score grows."""

import math
from typing import Any

from aclnn_gpu.core.dtypes import BOOL, F32, I32, DType
from aclnn_gpu.formula import Value, exp, maximum, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .memory import Lanes, Pointer
from .operands import LoopAxis, Strides, at_outer_index, read_operands
from .tiles import TILE_ROWS, clear, multiply_tile, pack, panel_columns

MOST_ROWS = 16 * TILE_ROWS  # of a unit, which all share its packing
_KEYS = 256


def attend(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    key_strides: Strides,
    tile_rows: int,
    most_features: int,
) -> None:
    """The operands are the step's. A row is a query of one head, and the heads that share their keys are neighbours.

    A unit of work is some rows. Own arguments: how many, the band, and the features of a key and of a value.
    Axes: keys, queries, those heads, and the outer ones.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    height, before, after, depth, breadth = code.integers(5)
    keys, queries, heads = LoopAxis(code, key_strides), *(LoopAxis(code, (None,) * len(dtypes)) for _ in range(2))
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    lefts, sums = (code.array(F32, (MOST_ROWS + TILE_ROWS) * most_features) for _ in range(2))
    weights, panel = (
        code.array(F32, (MOST_ROWS + TILE_ROWS) * _KEYS),
        code.array(F32, max(most_features, _KEYS) * width),
    )
    peaks, totals = code.array(F32, MOST_ROWS), code.array(F32, MOST_ROWS)
    rows = queries.size * heads.size

    for unit in code.units():
        plane, down = divide(unit, pieces_in(rows, height))
        corner, first = at_outer_index(code, operands, plane), down * height
        count = minimum(height, rows - first)

        def locate(row: Value, corner: list[Pointer] = corner) -> tuple[Value, list[Pointer]]:
            query, head = divide(row, heads.size)
            return query, heads.advance(queries.advance(corner, query), head)

        def multiply(out: Pointer, pitch: int, left: Pointer, step: int, size: Value, count: Value = count) -> None:
            for row in code.range(0, count, tile_rows):
                tile = [left + minimum(row + k, count - 1) * step for k in range(tile_rows)]
                multiply_tile(code, out + row * pitch, pitch, tile, panel, size, adds=left is weights)

        clear(code, sums, pieces_in(count, tile_rows) * (tile_rows * most_features))
        for row in code.range(0, count):
            peaks[row], totals[row], query = -math.inf, 0, locate(first + row)[1][3]
            for at in code.vectors(depth, lanes):
                (lefts + row * most_features)[at] = query[at].cast(F32)

        end = minimum((first + count - 1).quotient(heads.size) + after + 1, keys.size)
        if len(dtypes) > 6:  # a mask often hides the last keys, which are later tokens or a cache's padding
            seen = code.variable(0)
            for row in code.range(0, count):
                inputs = keys.along(locate(first + count - 1 - row)[1])[6:]
                seen.value = _end_of_unmasked(code, formula, inputs, scalars, seen.value, end)
            end = seen.value
        for start in code.range(maximum(first.quotient(heads.size) - before, 0), end, _KEYS):
            size, (key, value) = minimum(end - start, _KEYS), keys.advance(corner, start)[4:6]
            for column in code.range(0, size, width):
                some = (key + column * keys.strides[4]).by(keys.strides[4])
                pack(code, panel, some, 1, minimum(size - column, width), depth)
                multiply(weights + column, _KEYS, lefts, most_features, depth)
            for row in code.range(0, count):
                position, pointers = locate(first + row)
                band = (position - before - start, position + after - start)
                inputs = keys.along(keys.advance(pointers, start))[6:]
                fading = _weigh(
                    code, formula, weights + row * _KEYS, size, band, inputs, scalars, peaks + row, totals + row
                )
                for at in code.whole_vectors(0, breadth + (lanes - 1), lanes):
                    (sums + row * most_features)[at] *= fading
            for column in code.range(0, breadth, width):
                pack(code, panel, value + column, keys.strides[5], minimum(breadth - column, width), size)
                multiply(sums + column, most_features, weights, _KEYS, size)

        for row in code.range(0, count):
            out, peak, total = locate(first + row)[1][:3]
            peak[0], total[0] = peaks[row], totals[row]
            for at in code.vectors(breadth, lanes):
                mean = (sums + row * most_features)[at] / totals[row]
                out[at] = where(totals[row] == 0, 0, mean).cast(out.dtype)


def _end_of_unmasked(
    code: Code, formula: Formula, inputs: list[Pointer], scalars: list[Any], least: Value, most: Value
) -> Value:
    """Of a row's keys, to within a vector. It is no less than `least`, where the search stops."""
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
