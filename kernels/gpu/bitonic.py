"""A bitonic network, which sorts the rows of a tile within one program.

Its items are a tuple of flat integer tensors: the keys, and perhaps what breaks their ties. Only padding may be equal
in both. The network is a loop, in which each distance has its code once, as that compiles far sooner.
"""

import triton
import triton.language as tl


@triton.jit
def flattened(tile: tl.tensor) -> tl.tensor:
    """Makes neighbours of what each thread holds of a (DEPTH, threads) tile, as those are compared most often."""
    return tl.reshape(tl.trans(tile), (tile.numel,))


@triton.jit
def sorted_rows(items: tl.tuple, width_bits: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Sorts every 2**width_bits items, of which a thread holds DEPTH, and gives the last of their tensors."""
    TILE: tl.constexpr = items[0].numel
    for run_bits in range(1, width_bits + 1):
        # Every second run must go downwards, but for the last. Inverting its items lets all be merged upwards.
        column = tl.arange(0, TILE) & (1 << width_bits) - 1
        inverts = -((column >> run_bits ^ column >> run_bits - 1 & tl.where(run_bits > 1, 1, 0)) & 1)
        items = [x ^ inverts.to(x.dtype) for x in items]
        for step in tl.static_range(1, bit_length(TILE)):
            if TILE >> step < 1 << run_bits:
                items = _within_threads(items, TILE >> step) if TILE >> step < DEPTH else _across(items, TILE >> step)
    # This deals the result out to the threads once. Otherwise Triton does so for each address and mask made from it.
    return tl.gather(items[len(items) - 1], tl.arange(0, TILE), 0)


@triton.constexpr_function
def bit_length(number: int) -> int:
    return number.bit_length()


@triton.jit
def _within_threads(items: tl.tuple, DISTANCE: tl.constexpr) -> tl.tuple:
    """The sums compile to nothing. They stand for `tl.split` and `tl.join`, whose layouts fail in Triton 3.9 here."""
    is_upper = tl.arange(0, 2)[None, :, None] == 1
    lower = [tl.xor_sum(tl.where(is_upper, 0, _paired(x, DISTANCE)), 1, keep_dims=True) for x in items]
    upper = [tl.xor_sum(tl.where(is_upper, _paired(x, DISTANCE), 0), 1, keep_dims=True) for x in items]
    return _chosen(_precedes(lower, upper) ^ is_upper, lower, upper, items[0].numel)


@triton.jit
def _across(items: tl.tuple, DISTANCE: tl.constexpr) -> tl.tuple:
    partners = [_partner(x, DISTANCE) for x in items]
    is_upper = tl.arange(0, items[0].numel) & DISTANCE != 0
    return _chosen(_precedes(items, partners) ^ is_upper, items, partners, items[0].numel)


@triton.jit
def _chosen(takes_first: tl.tensor, first: tl.tuple, second: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    items = ()
    for k in tl.static_range(len(first)):
        items += (tl.reshape(tl.where(takes_first, first[k], second[k]), (TILE,)),)  # type: ignore[assignment]
    return items


@triton.jit
def _paired(x: tl.tensor, DISTANCE: tl.constexpr) -> tl.tensor:
    return tl.reshape(x, (x.numel // (2 * DISTANCE), 2, DISTANCE))


@triton.jit
def _partner(x: tl.tensor, DISTANCE: tl.constexpr) -> tl.tensor:
    pairs = _paired(x, DISTANCE)
    return tl.reshape(pairs ^ tl.xor_sum(pairs, 1, keep_dims=True), (x.numel,))


@triton.jit
def _precedes(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    is_less = a[0] < b[0]
    if len(a) > 1:
        is_less |= (a[0] == b[0]) & (a[1] < b[1])
    return is_less
