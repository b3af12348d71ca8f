"""Comparison and selection."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from ...core import dtypes
from ...core.dtypes import BOOL, U8, Category, DType
from ...core.scalars import Scalar
from ...formula import Element, Value, convert, has_sign_bit, is_finite, is_infinite, is_nan, where
from ...steps import LateScalar, Step, fill, mapping
from ..arguments import TensorArgument
from ..checks import (
    broadcast_inputs,
    require_promotion,
    require_same_shape,
)
from ..declaration import operator
from ..elementwise import UNARY
from ..promotion import promoting, truth

_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Lt": ("<", lt),
    "Le": ("<=", le),
    "Gt": (">", gt),
    "Ge": (">=", ge),
    "Eq": ("==", eq),
    "Ne": ("!=", ne),
}
_WITH_CONST_SELF_REF = ("LtScalar", "LtTensor", "GtTensor", "EqScalar", "EqTensor")
_NOTES = """
Floating operands are compared in their promoted type, so 0.1 in an f16 tensor equals the scalar 0.1. Integers are
compared exactly, even with a scalar that their dtype cannot hold. The 1 or 0 is converted to the dtype of `out`.
"""


def _declare(relation: str, kind: str) -> None:
    def compare(self: TensorArgument, other: TensorArgument | LateScalar, out: TensorArgument) -> list[Step]:
        out.suggest(BOOL)
        if isinstance(other, LateScalar):
            return _with_scalar(relation, self, other, out)
        promoted = require_promotion(self, "other", other.dtype)
        views = broadcast_inputs(out, self, other)
        return [mapping(_RELATIONS[relation][1], out.view, *views, compute=promoted)]

    name, other = relation + kind, f"const acl{kind} *other"
    compare.__doc__ = f"1 where self {_RELATIONS[relation][0]} other, else 0.\n\n{_NOTES}"
    operator(
        name,
        f"const aclTensor *self, {other}, aclTensor *out",
        inplace=f"{'const ' * (name in _WITH_CONST_SELF_REF)}aclTensor *selfRef, {other}",
        family=f"{relation}_{kind}".lower(),
    )(compare)


for _kind in ("Scalar", "Tensor"):
    for _relation in _RELATIONS:
        _declare(_relation, _kind)


def _with_scalar(relation: str, self: TensorArgument, other: LateScalar, out: TensorArgument) -> list[Step]:
    _, holds = _RELATIONS[relation]
    if relation != "Lt" or self.dtype.category is not Category.FLOATING:  # which takes even u16, u32 and u64 scalars
        require_promotion(self, "other", other.dtype)
    require_same_shape(out, self)

    promoted = dtypes.promote_with_scalar(self.dtype, other.dtype)
    if promoted.category <= Category.INTEGER:
        promoted = U8 if self.dtype is BOOL else self.dtype
        low, high = promoted.limits
        # Beyond every element, 0 stands for them all.
        if (answer := other.decide(lambda value: None if low <= value <= high else holds(0, value))) is not None:
            return [fill(out.view, Scalar.of(answer, BOOL))]
    compute = dtypes.widened(promoted)
    return [mapping(holds, out.view, self.view, other.to(promoted).to(compute), compute=compute)]


@operator("IsFinite", "const aclTensor *self, aclTensor *out", family="isfinite")
def finiteness(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """True where self is neither infinite nor NaN.

    `out` must be bool.
    """
    out.suggest(BOOL)
    require_same_shape(out, self)
    if self.dtype.category is not Category.FLOATING:
        return [fill(out.view, Scalar.of(True, BOOL))]
    return [mapping(is_finite, out.view, self.view)]


@promoting("IsInf", "const aclTensor *x, const aclTensor *out", truth)
def is_either_infinity(x: Value) -> Value:
    """True where x is infinite."""
    return is_infinite(x) if x.is_floating else x.like(False, BOOL)


@promoting("IsPosInf", UNARY, truth, family="isposinf")
def is_positive_infinity(x: Value) -> Value:
    """True where self is +inf."""
    return is_either_infinity(x) & (x > 0)


@promoting("IsNegInf", UNARY, truth, family="isneginf")
def is_negative_infinity(x: Value) -> Value:
    """True where self is -inf."""
    return is_either_infinity(x) & (x < 0)


promoting("Signbit", UNARY, truth, doc="True where self is negative or -0.0.")(has_sign_bit)


@promoting(
    "IsClose",
    "const aclTensor *self, const aclTensor *other, double rtol, double atol, bool equalNan, aclTensor *out",
    truth,
    family="isclose",
)
def is_close(a: Value, b: Value, relative: Value, absolute: Value, nans_are_equal: bool) -> Value:
    """True where self is within atol + rtol * abs(other) of other."""
    close = (a == b) | is_finite(a - b) & (abs(a - b) <= absolute + abs(relative * b))
    return close | is_nan(a) & is_nan(b) if nans_are_equal else close


@operator(
    "SWhere",
    "const aclTensor *condition, const aclTensor *self, const aclTensor *other, aclTensor *out",
    family="s_where",
)
def s_where(condition: TensorArgument, self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """self where the condition is non-zero, else other.

    The chosen value is converted to the promoted type of `self` and `other`, and then to the dtype of `out`.
    """
    flags, *choices = broadcast_inputs(out, condition, self, other)
    out.suggest(promoted := require_promotion(self, "other", other.dtype))
    if self.dtype is other.dtype is out.dtype:
        target, *choices = (view.as_unsigned() for view in (out.view, *choices))
        return [mapping(_choose, target, flags, *choices, target.dtype)]
    return [mapping(_choose, out.view, flags, *choices, promoted)]


def _choose(condition: Value, a: Element, b: Element, dtype: DType) -> Element:
    return where(condition != 0, convert(a, dtype), convert(b, dtype))  # type: ignore[arg-type]
