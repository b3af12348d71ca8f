"""Compaction: count each tile's chosen elements, turn the counts into starts, then move the elements there."""

import triton
import triton.language as tl

from .integers import program_items


@triton.jit
def count_tiles(counts: tl.tensor, mask: tl.tensor, size: tl.tensor, TILE: tl.constexpr) -> None:
    tl.store(counts + tl.program_id(0), tl.sum(_chosen(mask, size, TILE), 0).to(tl.int64))


@triton.jit
def find_starts(counts: tl.tensor, total: tl.tensor, tiles: tl.tensor, BLOCK: tl.constexpr) -> None:
    start = tl.zeros((), tl.int64)
    for first in range(0, tiles, BLOCK):
        tile = first + tl.arange(0, BLOCK)
        count = tl.load(counts + tile, tile < tiles, other=0)
        tl.store(counts + tile, start + tl.cumsum(count, 0) - count, tile < tiles)
        start += tl.sum(count, 0)
    tl.store(total, start)


@triton.jit
def move_tiles(
    out: tl.tensor,
    stride: tl.tensor,
    x: tl.tensor,
    starts: tl.tensor,
    mask: tl.tensor,
    size: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    chosen = _chosen(mask, size, TILE)
    position = tl.load(starts + tl.program_id(0)) + tl.cumsum(chosen, 0) - 1
    tl.store(out + position * stride, tl.load(x + program_items(TILE), chosen != 0), chosen != 0)


@triton.jit
def _chosen(mask: tl.tensor, size: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    item = program_items(TILE)
    return (tl.load(mask + item, item < size, other=0) != 0).to(tl.int32)
