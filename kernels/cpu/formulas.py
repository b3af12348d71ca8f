"""What each elementwise operator computes. kernels/gpu/formulas.py has the same names and gives the same bits."""

from typing import Any

import numpy as np

from .primitives import inlined, like, quotient, select, shifted_right

Complex = tuple[float, float]


@inlined
def identity(x: Any) -> Any:
    return x


@inlined
def frac(x: float) -> Any:
    return x - np.trunc(x)


@inlined
def subtract_from(x: float, minuend: float) -> float:
    return minuend - x


@inlined
def divide(a: float, b: float) -> float:
    return a / b


@inlined
def trunc_divide(a: float, b: float) -> Any:
    return np.trunc(a / b)


@inlined
def floor_divide(a: float, b: float) -> Any:
    return np.floor(a / b)


@inlined
def trunc_divide_by_constant(a: int, multiplier: int, shift: int, sign: int) -> Any:
    """`sign` is -1 for a negative divisor, else 0."""
    negative = like(-(a < 0), a)
    flip = negative ^ sign
    return like((quotient(like((a ^ negative) - negative, a), multiplier, shift) ^ flip) - flip, a)


@inlined
def floor_divide_by_constant(a: int, multiplier: int, shift: int, sign: int) -> Any:
    """For n < 0 < d, n // d == ~(~n // d)."""
    flip = like(-((a != 0) & (like(a ^ sign, a) < 0)), a)
    return like(quotient(like(((a ^ sign) - sign) ^ flip, a), multiplier, shift) ^ flip, a)


@inlined
def scale_in_fixed_point(a: int, factor: int, if_positive: int, if_negative: int, shift: int) -> Any:
    product = like(a * factor, a)
    return shifted_right(like(product + select(product < 0, if_negative, if_positive), a), shift)


@inlined
def divide_parts(z: Complex, divisor: float) -> Complex:
    return z[0] / divisor, z[1] / divisor


@inlined
def divide_by_smith_terms(z: Complex, p: float, q: float, divisor: float) -> Complex:
    return _sum_over(z[0] * p, z[1] * q, divisor), _sum_over(z[1] * p, -(z[0] * q), divisor)


@inlined
def _sum_over(a: float, b: float, divisor: float) -> Any:
    """(a + b) / divisor, even if the sum alone overflows."""
    overflows, half = np.isinf(a + b), like(0.5, a)
    result = select(overflows, a * half + b * half, a + b) / divisor
    return select(overflows, result + result, result)
