"""Elementwise operators whose operands meet in a common type, and whose result is cast to the output."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

from ..core import dtypes
from ..core.dtypes import BOOL, C128, F32, F64, I64, PART_OF, Category, DType, widened
from ..core.signature import parse_parameters
from ..steps import LateScalar, Step, mapping
from .arguments import TensorArgument
from .by_name import Inputs, by_name
from .checks import (
    broadcast_inputs,
    require_castable,
    require_dtype,
    require_dtypes,
    require_numeric,
    require_promotion,
)
from .declaration import operator
from .elementwise import F, twin_parameters
from .support import ALL, Support


class Types(NamedTuple):
    compute: DType
    result: DType


Rule = Callable[[DType], Types]  # of the common type


def same(common: DType) -> Types:
    return Types(widened(common), common)


def floating(common: DType) -> Types:
    """Integers give f32. No step on the way to a c64 can overflow."""
    return Types(C128, common) if common in PART_OF else same(F32 if common.category <= Category.INTEGER else common)


def in_floats(common: DType) -> Types:
    """Integers give integers, by way of f64."""
    return Types(F64, common) if common.category <= Category.INTEGER else same(common)


def unwrapped(common: DType) -> Types:
    """A scalar that is too large for the integers beside it keeps its value."""
    return Types(I64, common) if common.category <= Category.INTEGER else floating(common)


def truth(common: DType) -> Types:
    return Types(widened(common), BOOL)


def common_type(support: Support, operands: Inputs) -> DType:
    """The dtype in which the tensors and scalars among `operands` meet."""
    first, *others = tensors = [x for x in operands.values() if isinstance(x, TensorArgument)]
    require_dtypes(support.here, *tensors)
    common = first.dtype
    for other in others:
        common = dtypes.promote(common, require_promotion(first, other.name, other.dtype)) or common
    for name, scalar in operands.items():
        if isinstance(scalar, LateScalar):
            require_numeric(name, scalar)
            common = dtypes.promote_with_scalar(common, scalar.dtype)
            require_dtype(f"{first.name} together with {name}", common, support.here)
    return common


def promoted_map(
    formula: Callable[..., Any],
    support: Support,
    out: TensorArgument,
    operands: Inputs,
    *settings: Hashable,
    rule: Rule = same,
) -> list[Step]:
    """Plans a formula in the operands' common type.

    The formula gets the operands and then the settings. Scalars among those are converted, but promote nothing.
    """
    compute, result = rule(common_type(support, operands))
    out.suggest(result)
    require_dtypes(ALL.here, out)
    require_castable("the result", result, out)
    broadcast_inputs(out, *(x for x in operands.values() if isinstance(x, TensorArgument)))
    arguments = [
        x.view if isinstance(x, TensorArgument) else x.to(compute) if isinstance(x, LateScalar) else x
        for x in (*operands.values(), *settings)
    ]
    return [mapping(formula, out.view, *arguments, compute=compute)]


def promoting(
    name: str,
    parameters: str,
    support: Support,
    rule: Rule = same,
    *,
    settings: int = 0,
    check: Callable[..., object] | None = None,
    summary: str | None = None,
    inplace: str | None = None,
    family: str | None = None,
    optional: str = "",
) -> Callable[[F], F]:
    """Declares an operator whose operands meet in a common type.

    The output comes last, after that many `settings`. The formula gets the other arguments, and so does `check`.
    """
    *names, output = (parameter.name for parameter in parse_parameters(parameters))
    count = len(names) - settings

    def declare(formula: F) -> F:
        def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
            operands = {label: inputs[label] for label in names[:count]}
            numbers = {label: cast(LateScalar, inputs[label]) for label in names[count:]}
            for label, setting in numbers.items():
                require_numeric(label, setting)
            steps = promoted_map(formula, support, out, operands, *numbers.values(), rule=rule)
            if check:
                check(*inputs.values())
            return steps

        twin, reads = twin_parameters(parameters, inplace), " ".join(names)
        operator(name, parameters, support, family=family, inplace=twin, reads=reads, writes=output, optional=optional)(
            by_name(parameters, summary or formula.__doc__, plan)
        )
        return formula

    return declare
