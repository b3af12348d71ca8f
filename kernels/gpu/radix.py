"""A stable radix sort and a radix select, for long rows. Both take a byte of the keys at a time.

A program walks one segment of a row, a tile at a time. One launch counts each segment's digits, and the next adds up
the counts that it needs, so no program waits for another. `walk` is a row's length, a segment's, and the number of a
row's segments as a divisor.
"""

import triton
import triton.language as tl

from .bitonic import bit_length, flattened, sorted_rows
from .integers import divide
from .sort_operands import load_elements, load_positions, load_rank, store_results

DIGIT_BITS = tl.constexpr(8)
DIGITS = tl.constexpr(256)

_SEGMENTS_AT_ONCE = tl.constexpr(32)


@triton.jit
def count_digits(
    counts: tl.tensor,
    source: tl.tuple,
    masks: tl.tuple,
    walk: tl.tuple,
    shift: tl.tensor,
    KEY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    _count(counts, source, masks, walk, shift, None, KEY, TILE)


@triton.jit
def scatter_by_digit(
    target: tl.tuple,
    counts: tl.tensor,
    source: tl.tuple,
    masks: tl.tuple,
    walk: tl.tuple,
    shift: tl.tensor,
    KEY: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One pass of the sort. A tile is first sorted by digit, so that neighbouring threads write to neighbours."""
    row, start, end = _segment(walk)
    in_row, in_earlier = _add_counts(counts, walk)
    starts = _sums_before(in_row) + in_earlier
    for first in range(start, end, TILE):
        column = tl.arange(0, DEPTH)[:, None] * (TILE // DEPTH) + tl.arange(0, TILE // DEPTH)[None, :]
        key = KEY(load_elements(source, row, first + column, first + column < end), *masks)[0]
        digit = tl.where(first + column < end, _digit(key, shift), DIGITS - 1)  # so that padding comes last
        in_tile = tl.histogram(tl.reshape(digit, (TILE,)), DIGITS)
        word = sorted_rows((flattened(digit * TILE + column),), bit_length(TILE - 1), DEPTH)
        slot, place = (
            first + word % TILE,
            tl.gather(starts - _sums_before(in_tile), word // TILE, 0) + tl.arange(0, TILE),
        )
        element, position = load_elements(source, row, slot, slot < end), load_positions(source, row, slot, slot < end)
        store_results(target, row, place, element, position, (slot < end) & (place < target[3]))
        starts += in_tile


@triton.jit
def count_candidates(
    counts: tl.tensor,
    earlier_counts: tl.tensor,
    states: tl.tensor,
    rank: tl.tuple,
    source: tl.tuple,
    masks: tl.tuple,
    walk: tl.tuple,
    shift: tl.tensor,
    KEY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A later pass of the select, which counts only keys that begin as the one of that rank does."""
    prefix, remaining, lesser, _ = _narrowed(earlier_counts, states, rank, source, walk, shift + DIGIT_BITS)
    state = states + 3 * tl.program_id(0).to(tl.int64)
    tl.store(state, prefix)
    tl.store(state + 1, remaining)
    tl.store(state + 2, lesser)
    _count(counts, source, masks, walk, shift, prefix, KEY, TILE)


@triton.jit
def collect(
    target: tl.tuple,
    counts: tl.tensor,
    states: tl.tensor,
    rank: tl.tuple,
    source: tl.tuple,
    masks: tl.tuple,
    walk: tl.tuple,
    KEY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Ends the select. The target gets the element of that rank, or if its rows are longer, all up to it, unsorted."""
    row, start, end = _segment(walk)
    bound, last_equal, lesser, equal = _narrowed(counts, states, rank, source, walk, 0)
    takes_all = target[3] > 1
    for first in range(start, end, TILE):
        slot = first + tl.arange(0, TILE)
        element = load_elements(source, row, slot, slot < end)
        key = KEY(element, *masks)[0]
        is_less, is_equal = (slot < end) & (key < bound.to(key.dtype)), (slot < end) & (key == bound.to(key.dtype))
        both = is_less.to(tl.int32) | is_equal.to(tl.int32) << 16  # so that one scan counts the two
        before, total = _sums_before(both), tl.sum(both)
        equals_before = equal + (before >> 16)
        place = tl.where(takes_all, lesser + (before & 0xFFFF) + tl.minimum(equals_before, last_equal + 1), 0)
        is_taken = takes_all & (is_less | is_equal & (equals_before < last_equal))
        store_results(target, row, place, element, slot, is_taken | is_equal & (equals_before == last_equal))
        lesser, equal = lesser + (total & 0xFFFF), equal + (total >> 16)


@triton.jit
def _narrowed(
    counts: tl.tensor, states: tl.tensor, rank: tl.tuple, source: tl.tuple, walk: tl.tuple, shift: tl.tensor
) -> tl.tuple:
    """Finds the wanted key's digit at `shift`, from the counts of that digit.

    Gives the key's digits so far, its rank among the keys that begin so, and how many keys of earlier segments are less
    than all those, and how many are among them. Each program keeps the first three for itself, in `states`.
    """
    is_first = shift + DIGIT_BITS == source[0].dtype.element_ty.primitive_bitwidth
    state = states + 3 * tl.program_id(0).to(tl.int64)
    prefix, lesser = tl.load(state, ~is_first, other=0), tl.load(state + 2, ~is_first, other=0).to(tl.int32)
    remaining = tl.load(state + 1, ~is_first, other=0).to(tl.int32) + load_rank(rank, _segment(walk)[0], is_first)
    in_row, in_earlier = _add_counts(counts, walk)
    is_less = tl.cumsum(in_row) <= remaining
    digit = tl.sum(is_less.to(tl.int32))
    return (
        prefix << DIGIT_BITS | digit.to(tl.uint64),
        remaining - tl.sum(tl.where(is_less, in_row, 0)),
        lesser + tl.sum(tl.where(is_less, in_earlier, 0)),
        tl.sum(tl.where(tl.arange(0, DIGITS) == digit, in_earlier, 0)),
    )


@triton.jit
def _segment(walk: tl.tuple) -> tl.tuple:
    """This program's row, and where in it its segment starts and ends."""
    row, segment = divide(tl.program_id(0), walk[2])
    return row.to(tl.int64), segment * walk[1], segment * walk[1] + tl.minimum(walk[1], walk[0] - segment * walk[1])


@triton.jit
def _digit(key: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return (key >> shift.to(key.dtype)).to(tl.int32) & (DIGITS - 1)


@triton.jit
def _sums_before(x: tl.tensor) -> tl.tensor:
    return tl.cumsum(x) - x


@triton.jit
def _count(
    counts: tl.tensor,
    source: tl.tuple,
    masks: tl.tuple,
    walk: tl.tuple,
    shift: tl.tensor,
    prefix: tl.tensor,
    KEY: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stores how often each digit occurs in this program's segment, after `prefix` if that is given."""
    row, start, end = _segment(walk)
    found = tl.zeros((DIGITS,), tl.int32)
    for first in range(start, end, TILE):
        slot = first + tl.arange(0, TILE)
        key = KEY(load_elements(source, row, slot, slot < end), *masks)[0]
        counted = slot < end
        if prefix is not None:
            counted &= key >> (shift + DIGIT_BITS).to(key.dtype) == prefix.to(key.dtype)
        found += tl.histogram(_digit(key, shift), DIGITS, counted)
    tl.store(counts + tl.program_id(0).to(tl.int64) * DIGITS + tl.arange(0, DIGITS), found)


@triton.jit
def _add_counts(counts: tl.tensor, walk: tl.tuple) -> tl.tuple:
    """How often each digit occurs in this program's row, and in the segments before its own."""
    segments, own = walk[2][0], divide(tl.program_id(0), walk[2])[1]
    of_row = counts + (tl.program_id(0) - own).to(tl.int64) * DIGITS + tl.arange(0, DIGITS)[None, :]
    in_row = tl.zeros((_SEGMENTS_AT_ONCE, DIGITS), tl.int32)
    in_earlier = tl.zeros((_SEGMENTS_AT_ONCE, DIGITS), tl.int32)
    for first in range(0, segments, _SEGMENTS_AT_ONCE):
        segment = first + tl.arange(0, _SEGMENTS_AT_ONCE)[:, None]
        found = tl.load(of_row + segment * DIGITS, segment < segments, other=0)
        in_row += found
        in_earlier += tl.where(segment < own, found, 0)
    return tl.sum(in_row, 0), tl.sum(in_earlier, 0)
