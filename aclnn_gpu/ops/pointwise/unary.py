"""Rounding, magnitude, negation and sign."""

import math
from operator import neg

from ... import formula
from ...core.dtypes import BOOL, C64, C128, F64, I8, I32, I64, PART_OF, widened
from ...core.status import invalid
from ...formula import Complex, Element, Value, is_infinite, sqrt, where
from ...steps import LateScalar, Step, copy, mapping
from ..arguments import TensorArgument
from ..checks import (
    require_castable,
    require_dtypes,
    require_exact_dtype,
    require_like,
    require_same_dtype,
    require_same_shape,
)
from ..declaration import operator
from ..elementwise import CONST_IN_PLACE, IN_PLACE, UNARY, elementwise
from ..support import ALL, ALL_FLOATS, BUT_310, FLOATS, REAL, STANDARD, Support, product

_OF_FRAC = REAL.without(BOOL, F64).on(*BUT_310)
_OF_ROUND = Support((I32, I64, *ALL_FLOATS.dtypes))
_OF_ABS = STANDARD.without(C128)
_OF_NEG = Support((I8, I32, I64, *ALL_FLOATS.dtypes, C64, C128))
_OF_SIGN = Support((BOOL, I32, I64, *ALL_FLOATS.dtypes, C64, C128))


@elementwise(
    "Frac", "const aclTensor *input, aclTensor *out", _OF_FRAC, inplace="aclTensor *inputRef", takes_any_format=True
)
def frac(x: Value) -> Value:
    """The fractional part, x - trunc(x)."""
    return x - formula.trunc(x)


@elementwise("Trunc", UNARY, FLOATS, inplace=IN_PLACE)
def trunc(x: Value) -> Value:
    """Rounds toward zero."""
    return formula.trunc(x)


@elementwise("Floor", UNARY, ALL.without(BOOL, C64, C128), inplace=IN_PLACE)
def floor(x: Value) -> Value:
    """Rounds toward -inf."""
    return formula.floor(x)


@elementwise("Ceil", UNARY, ALL_FLOATS, inplace=IN_PLACE)
def ceil(x: Value) -> Value:
    """Rounds toward +inf."""
    return formula.ceil(x)


@elementwise("Round", UNARY, _OF_ROUND, inplace=CONST_IN_PLACE)
def nearest(x: Value) -> Value:
    """Rounds to the nearest whole number, and at a tie to the even one."""
    return formula.nearest(x)


@operator(
    "RoundDecimals",
    "const aclTensor *self, int64_t decimals, aclTensor *out",
    _OF_ROUND,
    inplace=f"{IN_PLACE}, int64_t decimals",
    family="round",
    varying="decimals",
)
def round_decimals(self: TensorArgument, decimals: LateScalar, out: TensorArgument) -> list[Step]:
    """Rounds to the nearest multiple of 10 ** -decimals, and at a tie to the even one."""
    require_dtypes(_OF_ROUND.here, self)
    require_like(self, out)
    is_coarse, is_integer = decimals.decide(lambda count: count < 0), self.dtype in (I32, I64)
    if is_integer and not is_coarse:
        return [copy(out.view, self.view)]
    scale = decimals.derive(lambda count: 10.0 ** min(abs(count), 308), F64 if is_integer else widened(self.dtype))
    return [mapping(_round_scaled, out.view, self.view, scale, is_coarse, compute=scale.dtype)]


def _round_scaled(x: Value, scale: Value, is_coarse: bool) -> Value:
    return nearest(x / scale) * scale if is_coarse else nearest(x * scale) / scale


@operator("Abs", UNARY, _OF_ABS)
def absolute(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The magnitude; f32 for c64."""
    require_dtypes([dtype for dtype in _OF_ABS.here if product().is_a2_or_later or dtype is not C64], self)
    require_exact_dtype(PART_OF.get(self.dtype, self.dtype), out)
    if out.format != self.format:
        raise invalid(f"out has format {out.format}; it must be that of self, {self.format}")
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


@operator("Neg", UNARY, _OF_NEG, inplace=IN_PLACE)
def negate(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The negation."""
    require_dtypes(_OF_NEG.here, self)
    require_dtypes(ALL.here, out)
    require_castable(self.name, self.dtype, out)
    require_same_shape(out, self)
    return [mapping(neg, out.view, self.view)]


@operator("Sign", "const aclTensor *self, aclTensor *result", _OF_SIGN)
def sign(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """-1, 0 or 1; for a complex number, its direction."""
    require_dtypes(_OF_SIGN.here, self)
    require_same_dtype(out, self)
    require_same_shape(out, self, any_rank=True)
    if self.dtype is BOOL:
        return [copy(out.view, self.view)]
    return [mapping(direction, out.view, self.view, compute=C128 if self.dtype in PART_OF else None)]


def direction(x: Element) -> Element:
    if isinstance(x, Value):
        return where(x > 0, 1, where(x < 0, -1, x.like(0)))
    unit = x / where(abs(x.real) > abs(x.imag), abs(x.real), abs(x.imag))
    return where(x.is_zero(), Complex(x.real.like(0), x.real.like(0)), unit / _length(unit))
