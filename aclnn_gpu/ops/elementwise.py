"""Declares an operator from a formula alone."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..core.dtypes import widened
from ..steps import Step, Word, mapping
from .arguments import TensorArgument
from .checks import (
    broadcast_inputs,
    require_dtypes,
    require_numeric,
    require_public_format,
    require_same_dtype,
    require_same_shape,
)
from .declaration import OPERATORS, operator
from .support import Support

F = TypeVar("F", bound=Callable[..., Any])

UNARY = "const aclTensor *self, aclTensor *out"
IN_PLACE = "aclTensor *selfRef"


def elementwise(
    name: str, parameters: str, support: Support, *, inplace: str | None = None, takes_any_format: bool = False
) -> Callable[[F], F]:
    """For tensors of one dtype that broadcast to `out`, which comes last. The formula gets the other arguments."""

    def declare(formula: F) -> F:
        def plan(*given: Any) -> list[Step]:
            *arguments, out = given
            first, *others = tensors = [argument for argument in arguments if isinstance(argument, TensorArgument)]
            if not takes_any_format:
                require_public_format(*tensors, out)
            require_dtypes(support.here, first)
            for tensor in (*others, out):
                require_same_dtype(tensor, first)
            broadcast_inputs(out, *tensors) if others else require_same_shape(out, first)
            for position, argument in enumerate(arguments):
                if isinstance(argument, Word):
                    require_numeric(OPERATORS[f"aclnn{name}"].parameters[position].name, argument)
                    arguments[position] = argument.to(widened(first.dtype))
                elif isinstance(argument, TensorArgument):
                    arguments[position] = argument.view
            return [mapping(formula, out.view, *arguments)]

        plan.__doc__ = formula.__doc__
        operator(name, parameters, support, inplace=inplace)(plan)
        return formula

    return declare
