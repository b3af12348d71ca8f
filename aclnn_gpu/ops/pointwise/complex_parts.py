"""Makes complex numbers, and takes them apart."""

import math

from ...core.dtypes import C64, C128, F32, F64, PART_OF, DType, widened
from ...formula import Complex, Element, Value, analytic, is_nan, where
from ..elementwise import UNARY
from ..promotion import Types, floating, promoting
from ..support import A2_ON, ALL_FLOATS, STANDARD, Support


def _whole(part: DType) -> Types:
    return Types(widened(part), C128 if part is F64 else C64)


def _part(whole: DType) -> Types:
    return Types(whole, PART_OF[whole]) if whole in PART_OF else floating(whole)


@promoting("Complex", "const aclTensor *real, const aclTensor *imag, aclTensor *out", ALL_FLOATS, _whole)
def cartesian(real: Value, imag: Value) -> Complex:
    """The complex number with these parts."""
    return Complex(real, imag)


@promoting("Polar", "const aclTensor *input, const aclTensor *angle, aclTensor *out", Support((F32,)), _whole)
def polar(length: Value, angle: Value) -> Complex:
    """The complex number with this magnitude and angle."""
    return analytic.polar(length, angle)


@promoting("Real", UNARY, Support((*ALL_FLOATS.dtypes, C64, C128)), _part)
def real(x: Element) -> Value:
    """The real part."""
    return x.real if isinstance(x, Complex) else x


@promoting("AngleV2", "const aclTensor *x, const aclTensor *out", STANDARD.on(*A2_ON), _part)
def angle(x: Element) -> Value:
    """The angle from the positive real axis."""
    return analytic.angle(x) if isinstance(x, Complex) else where(is_nan(x), x, where(x < 0, math.pi, x.like(0)))
