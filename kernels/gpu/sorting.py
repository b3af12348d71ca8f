"""Sorts rows that fit in a program, and finds the groups of a long row in which its few least elements lie."""

import triton
import triton.language as tl

from .bitonic import flattened, sorted_rows
from .integers import divide, program_items
from .sort_operands import after_all, is_given, load_elements, load_positions, load_rank, store_results

_NO_SLOT = tl.constexpr(2**31 - 1)


@triton.jit
def sort_rows(
    target: tl.tuple,
    source: tl.tuple,
    masks: tl.tuple,
    groups: tl.tensor,
    rank: tl.tuple,
    shape: tl.tuple,
    width_bits: tl.tensor,
    KEY: tl.constexpr,
    GROUP: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Fills the target's rows from `rank` on. A row takes up 2**width_bits of the TILE, and a thread holds DEPTH."""
    first_row = tl.program_id(0).to(tl.int64) * (TILE >> width_bits)
    thread, threads_per_row = tl.arange(0, TILE // DEPTH)[None, :], (1 << width_bits) // DEPTH
    row = first_row + (thread * DEPTH >> width_bits)
    column = tl.arange(0, DEPTH)[:, None] * threads_per_row + (thread & threads_per_row - 1)
    key, slot = _load(source, masks, groups, target[3], shape, row, column, KEY, GROUP)
    slot = sorted_rows((flattened(key), flattened(slot)), width_bits, DEPTH)
    index = tl.arange(0, TILE)
    _store(target, source, rank, shape, first_row + (index >> width_bits), index & (1 << width_bits) - 1, slot)


@triton.jit
def pick_least(
    target: tl.tuple,
    source: tl.tuple,
    masks: tl.tuple,
    groups: tl.tensor,
    rank: tl.tuple,
    shape: tl.tuple,
    KEY: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    MOST: tl.constexpr,
) -> None:
    """Fills the target's rows from `rank` on, all within the first MOST, by taking out the least again and again."""
    row, order = program_items(ROWS)[:, None], tl.arange(0, MOST)[None, :]
    key, slot = _load(source, masks, groups, target[3], shape, row, tl.arange(0, WIDTH)[None, :], KEY, GROUP)
    picked = tl.zeros((ROWS, MOST), tl.int32)
    for turn in range(rank[1] + target[3]):
        winner = tl.min(tl.where(key == tl.min(key, 1, keep_dims=True), slot, _NO_SLOT), 1, keep_dims=True)
        picked = tl.where(order == turn, winner, picked)
        key, slot = tl.where(slot == winner, after_all(key), key), tl.where(slot == winner, _NO_SLOT, slot)
    _store(target, source, rank, shape, row, order, picked)


@triton.jit
def least_of_groups(
    minima: tl.tensor,
    source: tl.tuple,
    masks: tl.tuple,
    length: tl.tensor,
    programs_per_row: tl.tuple,
    KEY: tl.constexpr,
    GROUP: tl.constexpr,
    GROUPS: tl.constexpr,
) -> None:
    """Stores the least key of every GROUP elements."""
    row, part = divide(tl.program_id(0).to(tl.int64), programs_per_row)
    group, groups = part.to(tl.int32) * GROUPS + tl.arange(0, GROUPS), tl.cdiv(length, GROUP)
    slot = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    key = KEY(load_elements(source, row, slot, slot < length), *masks)[0]
    least = tl.min(tl.where(slot < length, key, after_all(key)), 1)
    tl.store(minima + row * groups + group, least.to(minima.dtype.element_ty), group < groups)


@triton.jit
def _load(
    source: tl.tuple,
    masks: tl.tuple,
    groups: tl.tensor,
    wanted: tl.tensor,
    shape: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    KEY: tl.constexpr,
    GROUP: tl.constexpr,
) -> tl.tuple:
    """Keys and their slots. Unless `groups` is null, it names the `wanted` groups of each row that take part."""
    exists = (row < shape[0]) & (~is_given(groups) | (column < wanted * GROUP))
    group = tl.load(groups + row * wanted + column // GROUP, exists & is_given(groups), other=column // GROUP)
    slot = group * GROUP + column % GROUP
    exists &= slot < shape[1]
    key = KEY(load_elements(source, row, slot, exists), *masks)[0]
    return tl.where(exists, key, after_all(key)), tl.where(exists, slot, _NO_SLOT)


@triton.jit
def _store(
    target: tl.tuple,
    source: tl.tuple,
    rank: tl.tuple,
    shape: tl.tuple,
    row: tl.tensor,
    order: tl.tensor,
    slot: tl.tensor,
) -> None:
    place = order - load_rank(rank, row, row < shape[0])
    live = (row < shape[0]) & (place >= 0) & (place < target[3])
    element, position = load_elements(source, row, slot, live), load_positions(source, row, slot, live)
    store_results(target, row, place, element, position, live)
