"""Tests, choices and roundings that are built on the primitives."""

import math
from collections.abc import Sequence

from ..core.dtypes import F32, I32, I64
from .value import Operand, Value, multiply_add, select


def is_nan(x: Value) -> Value:
    return x != x


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


def minimum(a: Value, b: Operand) -> Value:
    """The lesser of `a` and `b`. NaN wins."""
    return select((a < b) | is_nan(a) if a.is_floating else a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """The greater of `a` and `b`. NaN wins."""
    return select((a > b) | is_nan(a) if a.is_floating else a > b, a, b)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """`x` kept between two bounds, which are in order and not NaN. A NaN stays."""
    return select(x < low, low, select(x > high, high, x))


def bits_of(x: Value) -> Value:
    """A float's bits, as a signed integer."""
    return x.view(I32 if x.dtype is F32 else I64)


def has_sign_bit(x: Value) -> Value:
    return bits_of(x) < 0 if x.is_floating else x < 0


def copy_sign(magnitude: Value, sign: Value) -> Value:
    bits = bits_of(sign)
    return (bits_of(abs(magnitude)) | bits & bits.dtype.limits[0]).view(sign.dtype)


def nearest(x: Value) -> Value:
    """The nearest whole number, and at a tie the even one."""
    if not x.is_floating:
        return x
    whole_from = 2.0 ** (23 if x.dtype is F32 else 52)
    return select(abs(x) < whole_from, copy_sign(abs(x) + whole_from - whole_from, x), x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial's value at `x`. The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result
