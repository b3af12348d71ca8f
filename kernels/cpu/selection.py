"""Drops most of the keys that are not among the wanted ranks, without sorting them."""

import functools

from aclnn_gpu.core.dtypes import I32, I64, U64
from aclnn_gpu.formula import Value, maximum, minimum, where

from .code import Code
from .key_order import PADDING, distance, range_of
from .memory import Lanes, Pointer
from .radix import MOST_DIGIT_BITS, count_digits

_VECTORS_RANKED = 8  # with more vectors of keys, a round of the radix select is quicker
_GROUP_MULTIPLE = 16


def keep_candidates(
    code: Code, keys: Pointer, spare: Pointer, positions: Pointer | None, count: Value, first: Value, wanted: Value
) -> tuple[Value, Value]:
    """Keeps, in their order and perhaps with their positions, some keys that include `wanted` from the rank `first` on.

    Returns how many are kept, and what that rank has become. Unless `first` is 0, only one may be wanted.
    """
    last = first + wanted - 1
    minima, width = spare.viewed(keys.dtype), code.lanes_for(keys.dtype.itemsize)

    # So many groups each have a key within the bound, which is therefore at least the last wanted key.
    groups = 2 * wanted + (_GROUP_MULTIPLE - 1) & -_GROUP_MULTIPLE
    groups = where((first == 0) & (2 * groups <= count), groups, count)
    for start in code.range(0, groups, width):
        minima[Lanes(start, width)] = keys[Lanes(start, width)]
    for block in code.range(groups, count - groups + 1, 4 * groups):
        others = [keys + where(block + (k + 1) * groups <= count, block + k * groups, block) for k in range(4)]
        for lanes in code.whole_vectors(0, groups, width):
            minima[lanes] = functools.reduce(minimum, [each[lanes] for each in (*others, minima)])
    bound = _radix_select(code, minima, groups, last)

    floor, lesser = code.variable(code.constant(keys.dtype.limits[0], keys.dtype)), code.variable(0)
    with code.when(first != 0):  # then the bound is the wanted key itself
        below = code.fold(Value.__add__, bound.like(0), count, lambda at: (keys[at.whole] < bound).cast(keys.dtype))
        floor.value, lesser.value = bound, below.cast(I64)
    kept = _compact(code, keys, count, floor.value, bound, last + 1 - lesser.value, positions)
    return kept, first - lesser.value


def _radix_select(code: Code, keys: Pointer, count: Value, rank: Value) -> Value:
    """The key of that rank. It spoils the keys, as each round keeps only those that share their top digit with it."""
    left, place, counts = code.variable(count), code.variable(rank), code.array(I32, 2**MOST_DIGIT_BITS)
    width = code.lanes_for(keys.dtype.itemsize)
    with code.repeat_while(lambda: left.value > _VECTORS_RANKED * width):
        least, bits = range_of(code, keys, left.value)
        digit_bits = minimum(code.bit_length(left.value) - 2, MOST_DIGIT_BITS)
        shift = maximum(bits - digit_bits, 0)
        count_digits(
            code, counts, digit_bits, left.value, lambda k: (distance(keys[k], least) >> shift.view(U64)).view(I64)
        )
        digit = code.variable(0)
        with code.repeat_while(lambda: counts[digit.value].cast(I64) <= place.value):
            place.value -= counts[digit.value].cast(I64)
            digit.value += 1
        low = least + (digit.value << shift).cast(keys.dtype)
        high = low + ((shift.like(1) << shift) - 1).cast(keys.dtype)
        kept = _compact(code, keys, left.value, low, where(high < low, keys.dtype.limits[1], high), left.value)
        left.value, place.value = where(shift == 0, 1, kept), where(shift == 0, 0, place.value)  # all those are equal

    def if_not_later(lanes: Lanes) -> Value:
        own, lesser = keys[lanes.whole], code.variable(lowest.like(0), lanes.width)
        for key in code.unrolled(left.value, keys.__getitem__):
            lesser.value += (key < own).cast(keys.dtype)
        return where(lesser.value <= place.value.cast(keys.dtype), own, lowest)

    lowest = code.constant(keys.dtype.limits[0], keys.dtype)
    return code.fold(maximum, lowest, left.value, if_not_later)


def _compact(
    code: Code, keys: Pointer, count: Value, low: Value, high: Value, enough: Value, positions: Pointer | None = None
) -> Value:
    """Moves the keys from `low` to `high` to the front, and counts them. Once it has `enough`, `high` is left out."""
    kept, width = code.variable(0), min(code.lanes_for(keys.dtype.itemsize, registers=4), PADDING)
    # With this offset, one signed comparison tests both ends.
    offset = keys.dtype.limits[0] - low
    offset, top = code.spread(offset, width), code.spread(high + offset, width)
    for first in code.range(0, count, width):
        key = keys[Lanes(first, width)] + offset
        with code.when(code.any_lane(key <= top)):
            chosen = where(kept.value < enough, code.lane_bits(key <= top), code.lane_bits(key < top))
            for lane in code.set_bits(chosen & (first.like(1) << minimum(count - first, width)) - 1):
                keys[kept.value] = keys[first + lane]
                if positions:
                    positions[kept.value] = (first + lane).cast(I32)
                kept.value += 1
    return kept.value
