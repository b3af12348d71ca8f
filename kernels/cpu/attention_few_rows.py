"""Attention for a few rows, as in decoding. It reads keys and values where they lie, with a lane for a feature."""

import math
from collections.abc import Sequence

from aclnn_gpu.core.dtypes import BOOL, F32, I32
from aclnn_gpu.formula import Value, clamp, maximum, minimum, multiply_add, where
from aclnn_gpu.formula.tracing import Formula

from .attention_panels import LOG2_E, SPARE, exp2
from .attention_units import Form, UnitWalk
from .caches import CacheBlock
from .code import Code
from .memory import Lanes, Pointer
from .tiles import clear

MOST_ROWS = 16  # of a unit
_KEYS = 64


def attend_few_rows(code: Code, formula: Formula, form: Form, most_features: int) -> None:
    """attention_units.py describes the arguments, of which the spans go unused."""
    walk, lanes, pitch = UnitWalk(code, form), code.lanes_for(F32.itemsize), most_features + SPARE
    queries, sums = (code.array(F32, MOST_ROWS * pitch) for _ in range(2))
    weights, peaks, totals = (code.array(F32, size) for size in (MOST_ROWS * _KEYS, MOST_ROWS, MOST_ROWS))

    for count in walk.units():
        clear(code, sums, count * pitch)
        for row in code.range(0, count):
            peaks[row], totals[row] = -math.inf, 0
            walk.load_query(queries + row * pitch, row)
        end = walk.band(count - 1)[1]
        if len(form.dtypes) > form.first_term:  # a mask often hides the last keys, which are a cache's padding
            seen = code.variable(0)
            for row in code.range(0, count):
                seen.value = _end_of_unmasked(code, formula, walk.terms(count - 1 - row), walk.scalars, seen.value, end)
            end = seen.value

        for start, size, (keys, values, *ropes) in walk.blocks(walk.band(count.like(0))[0], end, _KEYS):
            for first in code.range(0, size, lanes):
                for key in code.range(first, first + lanes):
                    keys.prefetch(key + lanes, walk.depth)
                    values.prefetch(key, walk.breadth)
                numbers = [minimum(first + k, size - 1) for k in range(lanes)]
                own, own_ropes = ([block.row(n) for block in blocks for n in numbers] for blocks in ([keys], ropes))
                for row in code.range(0, count):
                    products = dots(code, queries + row * pitch, own, walk.depth)
                    if ropes:
                        products += dots(code, queries + row * pitch + walk.depth, own_ropes, walk.rope_depth)
                    (weights + row * _KEYS)[Lanes(first, lanes)] = products
            for row in code.range(0, count):
                band = [clamp(key - start, 0, _KEYS).cast(I32) for key in walk.band(row)]
                terms, own_weights = [term + start * term.stride for term in walk.terms(row)], weights + row * _KEYS
                fading = _weigh(code, formula, own_weights, size, band, terms, walk.scalars, peaks + row, totals + row)
                _add_weighted(code, sums + row * pitch, fading, own_weights, values, size, walk.breadth)

        for row in code.range(0, count):
            walk.store(row, sums + row * pitch, peaks[row], totals[row])


def dots(code: Code, query: Pointer, keys: Sequence[Pointer], depth: Value) -> Value:
    """A query's products with as many keys as a vector has lanes."""
    lanes = len(keys)
    totals = [code.variable(code.constant(0, F32), lanes) for _ in keys]
    for at in code.whole_vectors(0, depth, lanes):
        features = query[at]
        for key, total in zip(keys, totals, strict=True):
            total.value = multiply_add(features, key[at].cast(F32), total.value)
    vectors = [total.value for total in totals]
    while len(vectors) > 1:  # each round adds neighbouring lanes, and puts the sums of two vectors in one
        evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [code.shuffle(a, b, evens) + code.shuffle(a, b, odds) for a, b in pairs]
    products, column = code.variable(vectors[0]), code.array(F32, lanes)
    for feature in code.range(depth & -lanes, depth):
        for k, key in enumerate(keys):
            column[k] = key[feature].cast(F32)
        products.value = multiply_add(query[feature], column[Lanes(depth.like(0), lanes)], products.value)
    return products.value


def _add_weighted(
    code: Code, sums: Pointer, fading: Value, weights: Pointer, values: CacheBlock, size: Value, breadth: Value
) -> None:
    """Rescales a row's sums and adds a block of values, with as many features at a time as keep the adders busy."""

    def add(at: Lanes, first: Value) -> None:
        total = code.variable(fading.like(0), at.width)
        for key in code.range(0, size):
            total.value = multiply_add(weights[key], (values.row(key) + first)[at].cast(F32), total.value)
        (sums + first)[at.whole] = (sums + first)[at.whole] * fading + total.value

    done = breadth.like(0)
    for width in (code.lanes_for(F32.itemsize, registers) for registers in (8, 4)):
        for at in code.whole_vectors(0, breadth - done, width):
            add(at, done)
        done = breadth & -width
    for at in code.vectors(breadth - done, code.lanes_for(F32.itemsize)):
        add(at, done)


def _end_of_unmasked(
    code: Code, formula: Formula, terms: list[Pointer], scalars: list[Value], least: Value, most: Value
) -> Value:
    """Where a row's unmasked keys end, to within a vector. It is no less than `least`, where the search stops."""
    end, lanes, zero = code.variable(most), code.lanes_for(F32.itemsize), code.constant(0, F32)

    def ends_masked() -> Value:
        is_masked = code.variable(most.like(False, BOOL))
        with code.when((end.value > least) & (end.value >= lanes)):
            at = Lanes(end.value - lanes, lanes)
            score = formula(zero, zero, *(x[at] for x in terms), *scalars)[0]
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
    band: Sequence[Value],
    terms: list[Pointer],
    scalars: list[Value],
    peak: Pointer,
    total: Pointer,
) -> Value:
    """Turns a row of products into weights. Returns the factor for those of earlier blocks."""
    lowest, octaves = code.constant(-math.inf, F32), scalars[-1] * LOG2_E

    def score(at: Lanes) -> Value:
        column, product = at.start.cast(I32) + at.numbers(I32), row[at.whole]
        found = formula(product, product, *(x[at] for x in terms), *scalars)[0]
        row[at.whole] = found = where((band[0] <= column) & (column < band[1]), found, lowest)
        return found

    greatest = maximum(code.fold(lambda a, b: where(b > a, b, a), lowest, size, score), peak[0])
    origin = where(greatest == lowest, 0, greatest)

    def weight(at: Lanes) -> Value:
        found = exp2((row[at.whole] - origin) * octaves)
        row[at.whole] = formula(found, found, *(x[at] for x in terms), *scalars)[1]
        return found

    fading = exp2((peak[0] - origin) * octaves)
    peak[0], total[0] = greatest, total[0] * fading + code.fold(Value.__add__, lowest.like(0), size, weight)
    return fading
