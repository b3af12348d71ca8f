"""Sampling with replacement: pick a tile by its share of the row, then a category within the tile.

`weigh_tiles` and `accumulate_rows` run first. For `draw_many` the running sums within tiles are stored too,
and both levels get guides.
"""

from collections.abc import Callable

from aclnn_gpu.core.dtypes import F64, I32, I64, U64, UNSIGNED_OF_SIZE, DType, widened
from aclnn_gpu.core.sampling import (
    EXPONENT_BIAS,
    GUARD_BITS,
    INVALID_EXPONENT,
    INVALID_WEIGHT,
    SUM_BITS,
    TILE,
    TOP_BIT,
    ZERO_SUM,
)
from aclnn_gpu.formula import Value, high_half, maximum, minimum, where

from .code import Code, divide, pieces_in
from .memory import Pointer
from .philox import SeededPhilox
from .weights import Matrix, exponent_of, is_valid, read, scaled

_BATCH = 256


def weigh_tiles(code: Code, dtype: DType, is_dense: bool, stores_sums: bool) -> None:
    """A unit of work is a tile."""
    masses, sums, weights, amounts = (
        code.pointer(I64),
        code.pointer(I64),
        Matrix(code, dtype, is_dense),
        code.array(I32, TILE),
    )
    row, tile = map(code.variable, divide(code.begin, tiles := pieces_in(weights.length, TILE)))
    for unit in code.units():
        first = tile.value * TILE
        count = minimum(weights.length - first, TILE)
        masses[unit] = _quantise(code, amounts, weights.row(row.value, first), count)
        if stores_sums:
            running_sums, total = sums + (row.value * weights.length + first), code.variable(0)
            for k in code.range(0, count):
                running_sums[k] = total.value = total.value + amounts[k].cast(I64)
        row.value, tile.value = _next(row.value, tile.value, tiles)


def accumulate_rows(code: Code) -> None:
    """Replaces a row's masses by the running sums of their shares: all zero if it has no distribution."""
    first, status, (tiles,) = code.pointer(I64), code.pointer(I64), code.integers(1)
    for row in code.units():
        masses, heaviest, total = first + row * tiles, code.variable(0), code.variable(0)
        for tile in code.range(0, tiles):
            heaviest.value = maximum(heaviest.value, masses[tile])
        top = heaviest.value
        is_sound = (top > 0) & (top >> SUM_BITS != INVALID_EXPONENT)
        with code.when(~is_sound):
            status[0] = 4 * row + where(top != 0, top.like(INVALID_WEIGHT), ZERO_SUM)
        for tile in code.range(0, tiles):
            mass = where(is_sound, masses[tile], 0)
            share = _sum_in(mass) << GUARD_BITS >> minimum((top >> SUM_BITS) - (mass >> SUM_BITS), 63)
            masses[tile] = total.value = total.value + share


def draw_few(code: Code, dtype: DType, is_dense: bool) -> None:
    """A unit of work is a sample, which reads its tile again."""
    out, all_bounds, stream, weights = (
        Matrix(code, I64),
        code.pointer(I64),
        SeededPhilox(code),
        Matrix(code, dtype, is_dense),
    )
    tiles, amounts = pieces_in(weights.length, TILE), code.array(I32, TILE)
    row, sample = map(code.variable, divide(code.begin, out.length))
    for unit in code.units():
        bounds, category = all_bounds + row.value * tiles, code.variable(0)
        with code.when(bounds[tiles - 1] != 0):
            for_tile, for_category = _uniforms(unit, stream)
            target = _share(for_tile, bounds[tiles - 1])
            for tile in code.range(0, tiles - 1):
                category.value += TILE * (bounds[tile] <= target).cast(I64)
            count = minimum(weights.length - category.value, TILE)
            mass = _quantise(code, amounts, weights.row(row.value, category.value), count)
            rest = code.variable(_share(for_category, _sum_in(mass)))
            for k in code.range(0, count - 1):
                rest.value -= amounts[k].cast(I64)
                category.value += (rest.value >= 0).cast(I64)
        out.row(row.value)[sample.value] = category.value
        row.value, sample.value = _next(row.value, sample.value, out.length)


