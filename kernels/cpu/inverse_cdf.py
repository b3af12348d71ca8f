"""Sampling with replacement: pick a tile by its share of the row, then a category within the tile.

`weigh_tiles`, `accumulate_rows` and `draw` run in turn. Running sums within tiles are stored only for many
samples; for a few, `sums` is 0 and each draw reads its tile again.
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

from .philox import block_words, open_stream
from .primitives import Kernel, high_half, inlined, on_stack, pointer, words
from .weights import exponent_of, float_type, heaviest, is_valid, scaled, weight_reader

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


def draw(dtype: DType) -> Kernel:
    """A unit of work is a sample."""
    read, real = weight_reader(dtype), float_type(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, out_row_stride, out_stride, samples, bounds, sums = words(arguments, 6)
        weights, row_stride, stride, categories, seed, offset, extra_offset = words(arguments + 48, 7)
        stream = open_stream(seed, offset, extra_offset)
        tiles = (categories + TILE - 1) // TILE
        tile_weights, amounts = on_stack(TILE, real), on_stack(TILE, np.int32)
        for_tile, for_category = on_stack(BATCH, np.int64), on_stack(BATCH, np.int64)
        row, sample = divmod(begin, samples)
        for batch in range(begin, end, BATCH):
            size = min(BATCH, end - batch)
            for k in range(size):
                w0, w1, w2, w3 = block_words(batch + k, stream)
                for_tile[k], for_category[k] = w0 << 32 | w1, w2 << 32 | w3
            for k in range(size):
                row_bounds, category = pointer(bounds + 8 * row * tiles, np.int64), 0
                if row_bounds[tiles - 1]:
                    category = TILE * _search(row_bounds, tiles, for_tile[k])
                    count = min(TILE, categories - category)
                    if sums:
                        running_sums = pointer(sums + 8 * (row * categories + category), np.int64)
                        category += _search(running_sums, count, for_category[k])
                    else:
                        read(tile_weights, weights, row * row_stride + category * stride, stride, count)
                        total = _sum_in(_quantise(amounts, tile_weights, count))
                        category += _scan(amounts, count, high_half(for_category[k], total))
                pointer(out, np.int64)[row * out_row_stride + sample * out_stride] = category
                row, sample = (row, sample + 1) if sample + 1 < samples else (row + 1, 0)

    return kernel


@inlined
def _quantise(amounts: Any, weights: Any, count: int) -> Any:
    """Stores a tile's weights as integers, and returns its mass."""
    top = heaviest(weights, count)
    if not is_valid(top):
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
def _scan(amounts: Any, count: int, target: int) -> int:
    passed = 0
    for k in range(count - 1):
        target -= amounts[k]
        passed += target >= 0
    return passed


@inlined
def _search(running_sums: Any, length: int, uniform: int) -> int:
    """The interval of `running_sums` into which `uniform` falls."""
    target, found = high_half(uniform, running_sums[length - 1]), 0
    while length > 1:
        step = length >> 1
        found += step & (running_sums[found + step - 1] - target - 1) >> 63  # a branch would be mispredicted
        length -= step
    return found
