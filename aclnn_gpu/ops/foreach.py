"""Elementwise operators and norms, for each place in some lists of tensors."""

import operator as builtin
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .. import formula
from ..core import dtypes
from ..core.dtypes import I8, I16, I32, U8, U16, U32, DType, widened
from ..core.scalars import Scalar
from ..core.signature import Parameter, parse_parameters
from ..core.status import invalid
from ..formula import Value, total, where
from ..steps import Step, Word, copy, dense_input, fill, mapping, reduction
from .arguments import with_unit_dimensions
from .checks import require_dtype, require_dtypes, require_one_element, require_same_dtype, require_same_shape
from .declaration import operator
from .lists import Tensors, require_length, require_parallel, require_uniform
from .support import A2_ON, FLOATS, REAL, Support

Formula = Callable[..., Value]


def _floats_and(*others: DType) -> Support:
    return Support((*others, *FLOATS.dtypes), A2_ON)


_FLOATS, _WITH_I32, _WITH_SMALL = _floats_and(), _floats_and(I32), _floats_and(U8, I8, I16, I32)
_COPIED, _ZEROED = Support((*REAL.dtypes, U16, U32), A2_ON), _floats_and(I16, I32)
_X = "const aclTensorList *x"
_TWO, _THREE = f"{_X}1, {_X}2", f"{_X}1, {_X}2, {_X}3"
# The headers in which `out` is not const.
_PLAIN_OUT = r"\w+V2|(Add|Div|Lerp|Mul)List|(Div|Lerp)Scalar|AddcdivScalar(List)?|Sqrt"


def _declare(name: str, inputs: str, support: Support, function: Formula, summary: str) -> None:
    """The formula gets an element or a number for each of the `inputs`."""
    parameters = parse_parameters(inputs)
    leader = next(k for k, parameter in enumerate(parameters) if parameter.base_type == "aclTensorList")

    def plan(*given: Any) -> list[Step]:
        model, outs = given[leader], given[-1]
        require_uniform(parameters[leader].name, model, support)
        require_parallel("out", outs, model)
        steps: list[Step] = []
        columns = [_members(p, argument, model, steps) for p, argument in zip(parameters, given, strict=False)]
        wide = widened(model[0].dtype)
        return steps + [
            mapping(function, out.view, *row, compute=wide) for out, *row in zip(outs, *columns, strict=True)
        ]

    plan.__doc__ = f"For each place in the lists: {summary}."
    constness = "" if re.fullmatch(_PLAIN_OUT, name) else "const "
    operator(f"Foreach{name}", f"{inputs}, {constness}aclTensorList *out", support)(plan)


def _members(parameter: Parameter, given: Any, model: Tensors, steps: list[Step]) -> Sequence[Hashable]:
    """An argument's part at each place. Any steps that must come first go to `steps`."""
    name, dtype = parameter.name, model[0].dtype
    if parameter.base_type == "aclTensorList":
        require_parallel(name, given, model)
        return [tensor.view for tensor in given]
    numbers = given if isinstance(given, list) else [given]
    for number in numbers:
        if not dtypes.Category.BOOL <= number.dtype.category <= dtype.category:
            raise invalid(f"{name} has dtype {number.dtype}; it must be castable to that of {model[0].name}, {dtype}")
    if isinstance(given, Word):
        return [given.to(widened(dtype))] * len(model)
    if isinstance(given, list):
        require_length(name, given, model)
        return [number.to(widened(dtype)) for number in given]
    if name != "scalars":
        return [require_one_element(given)] * len(model)
    require_length(name, range(given.size), model)
    dense, copying = dense_input(given.view)
    steps += copying
    return [dense.reshaped(given.size).selected(0, k) for k in range(given.size)]


def _plus_scaled(x: Value, y: Value, alpha: Value) -> Value:
    return x + alpha * y


def _less_scaled(x: Value, y: Value, alpha: Value) -> Value:
    return x - alpha * y


def _plus_product(x: Value, y: Value, z: Value, scale: Value) -> Value:
    return x + scale * y * z


def _plus_quotient(x: Value, y: Value, z: Value, scale: Value) -> Value:
    return x + scale * y / z


def _between(start: Value, end: Value, weight: Value) -> Value:
    return where(abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start))


def _rounded(x: Value, mode: Value) -> Value:
    """By a number that CANN gives each way. The last gives the fraction that is cut off."""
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
        result = where(mode == number, way, result)
    return result


