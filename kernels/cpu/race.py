"""Sampling without replacement: every category draws an arrival time, and the first arrivals win."""

import math
from collections.abc import Iterator, Sequence

from aclnn_gpu.core.dtypes import F32, I32, I64, U32, U64, DType
from aclnn_gpu.core.sampling import (
    INDEX_BITS,
    INDEX_MASK,
    INVALID_TIME,
    INVALID_WEIGHT,
    KEY_BITS,
    NEVER,
    SHUFFLE_MULTIPLIERS,
    SQRT_HALF_BITS,
    TIME_BIAS,
    UNSHUFFLE_MULTIPLIERS,
    ZERO_SUM,
)
from aclnn_gpu.formula import Value, maximum, minimum, where

from .code import Code
from .heap import offer_to_heap, sort_heap
from .key_order import PADDING
from .memory import Lanes, Pointer
from .philox import SeededPhilox
from .radix import MOST_DIGIT_BITS, radix_sort, sort_in_place, ties
from .selection import keep_candidates
from .weights import Matrix, exponent_of, is_valid, read, scaled

_BATCH = 512
_TOP_BITS = 3 * MOST_DIGIT_BITS  # of a key, which leave few ties
_SAFE_EXPONENT = 60  # the product of two such numbers is a normal f32


def race_few(code: Code, dtype: DType, is_dense: bool) -> None:
    """A unit of work is a row, whose output is at first a heap of the least keys."""
    race = _Race(code, dtype, is_dense)
    keys = code.array(I64, code.lanes_for(F32.itemsize))
    for row in code.units():
        heap, salt, horizon = race.out.row(row), race.salt(row), code.variable(code.constant(math.inf, F32))
        for k in code.range(0, race.samples):
            heap[k] = I64.limits[1]
        for lanes, weight, high, low in race.runners(row):
            with code.when(code.any_lane(~_arrives_after(horizon.value, weight, high))):
                key = lanes.only(_key(lanes, salt, weight, high, low), row.like(I64.limits[1]))
                keys[Lanes(row.like(0), lanes.width)] = key
                offer_to_heap(code, heap, race.samples, keys, code.lane_bits(key < heap[0]))
                horizon.value = _time_after(heap[0])
        sort_heap(code, heap, race.samples)
        race.finish(row, salt, heap)


def race_many(code: Code, dtype: DType, is_dense: bool, selects: bool) -> None:
    """A unit of work is a row, all of whose keys go to scratch. That has two padded arrays for each row."""
    race, scratch = _Race(code, dtype, is_dense), code.pointer(I64)
    keys = scratch + 2 * code.begin * (race.categories + PADDING)
    zero, spare = code.constant(0, I64), keys + (race.categories + PADDING)
    for row in code.units():
        salt, count = race.salt(row), race.categories
        for lanes, weight, high, low in race.runners(row):
            keys[lanes.whole] = _key(lanes, salt, weight, high, low)
        if selects:
            count, _ = keep_candidates(code, keys, spare, None, count, zero, race.samples)
        low_bits, top_bits = zero.like(KEY_BITS - _TOP_BITS), zero.like(_TOP_BITS)
        in_order, free = radix_sort(code, keys, spare, count, low_bits, top_bits)
        for run, size in ties(code, in_order, count, low_bits):
            sort_in_place(code, run, free, size, zero, low_bits)
        race.finish(row, salt, in_order)


class _Race:
    def __init__(self, code: Code, dtype: DType, is_dense: bool) -> None:
        """Reads the arguments that both kernels begin with."""
        self._code, self.out, self._status = code, Matrix(code, I64), code.pointer(I64)
        self._weights, self._stream = Matrix(code, dtype, is_dense), SeededPhilox(code)
        self.samples, self.categories = self.out.length, self._weights.length

    def _first_block(self, row: Value) -> Value:
        return row * ((self.categories + 1 >> 1) + 1)

    def salt(self, row: Value) -> Value:
        return self._stream.block(self._first_block(row))[0].cast(I32)

    def runners(self, row: Value) -> Iterator[tuple[Lanes, Value, Value, Value]]:
        """Vectors of a row's categories, with their weights and their two random words."""
        code, width = self._code, self._code.lanes_for(F32.itemsize)
        highs, lows = code.array(U32, _BATCH), code.array(U32, _BATCH)
        stream = self._stream.for_vectors(width)
        for first in code.range(0, self.categories, _BATCH):
            count = minimum(self.categories - first, _BATCH)
            for k in code.range(0, count, 2 * width):
                words = stream.block(self._first_block(row) + 1 + Lanes(first + k >> 1, width).positions)
                for half, target in enumerate((highs, lows)):
                    target.viewed(U64)[Lanes(k >> 1, width)] = words[half] | words[half + 2] << 32
            for lanes in code.vectors(count, width):
                weight = read(self._weights.row(row, first), lanes)
                yield lanes._replace(start=first + lanes.start), weight, highs[lanes.whole], lows[lanes.whole]

    def finish(self, row: Value, salt: Value, in_order: Pointer) -> None:
        """Reports a row that has no distribution, and turns its first keys into categories."""
        earliest = in_order[0] >> INDEX_BITS
        with self._code.when((earliest == INVALID_TIME) | (earliest == NEVER)):
            self._status[0] = 4 * row + where(earliest == NEVER, row.like(ZERO_SUM), INVALID_WEIGHT)
        for k in self._code.range(0, self.samples):
            index = _shuffle(in_order[k].cast(I32), UNSHUFFLE_MULTIPLIERS[::-1]) ^ salt
            self.out.row(row)[k] = (index & INDEX_MASK).cast(I64)


def _key(lanes: Lanes, salt: Value, weight: Value, high: Value, low: Value) -> Value:
    index = lanes.start.cast(I32) + lanes.numbers(I32)
    return _arrival_time(weight, high, low) << INDEX_BITS | _shuffle(index ^ salt, SHUFFLE_MULTIPLIERS).cast(I64)


def _time_after(key: Value) -> Value:
    """An f32 that is later than a key's time by far more than any rounding error in times."""
    bits = (key >> INDEX_BITS) - (TIME_BIAS << 23) + (1 << 13)
    least, most = (127 + exponent << 23 for exponent in (-_SAFE_EXPONENT, _SAFE_EXPONENT))
    return where(bits > most, math.inf, maximum(bits, least).cast(I32).view(F32))


def _arrives_after(time: Value, weight: Value, high: Value) -> Value:
    """True only where the weight is valid and arrives after `time`. It needs neither a logarithm nor a division.

    The exponential variate is at least its tail, and at least 1/2 if it is the logarithm of that.
    """
    least = where(high & 1 != 0, 0.5, (high >> 1).view(I32).cast(F32) * 2.0**-32).cast(weight.dtype)
    heavier = where(weight < 2.0**-_SAFE_EXPONENT, 2.0**-_SAFE_EXPONENT, weight)
    return (weight >= 0) & (least > heavier * time.cast(weight.dtype))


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
