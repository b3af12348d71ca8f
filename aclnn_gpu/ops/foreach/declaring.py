"""Declares an elementwise operator on lists from its parameters and a formula."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...core import dtypes
from ...core.dtypes import DType, widened
from ...core.signature import Parameter, parse_parameters
from ...core.status import invalid
from ...formula import Element
from ...steps import LateScalar, Step, dense_input, mapping
from ..checks import require_one_element
from ..declaration import operator
from ..lists import Tensors, require_length, require_parallel, require_uniform
from ..support import A2_ON, FLOATS, Support

Formula = Callable[..., Element]

# The headers in which `out` is not const.
_PLAIN_OUT = r"\w+V2|(Add|Div|Lerp|Mul)List|(Div|Lerp)Scalar|AddcdivScalar(List)?|Sqrt"


def floats_and(*others: DType) -> Support:
    return Support((*others, *FLOATS.dtypes), A2_ON)


def declare(name: str, inputs: str, support: Support, function: Formula, summary: str) -> None:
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
    if isinstance(given, LateScalar):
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


def declare_both(name: str, inputs: str, number: str, support: Support, function: Formula, summary: str) -> None:
    """The older form takes its number in a tensor."""
    declare(name, f"{inputs}, const aclTensor *{number}", support, function, summary)
    declare(f"{name}V2", f"{inputs}, const aclScalar *{number}", support, function, summary)
