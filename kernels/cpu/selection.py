"""Drops most of the keys that are not among the wanted ranks, without sorting them."""

from collections.abc import Callable

from aclnn_gpu.core.dtypes import I32, I64, U64, UNSIGNED_OF_SIZE
from aclnn_gpu.formula import Value, maximum, minimum, where

from .code import Code
from .key_order import MOST_DIGIT_BITS, Scratch, count_digits, distance, range_of
from .memory import Lanes, Pointer

_VECTORS_RANKED = 8  # with more vectors of keys, a round of the radix select is quicker
_GROUP_MULTIPLE = 16


def keep_candidates(code: Code, scratch: Scratch, count: Value, first: Value, wanted: Value) -> tuple[Value, Value]:
    """Keeps, in their order and with their positions, some keys that include `wanted` from the rank `first` on.

    Returns how many are kept, and what that rank has become. Unless `first` is 0, only one may be wanted.
    """
    keys, last = scratch.keys, first + wanted - 1
    minima, width = scratch.words.viewed(keys.dtype), code.lanes_for(keys.dtype.itemsize)

    # So many groups each have a key within the bound, which is therefore at least the last wanted key.
    groups = 2 * wanted + (_GROUP_MULTIPLE - 1) & -_GROUP_MULTIPLE
    groups = where((first == 0) & (2 * groups <= count), groups, count)
    for start in code.range(0, groups, width):
        minima[Lanes(start, width)] = keys[Lanes(start, width)]
    for block in code.range(groups, count - groups + 1, groups):
        for lanes in code.whole_vectors(0, groups, width):
            minima[lanes] = minimum(minima[lanes], (keys + block)[lanes])
    bound = _radix_select(code, minima, groups, last)

    floor, lesser = code.variable(code.constant(keys.dtype.limits[0], keys.dtype)), code.variable(0)
    with code.when(first != 0):  # then the bound is the wanted key itself
        below = code.fold(Value.__add__, bound.like(0), count, lambda at: (keys[at.whole] < bound).cast(keys.dtype))
        floor.value, lesser.value = bound, below.cast(I64)
    least, enough = floor.value, last + 1 - lesser.value

    def is_candidate(key: Value, kept: Value) -> Value:
        return (key >= least) & (key < bound) | (key == bound) & (kept < enough)

    return _compact(code, keys, count, is_candidate, scratch.positions), first - lesser.value


def _radix_select(code: Code, keys: Pointer, count: Value, rank: Value) -> Value:
    """The key of that rank. It spoils the keys, as each round keeps only those that share their top digit with it."""
    left, place, counts = code.variable(count), code.variable(rank), code.array(I32, 2**MOST_DIGIT_BITS)
    width = code.lanes_for(keys.dtype.itemsize)
    with code.repeat_while(lambda: left.value > _VECTORS_RANKED * width):
        least, bits = range_of(code, keys, left.value)
        digit_bits = minimum(code.bit_length(left.value) - 2, MOST_DIGIT_BITS)
        shift = maximum(bits - digit_bits, 0).view(U64)
        count_digits(code, counts, digit_bits, left.value, lambda k: (distance(keys[k], least) >> shift).view(I64))
        digit = code.variable(0)
        with code.repeat_while(lambda: counts[digit.value].cast(I64) <= place.value):
            place.value -= counts[digit.value].cast(I64)
            digit.value += 1
        start, span = least + (digit.value << shift.view(I64)).cast(keys.dtype), (shift.like(1) << shift) - 1
        unsigned = UNSIGNED_OF_SIZE[keys.dtype.itemsize]
        kept = _compact(code, keys, left.value, lambda key, _: (key - start).view(unsigned) <= span.cast(unsigned))
        left.value, place.value = where(shift == 0, 1, kept), where(shift == 0, 0, place.value)  # all those are equal

    def if_not_later(lanes: Lanes) -> Value:
        own, lesser = keys[lanes.whole], code.variable(lowest.like(0), lanes.width)
        for k in code.unrolled_range(left.value):
            lesser.value += (keys[k] < own).cast(keys.dtype)
        return where(lesser.value <= place.value.cast(keys.dtype), own, lowest)

    lowest = code.constant(keys.dtype.limits[0], keys.dtype)
    return code.fold(maximum, lowest, left.value, if_not_later)


def _compact(
    code: Code, keys: Pointer, count: Value, is_kept: Callable[[Value, Value], Value], positions: Pointer | None = None
) -> Value:
    """Moves to the front the keys that pass a test, which is also told how many have. Returns their number."""
    kept, width = code.variable(0), code.lanes_for(keys.dtype.itemsize)
    for lanes in code.vectors(count, width):
        flags = is_kept(keys[lanes.whole], kept.value)
        with code.when(code.any_lane(flags := flags if lanes.mask is None else flags & lanes.mask)):
            bits = code.lane_bits(flags)
            for lane in range(width):
                keys[kept.value] = keys[lanes.start + lane]
                if positions:
                    positions[kept.value] = (lanes.start + lane).cast(I32)
                kept.value += bits >> lane & 1
    return kept.value
