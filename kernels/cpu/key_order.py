"""The stable order of signed keys: by counting the lesser ones if they are few, and otherwise by a radix sort.

The radix sort moves words, each of which holds a key's distance from the least, or the top of that, above its slot.
"""

from typing import NamedTuple

from aclnn_gpu.core.dtypes import BOOL, I32, I64, U64, UNSIGNED_OF_SIZE
from aclnn_gpu.formula import Value, maximum, minimum

from .code import Code, pieces_in
from .memory import Lanes, Pointer, Position
from .radix import most_digit_bits, radix_sort, sort_in_place, ties

PADDING = 32  # keys past the end of each array of scratch, so that whole vectors fit

# How many bits of a 64-bit key are sorted at first, beyond those of a slot. The rest is needed only among equals.
SPARE_BITS_OF_INTEGERS = 4
SPARE_BITS_OF_FLOATS = 16  # whose exponents tell few keys apart

_VECTORS_RANKED = 32  # with more vectors of keys, the radix sort is quicker


class SortScratch:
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


class KeyOrder(NamedTuple):
    """A word for each key, in the keys' order."""

    words: Pointer
    slot_bits: Value
    least: Value
    has_keys: Value  # whether the words hold all of each key's distance from the least

    def slot(self, rank: Position) -> Value:
        return self.words[rank] & (self.slot_bits.like(1) << self.slot_bits) - 1  # type: ignore[no-any-return]

    def key(self, rank: Position) -> Value:
        return self.least + (self.words[rank] >> self.slot_bits).cast(self.least.dtype)  # type: ignore[no-any-return]


def order_of(code: Code, scratch: SortScratch, count: Value, spare_bits: int) -> KeyOrder:
    dtype, slot_bits = scratch.keys.dtype, code.bit_length(count - 1)
    address, least, has_keys = map(
        code.variable, (scratch.words.address, count.like(0, dtype), count.like(False, BOOL))
    )
    is_few = count <= _VECTORS_RANKED * code.lanes_for(dtype.itemsize)
    with code.when(is_few):
        _rank(code, scratch.keys, count, scratch.words)
    with code.when(~is_few):
        order = _sort_words(code, scratch, count, slot_bits, spare_bits)
        address.value, least.value, has_keys.value = order.words.address, order.least, order.has_keys
    return KeyOrder(Pointer(code, address.value, I64), slot_bits, least.value, has_keys.value)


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


def _rank(code: Code, keys: Pointer, count: Value, slots: Pointer) -> None:
    """Stores each key's slot at its rank, which is the number of lesser keys and of earlier equal ones."""
    width = code.lanes_for(keys.dtype.itemsize)
    found = code.array(keys.dtype, _VECTORS_RANKED * width)
    for first in code.range(0, count, width):
        lanes, end = Lanes(first, width), minimum(first + width, count)
        own, ranks = keys[lanes], code.variable(first.cast(keys.dtype), width)
        for key in code.unrolled(first, keys.__getitem__):
            ranks.value -= (own < key).cast(keys.dtype)
        for k in code.range(first, end):
            is_earlier = (k - first).cast(keys.dtype) < lanes.numbers(keys.dtype)
            ranks.value += ((keys[k] < own) | (keys[k] == own) & is_earlier).cast(keys.dtype)
        for key in code.unrolled(count - end, (keys + end).__getitem__):
            ranks.value += (key < own).cast(keys.dtype)
        found[lanes] = ranks.value
    for k in code.range(0, count):
        slots[found[k].cast(I64)] = k


def _sort_words(code: Code, scratch: SortScratch, count: Value, slot_bits: Value, spare_bits: int) -> KeyOrder:
    keys, is_wide = scratch.keys, scratch.keys.dtype is I64
    least, bits = range_of(code, keys, count)
    dropped = count.like(0)
    if is_wide:
        digit_bits = most_digit_bits(code, count)
        dropped = maximum(bits - minimum(pieces_in(slot_bits + spare_bits, digit_bits) * digit_bits, 63 - slot_bits), 0)
    width = code.lanes_for(I64.itemsize, registers=2)
    base, down, up = (code.spread(x, width) for x in (least, dropped.view(U64), slot_bits))
    slots = code.variable(Lanes(count.like(0), width).positions)
    for first in code.range(0, count, width):
        lanes = Lanes(first, width)
        scratch.words[lanes] = (distance(keys[lanes], base) >> down).view(I64) << up | slots.value
        slots.value += width
    words, spare = radix_sort(code, scratch.words, scratch.spare, count, slot_bits, bits - dropped)
    if is_wide:
        slot_mask, low_mask = ((count.like(1) << low) - 1 for low in (slot_bits, dropped))
        with code.when(dropped > 0):
            for run, size in ties(code, words, count, slot_bits):
                for k in code.range(0, size):
                    slot = run[k] & slot_mask
                    run[k] = (keys[slot] - least & low_mask) << slot_bits | slot
                sort_in_place(code, run, spare, size, slot_bits, dropped)
    return KeyOrder(words, slot_bits, least, dropped == 0)
