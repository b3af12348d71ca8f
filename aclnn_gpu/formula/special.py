"""Real functions that the C library lacks."""

import math

from ..core.dtypes import F64
from .elementary import erf, erfc, exp, log, log1p, sin
from .functions import copy_sign, is_infinite, is_nan, maximum, nearest, polynomial
from .value import Value, floor, library, select, sqrt

_WINITZKI = 0.147  # the constant in his approximation of erf
_DIGAMMA_SHIFT = 10
_DIGAMMA = (0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)  # Bernoulli's B(2k) / 2k


def sinc(x: Value) -> Value:
    """sin(πx) / πx."""
    whole = nearest(x)
    sine = sin(math.pi * (x - whole))
    return select(x == 0, 1, select(floor(whole * 0.5) == whole * 0.5, sine, -sine) / math.pi / x)


def log_add_exp(a: Value, b: Value, base: float = math.e) -> Value:
    gap = select(is_infinite(a) & (a == b), 0, abs(a - b))
    return maximum(a, b) + log1p(exp(gap * -math.log(base), is_at_most_zero=True)) * (1 / math.log(base))


def x_log_y(x: Value, y: Value) -> Value:
    """0 where x is, unless y is NaN."""
    return select((x == 0) & ~is_nan(y), 0, x * log(y))


def inverse_erf(y: Value) -> Value:
    """For f32: a guess within 0.2%, and a step of Halley's method."""
    size = abs(y)
    depth = -log1p(-size) - log1p(size)
    middle = 2 / (math.pi * _WINITZKI) - depth / 2
    guess = sqrt(depth / _WINITZKI / (sqrt(middle * middle + depth / _WINITZKI) + middle))
    x = select(size < 0.01, size * (math.sqrt(math.pi) / 2), guess)
    step = select(size < 0.5, erf(x) - size, 1 - size - erfc(x)) * exp(x * x) * (math.sqrt(math.pi) / 2)
    return copy_sign(select(size == 1, math.inf, x - step / (1 + x * step)), y)


def digamma(given: Value) -> Value:
    """Reflected to the right of 0, and shifted to where the asymptotic series serves. Its terms cancel, hence f64."""
    x = given.cast(F64)
    right = select(x < 0, 1 - x, x)
    far = right + _DIGAMMA_SHIFT
    result = log(far) - 0.5 / far - polynomial(1 / (far * far), _DIGAMMA)
    for distance in reversed(range(1, _DIGAMMA_SHIFT)):
        result -= 1 / (right + distance)
    result -= 1 / right
    reflected = select(x == floor(x), math.nan, result - math.pi / library("tan", math.pi * (x - nearest(x))))
    return select(x < 0, reflected, result).cast(given.dtype)
