"""The greater and the lesser of numbers, and keeping them within bounds. NaN wins."""

import math

from ...core.status import invalid
from ...formula import Value, is_nan, maximum, minimum, where
from ...steps import LateScalar
from ..arguments import TensorArgument
from ..elementwise import BINARY, CONST_IN_PLACE, IN_PLACE, with_scalars
from ..promotion import promoting, unwrapped
from ..support import A2_ON, FLOATS, REAL

_BOUNDS = ("clipValueMin", "clipValueMax")


def _with_tensors(*names: str) -> str:
    return with_scalars(*names).replace("aclScalar", "aclTensor")


@promoting("Maximum", BINARY, REAL)
@promoting("ClampMin", with_scalars("clipValueMin"), REAL, unwrapped, family="clamp")
@promoting("ClampMinTensor", _with_tensors("clipValueMin"), REAL, inplace=IN_PLACE, family="clamp")
def greater(a: Value, b: Value) -> Value:
    """The greater of the two."""
    return maximum(a, b)


@promoting("Minimum", BINARY, REAL)
@promoting("ClampMax", with_scalars("clipValueMax"), REAL, unwrapped, inplace=CONST_IN_PLACE, family="clamp")
@promoting("ClampMaxTensor", _with_tensors("max"), REAL, inplace=IN_PLACE, family="clamp")
def lesser(a: Value, b: Value) -> Value:
    """The lesser of the two."""
    return minimum(a, b)


def _require_a_bound(_: TensorArgument, low: object, high: object) -> None:
    if low is None and high is None:
        raise invalid("clipValueMin and clipValueMax are both NULL; one of them must be given")


def _require_order(_: TensorArgument, low: LateScalar, high: LateScalar) -> None:
    def check(least: complex, greatest: complex) -> None:
        if least.real > greatest.real:
            raise invalid(f"clipValueMin is {least}; it must not exceed clipValueMax, {greatest}")

    low.decide(check, high)


@promoting("Clamp", with_scalars(*_BOUNDS), REAL, unwrapped, optional=" ".join(_BOUNDS), check=_require_a_bound)
@promoting(
    "ClampTensor", _with_tensors(*_BOUNDS), REAL, optional=" ".join(_BOUNDS), check=_require_a_bound, family="clamp"
)
@promoting("Hardtanh", with_scalars(*_BOUNDS), REAL, unwrapped, settings=2, check=_require_order, inplace=IN_PLACE)
def bounded(x: Value, low: Value | None, high: Value | None) -> Value:
    """self, raised to the lower bound and then lowered to the upper."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@promoting(
    "NanToNum",
    "const aclTensor *self, float nan, float posinf, float neginf, aclTensor *out",
    REAL,
    settings=3,
    inplace=IN_PLACE,
)
def nan_to_num(x: Value, nan: Value, positive: Value, negative: Value) -> Value:
    """self with numbers in place of NaN and the infinities."""
    if not x.is_floating:
        return x
    return where(is_nan(x), nan, where(x == math.inf, positive, where(x == -math.inf, negative, x)))


@promoting("Heaviside", "const aclTensor *input, const aclTensor *values, aclTensor *out", FLOATS.on(*A2_ON))
def heaviside(x: Value, at_zero: Value) -> Value:
    """0 below zero, `values` at zero, and 1 above."""
    return where(x == 0, at_zero, (x > 0).cast(x.dtype))
