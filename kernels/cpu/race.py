"""Sampling without replacement: every category draws an arrival time, and the first arrivals win."""

import math
from collections.abc import Sequence

from aclnn_gpu.core.dtypes import F32, I32, I64, U32, DType
from aclnn_gpu.core.sampling import (
    INDEX_BITS,
    INDEX_MASK,
    INVALID_TIME,
    INVALID_WEIGHT,
    NEVER,
    SHUFFLE_MULTIPLIERS,
    SQRT_HALF_BITS,
    TIME_BIAS,
    UNSHUFFLE_MULTIPLIERS,
    ZERO_SUM,
)
from aclnn_gpu.formula import Value, minimum, where

from .code import Code
from .memory import Lanes
from .philox import SeededPhilox
from .sorting import AFTER_ALL, offer_to_heap, radix_sort, sort_heap
from .weights import Matrix, exponent_of, is_valid, read, scaled

_BATCH = 512
_KEY_DIGITS = range(0, 60, 10)


def race(code: Code, dtype: DType, is_dense: bool, sorts_all: bool) -> None:
    """A unit of work is a row. Unless it sorts all keys in scratch, its output is a heap of the least."""
    out, status, scratch = Matrix(code, I64), code.pointer(I64), code.pointer(I64)
    weights, stream = Matrix(code, dtype, is_dense), SeededPhilox(code)
    samples, categories, width = out.length, weights.length, code.lanes_for(F32.itemsize)
    highs, lows, batch_keys = code.array(U32, _BATCH), code.array(U32, _BATCH), code.array(I64, _BATCH)
    for row in code.units():
        least, all_keys = out.row(row), scratch + 2 * row * categories
        for k in code.range(0, samples):
            least[k] = AFTER_ALL
        first_block = row * ((categories + 1 >> 1) + 1)
        salt = stream.block(first_block)[0].cast(I32)
        for first in code.range(0, categories, _BATCH):
            count, keys = minimum(categories - first, _BATCH), all_keys + first if sorts_all else batch_keys
            for k in code.range(0, count, width):
                words = stream.block(first_block + 1 + Lanes(first + k >> 1, width // 2).positions)
                for half, target in enumerate((highs, lows)):
                    pairs = [n // 2 + n % 2 * width // 2 for n in range(width)]
                    target[Lanes(k, width)] = code.shuffle(words[half].cast(U32), words[half + 2].cast(U32), pairs)
            for lanes in code.vectors(count, width):
                whole = lanes.whole
                time = _arrival_time(read(weights.row(row, first), lanes), highs[whole], lows[whole])
                index = (first + lanes.start).cast(I32) + lanes.numbers(I32)
                keys[lanes] = time << INDEX_BITS | _shuffle(index ^ salt, SHUFFLE_MULTIPLIERS).cast(I64)
            if not sorts_all:
                offer_to_heap(code, least, samples, keys, count)

        if sorts_all:
            in_order = radix_sort(code, all_keys, all_keys + categories, categories, _KEY_DIGITS)
        else:
            sort_heap(code, in_order := least, samples)
        earliest = in_order[0] >> INDEX_BITS
        with code.when((earliest == INVALID_TIME) | (earliest == NEVER)):
            status[0] = 4 * row + where(earliest == NEVER, row.like(ZERO_SUM), INVALID_WEIGHT)
        for k in code.range(0, samples):
            least[k] = ((_shuffle(in_order[k].cast(I32), UNSHUFFLE_MULTIPLIERS[::-1]) ^ salt) & INDEX_MASK).cast(I64)


def _arrival_time(weight: Value, high: Value, low: Value) -> Value:
    exponent = exponent_of(weight)
    ratio = _exponential(high, low) / scaled(weight, -exponent).cast(F32)
    time = ratio.view(U32).cast(I64) + ((TIME_BIAS - exponent).cast(I64) << 23)
    return where(is_valid(weight), where(weight != 0, time, NEVER), INVALID_TIME)


def _exponential(high: Value, low: Value) -> Value:
    """An exponential variate, fine in both tails, from correctly rounded f32 operations alone."""
    tail = (high >> 1).view(I32).cast(F32) * 2.0**-32 + (low >> 1 | 1).view(I32).cast(F32) * 2.0**-63
    bits = where(high & 1 != 0, tail, 1 - tail).view(I32)
    octaves = bits - SQRT_HALF_BITS >> 23
    gap = where(octaves == 0, tail, 1 - (bits - (octaves << 23)).view(F32))
    s = gap / (2 - gap)
    z = s * s
    return s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7)))) - octaves.cast(F32) * math.log(2)


def _shuffle(index: Value, multipliers: Sequence[int]) -> Value:
    index = index * multipliers[0] & INDEX_MASK
    return (index ^ index >> INDEX_BITS // 2) * multipliers[1] & INDEX_MASK
