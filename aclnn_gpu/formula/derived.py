"""Further functions on f32, by way of those in elementary.py. They too vectorise, and are within 3 ulps."""

import math

from ..core.dtypes import F32
from .elementary import exp, expm1, for_f32, log1p, log_to_base
from .functions import copy_sign, has_sign_bit, is_nan, polynomial
from .value import Value, library, multiply_add, select, sqrt

# (atan(x) - x) / x**3, in x**2
_ATAN = (-0.33333153, 0.19993773, -0.14211054, 0.10666, -0.07552204, 0.043211732, -0.016367843, 0.0029206697)
_GROWTH_ALONE = 10  # from here on, exp(-x) is lost beside exp(x)


@for_f32
def log2(x: Value) -> Value:
    return log_to_base(x, 2)


@for_f32
def log10(x: Value) -> Value:
    return log_to_base(x, 10)


def _half_of_exp(x: Value) -> Value:
    """exp(x) / 2, which may be finite where exp(x) is not."""
    root = exp(x * 0.5)
    return root * 0.5 * root


@for_f32
def sinh(x: Value) -> Value:
    grown = expm1(abs(x))
    return copy_sign(select(abs(x) > _GROWTH_ALONE, _half_of_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


@for_f32
def cosh(x: Value) -> Value:
    grown = exp(abs(x))
    return select(abs(x) > _GROWTH_ALONE, _half_of_exp(abs(x)), (grown + 1 / grown) * 0.5)


@for_f32
def atanh(x: Value) -> Value:
    return copy_sign(log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)


def atan2(y: Value, x: Value) -> Value:
    if x.dtype is not F32:
        return library("atan2", y, x)
    is_steep = abs(y) > abs(x)
    slope = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x))
    slope = select(is_nan(slope) & (abs(x) == abs(y)), select(x == 0, 0, x.like(1)), slope)  # two zeros or infinities
    angle = multiply_add(slope * (slope * slope), polynomial(slope * slope, _ATAN), slope)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copy_sign(select(has_sign_bit(x), math.pi - angle, angle), y)


@for_f32
def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


@for_f32
def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@for_f32
def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)
