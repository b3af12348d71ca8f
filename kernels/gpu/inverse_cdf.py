"""Sampling with replacement: pick a tile by its share of the row, then a category within the tile.

A few samples take two launches, `weigh_tiles` and `draw_few`, or only the second if a row is one tile.
Many take three: `weigh_tiles` stores every running sum, and after `accumulate_rows`, `draw_many` searches.
Tensors are (items, WIDTH), so that a program takes many short rows at once.
"""

import triton
import triton.language as tl

from aclnn_gpu.core import sampling

from .integers import divide, program_items, round_down, row_edges
from .philox import block_words, open_stream
from .weights import exponent_of, heavier, heaviest, is_valid, load_weights, scaled

TILE = tl.constexpr(sampling.TILE)
TOP_BIT = tl.constexpr(sampling.TOP_BIT)
SUM_BITS = tl.constexpr(sampling.SUM_BITS)
GUARD_BITS = tl.constexpr(sampling.GUARD_BITS)
EXPONENT_BIAS = tl.constexpr(sampling.EXPONENT_BIAS)
INVALID_EXPONENT = tl.constexpr(sampling.INVALID_EXPONENT)
INVALID_WEIGHT = tl.constexpr(sampling.INVALID_WEIGHT)
ZERO_SUM = tl.constexpr(sampling.ZERO_SUM)


