"""What the sorting kernels read and write.

A source is (elements, pitch, positions). Elements travel as their bits, from which KEY makes their keys again at each
use. The positions are int32s with the same pitch, or null if each element is still at its own.
A target is (values, int32 positions, int64 positions, pitch), of which any pointer may be null.
"""

import triton
import triton.language as tl


@triton.jit
def is_given(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def load_elements(source: tl.tuple, row: tl.tensor, slot: tl.tensor, live: tl.tensor) -> tl.tensor:
    return tl.load(source[0] + row * source[1] + slot, live, other=0)


@triton.jit
def load_positions(source: tl.tuple, row: tl.tensor, slot: tl.tensor, live: tl.tensor) -> tl.tensor:
    return tl.load(source[2] + row * source[1] + slot, live & is_given(source[2]), other=slot)


@triton.jit
def load_rank(rank: tl.tuple, row: tl.tensor, live: tl.tensor) -> tl.tensor:
    """`rank` is a pointer to one for each row, which may be null, and a number to add. Gives 0 unless `live`."""
    return tl.load(rank[0] + row, live & is_given(rank[0]), other=0).to(tl.int32) + tl.where(live, rank[1], 0)


@triton.jit
def after_all(key: tl.tensor) -> tl.tensor:
    return tl.full((), (1 << key.dtype.primitive_bitwidth) - 1, key.dtype)


@triton.jit
def store_results(
    target: tl.tuple, row: tl.tensor, place: tl.tensor, element: tl.tensor, position: tl.tensor, live: tl.tensor
) -> None:
    start = row * target[3]
    tl.store(target[0] + start + place, element, live & is_given(target[0]))
    if is_given(target[1]):
        tl.store(target[1] + start + place, position, live)
    else:
        tl.store(target[2] + start + place, position.to(tl.int64), live & is_given(target[2]))
