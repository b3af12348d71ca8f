"""The least keys of each row, in order: sort short runs, then merge pairs of runs until one is left."""

import triton
import triton.language as tl

from .integers import divide, program_items

AFTER_ALL = tl.constexpr(2**63 - 1)


@triton.jit
def sort_runs(
    out: tl.tensor,
    keys: tl.tensor,
    length: tl.tensor,
    runs_per_row: tl.tuple,
    count: tl.tensor,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Sorts every RUN keys of rows of `length`, of which runs there are `count`. `out` may be `keys`."""
    item = program_items(RUNS)[:, None]
    row, run = divide(item, runs_per_row)
    position = run.to(tl.int32) * RUN + tl.arange(0, RUN)[None, :]
    offsets, exists = row * length + position, (item < count) & (position < length)
    tl.store(out + offsets, tl.sort(tl.load(keys + offsets, exists, other=AFTER_ALL), 1), exists)


@triton.jit
def merge_runs(
    merged: tl.tensor,
    keys: tl.tensor,
    length: tl.tensor,
    run_length: tl.tensor,
    wanted: tl.tensor,
    kept_per_run: tl.tuple,
    runs_per_row: tl.tuple,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """Merges neighbouring runs, of which only the first `wanted` keys matter.

    Keys are unique, so each one's place is its own rank plus its rank in the other run.
    """
    item = program_items(ITEMS)
    all_runs, rank = divide(item, kept_per_run)
    row, run = divide(all_runs, runs_per_row)
    rank, run = rank.to(tl.int32), run.to(tl.int32)
    live = (item < count) & (run * run_length + rank < length)
    key = tl.load(keys + row * length + (run * run_length + rank), live)

    other_start = (run ^ 1) * run_length
    kept = kept_per_run[0].to(tl.int32)
    other, other_length = keys + row * length + other_start, tl.minimum(length - other_start, kept)
    smaller = tl.zeros((ITEMS,), tl.int32)
    candidates = kept + 1
    while candidates > 1:
        step = candidates >> 1
        probe = tl.load(other + (smaller + step - 1), live & (smaller + step <= other_length), other=AFTER_ALL)
        smaller += tl.where(probe < key, step, 0)
        candidates -= step
    rank += smaller
    tl.store(merged + row * length + ((run & -2) * run_length + rank), key, live & (rank < wanted))
