"""Sampling without replacement: every category draws an arrival time, and the first arrivals win.

Keys are unique within a row and hold their category, so any way of selecting the least gives one answer.
Short rows take one launch, `pick_first`. For a few samples from long rows, `store_keys` keeps only each
group's least key; the winners lie in the groups with the least of those, which `pick_first` then revisits.
For many samples all keys are stored, the least are sorted, and `emit` turns them back into categories.
"""

import triton
import triton.language as tl

from aclnn_gpu.core import sampling

from .integers import divide, program_items
from .philox import block_words, open_stream
from .weights import exponent_of, is_valid, load_weights, scaled

AFTER_ALL = tl.constexpr(2**63 - 1)
INDEX_BITS = tl.constexpr(sampling.INDEX_BITS)
INDEX_MASK = tl.constexpr(sampling.INDEX_MASK)
SHUFFLE_0, SHUFFLE_1 = map(tl.constexpr, sampling.SHUFFLE_MULTIPLIERS)
UNSHUFFLE_0, UNSHUFFLE_1 = map(tl.constexpr, sampling.UNSHUFFLE_MULTIPLIERS)
TIME_BIAS = tl.constexpr(sampling.TIME_BIAS)
INVALID_TIME = tl.constexpr(sampling.INVALID_TIME)
NEVER = tl.constexpr(sampling.NEVER)
SQRT_HALF_BITS = tl.constexpr(sampling.SQRT_HALF_BITS)
INVALID_WEIGHT = tl.constexpr(sampling.INVALID_WEIGHT)
ZERO_SUM = tl.constexpr(sampling.ZERO_SUM)


