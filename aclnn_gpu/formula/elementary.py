"""Transcendental functions. On f32 they vectorise, which the C library's do not, and are within 3 ulps.

Coefficients that are not Taylor's are minimax fits of the function named beside them.
"""

import functools
import math
from collections.abc import Callable

from ..core.dtypes import F32, F64, I32, I64
from .functions import clamp, copy_sign, has_sign_bit, is_finite, polynomial
from .value import Operand, Value, library, multiply_add, select, trunc

_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # which has few bits, so that its multiples are exact
_ROUNDER, _WIDE_ROUNDER = 1.5 * 2**23, 1.5 * 2**52  # adding one leaves the nearest integer in the low bits
_LEAST_POWER, _GREATEST_POWER = -104, 89  # beyond which exp is 0 or infinite in f32
_LEAST_OCTAVE, _GREATEST_OCTAVE = -150, 128  # beyond which exp2 is 0 or infinite in f32
_ROOT_OF_HALF = 0x3F3504F3  # as the bits of an f32
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10  # times 2**176

_EXP = [1 / math.factorial(order) for order in range(10)]
_ATANH = [1 / order for order in range(1, 15, 2)]
_EXPM1 = (0.5, 0.16666542, 0.04166628, 0.008366659, 0.0013946575)  # (expm1(x) - x) / x**2
# (log1p(x) - x + x**2 / 2) / x**3
_LOG = (0.33333316, -0.2500081, 0.20002286, -0.16624552, 0.14181201, -0.13128784, 0.12881589, -0.078594565)
_SIN = (-0.16666655, 0.008332167, -0.00019515655)  # (sin(x) - x) / x**3, in x**2
_COS = (1, -0.5, 0.041666623, -0.0013886743, 2.4388366e-05)  # in x**2
_TAN_ABOVE, _TAN_BELOW = (10395, -1260, 21), (10395, -4725, 210, -1)  # tan(x) / x, by Lambert's fraction, in x**2
# erf(x) / x - 1, in x**2
_ERF = (0.12837917, -0.37612626, 0.112836, -0.026854444, 0.005189535, -0.000802084, 7.889115e-05)
# log(erfc(1 + x))
_ERF_TAIL = (-1.8496056, -2.6389668, -0.8431183, -0.04150069, 0.009890901, -0.0018261702, 0.000185576)
# erfc(x) * exp(x**2) * (x + 2), in (x - 2) / (x + 2)
_ERFC = (
    *(1.0215827, -0.68716097, 0.27947205, -0.036435105, -0.0215076),
    *(0.006430355, 0.0030566435, -0.0007138935, -0.0005413836, -5.795562e-05),
)