def build_guides(code: Code) -> None:
    """A unit of work is `span` running sums of a row. Their guide says, per bucket, where a search can start."""
    guides, all_sums, (length, span) = code.pointer(I32), code.pointer(I64), code.integers(2)
    for unit in code.units():
        row, piece = divide(unit, pieces_in(length, span))
        count, start = minimum(span, length - piece * span), row * length + piece * span
        guide, sums = guides + start, all_sums + start
        for bucket in code.range(0, count):
            guide[bucket] = 0
        scale = _bucket_scale(sums[count - 1], count)
        for k in code.range(0, count):
            bucket = _bucket(sums[k], scale) + 1
            with code.when((bucket > 0) & (bucket < count)):
                guide[bucket] = (k + 1).cast(I32)
        passed = code.variable(code.constant(0, I32))
        for bucket in code.range(0, count):
            guide[bucket] = passed.value = maximum(passed.value, guide[bucket])


def draw_many(code: Code) -> None:
    """A unit of work is a sample. Each stage takes a batch, so that one sample's loads overlap the next's."""
    out, bounds, stream = Matrix(code, I64), code.pointer(I64), SeededPhilox(code)
    tile_guides, sums, guides, (categories,) = code.pointer(I32), code.pointer(I64), code.pointer(I32), code.integers(1)
    tiles, done = pieces_in(categories, TILE), code.variable(code.begin)
    for_tile, for_category, found = code.array(U64, _BATCH), code.array(U64, _BATCH), code.array(I64, _BATCH)
    with code.repeat_while(lambda: done.value < code.end):
        row, sample = divide(done.value, out.length)
        size = minimum(minimum(code.end - done.value, out.length - sample), _BATCH)
        width = code.lanes_for(U64.itemsize)
        for lanes in code.whole_vectors(0, size + (width - 1), width):
            for_tile[lanes], for_category[lanes] = _uniforms(done.value + lanes.positions, stream)
            found[lanes] = 0
        with code.when(bounds[(row + 1) * tiles - 1] != 0):
            search = _searcher(code, bounds + row * tiles, tile_guides + row * tiles, tiles)
            for k in code.range(0, size):
                found[k] = TILE * search(for_tile[k])
            for k in code.range(0, size):
                count, start = minimum(categories - found[k], TILE), row * categories + found[k]
                found[k] += _searcher(code, sums + start, guides + start, count)(for_category[k])
        for k in code.range(0, size):
            out.row(row, sample)[k] = found[k]
        done.value += size


def _next(row: Value, column: Value, length: Value) -> tuple[Value, Value]:
    stays = column + 1 < length
    return where(stays, row, row + 1), where(stays, column + 1, 0)


def _uniforms(block: Value, stream: SeededPhilox) -> tuple[Value, Value]:
    w0, w1, w2, w3 = stream.block(block)
    return w0 << 32 | w1, w2 << 32 | w3


def _share(uniform: Value, total: Value) -> Value:
    return high_half(uniform, total.view(U64)).view(I64)


def _quantise(code: Code, amounts: Pointer, weights: Pointer, count: Value) -> Value:
    """Stores a tile's weights as integers, and returns its mass."""
    real = widened(weights.dtype)
    bits = UNSIGNED_OF_SIZE[real.itemsize]  # as which an invalid weight is larger than any other
    top = code.fold(maximum, code.constant(0, bits), count, lambda lanes: read(weights, lanes).view(bits)).view(real)
    exponent = exponent_of(top)
    totals = code.variable(0, width := code.lanes_for(real.itemsize))
    for lanes in code.vectors(count, width):
        amount = where(is_valid(top), scaled(read(weights, lanes), TOP_BIT - exponent), 0).cast(I32)
        amounts[lanes.whole] = amount
        totals.value += amount.cast(I64)
    (total,) = code.across_lanes(Value.__add__, totals.value)
    mass = where(total != 0, exponent.cast(I64) + EXPONENT_BIAS << SUM_BITS | total, 0)
    return where(is_valid(top), mass, INVALID_EXPONENT << SUM_BITS)


def _sum_in(mass: Value) -> Value:
    return mass & (1 << SUM_BITS) - 1


def _bucket_scale(total: Value, count: Value) -> Value:
    return count.cast(F64) / (total.cast(F64) + 1)


def _bucket(running_sum: Value, scale: Value) -> Value:
    return (running_sum.cast(F64) * scale).cast(I64)


def _searcher(code: Code, sums: Pointer, guide: Pointer, count: Value) -> Callable[[Value], Value]:
    """The function from a uniform to the interval into which it falls, of `count` running sums."""
    total = sums[count - 1]
    scale = _bucket_scale(total, count)

    def search(uniform: Value) -> Value:
        target = _share(uniform, total)
        found = code.variable(guide[minimum(_bucket(target, scale), count - 1)].cast(I64))
        for _ in range(2):  # most searches end here, with no branch to mispredict
            found.value += (sums[found.value] <= target).cast(I64)
        with code.repeat_while(lambda: sums[found.value] <= target):
            found.value += 1
        return found.value

    return search
