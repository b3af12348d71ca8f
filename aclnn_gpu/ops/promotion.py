"""Elementwise operators whose operands meet in a common type, and whose result is cast to the output."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..core import dtypes
from ..core.dtypes import BOOL, C128, F32, F64, I64, PART_OF, Category, DType, widened
from ..core.signature import parse_parameters
from ..steps import LateScalar, Step, mapping
from .arguments import TensorArgument
from .by_name import Inputs, by_name
from .checks import (
    broadcast_inputs,
    require_castable,
    require_promotion,
)
from .declaration import operator
from .elementwise import F, twin_parameters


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


def rounded_for(dtype: DType, scalar: LateScalar) -> LateScalar:
    """CANN passes many scalars to its kernels as tensors of the operands' dtype, which loses bits if that has 16."""
    return scalar.to(dtype) if widened(dtype) is not dtype else scalar


def common_type(operands: Inputs) -> DType:
    """The dtype in which the tensors and scalars among `operands` meet."""
    first, *others = [x for x in operands.values() if isinstance(x, TensorArgument)]
    common = first.dtype
    for other in others:
        common = dtypes.promote(common, require_promotion(first, other.name, other.dtype)) or common
    for scalar in operands.values():
        if isinstance(scalar, LateScalar):
            common = dtypes.promote_with_scalar(common, scalar.dtype)
    return common


def promoted_map(
    formula: Callable[..., Any],
    out: TensorArgument,
    operands: Inputs,
    *settings: Hashable,
    rule: Rule = same,
    rounds_scalars: bool = False,
    narrows: bool = False,
) -> list[Step]:
    """Plans a formula in the operands' common type.

    The formula gets the operands and then the settings. Scalars among those are converted, but promote nothing.
    With `rounds_scalars`, each scalar is first rounded to a 16-bit result's dtype. With `narrows`, CANN lets `out` be
    of a lower category than the result.
    """
    compute, result = rule(common_type(operands))
    out.suggest(result)
    if not narrows:
        require_castable("the result", result, out)
    broadcast_inputs(out, *(x for x in operands.values() if isinstance(x, TensorArgument)))
    arguments: list[Hashable] = []
    for x in (*operands.values(), *settings):
        if isinstance(x, LateScalar):
            x = (rounded_for(result, x) if rounds_scalars else x).to(compute)
        arguments.append(x.view if isinstance(x, TensorArgument) else x)
    return [mapping(formula, out.view, *arguments, compute=compute)]


def promoting(
    name: str,
    parameters: str,
    rule: Rule = same,
    *,
    settings: int = 0,
    rounds_scalars: bool = False,
    narrows: bool = False,
    check: Callable[..., object] | None = None,
    doc: str | None = None,
    inplace: str | None = None,
    family: str | None = None,
    optional: str = "",
) -> Callable[[F], F]:
    """Declares an operator whose operands meet in a common type.

    The output comes last, after that many `settings`. The formula gets the other arguments, and so does `check`.
    `doc` takes the place of the formula's docstring.
    """
    *names, output = (parameter.name for parameter in parse_parameters(parameters))
    count = len(names) - settings

    def declare(formula: F) -> F:
        def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
            operands = {label: inputs[label] for label in names[:count]}
            numbers = [inputs[label] for label in names[count:]]
            steps = promoted_map(
                formula, out, operands, *numbers, rule=rule, rounds_scalars=rounds_scalars, narrows=narrows
            )
            if check:
                check(*inputs.values())
            return steps

        twin, reads = twin_parameters(parameters, inplace), " ".join(names)
        operator(name, parameters, family=family, inplace=twin, reads=reads, writes=output, optional=optional)(
            by_name(parameters, doc or formula.__doc__, plan)
        )
        return formula

    return declare