def for_f32(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Leaves f64 to the library's function of the same name."""
    return functools.wraps(function)(lambda x: function(x) if x.dtype is F32 else library(function.__name__, x))


def _in_octaves(x: Value) -> tuple[Value, Value]:
    """k and r, where x = k * log(2) + r. Only the low bits of k count."""
    shifted = multiply_add(x, 1 / _LN2, _ROUNDER)
    octaves = shifted - _ROUNDER
    return shifted.view(I32), multiply_add(octaves, _LN2_HIGH - _LN2, multiply_add(octaves, -_LN2_HIGH, x))


def exp(x: Value, is_at_most_zero: bool = False) -> Value:
    if x.dtype is not F32:
        return library("exp", x)
    return _exponential(x, _in_octaves, _LEAST_POWER, None if is_at_most_zero else _GREATEST_POWER)


@for_f32
def exp2(x: Value) -> Value:
    def in_octaves(x: Value) -> tuple[Value, Value]:
        shifted = x + _ROUNDER
        return shifted.view(I32), (x - (shifted - _ROUNDER)) * _LN2

    return _exponential(x, in_octaves, _LEAST_OCTAVE, _GREATEST_OCTAVE)


def _exponential(x: Value, split: Callable[[Value], tuple[Value, Value]], least: int, greatest: int | None) -> Value:
    """An f32 exponential, in the base that `split` reduces by. With no `greatest`, x is at most 0."""
    # Computing a result that underflows is slow on many processors, and masked logits are common.
    vanishes = x < least
    x = select(vanishes, 0, x if greatest is None else select(x > greatest, greatest, x))
    octaves, r = split(x)
    series = polynomial(r, _EXP[:8])
    # 2**octaves may be subnormal or too large, so it is applied with 32 octaves to spare.
    is_small = x.like(True, vanishes.dtype) if greatest is None else x < 0
    bias = select(is_small, x.like(127 + 32, I32), 127 - 32)
    rest = select(is_small, x.like(2.0**-32), 2.0**32)
    return series * (octaves + bias << 23).view(F32) * select(vanishes, 0, rest)


def _expm1_in_range(x: Value) -> Value:
    octaves, r = _in_octaves(x)
    half_scale = (octaves + 126 << 23).view(F32)  # as the whole may overflow
    return multiply_add(multiply_add(r * r, polynomial(r, _EXPM1), r), half_scale, half_scale - 0.5) * 2


@for_f32
def expm1(x: Value) -> Value:
    return select(abs(x) < 2**-24, x, _expm1_in_range(clamp(x, -20, _GREATEST_POWER)))


@for_f32
def tanh(x: Value) -> Value:
    grown = _expm1_in_range(select(abs(x) > 10, 10, abs(x)) * 2)
    return copy_sign(grown / (grown + 2), x)


def logistic(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    decay = exp(-abs(x), is_at_most_zero=True)
    return select(x < 0, decay, 1) / (1 + decay)


def _significand_and_exponent(x: Value) -> tuple[Value, Value]:
    """The significand and the exponent of a positive f32. The significand is within half an octave of 1."""
    is_subnormal = x < 2.0**-126
    bits = select(is_subnormal, x * 2.0**23, x).view(I32)
    exponent = bits - _ROOT_OF_HALF >> 23
    return (bits - (exponent << 23)).view(F32), select(is_subnormal, exponent - 23, exponent).cast(F32)


def _log_at_extremes(x: Value, otherwise: Value) -> Value:
    return select(x > 0, select(x < math.inf, otherwise, math.inf), select(x == 0, x.like(-math.inf), math.nan))


@for_f32
def log(x: Value) -> Value:
    significand, exponent = _significand_and_exponent(x)
    f = significand - 1
    small_terms = multiply_add(f * f, polynomial(f, (-0.5, *_LOG)), exponent * (_LN2 - _LN2_HIGH))
    return _log_at_extremes(x, multiply_add(exponent, _LN2_HIGH, small_terms + f))


@for_f32
def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = select((x > -1) & (x < 2**24), (x - (rounded - 1)) / rounded, 0)
    return select(x == 0, x, log(rounded) + lost)


def _wide_log(x: Value) -> Value:
    """The natural logarithm of a positive f32, in f64."""
    significand, exponent = (part.cast(F64) for part in _significand_and_exponent(x))
    ratio = (significand - 1) / (significand + 1)
    return multiply_add(exponent, _LN2, 2 * ratio * polynomial(ratio * ratio, _ATANH))


def log_to_base(x: Value, base: float) -> Value:
    """The logarithm of an f32 to `base`. Powers of the base come out whole."""
    return _log_at_extremes(x, (_wide_log(x) * (1 / math.log(base))).cast(F32))


def power(x: Value, y: Operand) -> Value:
    """x to the power of y, as C's pow. An f32 is computed in f64, so a result that can be exact is."""
    y = x.like(y)
    if x.dtype is not F32:
        return library("pow", x, y)
    product = clamp(_log_at_extremes(abs(x).cast(F64), _wide_log(abs(x))) * y.cast(F64), -200, 200)
    shifted = multiply_add(product, 1 / _LN2, _WIDE_ROUNDER)
    series = polynomial(multiply_add(shifted - _WIDE_ROUNDER, -_LN2, product), _EXP)
    size = select((y == 0) | (abs(x) == 1), 1, (series * (shifted.view(I64) + 1023 << 52).view(F64)).cast(F32))
    is_whole = trunc(y) == y
    is_odd = is_whole & (trunc(y * 0.5) != y * 0.5)
    is_undefined = (x < 0) & is_finite(x) & ~is_whole
    return select(is_undefined, math.nan, select(is_odd & has_sign_bit(x), -size, size))


def _in_quarter_turns(x: Value) -> tuple[Value, Value]:
    """k, and in f64 r, where x = k * π/2 + r. Only the low bits of k count.

    It multiplies by pieces of 1 / 2π so short that their products with any f32 are exact.
    """
    wide, bits = x.cast(F64), _TURNS_PER_RADIAN
    turns = wide * math.ldexp(bits % 2**60, -176)
    for low in range(60, 176, 29):
        product = wide * math.ldexp((bits >> low) % 2**29, low - 176)
        turns += product - trunc(product)
    shifted = multiply_add(turns, 4, _WIDE_ROUNDER)
    return shifted.view(I64).cast(I32), multiply_add(turns, 4, _WIDE_ROUNDER - shifted) * (math.pi / 2)


def _sine(x: Value, quarters_ahead: int) -> Value:
    quarter, wide = _in_quarter_turns(x)
    quarter, r = quarter + quarters_ahead, wide.cast(F32)
    size = select(quarter & 1 == 0, multiply_add(r * r * r, polynomial(r * r, _SIN), r), polynomial(r * r, _COS))
    return select(quarter & 2 == 0, size, -size)


@for_f32
def sin(x: Value) -> Value:
    return select(x == 0, x, _sine(x, 0))


@for_f32
def cos(x: Value) -> Value:
    return _sine(x, 1)


@for_f32
def tan(x: Value) -> Value:
    quarter, r = _in_quarter_turns(x)
    above, below = r * polynomial(r * r, _TAN_ABOVE), polynomial(r * r, _TAN_BELOW)
    is_even = quarter & 1 == 0
    return select(x == 0, x, (select(is_even, above, -below) / select(is_even, below, above)).cast(F32))


@for_f32
def erf(x: Value) -> Value:
    tail = exp(polynomial(select(abs(x) > 4, 4, abs(x)) - 1, _ERF_TAIL), is_at_most_zero=True)
    return select(abs(x) < 1, multiply_add(x, polynomial(x * x, _ERF), x), copy_sign(1 - tail, x))


@for_f32
def erfc(x: Value) -> Value:
    size = select(abs(x) > 10.5, 10.5, abs(x))
    square, reciprocal = size * size, 1 / (size + 2)
    scaled = polynomial((size - 2) * reciprocal, _ERFC) * reciprocal
    tail = multiply_add(scaled, multiply_add(-size, size, square), scaled) * exp(-square, is_at_most_zero=True)
    return select(x < 0, 2 - tail, tail)