_UNARY: dict[str, tuple[Support, Formula]] = {
    "Abs": (_FLOATS, abs),
    "Cos": (_FLOATS, formula.cos),
    "Erf": (_FLOATS, formula.erf),
    "Erfc": (_FLOATS, formula.erfc),
    "Exp": (_FLOATS, formula.exp),
    "Expm1": (_FLOATS, formula.expm1),
    "Log": (_FLOATS, formula.log),
    "Log1p": (_FLOATS, formula.log1p),
    "Neg": (_WITH_SMALL, builtin.neg),
    "Reciprocal": (_FLOATS, lambda x: 1 / x),
    "Sigmoid": (_FLOATS, formula.logistic),
    "Sin": (_FLOATS, formula.sin),
    "Sqrt": (_FLOATS, formula.sqrt),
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
}


def _declare_both(name: str, inputs: str, number: str, support: Support, function: Formula, summary: str) -> None:
    """The older form takes its number in a tensor."""
    _declare(name, f"{inputs}, const aclTensor *{number}", support, function, summary)
    _declare(f"{name}V2", f"{inputs}, const aclScalar *{number}", support, function, summary)


def _declare_all() -> None:
    for name, (support, function) in _UNARY.items():
        _declare(name, _X, support, function, f"{name.lower()}(x)")
    for name, (of_lists, of_one, of_many, function) in _BINARY.items():
        verb = name.lower()
        _declare_both(f"{name}Scalar", _X, "scalar", of_one, function, f"{verb}(x, scalar)")
        _declare(f"{name}ScalarList", f"{_X}, const aclScalarList *scalars", of_many, function, f"{verb}(x, scalars)")
        if scaled := {"Add": _plus_scaled, "Sub": _less_scaled}.get(name):
            _declare_both(f"{name}List", _TWO, "alpha", of_lists, scaled, f"{verb}(x1, alpha * x2)")
        else:
            _declare(f"{name}List", _TWO, of_lists, function, f"{verb}(x1, x2)")
    for name, support, function, sign in (
        ("Addcmul", _WITH_I32, _plus_product, "*"),
        ("Addcdiv", _FLOATS, _plus_quotient, "/"),
    ):
        _declare_both(f"{name}Scalar", _THREE, "scalar", support, function, f"x1 + scalar * x2 {sign} x3")
        for form in ("List", "ScalarList"):
            _declare(
                name + form, f"{_THREE}, const aclTensor *scalars", support, function, f"x1 + scalars * x2 {sign} x3"
            )
    for form, kind in (("List", "aclTensorList"), ("Scalar", "aclScalar")):
        _declare(f"Lerp{form}", f"{_TWO}, const {kind} *weight", _FLOATS, _between, "x1 + weight * (x2 - x1)")
    _declare_both("RoundOffNumber", _X, "roundMode", _floats_and(I16), _rounded, "x, rounded to a whole number")


_declare_all()


@operator("ForeachCopy", f"{_X}, aclTensorList *out", _COPIED)
def copies(sources: Tensors, outs: Tensors) -> list[Step]:
    """Copies each tensor, perhaps from one floating dtype to another."""
    require_uniform("x", sources, _COPIED)
    require_length("out", outs, sources)
    require_uniform("out", outs, _COPIED)
    require_dtypes(FLOATS.here if sources[0].dtype in FLOATS.here else [sources[0].dtype], outs[0])
    for out, source in zip(outs, sources, strict=True):
        require_same_shape(out, source)
    return [copy(out.view, source.view) for out, source in zip(outs, sources, strict=True)]


@operator("ForeachZeroInplace", _X, _ZEROED, updates="x", overwrites=True)
def zeros(tensors: Tensors) -> list[Step]:
    """Fills each tensor with zeros."""
    require_uniform("x", tensors, _ZEROED)
    return [fill(tensor.view, Scalar(U8, 0)) for tensor in tensors]


@operator("ForeachNorm", f"{_X}, const aclScalar *scalar, const aclTensorList *out", _FLOATS)
def norms(tensors: Tensors, order: Word, outs: Tensors) -> list[Step]:
    """Each tensor's norm of order 1 or 2."""
    require_uniform("x", tensors, _FLOATS)
    require_length("out", outs, tensors)
    require_dtype("scalar", order.dtype, REAL.here)
    function = order.decide(_norm_of_order)
    steps: list[Step] = []
    for x, out in zip(tensors, outs, strict=True):
        require_same_dtype(out, x)
        norm = with_unit_dimensions(require_one_element(out), (1,) * len(x.shape))
        steps.append(reduction(function, norm, range(len(x.shape)), x.view))
    return steps


def _norm_of_order(order: float) -> Formula:
    if order not in (1, 2):
        raise invalid(f"scalar is {order}; it must be 1 or 2")
    return _sum_of_sizes if order == 1 else _length


def _sum_of_sizes(x: Value) -> Value:
    return total(abs(x)) + 0


def _length(x: Value) -> Value:
    return formula.sqrt(total(x * x) + 0)