@triton.jit
def weigh_tiles(
    masses: tl.tensor,
    sums: tl.tensor,
    weights: tl.tuple,
    categories: tl.tensor,
    tiles: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Stores the mass of each of `count` tiles and, unless `sums` is None, the running sums within it."""
    item = program_items(ITEMS)[:, None]
    row, tile = divide(item, tiles)
    column = tile.to(tl.int32) * TILE + tl.arange(0, WIDTH)[None, :]
    inside = (item < count) & (column < categories)
    amounts, mass = _quantise(load_weights(weights, row, column, inside))
    tl.store(masses + item, mass, item < count)
    if sums is not None:
        tl.store(sums + row * categories + column, tl.cumsum(amounts, 1), inside)


@triton.jit
def weigh_peeled_tiles(
    masses: tl.tensor,
    weights: tl.tuple,
    categories: tl.tensor,
    tiles: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Stores the tiles' masses alone, for dense rows that start anywhere.

    A tile's whole vectors and its ends are read apart.
    """
    item = program_items(ITEMS)[:, None]
    row, tile = divide(item, tiles)
    first, lane = tile.to(tl.int32) * TILE, tl.arange(0, TILE)[None, :]
    start, length = row * weights[1] + first, tl.where(item < count, tl.minimum(categories - first, TILE), 0)
    begin = round_down(start + VECTOR - 1, VECTOR)
    in_vectors = lane < round_down(length - (begin - start).to(tl.int32), VECTOR)
    body = load_weights((weights[0], 1, 1), begin, lane, in_vectors)
    ends = load_weights((weights[0], 1, 1), start, *row_edges(start, length, VECTOR))
    top = heavier(heaviest(body), heaviest(ends))
    amounts, more = _amounts(body, top), _amounts(ends, top)
    tl.store(masses + item, _mass(top, _total(amounts) + _total(more)), item < count)


@triton.jit
def draw_few(
    out: tl.tuple,
    status: tl.tensor,
    masses: tl.tensor,
    weights: tl.tuple,
    source: tl.tuple,
    categories: tl.tensor,
    tiles: tl.tensor,
    samples: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Each of `count` draws scans its row's masses (None if a row is one tile) and reads one tile again."""
    item = program_items(ITEMS)[:, None]
    live = item < count
    row, sample = divide(item, samples)
    for_tile, for_category = _uniforms(item, source)
    tile = tl.zeros((ITEMS, 1), tl.int32)
    if masses is not None:
        row_masses = masses + row * tiles
        top = _top_mass(row_masses, tiles, live, CHUNK)
        total = tl.zeros((ITEMS, 1), tl.int64)
        for start in range(0, tiles, CHUNK):
            total += tl.sum(_shares(row_masses, start, tiles, live, top, CHUNK), 1, keep_dims=True)
        remaining = _below(for_tile, total)
        for start in range(0, tiles, CHUNK):
            shares = _shares(row_masses, start, tiles, live, top, CHUNK)
            tile += _count_passed(shares, remaining)
            remaining -= tl.sum(shares, 1, keep_dims=True)
        tile = tl.minimum(tile, tiles - 1)

    column = tile * TILE + tl.arange(0, WIDTH)[None, :]
    amounts, mass = _quantise(load_weights(weights, row, column, live & (column < categories)))
    if masses is None:
        top = mass
    category = tile * TILE + _count_passed(amounts, _below(for_category, _sum_in(mass)))
    is_sound = _report(status, row, top, live)
    tl.store(out[0] + row * out[1] + sample * out[2], tl.where(is_sound, category, 0), live)


@triton.jit
def accumulate_rows(
    bounds: tl.tensor,
    status: tl.tensor,
    masses: tl.tensor,
    tiles: tl.tensor,
    rows: tl.tensor,
    ITEMS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Stores the running sums of each row's shares: all zero for a row without a distribution."""
    row = program_items(ITEMS)[:, None]
    live = row < rows
    top = _top_mass(masses + row * tiles, tiles, live, CHUNK)
    is_sound = _report(status, row, top, live)
    total = tl.zeros((ITEMS, 1), tl.int64)
    for start in range(0, tiles, CHUNK):
        shares = _shares(masses + row * tiles, start, tiles, live & is_sound, top, CHUNK)
        tile = start + tl.arange(0, CHUNK)[None, :]
        tl.store(bounds + row * tiles + tile, total + tl.cumsum(shares, 1), live & (tile < tiles))
        total += tl.sum(shares, 1, keep_dims=True)


@triton.jit
def draw_many(
    out: tl.tuple,
    bounds: tl.tensor,
    sums: tl.tensor,
    source: tl.tuple,
    categories: tl.tensor,
    tiles: tl.tensor,
    samples: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """Each of `count` draws makes two binary searches."""
    item = tl.minimum(program_items(ITEMS), count - 1)
    row, sample = divide(item, samples)
    for_tile, for_category = _uniforms(item, source)
    tile, total = _search(bounds + row * tiles, tiles, tiles, for_tile)
    first = tile * TILE
    within, _ = _search(
        sums + row * categories + first,
        tl.minimum(categories - first, TILE),
        tl.minimum(categories, TILE),
        for_category,
    )
    category = tl.where(total > 0, first + within, 0)
    tl.store(out[0] + row * out[1] + sample * out[2], category, program_items(ITEMS) < count)


@triton.jit
def _quantise(weight: tl.tensor) -> tl.tuple:
    """A tile's weights as integers, and its mass."""
    top = heaviest(weight)
    amounts = _amounts(weight, top)
    return amounts.to(tl.int64), _mass(top, _total(amounts))


@triton.jit
def _amounts(weight: tl.tensor, top: tl.tensor) -> tl.tensor:
    return scaled(weight, TOP_BIT - exponent_of(top)).to(tl.int32).to(tl.uint32)


@triton.jit
def _total(amounts: tl.tensor) -> tl.tensor:
    # A warp adds 32-bit numbers in one instruction. The wrapped sum gives the low bits, and the other the rest.
    wrapped, coarse = tl.sum(amounts, 1, keep_dims=True), tl.sum(amounts >> 8, 1, keep_dims=True)
    return (coarse.to(tl.int64) << 8) + (wrapped - (coarse << 8)).to(tl.int64)


@triton.jit
def _mass(top: tl.tensor, total: tl.tensor) -> tl.tensor:
    mass = (exponent_of(top) + EXPONENT_BIAS).to(tl.int64) << SUM_BITS | total
    return tl.where(is_valid(top), tl.where(top == 0, 0, mass), INVALID_EXPONENT << SUM_BITS)


@triton.jit
def _sum_in(mass: tl.tensor) -> tl.tensor:
    return mass & ((1 << SUM_BITS) - 1)


@triton.jit
def _load_masses(
    masses: tl.tensor, start: tl.tensor, tiles: tl.tensor, live: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    tile = start + tl.arange(0, CHUNK)[None, :]
    return tl.load(masses + tile, live & (tile < tiles), other=0)


@triton.jit
def _top_mass(masses: tl.tensor, tiles: tl.tensor, live: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    top = tl.zeros(live.shape, tl.int64)
    for start in range(0, tiles, CHUNK):
        top = tl.maximum(top, tl.max(_load_masses(masses, start, tiles, live, CHUNK), 1, keep_dims=True))
    return top


@triton.jit
def _shares(
    masses: tl.tensor, start: tl.tensor, tiles: tl.tensor, live: tl.tensor, top: tl.tensor, CHUNK: tl.constexpr
) -> tl.tensor:
    """A chunk of tiles' sums, on the scale of the row's `top` mass."""
    mass = _load_masses(masses, start, tiles, live, CHUNK)
    return _sum_in(mass) << GUARD_BITS >> tl.minimum((top >> SUM_BITS) - (mass >> SUM_BITS), 63)


@triton.jit
def _report(status: tl.tensor, row: tl.tensor, top: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Returns whether each row has a distribution, and reports one that has none."""
    is_sound = (top > 0) & (top >> SUM_BITS != INVALID_EXPONENT)
    tl.store(status + 0 * row, 4 * row + tl.where(top == 0, ZERO_SUM, INVALID_WEIGHT), live & ~is_sound)
    return is_sound


@triton.jit
def _uniforms(item: tl.tensor, source: tl.tuple) -> tl.tuple:
    w0, w1, w2, w3 = block_words(item, open_stream(source))
    return w0.to(tl.uint64) << 32 | w1, w2.to(tl.uint64) << 32 | w3


@triton.jit
def _below(uniform: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.umulhi(uniform, total.to(tl.uint64)).to(tl.int64)


@triton.jit
def _count_passed(amounts: tl.tensor, target: tl.tensor) -> tl.tensor:
    return tl.sum((tl.cumsum(amounts, 1) <= target).to(tl.int32), 1, keep_dims=True)


@triton.jit
def _search(running_sums: tl.tensor, length: tl.tensor, longest: tl.tensor, uniform: tl.tensor) -> tl.tuple:
    """The interval of `running_sums` into which `uniform` falls, and their total."""
    total = tl.load(running_sums + (length - 1))
    target = _below(uniform, total)
    found = tl.zeros(uniform.shape, tl.int32)
    while longest > 1:
        step = longest >> 1
        probe = tl.minimum(found + step, length - 1)
        found = tl.where(tl.load(running_sums + tl.maximum(probe - 1, 0)) <= target, probe, found)
        longest -= step
    return found, total
