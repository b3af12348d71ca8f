"""Real functions that are built on the primitives."""

import math

from ..core.dtypes import F32, I32
from .value import Operand, Value, library, multiply_add, select

_LN2_HIGH = 0.693359375  # which has few bits, so that its multiples are exact
_ROUNDER = 1.5 * 2**23
_LEAST_POWER, _GREATEST_POWER = -104, 89  # beyond which exp is 0 or infinite in f32


def is_nan(x: Value) -> Value:
    return x != x


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


def minimum(a: Value, b: Operand) -> Value:
    """NaN wins."""
    return select((a < b) | is_nan(a) if a.is_floating else a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """NaN wins."""
    return select((a > b) | is_nan(a) if a.is_floating else a > b, a, b)


def exp(x: Value, is_at_most_zero: bool = False) -> Value:
    """Within 1 ulp. On f32 it vectorises, which the C library's does not."""
    if x.dtype is not F32:
        return library("exp", x)
    # Computing a result that underflows is slow on many processors, and masked logits are common.
    vanishes = x < _LEAST_POWER
    x = select(vanishes, 0, x if is_at_most_zero else select(x > _GREATEST_POWER, _GREATEST_POWER, x))
    shifted = multiply_add(x, 1 / math.log(2), _ROUNDER)
    octaves = shifted - _ROUNDER
    r = multiply_add(octaves, _LN2_HIGH - math.log(2), multiply_add(octaves, -_LN2_HIGH, x))
    series = x.like(1 / math.factorial(7))
    for order in reversed(range(7)):
        series = multiply_add(series, r, 1 / math.factorial(order))
    # 2**octaves may be subnormal or too large, so it is applied with 32 octaves to spare.
    is_small = x.like(True, vanishes.dtype) if is_at_most_zero else x < 0
    bias = select(is_small, x.like(127 + 32, I32), 127 - 32)
    rest = select(is_small, x.like(2.0**-32), 2.0**32)
    return series * (shifted.view(I32) + bias << 23).view(F32) * select(vanishes, 0, rest)
