"""Sampling without replacement: every category draws an arrival time, and the first arrivals win."""

from typing import Any

import numpy as np

from aclnn_gpu.core.dtypes import DType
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

from .elements import float_type
from .philox import block_words, open_stream
from .primitives import Kernel, bits_of, float_of, inlined, on_stack, pointer, select, words
from .sorting import AFTER_ALL, offer_to_heap, radix_sort, sort_heap
from .weights import exponent_of, is_valid, scaled, weight_reader

BATCH = 512
f32 = np.float32


def race(dtype: DType) -> Kernel:
    """A unit of work is a row. Given scratch it sorts all keys; otherwise its output is a heap of the least."""
    read, real = weight_reader(dtype), float_type(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, out_row_stride, out_stride, samples, status, scratch = words(arguments, 6)
        weights, row_stride, stride, categories = words(arguments + 48, 4)
        stream = open_stream(arguments + 80)
        batch_weights, keys = on_stack(BATCH, real), on_stack(BATCH, np.int64)
        highs, lows = on_stack(BATCH, np.uint32), on_stack(BATCH, np.uint32)
        for row in range(begin, end):
            least = pointer(out + 8 * row * out_row_stride, np.int64)
            all_keys = scratch + 16 * row * categories
            for k in range(samples):
                least[k * out_stride] = AFTER_ALL
            first_block = row * ((categories + 1) // 2 + 1)
            salt = block_words(first_block, stream)[0]
            for first in range(0, categories, BATCH):
                count = min(BATCH, categories - first)
                read(batch_weights, weights, row * row_stride + first * stride, stride, count)
                for k in range((count + 1) // 2):
                    words_of_pair = block_words(first_block + 1 + first // 2 + k, stream)
                    highs[2 * k], lows[2 * k], highs[2 * k + 1], lows[2 * k + 1] = words_of_pair
                for k in range(count):
                    time = _arrival_time(batch_weights[k], highs[k], lows[k])
                    keys[k] = time << INDEX_BITS | _shuffle(first + k ^ salt, SHUFFLE_MULTIPLIERS)
                if scratch:
                    for k in range(count):
                        pointer(all_keys, np.int64)[first + k] = keys[k]
                else:
                    offer_to_heap(least, out_stride, samples, keys, count)

            if scratch:
                radix_sort(all_keys, all_keys + 8 * categories, categories)
                for k in range(samples):
                    least[k * out_stride] = pointer(all_keys, np.int64)[k]
            else:
                sort_heap(least, out_stride, samples)
            if least[0] >> INDEX_BITS in (INVALID_TIME, NEVER):
                pointer(status, np.int64)[0] = 4 * row + (ZERO_SUM if least[0] >> INDEX_BITS else INVALID_WEIGHT)
            for k in range(samples):
                index = _shuffle(least[k * out_stride], UNSHUFFLE_MULTIPLIERS[::-1])
                least[k * out_stride] = (index ^ salt) & INDEX_MASK

    return kernel


@inlined
def _arrival_time(weight: float, high: int, low: int) -> Any:
    exponent = exponent_of(weight)
    ratio = _exponential(high, low) / f32(scaled(weight, -exponent))
    time = np.int64(bits_of(ratio)) + (TIME_BIAS - exponent << 23)
    return select(is_valid(weight), select(weight != 0, time, NEVER), INVALID_TIME)


@inlined
def _exponential(high: int, low: int) -> Any:
    """An exponential variate, fine in both tails, from correctly rounded f32 operations alone."""
    tail = f32(np.int32(high >> 1)) * f32(2.0**-32) + f32(np.int32(low >> 1 | 1)) * f32(2.0**-63)
    bits = np.int32(bits_of(select(high & 1 != 0, tail, f32(1) - tail)))
    octaves = np.int32(np.int32(bits - SQRT_HALF_BITS) >> 23)
    gap = select(octaves == 0, tail, f32(1) - float_of(np.int32(bits - (octaves << 23))))
    s = gap / (f32(2) - gap)
    z = s * s
    return s * (f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * f32(2 / 7)))) - f32(octaves) * f32(np.log(2))


@inlined
def _shuffle(index: int, multipliers: Any) -> Any:
    index = index * multipliers[0] & INDEX_MASK
    return (index ^ index >> INDEX_BITS // 2) * multipliers[1] & INDEX_MASK
