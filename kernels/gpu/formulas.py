"""What each elementwise operator computes. kernels/cpu/formulas.py has the same names and gives the same bits."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .integers import quotient


@triton.jit
def identity(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def frac(x: tl.tensor) -> tl.tensor:
    return x - libdevice.trunc(x)


@triton.jit
def subtract_from(x: tl.tensor, minuend: tl.tensor) -> tl.tensor:
    return minuend - x


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # On f32, Triton's `/` is approximate.
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def trunc_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.trunc(divide(a, b))


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.floor(divide(a, b))


@triton.jit
def trunc_divide_by_constant(a: tl.tensor, multiplier: tl.tensor, shift: tl.tensor, sign: tl.tensor) -> tl.tensor:
    """`sign` is -1 for a negative divisor, else 0."""
    negative = a >> (a.dtype.primitive_bitwidth - 1)
    flip = negative ^ sign
    return (quotient((a ^ negative) - negative, multiplier, shift) ^ flip) - flip


@triton.jit
def floor_divide_by_constant(a: tl.tensor, multiplier: tl.tensor, shift: tl.tensor, sign: tl.tensor) -> tl.tensor:
    """For n < 0 < d, n // d == ~(~n // d)."""
    flip = tl.where(a == 0, 0, (a ^ sign) >> (a.dtype.primitive_bitwidth - 1))
    return quotient(((a ^ sign) - sign) ^ flip, multiplier, shift) ^ flip


@triton.jit
def scale_in_fixed_point(
    a: tl.tensor, factor: tl.tensor, if_positive: tl.tensor, if_negative: tl.tensor, shift: tl.tensor
) -> tl.tensor:
    product = a * factor
    return (product + tl.where(product < 0, if_negative, if_positive)) >> shift


@triton.jit
def divide_parts(z: tl.tuple, divisor: tl.tensor) -> tl.tuple:
    return divide(z[0], divisor), divide(z[1], divisor)


@triton.jit
def divide_by_smith_terms(z: tl.tuple, p: tl.tensor, q: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    return _sum_over(z[0] * p, z[1] * q, divisor), _sum_over(z[1] * p, z[0] * q * -1.0, divisor)


@triton.jit
def _sum_over(a: tl.tensor, b: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """(a + b) / divisor, even if the sum alone overflows."""
    overflows = tl.abs(a + b) == float("inf")
    result = divide(tl.where(overflows, a * 0.5 + b * 0.5, a + b), divisor)
    return tl.where(overflows, result + result, result)
