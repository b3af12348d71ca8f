"""Sorts non-negative int64 words by some of their bits."""

from collections.abc import Callable, Iterator

from aclnn_gpu.core.dtypes import I32, I64
from aclnn_gpu.formula import Value, clamp, maximum, minimum

from .code import Code, pieces_in
from .memory import LINE_BYTES, Lanes, Pointer

MOST_DIGIT_BITS = 11

_LEAST_DIGIT_BITS = 6
_MOST_INSERTED = 32


def most_digit_bits(code: Code, count: Value) -> Value:
    return clamp(code.bit_length(count) - 1, _LEAST_DIGIT_BITS, MOST_DIGIT_BITS)


def radix_sort(
    code: Code, words: Pointer, spare: Pointer, count: Value, first_bit: Value, bits: Value
) -> tuple[Pointer, Pointer]:
    """A stable sort by some bits of the words. Returns the array that the result ends in, and the other one."""
    digit_bits = pieces_in(bits, maximum(pieces_in(bits, most_digit_bits(code, count)), 1))
    starts, mask = code.array(I32, 2**MOST_DIGIT_BITS), (count.like(1) << digit_bits) - 1
    source, target = code.variable(words.address), code.variable(spare.address)
    for shift in code.range(first_bit, first_bit + bits, digit_bits):
        unsorted, result = Pointer(code, source.value, I64), Pointer(code, target.value, I64)
        count_digits(code, starts, digit_bits, count, lambda k: unsorted[k] >> shift & mask)  # noqa: B023
        _to_sums_before(code, starts, mask + 1)
        for word in code.unrolled(count, unsorted.__getitem__):
            place = starts[digit := word >> shift & mask]
            result[place.cast(I64)], starts[digit] = word, place + 1
            result.prefetch(Lanes(place.cast(I64), 1), LINE_BYTES)  # the processor cannot follow so many streams
        source.value, target.value = target.value, source.value
    return Pointer(code, source.value, I64), Pointer(code, target.value, I64)


def sort_in_place(code: Code, words: Pointer, spare: Pointer, count: Value, first_bit: Value, bits: Value) -> None:
    """Sorts words, likely few, that are equal above those bits and in order by what lies below them."""
    with code.when(count <= _MOST_INSERTED):
        _insertion_sort(code, words, count)
    with code.when(count > _MOST_INSERTED):
        in_order, _ = radix_sort(code, words, spare, count, first_bit, bits)
        for k in code.range(0, count):
            words[k] = in_order[k]


def ties(code: Code, words: Pointer, count: Value, low_bits: Value) -> Iterator[tuple[Pointer, Value]]:
    """The start and the size of each run of words that differ only in their low bits."""
    end, low_mask = code.variable(1), (count.like(1) << low_bits) - 1

    def skip_while(is_tied: bool) -> None:  # this reads up to two words past the end, which are padding
        with code.repeat_while(
            lambda: (end.value < count) & ((words[end.value] ^ words[end.value - 1] <= low_mask) == is_tied)
        ):
            end.value += 1

    skip_while(is_tied=False)
    with code.repeat_while(lambda: end.value < count):
        start = end.value - 1
        skip_while(is_tied=True)
        yield words + start, end.value - start
        end.value += 1
        skip_while(is_tied=False)


def count_digits(code: Code, counts: Pointer, digit_bits: Value, count: Value, digit: Callable[[Value], Value]) -> None:
    for first in code.range(0, count.like(1) << digit_bits, width := code.lanes_for(I32.itemsize)):
        counts[Lanes(first, width)] = 0
    for each in code.unrolled(count, digit):
        counts[each] += 1


def _to_sums_before(code: Code, counts: Pointer, size: Value) -> None:
    width = code.lanes_for(I32.itemsize)
    zeros = code.spread(code.constant(0, I32), width)
    total = code.variable(zeros)
    for first in code.range(0, size, width):
        sums = own = counts[Lanes(first, width)]
        for step in range(width.bit_length() - 1):
            sums += code.shuffle(zeros, sums, range(width - 2**step, 2 * width - 2**step))
        counts[Lanes(first, width)] = total.value + sums - own
        total.value += code.shuffle(sums, sums, [width - 1] * width)


def _insertion_sort(code: Code, words: Pointer, count: Value) -> None:
    """Each word sinks through all before it, so that no branch depends on the data."""
    for k in code.range(1, count):
        sinking = code.variable(words[k])
        for place in code.range(0, k):
            other = words[k - 1 - place]
            words[k - place], sinking.value = maximum(other, sinking.value), minimum(other, sinking.value)
        words[0] = sinking.value
