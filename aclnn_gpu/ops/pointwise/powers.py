"""Powers."""

from collections.abc import Callable
from typing import Any

from ...core.dtypes import Category
from ...core.status import invalid
from ...formula import Complex, Element, Numeric, Value, analytic, power, sqrt, where
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..by_name import Inputs
from ..declaration import operator
from ..promotion import common_type, promoted_map, promoting, unwrapped


def square(x: Numeric) -> Numeric:
    return x * x


def _root(x: Element) -> Element:
    return analytic.sqrt(x) if isinstance(x, Complex) else sqrt(x)


def _reciprocal(x: Element) -> Element:
    return analytic.reciprocal(x) if isinstance(x, Complex) else 1 / x


_SHORTCUTS: dict[float, Callable[[Any], Element]] = {
    1: lambda x: x,
    2: square,
    3: lambda x: x * x * x,
    0.5: _root,
    -0.5: lambda x: _reciprocal(_root(x)),
    -1: _reciprocal,
    -2: lambda x: _reciprocal(x * x),
}


@promoting(
    "PowScalarTensor",
    "const aclScalar *self, const aclTensor *exponent, const aclTensor *out",
    unwrapped,
    rounds_scalars=True,
    family="pow",
)
@promoting(
    "PowTensorTensor",
    "const aclTensor *self, const aclTensor *exponent, aclTensor *out",
    unwrapped,
    inplace="const aclTensor *self",
)
def raised(x: Numeric, exponent: Numeric) -> Numeric:
    """self to the power of exponent.

    On f32 the result is within 1 ulp. Integers wrap around. An integer to a negative integer power is truncated, so it
    is 0 unless the base is 1 or -1.
    """
    if isinstance(x, Complex):
        return analytic.power(x, exponent)
    return power(x, exponent) if x.is_floating else _integer_power(x, exponent)


def _integer_power(x: Value, exponent: Value) -> Value:
    """An integer to an integer power. It wraps, and a fraction is truncated."""
    result, factor = x.like(1), x
    for bit in range(x.dtype.bits - 1):
        result = where(exponent & 1 << bit != 0, result * factor, result)
        factor *= factor
    return where((exponent < 0) & (abs(x) != 1), 0, result)


@operator(
    "PowTensorScalar",
    "const aclTensor *self, const aclScalar *exponent, const aclTensor *out",
    inplace="const aclTensor *self, const aclScalar *exponent",
    family="pow",
)
def raised_to_scalar(self: TensorArgument, exponent: LateScalar, out: TensorArgument) -> list[Step]:
    """self to the power of exponent.

    On f32 the result is within 1 ulp. The exponents 1, 2, 3, 0.5, -0.5, -1 and -2 are computed with products, square
    roots and reciprocals. Integers wrap around, and a negative integer exponent is refused for them.
    """
    operands: Inputs = {"self": self, "exponent": exponent}
    common = common_type(operands)

    def shortcut_for(value: Any) -> Callable[[Any], Element] | None:
        if common.category <= Category.INTEGER and value < 0:
            raise invalid(
                f"exponent is {value}; for {self.name} of dtype {self.dtype} it must not be a negative integer"
            )
        return _SHORTCUTS.get(value)

    return promoted_map(_raised_by, out, operands, exponent.decide(shortcut_for), rule=unwrapped, rounds_scalars=True)


def _raised_by(x: Numeric, exponent: Numeric, shortcut: Callable[[Any], Element] | None) -> Element:
    return shortcut(x) if shortcut else raised(x, exponent)
