"""Integer arithmetic that several kernels share."""

import triton
import triton.language as tl


@triton.jit
def quotient(dividend: tl.tensor, multiplier: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """Unsigned division by the constant that core/division.py turned into `multiplier` and `shift`."""
    unsigned = dividend.to(multiplier.dtype)
    return ((tl.umulhi(unsigned, multiplier) + unsigned) >> shift).to(dividend.dtype)


@triton.jit
def divide(dividend: tl.tensor, divisor: tl.tuple) -> tl.tuple:
    """Quotient and remainder. `divisor` is (value, multiplier, shift)."""
    whole = quotient(dividend, divisor[1], divisor[2])
    return whole, dividend - whole * divisor[0]


@triton.jit
def round_down(index: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Rounds down to a multiple of a power of two, in the form from which Triton can tell that it is one."""
    return (index >> _log2(VECTOR)) * VECTOR


@triton.constexpr_function
def _log2(power: int) -> int:
    return power.bit_length() - 1


@triton.jit
def row_edges(start: tl.tensor, length: tl.tensor, VECTOR: tl.constexpr) -> tl.tuple:
    """The columns of a row before its first whole vector and after its last, and which of them exist."""
    lane = tl.arange(0, 2 * VECTOR)[None, :]
    head = tl.minimum(-start.to(tl.int32) & (VECTOR - 1), length)
    tail = (length - head) & (VECTOR - 1)
    return tl.where(lane < VECTOR, lane, length - 2 * VECTOR + lane), (lane < head) | (lane >= 2 * VECTOR - tail)


@triton.jit
def program_items(COUNT: tl.constexpr) -> tl.tensor:
    """The numbers of this program's COUNT items."""
    return tl.program_id(0).to(tl.int64) * COUNT + tl.arange(0, COUNT)


@triton.jit
def offsets_at(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tuple:
    """Each operand's offset at a flat index. `sizes` omits the outermost axis; `strides` is by operand."""
    positions = ()
    for axis in tl.static_range(len(sizes)):
        index, position = divide(index, sizes[axis])
        positions += (position,)  # type: ignore[assignment]
    positions += (index,)  # type: ignore[assignment]
    return [offset_at(positions, operand_strides) for operand_strides in strides]


@triton.jit
def offset_at(positions: tl.tuple, strides: tl.tuple) -> tl.tensor:
    total = positions[0] * strides[0]
    for axis in tl.static_range(1, len(positions)):
        total += positions[axis] * strides[axis]
    return total
