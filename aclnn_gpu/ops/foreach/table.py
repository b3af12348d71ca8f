"""The elementwise operators on lists."""

import operator as builtin

from ... import formula
from ...core.dtypes import I8, I16, I32, I64, U8
from ...formula import Value, derived, where
from ..pointwise.arithmetic import add_product, add_quotient, lerp, less_scaled, plus_scaled
from ..pointwise.powers import raised
from ..pointwise.unary import direction
from ..support import Support
from .declaring import Formula, declare, declare_both, floats_and

_FLOATS, _WITH_I32, _WITH_SMALL = floats_and(), floats_and(I32), floats_and(U8, I8, I16, I32)
_X = "const aclTensorList *x"
_TWO, _THREE = f"{_X}1, {_X}2", f"{_X}1, {_X}2, {_X}3"


def _rounded(x: Value, mode: Value) -> Value:
    """`x` rounded in the way that CANN numbers `mode`. Mode 7 gives the fraction that is cut off."""
    if not x.is_floating:
        return where(mode == 7, 0, x)
    whole, nearest = formula.trunc(x), formula.nearest(x)
    away = whole + formula.copy_sign(x.like(1), x)
    to_odd = where((x == whole) | (formula.trunc(whole * 0.5) != whole * 0.5), whole, away)
    ways = (
        nearest,
        formula.floor(x),
        formula.ceil(x),
        where(abs(x - whole) >= 0.5, away, whole),
        whole,
        to_odd,
        x - whole,
    )
    result = x
    for number, way in enumerate(ways, start=1):
        result = formula.rarely(mode == number, way, result)
    return result


_UNARY: dict[str, tuple[Support, Formula]] = {
    "Abs": (_FLOATS, abs),
    "Acos": (_FLOATS, derived.acos),
    "Asin": (_FLOATS, derived.asin),
    "Atan": (_FLOATS, derived.atan),
    "Cos": (_FLOATS, formula.cos),
    "Cosh": (_FLOATS, derived.cosh),
    "Erf": (_FLOATS, formula.erf),
    "Erfc": (_FLOATS, formula.erfc),
    "Exp": (_FLOATS, formula.exp),
    "Expm1": (_FLOATS, formula.expm1),
    "Log": (_FLOATS, formula.log),
    "Log10": (_FLOATS, derived.log10),
    "Log1p": (_FLOATS, formula.log1p),
    "Log2": (_FLOATS, derived.log2),
    "Neg": (_WITH_SMALL, builtin.neg),
    "Reciprocal": (_FLOATS, lambda x: 1 / x),
    "Sigmoid": (_FLOATS, formula.logistic),
    "Sign": (floats_and(I8, I32, I64), direction),
    "Sin": (_FLOATS, formula.sin),
    "Sinh": (_FLOATS, derived.sinh),
    "Sqrt": (_FLOATS, formula.sqrt),
    "Tan": (_FLOATS, formula.tan),
    "Tanh": (_FLOATS, formula.tanh),
}
# The dtypes with a second list, with one scalar and with a list of scalars.
_BINARY: dict[str, tuple[Support, Support, Support, Formula]] = {
    "Add": (_WITH_SMALL, _WITH_SMALL, _WITH_I32, builtin.add),
    "Sub": (_WITH_SMALL, _WITH_I32, _WITH_I32, builtin.sub),
    "Mul": (_WITH_SMALL, _WITH_I32, _WITH_I32, builtin.mul),
    "Div": (_FLOATS, _FLOATS, _FLOATS, builtin.truediv),
    "Maximum": (_WITH_I32, _WITH_I32, _WITH_I32, formula.maximum),
    "Minimum": (_WITH_I32, _WITH_I32, _WITH_I32, formula.minimum),
    "Pow": (_WITH_I32, _WITH_I32, _WITH_I32, raised),
}


def _declare_all() -> None:
    for name, (support, function) in _UNARY.items():
        declare(name, _X, support, function, f"{name.lower()}(x)")
    for name, (of_lists, of_one, of_many, function) in _BINARY.items():
        verb = name.lower()
        declare_both(f"{name}Scalar", _X, "scalar", of_one, function, f"{verb}(x, scalar)")
        declare(f"{name}ScalarList", f"{_X}, const aclScalarList *scalars", of_many, function, f"{verb}(x, scalars)")
        if scaled := {"Add": plus_scaled, "Sub": less_scaled}.get(name):
            declare_both(f"{name}List", _TWO, "alpha", of_lists, scaled, f"{verb}(x1, alpha * x2)")
        else:
            declare(f"{name}List", _TWO, of_lists, function, f"{verb}(x1, x2)")
    for name, support, function, sign in (
        ("Addcmul", _WITH_I32, add_product, "*"),
        ("Addcdiv", _FLOATS, add_quotient, "/"),
    ):
        declare_both(f"{name}Scalar", _THREE, "scalar", support, function, f"x1 + scalar * x2 {sign} x3")
        for form in ("List", "ScalarList"):
            declare(
                name + form, f"{_THREE}, const aclTensor *scalars", support, function, f"x1 + scalars * x2 {sign} x3"
            )
    for form, kind in (("List", "aclTensorList"), ("Scalar", "aclScalar")):
        declare(f"Lerp{form}", f"{_TWO}, const {kind} *weight", _FLOATS, lerp, "x1 + weight * (x2 - x1)")
    declare("PowScalarAndTensor", f"const aclScalar *scalar, {_X}", _WITH_I32, raised, "pow(scalar, x)")
    declare_both("RoundOffNumber", _X, "roundMode", floats_and(I16), _rounded, "x, rounded to a whole number")


_declare_all()
