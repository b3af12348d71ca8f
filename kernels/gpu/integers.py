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
def program_items(COUNT: tl.constexpr) -> tl.tensor:
    """The numbers of this program's COUNT items."""
    return tl.program_id(0).to(tl.int64) * COUNT + tl.arange(0, COUNT)
