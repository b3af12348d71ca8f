"""Makes complex numbers, and takes them apart. No formula has a c32, so that is moved as two f16."""

import math

from ...core.dtypes import C32, C64, C128, F16, F64, PART_OF, DType, widened
from ...formula import Complex, Element, Value, analytic, is_nan, where
from ...steps import Step, copy
from ..arguments import TensorArgument
from ..checks import broadcast_inputs, require_exact_dtype, require_same_shape
from ..declaration import operator
from ..elementwise import UNARY
from ..indexing.places import parts_of
from ..promotion import Types, floating, promoted_map, promoting


def _whole(part: DType) -> Types:
    return Types(widened(part), C128 if part is F64 else C64)


def _part(whole: DType) -> Types:
    return Types(whole, PART_OF[whole]) if whole in PART_OF else floating(whole)


@operator("Complex", "const aclTensor *real, const aclTensor *imag, aclTensor *out")
def cartesian(real: TensorArgument, imag: TensorArgument, out: TensorArgument) -> list[Step]:
    """The complex number with these parts.

    As on an A2, aclnnComplex and aclnnReal are the only operators that take c32, whose two parts are f16.
    """
    if out.dtype is not C32:
        return promoted_map(Complex, out, {"real": real, "imag": imag}, rule=_whole)
    return list(map(copy, parts_of(out.view), broadcast_inputs(out, real, imag)))


@promoting("Polar", "const aclTensor *input, const aclTensor *angle, aclTensor *out", _whole)
def polar(length: Value, angle: Value) -> Complex:
    """The complex number with this magnitude and angle."""
    return analytic.polar(length, angle)


@operator("Real", UNARY)
def real_part(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The real part.

    As on an A2, aclnnComplex and aclnnReal are the only operators that take c32, whose two parts are f16.
    """
    if self.dtype is not C32:
        return promoted_map(_real, out, {"self": self}, rule=_part)
    require_exact_dtype(F16, out)
    require_same_shape(out, self)
    return [copy(out.view, parts_of(self.view)[0])]


def _real(x: Element) -> Value:
    return x.real if isinstance(x, Complex) else x


@promoting("AngleV2", "const aclTensor *x, const aclTensor *out", _part)
def angle(x: Element) -> Value:
    """The angle from the positive real axis."""
    return analytic.angle(x) if isinstance(x, Complex) else where(is_nan(x), x, where(x < 0, math.pi, x.like(0)))
