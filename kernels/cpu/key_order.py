"""The stable order of signed keys: by counting the lesser ones if they are few, and otherwise by a radix sort.

The radix sort moves words, each of which holds a key's distance from the least, or the top of that, above its slot.
"""

from collections.abc import Callable
from typing import NamedTuple

from aclnn_gpu.core.dtypes import I32, I64, U64, UNSIGNED_OF_SIZE
from aclnn_gpu.formula import Value, clamp, maximum, minimum

from .code import Code, pieces_in
from .memory import Lanes, Pointer

PADDING = 32  # keys past the end of each array of scratch, so that whole vectors fit
MOST_DIGIT_BITS = 11

# How many bits of a 64-bit key are sorted at first, beyond those of a slot. The rest is needed only among equals.
SPARE_BITS_OF_INTEGERS = 4
SPARE_BITS_OF_FLOATS = 16  # whose exponents tell few keys apart

_LEAST_DIGIT_BITS = 6
_VECTORS_RANKED = 20  # with more vectors of keys, the radix sort is quicker
_MOST_INSERTED = 32


class Scratch:
    """Arrays for `length` keys: the `number`th such set from `start` on, which has the keys' dtype."""

    def __init__(self, start: Pointer, length: Value, number: Value) -> None:
        room = length + 2 * PADDING - 1 & -PADDING
        self.keys = (start.viewed(I32) + number * (room * (5 + start.dtype.itemsize // 4))).viewed(start.dtype)
        self.words = (self.keys + room).viewed(I64)
        self.spare = self.words + room
        self.positions = (self.spare + room).viewed(I32)

    @staticmethod
    def bytes_for(length: int, key_bytes: int) -> int:
        return (length + 2 * PADDING - 1 & -PADDING) * (20 + key_bytes)


class Order(NamedTuple):
    words: Pointer
    slot_mask: Value
    positions: Pointer | None = None  # of the keys in their row, if those are not their slots

    def slot(self, rank: Value | int) -> Value:
        return self.words[rank] & self.slot_mask  # type: ignore[no-any-return]

    def position(self, rank: Value) -> Value:
        return self.positions[self.slot(rank)].cast(I64) if self.positions else self.slot(rank)


def order_of(code: Code, scratch: Scratch, count: Value, spare_bits: int) -> Order:
    result, slot_bits = code.variable(scratch.words.address), code.bit_length(count - 1)
    is_few = count <= _VECTORS_RANKED * code.lanes_for(scratch.keys.dtype.itemsize)
    with code.when(is_few):
        _rank(code, scratch.keys, count, scratch.words)
    with code.when(~is_few):
        result.value = _sort_words(code, scratch, count, slot_bits, spare_bits).address
    return Order(Pointer(code, result.value, I64), (count.like(1) << slot_bits) - 1)


def range_of(code: Code, keys: Pointer, count: Value) -> tuple[Value, Value]:
    """The least key, and how many bits the greatest distance from it has."""
    least, greatest = (code.constant(limit, keys.dtype) for limit in keys.dtype.limits)
    width = code.lanes_for(keys.dtype.itemsize, registers=2)
    lows, highs = code.variable(greatest, width), code.variable(least, width)
    for lanes in code.vectors(count, width):
        lows.value = minimum(lows.value, lanes.only(keys[lanes.whole], greatest))
        highs.value = maximum(highs.value, lanes.only(keys[lanes.whole], least))
    (low,), (high,) = code.across_lanes(minimum, lows.value), code.across_lanes(maximum, highs.value)
    return low, code.bit_length(distance(high, low))


def distance(key: Value, least: Value) -> Value:
    return (key - least).view(UNSIGNED_OF_SIZE[key.dtype.itemsize]).cast(U64)


def count_digits(code: Code, counts: Pointer, digit_bits: Value, count: Value, digit: Callable[[Value], Value]) -> None:
    for first in code.range(0, count.like(1) << digit_bits, width := code.lanes_for(I32.itemsize)):
        counts[Lanes(first, width)] = 0
    for k in code.unrolled_range(count):
        counts[digit(k)] += 1


def _rank(code: Code, keys: Pointer, count: Value, slots: Pointer) -> None:
    """Stores each key's slot at its rank, which is the number of lesser keys and of earlier equal ones."""
    width = code.lanes_for(keys.dtype.itemsize)
    found = code.array(keys.dtype, _VECTORS_RANKED * width)
    for first in code.range(0, count, width):
        lanes, end = Lanes(first, width), minimum(first + width, count)
        own, ranks = keys[lanes], code.variable(first.cast(keys.dtype), width)
        for k in code.range(0, first, 4 if width >= 4 else width):
            for other in range(min(width, 4)):
                ranks.value -= (own < keys[k + other]).cast(keys.dtype)
        for k in code.range(first, end):
            is_earlier = (k - first).cast(keys.dtype) < lanes.numbers(keys.dtype)
            ranks.value += ((keys[k] < own) | (keys[k] == own) & is_earlier).cast(keys.dtype)
        for k in code.unrolled_range(count - end):
            ranks.value += ((keys + end)[k] < own).cast(keys.dtype)
        found[lanes] = ranks.value
    for k in code.range(0, count):
        slots[found[k].cast(I64)] = k


def _sort_words(code: Code, scratch: Scratch, count: Value, slot_bits: Value, spare_bits: int) -> Pointer:
    keys, is_wide = scratch.keys, scratch.keys.dtype is I64
    least, bits = range_of(code, keys, count)
    dropped = count.like(0)
    if is_wide:
        digit_bits = _most_digit_bits(code, count)
        dropped = maximum(bits - minimum(pieces_in(slot_bits + spare_bits, digit_bits) * digit_bits, 63 - slot_bits), 0)
    for first in code.range(0, count, width := code.lanes_for(I64.itemsize)):
        lanes = Lanes(first, width)
        top = (distance(keys[lanes], least) >> dropped.view(U64)).view(I64)
        scratch.words[lanes] = top << slot_bits | lanes.positions
    words, spare = _radix_sort(code, scratch.words, scratch.spare, count, slot_bits, bits - dropped)
    if is_wide:
        with code.when(dropped > 0):
            _break_ties(code, words, spare, count, slot_bits, dropped, lambda slot: keys[slot] - least)
    return words


def _break_ties(
    code: Code,
    words: Pointer,
    spare: Pointer,
    count: Value,
    slot_bits: Value,
    dropped: Value,
    whole_distance: Callable[[Value], Value],
) -> None:
    """Sorts each run of words with equal tops by the `dropped` low bits of their keys."""
    slot_mask, low_mask = ((count.like(1) << bits) - 1 for bits in (slot_bits, dropped))
    end = code.variable(1)

    def skip_while(is_tied: bool) -> None:  # the word past the end is padding
        with code.repeat_while(
            lambda: (end.value < count) & ((words[end.value] ^ words[end.value - 1] <= slot_mask) == is_tied)
        ):
            end.value += 1

    skip_while(is_tied=False)
    with code.repeat_while(lambda: end.value < count):
        start = end.value - 1
        skip_while(is_tied=True)
        run, size = words + start, end.value - start
        for k in code.range(0, size):
            slot = run[k] & slot_mask
            run[k] = (whole_distance(slot) & low_mask) << slot_bits | slot
        with code.when(size <= _MOST_INSERTED):
            _insertion_sort(code, run, size)
        with code.when(size > _MOST_INSERTED):
            in_order, _ = _radix_sort(code, run, spare, size, slot_bits, dropped)
            for k in code.range(0, size):
                run[k] = in_order[k]
        end.value += 1
        skip_while(is_tied=False)


def _insertion_sort(code: Code, words: Pointer, count: Value) -> None:
    """Each word sinks through all before it, so that no branch depends on the data."""
    for k in code.range(1, count):
        sinking = code.variable(words[k])
        for place in code.range(0, k):
            other = words[k - 1 - place]
            words[k - place], sinking.value = maximum(other, sinking.value), minimum(other, sinking.value)
        words[0] = sinking.value


def _most_digit_bits(code: Code, count: Value) -> Value:
    return clamp(code.bit_length(count) - 1, _LEAST_DIGIT_BITS, MOST_DIGIT_BITS)


def _radix_sort(
    code: Code, words: Pointer, spare: Pointer, count: Value, first_bit: Value, bits: Value
) -> tuple[Pointer, Pointer]:
    """A stable sort by some bits of the words. Returns the array that the result ends in, and the other one."""
    digit_bits = pieces_in(bits, maximum(pieces_in(bits, _most_digit_bits(code, count)), 1))
    starts, mask = code.array(I32, 2**MOST_DIGIT_BITS), (count.like(1) << digit_bits) - 1
    source, target = code.variable(words.address), code.variable(spare.address)
    for shift in code.range(first_bit, first_bit + bits, digit_bits):
        unsorted, result = Pointer(code, source.value, I64), Pointer(code, target.value, I64)
        count_digits(code, starts, digit_bits, count, lambda k: unsorted[k] >> shift & mask)  # noqa: B023
        total = code.variable(code.constant(0, I32))
        for digit in code.unrolled_range(mask + 1):
            starts[digit], total.value = total.value, total.value + starts[digit]
        for k in code.unrolled_range(count):
            word = unsorted[k]
            place = starts[digit := word >> shift & mask]
            result[place.cast(I64)], starts[digit] = word, place + 1
        source.value, target.value = target.value, source.value
    return Pointer(code, source.value, I64), Pointer(code, target.value, I64)