@triton.jit
def store_keys(
    keys: tl.tensor,
    weights: tl.tuple,
    source: tl.tuple,
    categories: tl.tensor,
    programs_per_row: tl.tuple,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Stores the least key of every GROUP categories."""
    row, part = divide(program_items(1)[:, None], programs_per_row)
    first = part.to(tl.int32) * WIDTH
    pair, column = first // 2 + tl.arange(0, WIDTH // 2)[None, :], first + tl.arange(0, WIDTH)[None, :]
    key = _keys(weights, open_stream(source), categories, row, pair, column, column < categories)
    least = tl.min(tl.reshape(key, (1, WIDTH // GROUP, GROUP)), 2)
    groups = tl.cdiv(categories, GROUP)
    group = first // GROUP + tl.arange(0, WIDTH // GROUP)[None, :]
    tl.store(keys + row * groups + group, least, group < groups)


@triton.jit
def pick_first(
    out: tl.tuple,
    status: tl.tensor,
    leaders: tl.tensor,
    weights: tl.tuple,
    source: tl.tuple,
    categories: tl.tensor,
    samples: tl.tensor,
    rows: tl.tensor,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Races WIDTH categories of each row: all of them, or the groups of the row's first sorted `leaders`."""
    row = program_items(ITEMS)[:, None]
    live = row < rows
    stream = open_stream(source)
    salt = _salt(stream, categories, row)
    pair, column = tl.arange(0, WIDTH // 2)[None, :], tl.arange(0, WIDTH)[None, :]
    inside = live
    if leaders is not None:
        inside = live & (column < samples * GROUP)
        row_leaders = leaders + row * samples
        pair = _in_leading_groups(row_leaders, 2 * pair, samples, live, salt, GROUP) // 2
        column = _in_leading_groups(row_leaders, column, samples, live, salt, GROUP)
    key = _keys(weights, stream, categories, row, pair, column, inside & (column < categories))

    _report(status, row, tl.min(key, 1, keep_dims=True), live)
    target = out[0] + row * out[1]
    for _ in range(samples):
        winner = tl.min(key, 1, keep_dims=True)
        tl.store(target, _category_of(winner, salt), live)
        key = tl.where(key == winner, AFTER_ALL, key)
        target += out[2]


@triton.jit
def emit(
    out: tl.tuple,
    status: tl.tensor,
    keys: tl.tensor,
    source: tl.tuple,
    categories: tl.tensor,
    samples: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """Turns the first sorted keys of each row into categories."""
    item = program_items(ITEMS)
    row, sample = divide(item, samples)
    key = tl.load(keys + item, item < count)
    _report(status, row, key, (item < count) & (sample == 0))
    category = _category_of(key, _salt(open_stream(source), categories, row))
    tl.store(out[0] + row * out[1] + sample * out[2], category, item < count)


@triton.jit
def _in_leading_groups(
    leaders: tl.tensor, slot: tl.tensor, samples: tl.tensor, live: tl.tensor, salt: tl.tensor, GROUP: tl.constexpr
) -> tl.tensor:
    leader = tl.load(leaders + slot // GROUP, live & (slot < samples * GROUP), other=0)
    return _category_of(leader, salt) // GROUP * GROUP + slot % GROUP


@triton.jit
def _first_block(categories: tl.tensor, row: tl.tensor) -> tl.tensor:
    """The first of a row's blocks of W. It has one for its salt, then one per pair of categories."""
    return row * (tl.cdiv(categories, 2) + 1)


@triton.jit
def _salt(stream: tl.tuple, categories: tl.tensor, row: tl.tensor) -> tl.tensor:
    return block_words(_first_block(categories, row), stream)[0]


@triton.jit
def _keys(
    weights: tl.tuple,
    stream: tl.tuple,
    categories: tl.tensor,
    row: tl.tensor,
    pair: tl.tensor,
    column: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:
    """The categories' keys in the race. `pair` is every second `column`, halved."""
    w0, w1, w2, w3 = block_words(_first_block(categories, row) + 1 + pair, stream)
    arrival = tl.interleave(_exponential(w0, w1), _exponential(w2, w3))
    weight = load_weights(weights, row, column, inside)
    exponent = exponent_of(weight)
    ratio = tl.div_rn(arrival, tl.where(weight > 0, scaled(weight, -exponent).to(tl.float32), 1.0))
    time = ratio.to(tl.int32, bitcast=True).to(tl.int64) + ((TIME_BIAS - exponent).to(tl.int64) << 23)
    time = tl.where(is_valid(weight), tl.where(weight == 0, NEVER, time), INVALID_TIME)
    index = _shuffle(column.to(tl.uint32) ^ _salt(stream, categories, row), SHUFFLE_0, SHUFFLE_1)
    return tl.where(inside, time << INDEX_BITS | index.to(tl.int64), AFTER_ALL)


@triton.jit
def _exponential(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """An exponential variate, fine in both tails, from correctly rounded f32 operations alone."""
    tail = (high >> 1).to(tl.int32).to(tl.float32) * 2.0**-32 + (low >> 1 | 1).to(tl.int32).to(tl.float32) * 2.0**-63
    is_late = (high & 1) != 0
    bits = tl.where(is_late, tail, 1.0 - tail).to(tl.int32, bitcast=True)
    octaves = (bits - SQRT_HALF_BITS) >> 23
    gap = tl.where(octaves == 0, tail, 1.0 - (bits - (octaves << 23)).to(tl.float32, bitcast=True))
    s = tl.div_rn(gap, 2.0 - gap)
    z = s * s
    return s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7)))) - octaves.to(tl.float32) * 0.6931471805599453


@triton.jit
def _shuffle(index: tl.tensor, FIRST: tl.constexpr, SECOND: tl.constexpr) -> tl.tensor:
    index = index * FIRST & INDEX_MASK
    return (index ^ index >> INDEX_BITS // 2) * SECOND & INDEX_MASK


@triton.jit
def _category_of(key: tl.tensor, salt: tl.tensor) -> tl.tensor:
    return ((_shuffle(key.to(tl.uint32), UNSHUFFLE_1, UNSHUFFLE_0) ^ salt) & INDEX_MASK).to(tl.int32)


@triton.jit
def _report(status: tl.tensor, row: tl.tensor, first_key: tl.tensor, live: tl.tensor) -> None:
    time = first_key >> INDEX_BITS
    reason = tl.where(time == NEVER, ZERO_SUM, INVALID_WEIGHT)
    tl.store(status + 0 * row, 4 * row + reason, live & ((time == NEVER) | (time == INVALID_TIME)))
