"""Sampling with replacement: pick a tile by its share of the row, then a category within the tile.

`weigh_tiles` and `accumulate_rows` run first. For `draw_many` the running sums within tiles are stored too,
and both levels get guides; for `draw_few`, `sums` is 0.
"""

from typing import Any

import numpy as np

from aclnn_gpu.core.dtypes import DType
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

from .elements import float_type
from .philox import Stream, block_words, open_stream
from .primitives import Kernel, high_half, inlined, on_stack, pointer, words
from .weights import exponent_of, heaviest, is_valid, scaled, weight_reader

BATCH = 256


def weigh_tiles(dtype: DType) -> Kernel:
    """A unit of work is a tile."""
    read, real = weight_reader(dtype), float_type(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        masses, sums, weights, row_stride, stride, categories = words(arguments, 6)
        tile_weights, amounts = on_stack(TILE, real), on_stack(TILE, np.int32)
        row, tile = divmod(begin, (categories + TILE - 1) // TILE)
        first = tile * TILE
        for unit in range(begin, end):
            count = min(TILE, categories - first)
            read(tile_weights, weights, row * row_stride + first * stride, stride, count)
            pointer(masses, np.int64)[unit] = _quantise(amounts, tile_weights, count)
            if sums:
                running_sums, total = pointer(sums + 8 * (row * categories + first), np.int64), 0
                for k in range(count):
                    total += amounts[k]
                    running_sums[k] = total
            row, first = (row, first + TILE) if first + TILE < categories else (row + 1, 0)

    return kernel


def accumulate_rows() -> Kernel:
    """Replaces a row's masses by the running sums of their shares: all zero if it has no distribution."""

    def kernel(begin: int, end: int, arguments: int) -> None:
        address, status, tiles = words(arguments, 3)
        for row in range(begin, end):
            masses, top, total = pointer(address + 8 * row * tiles, np.int64), 0, 0
            for tile in range(tiles):
                top = max(top, masses[tile])
            is_sound = top > 0 and top >> SUM_BITS != INVALID_EXPONENT
            if not is_sound:
                pointer(status, np.int64)[0] = 4 * row + (INVALID_WEIGHT if top else ZERO_SUM)
            for tile in range(tiles):
                mass = masses[tile] * is_sound
                total += _sum_in(mass) << GUARD_BITS >> min((top >> SUM_BITS) - (mass >> SUM_BITS), 63)
                masses[tile] = total

    return kernel


def draw_few(dtype: DType) -> Kernel:
    """A unit of work is a sample, which reads its tile again."""
    read, real = weight_reader(dtype), float_type(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, out_row_stride, out_stride, samples, bounds = words(arguments, 5)
        weights, row_stride, stride, categories = words(arguments + 72, 4)
        stream = open_stream(arguments + 40)
        tiles = (categories + TILE - 1) // TILE
        tile_weights, amounts = on_stack(TILE, real), on_stack(TILE, np.int32)
        row, sample = divmod(begin, samples)
        for unit in range(begin, end):
            row_bounds, category = pointer(bounds + 8 * row * tiles, np.int64), 0
            if row_bounds[tiles - 1]:
                for_tile, for_category = _uniforms(unit, stream)
                target = high_half(for_tile, row_bounds[tiles - 1])
                for tile in range(tiles - 1):
                    category += TILE * (row_bounds[tile] <= target)
                count = min(TILE, categories - category)
                read(tile_weights, weights, row * row_stride + category * stride, stride, count)
                target = high_half(for_category, _sum_in(_quantise(amounts, tile_weights, count)))
                for k in range(count - 1):
                    target -= amounts[k]
                    category += target >= 0
            pointer(out, np.int64)[row * out_row_stride + sample * out_stride] = category
            row, sample = (row, sample + 1) if sample + 1 < samples else (row + 1, 0)

    return kernel


def build_guides() -> Kernel:
    """A unit of work is `span` running sums of a row. Their guide says, per bucket, where a search can start."""

    def kernel(begin: int, end: int, arguments: int) -> None:
        guides_address, sums_address, length, span = words(arguments, 4)
        spans = (length + span - 1) // span
        for unit in range(begin, end):
            row, first = unit // spans, unit % spans * span
            count, start = min(span, length - first), row * length + first
            guide, sums = pointer(guides_address + 4 * start, np.int32), pointer(sums_address + 8 * start, np.int64)
            for bucket in range(count):
                guide[bucket] = 0
            scale = _bucket_scale(sums[count - 1], count)
            for k in range(count):
                bucket = int(sums[k] * scale) + 1
                if 0 < bucket < count:
                    guide[bucket] = k + 1
            passed = 0
            for bucket in range(count):
                guide[bucket] = passed = max(passed, guide[bucket])

    return kernel


def draw_many() -> Kernel:
    """A unit of work is a sample. Each stage takes a batch, so that one sample's loads overlap the next's."""

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, out_row_stride, out_stride, samples, bounds = words(arguments, 5)
        tile_guides, sums, guides, categories = words(arguments + 72, 4)
        stream = open_stream(arguments + 40)
        tiles = (categories + TILE - 1) // TILE
        for_tile, for_category = on_stack(BATCH, np.int64), on_stack(BATCH, np.int64)
        found = on_stack(BATCH, np.int64)
        while begin < end:
            row, sample = divmod(begin, samples)
            size = min(BATCH, end - begin, samples - sample)
            for k in range(size):
                for_tile[k], for_category[k] = _uniforms(begin + k, stream)
                found[k] = 0
            if pointer(bounds, np.int64)[(row + 1) * tiles - 1]:
                for k in range(size):
                    found[k] = TILE * _search(bounds, tile_guides, row * tiles, tiles, for_tile[k])
                for k in range(size):
                    count = min(TILE, categories - found[k])
                    found[k] += _search(sums, guides, row * categories + found[k], count, for_category[k])
            for k in range(size):
                pointer(out, np.int64)[row * out_row_stride + (sample + k) * out_stride] = found[k]
            begin += size

    return kernel


@inlined
def _uniforms(block: int, stream: Stream) -> tuple[int, int]:
    w0, w1, w2, w3 = block_words(block, stream)
    return w0 << 32 | w1, w2 << 32 | w3


@inlined
def _quantise(amounts: Any, weights: Any, count: int) -> Any:
    """Stores a tile's weights as integers, and returns its mass."""
    top = heaviest(weights, count)
    if not is_valid(top):
        for k in range(count):
            amounts[k] = 0
        return INVALID_EXPONENT << SUM_BITS
    exponent, total = exponent_of(top), 0
    for k in range(count):
        amounts[k] = np.int32(scaled(weights[k], TOP_BIT - exponent))
        total += amounts[k]
    return exponent + EXPONENT_BIAS << SUM_BITS | total if total else 0


@inlined
def _sum_in(mass: int) -> int:
    return mass & (1 << SUM_BITS) - 1


@inlined
def _bucket_scale(total: int, count: int) -> float:
    return count / (total + 1.0)


@inlined
def _search(sums_address: int, guides_address: int, start: int, count: int, uniform: int) -> Any:
    """The interval into which `uniform` falls, of `count` running sums from `start`."""
    sums, guide = pointer(sums_address + 8 * start, np.int64), pointer(guides_address + 4 * start, np.int32)
    target = high_half(uniform, sums[count - 1])
    found = np.int64(guide[min(np.int64(target * _bucket_scale(sums[count - 1], count)), count - 1)])
    for _ in range(2):  # most searches end here, with no branch to mispredict
        found += sums[found] <= target
    while sums[found] <= target:
        found += 1
    return found
