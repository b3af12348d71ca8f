"""Roots, exponentials, logarithms, and trigonometric and special functions. Integers give floats."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import formula
from ...formula import Complex, Element, Value, analytic, clamp, derived, elementary, library, special, where
from ..elementwise import BINARY, CONST_IN_PLACE, IN_PLACE, OF_SCALAR, UNARY, WITH_SCALAR
from ..promotion import floating, promoting

# CANN lets these store a complex result in a real `out`.
_DROP_IMAGINARY_PARTS = ("Reciprocal", "Rsqrt", "Sigmoid", "Sin", "Cos", "Sinh", "Cosh", "Asinh", "Atanh")
_OF_INPUT: dict[str, Any] = {"parameters": "const aclTensor *input, aclTensor *out", "inplace": "aclTensor *inputRef"}


def _function(
    name: str,
    summary: str,
    of_real: Callable[[Value], Value] | None = None,
    of_complex: Callable[[Complex], Complex] | None = None,
    parameters: str = UNARY,
    inplace: str | None = IN_PLACE,
) -> None:
    """Declares a function of one tensor. With no `of_real`, the C library's function of that name serves."""

    def either(x: Element) -> Element:
        if isinstance(x, Value):
            return of_real(x) if of_real else library(name.lower(), x)
        assert of_complex
        return of_complex(x)

    promoting(name, parameters, floating, inplace=inplace, doc=summary, narrows=name in _DROP_IMAGINARY_PARTS)(either)


def _complex_log(base: float, z: Complex) -> Complex:
    return analytic.log(z) / math.log(base)


_function("Reciprocal", "1 / self.", lambda x: 1 / x, analytic.reciprocal, inplace=CONST_IN_PLACE)
_function("Sqrt", "The square root.", formula.sqrt, analytic.sqrt, inplace="aclTensor *self")
_function("Rsqrt", "1 / sqrt(self).", lambda x: 1 / formula.sqrt(x), lambda z: analytic.reciprocal(analytic.sqrt(z)))

_function("Exp", "e to the power of self.", formula.exp, analytic.exp)
_function("Exp2", "2 to the power of self.", elementary.exp2)
_function("Expm1", "exp(self) - 1, accurately near 0.", formula.expm1)
_function("Sigmoid", "1 / (1 + exp(-self)).", formula.logistic, analytic.logistic)
_function("Log", "The natural logarithm.", formula.log, analytic.log)
_function("Log1p", "log(1 + self), accurately near 0.", formula.log1p)
_function("Log10", "The logarithm to base 10.", derived.log10, partial(_complex_log, 10))
_function(
    "Log2",
    "The logarithm to base 2.",
    derived.log2,
    partial(_complex_log, 2),
    parameters="const aclTensor *self, const aclTensor *out",
    inplace=CONST_IN_PLACE,
)

_function("Sin", "The sine.", formula.sin, analytic.sin)
_function("Cos", "The cosine.", formula.cos, analytic.cos, **_OF_INPUT)
_function("Tan", "The tangent.", formula.tan, analytic.tan, inplace=CONST_IN_PLACE)
_function("Asin", "The inverse sine.", derived.asin)
_function("Acos", "The inverse cosine.", derived.acos, **_OF_INPUT)
_function("Atan", "The inverse tangent.", derived.atan, **_OF_INPUT)
_function("Sinh", "The hyperbolic sine.", derived.sinh, analytic.sinh)
_function("Cosh", "The hyperbolic cosine.", derived.cosh, analytic.cosh)
_function("Tanh", "The hyperbolic tangent.", formula.tanh)
_function("Asinh", "The inverse hyperbolic sine.", None, analytic.asinh, **_OF_INPUT)
_function("Acosh", "The inverse hyperbolic cosine.", None, analytic.acosh)
_function("Atanh", "The inverse hyperbolic tangent.", derived.atanh, analytic.atanh, **_OF_INPUT)

_function("Sinc", "sin(pi * self) / (pi * self), and 1 at 0.", special.sinc)
_function("Erf", "The error function.", formula.erf)
_function("Erfc", "1 - erf(self), accurately for large arguments.", formula.erfc, inplace=CONST_IN_PLACE)
_function("Lgamma", "The logarithm of the gamma function's magnitude.", inplace=None)
_function("Digamma", "The derivative of Lgamma.", special.digamma, inplace=None)
promoting("Erfinv", UNARY, floating, inplace=CONST_IN_PLACE, doc="The inverse of Erf.")(special.inverse_erf)


@promoting("Atan2", BINARY, floating, inplace=f"{IN_PLACE}, aclTensor *other", narrows=True)
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (other, self)."""
    return derived.atan2(y, x)


for _name, _base, _summary in (
    ("LogAddExp", math.e, "log(exp(self) + exp(other)), with no overflow."),
    ("LogAddExp2", 2, "LogAddExp in base 2."),
):
    promoting(_name, BINARY, floating, family=_name.lower(), doc=_summary)(partial(special.log_add_exp, base=_base))


@promoting("XLogYTensor", BINARY, floating, inplace=IN_PLACE, narrows=True)
@promoting("XLogYScalarOther", WITH_SCALAR, floating, rounds_scalars=True, inplace=IN_PLACE)
@promoting("XLogYScalarSelf", OF_SCALAR, floating, rounds_scalars=True)
def x_log_y(x: Value, y: Value) -> Value:
    """self * log(other), and 0 where self is 0."""
    return special.x_log_y(x, y)


@promoting("Logit", "const aclTensor *input, double eps, const aclTensor *out")
def logit(x: Value, margin: Value) -> Value:
    """log(p / (1 - p)), where p is the input, kept eps away from 0 and 1 unless that is negative."""
    p = where(margin < 0, x, clamp(x, margin, 1 - margin))
    return formula.log(p / (1 - p))


@promoting("LogitGrad", "const aclTensor *x, const aclTensor *dy, double eps, const aclTensor *out")
def logit_backward(x: Value, gradient: Value, margin: Value) -> Value:
    """The gradient of Logit."""
    low, outside = where(margin < 0, 0, margin), where(margin < 0, math.nan, x.like(0))
    return where((x < low) | (x > 1 - low), outside, gradient / (x * (1 - x)))
