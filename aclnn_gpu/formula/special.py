"""Real functions that the C library lacks."""

import math

from ..core.dtypes import F64
from .elementary import exp, log, log1p, sin
from .functions import is_infinite, is_nan, maximum, nearest, polynomial
from .value import Value, floor, library, select, sqrt

# Fits of erfinv(y) / y at Chebyshev's nodes, for w = -log(1 - y²): in w - 2 up to 4, and then in sqrt(w) - 3.
_ERFINV_NEAR = (
    *(1.37721522, 0.249768159, -0.0019681912, -0.00169245718, 0.000215989663),
    *(7.86827644e-06, -4.88945527e-06, 2.16154324e-07, 6.90017014e-08),
)
_ERFINV_FAR = (
    *(2.8329768, 1.00167488, 0.00944544453, -0.00763636513, 0.00568390545),
    *(-0.00359849407, 0.00149682657, -6.23034757e-05, -0.000321543927, 0.000124645923),
)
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
    """The inverse of erf, for an f32."""
    w = -log((1 - y) * (1 + y))
    return y * select(w < 4, polynomial(w - 2, _ERFINV_NEAR), polynomial(sqrt(w) - 3, _ERFINV_FAR))


def digamma(given: Value) -> Value:
    """The digamma function.

    The argument is reflected to the right of 0, and shifted to where the asymptotic series serves. The terms cancel,
    hence f64.
    """
    x = given.cast(F64)
    right = select(x < 0, 1 - x, x)
    far = right + _DIGAMMA_SHIFT
    result = log(far) - 0.5 / far - polynomial(1 / (far * far), _DIGAMMA)
    for distance in reversed(range(1, _DIGAMMA_SHIFT)):
        result -= 1 / (right + distance)
    result -= 1 / right
    reflected = select(x == floor(x), math.nan, result - math.pi / library("tan", math.pi * (x - nearest(x))))
    return select(x < 0, reflected, result).cast(given.dtype)
