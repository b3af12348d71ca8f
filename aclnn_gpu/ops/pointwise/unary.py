"""Rounding, magnitude, negation and sign."""

import math
from operator import neg

from ... import formula
from ...core.dtypes import BOOL, C64, C128, F64, I32, I64, PART_OF, widened
from ...formula import Complex, Element, Value, is_infinite, sqrt, where
from ...steps import LateScalar, Step, copy, mapping
from ..arguments import TensorArgument
from ..checks import (
    require_castable,
    require_exact_dtype,
    require_like,
    require_same_shape,
)
from ..declaration import operator
from ..elementwise import CONST_IN_PLACE, IN_PLACE, UNARY, elementwise


@elementwise("Frac", "const aclTensor *input, aclTensor *out", inplace="aclTensor *inputRef")
def frac(x: Value) -> Value:
    """The fractional part, x - trunc(x).

    Whole numbers give +0.0, and infinities give NaN. Integers give zeros, where PyTorch raises an error.
    """
    return x - formula.trunc(x)


@elementwise("Trunc", UNARY, inplace=IN_PLACE)
def trunc(x: Value) -> Value:
    """Rounds toward zero.

    NaN, the infinities and the sign of zero are kept.
    """
    return formula.trunc(x)


@elementwise("Floor", UNARY, inplace=IN_PLACE)
def floor(x: Value) -> Value:
    """Rounds toward -inf.

    NaN, the infinities and the sign of zero are kept.
    """
    return formula.floor(x)


@elementwise("Ceil", UNARY, inplace=IN_PLACE)
def ceil(x: Value) -> Value:
    """Rounds toward +inf.

    NaN, the infinities and the sign of zero are kept.
    """
    return formula.ceil(x)


@elementwise("Round", UNARY, inplace=CONST_IN_PLACE)
def nearest(x: Value) -> Value:
    """Rounds to the nearest whole number, and at a tie to the even one."""
    return formula.nearest(x)


@operator(
    "RoundDecimals",
    "const aclTensor *self, int64_t decimals, aclTensor *out",
    inplace=f"{IN_PLACE}, int64_t decimals",
    family="round",
    varying="decimals",
)
def round_decimals(self: TensorArgument, decimals: LateScalar, out: TensorArgument) -> list[Step]:
    """Rounds to the nearest multiple of 10 ** -decimals, and at a tie to the even one."""
    require_like(self, out)
    is_coarse, is_integer = decimals.decide(lambda count: count < 0), self.dtype in (I32, I64)
    if is_integer and not is_coarse:
        return [copy(out.view, self.view)]
    scale = decimals.derive(lambda count: 10.0 ** min(abs(count), 308), F64 if is_integer else widened(self.dtype))
    return [mapping(_round_scaled, out.view, self.view, scale, is_coarse, compute=scale.dtype)]


def _round_scaled(x: Value, scale: Value, is_coarse: bool) -> Value:
    return nearest(x / scale) * scale if is_coarse else nearest(x * scale) / scale


@operator("Abs", UNARY)
def absolute(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The magnitude; f32 for c64.

    The most negative integer of a dtype stays as it is.
    """
    require_exact_dtype(PART_OF.get(self.dtype, self.dtype), out)
    require_same_shape(out, self)
    if self.dtype is BOOL:
        return [copy(out.view, self.view)]
    return [mapping(_magnitude, out.view, self.view, compute=C128 if self.dtype is C64 else None)]


def _magnitude(x: Element) -> Value:
    """The absolute value. A c64 comes as a c128, where no square can overflow."""
    if isinstance(x, Value):
        return abs(x)
    return where(is_infinite(x.real) | is_infinite(x.imag), math.inf, _length(x))


def _length(z: Complex) -> Value:
    return sqrt(z.real * z.real + z.imag * z.imag)


@operator("Neg", UNARY, inplace=IN_PLACE)
def negate(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The negation.

    The most negative integer of a dtype stays as it is.
    """
    require_castable(self.name, self.dtype, out)
    require_same_shape(out, self)
    return [mapping(neg, out.view, self.view)]


@operator("Sign", "const aclTensor *self, aclTensor *result")
def sign(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """-1, 0 or 1; for a complex number, its direction.

    NaN and -0.0 give +0. The direction of a complex number z is z / |z|, or 0 if z is 0.
    """
    require_same_shape(out, self)
    if self.dtype is BOOL:
        return [copy(out.view, self.view)]
    return [mapping(direction, out.view, self.view, compute=C128 if self.dtype in PART_OF else None)]


def direction(x: Element) -> Element:
    if isinstance(x, Value):
        return where(x > 0, 1, where(x < 0, -1, x.like(0)))
    unit = x / where(abs(x.real) > abs(x.imag), abs(x.real), abs(x.imag))
    return where(x.is_zero(), Complex(x.real.like(0), x.real.like(0)), unit / _length(unit))
