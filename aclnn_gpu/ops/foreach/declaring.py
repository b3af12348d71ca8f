"""Declares an elementwise operator on lists from its parameters and a formula."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import cast

from ...core import dtypes
from ...core.dtypes import DType, widened
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Element
from ...steps import LateScalar, Step, dense_input, mapping
from ..arguments import TensorArgument
from ..by_name import Inputs, by_name
from ..checks import require_one_element
from ..declaration import operator
from ..lists import Tensors, require_length, require_parallel, require_uniform
from ..support import A2_ON, FLOATS, Support

Formula = Callable[..., Element]
_Numbers = LateScalar | list[LateScalar] | TensorArgument

# The headers in which `out` is not const.
_PLAIN_OUT = r"\w+V2|(Add|Div|Lerp|Mul)List|(Div|Lerp)Scalar|AddcdivScalar(List)?|Sqrt"


def floats_and(*others: DType) -> Support:
    return Support((*others, *FLOATS.dtypes), A2_ON)


def declare(name: str, inputs: str, support: Support, function: Formula, summary: str) -> None:
    """Declares aclnnForeach`name`. The formula gets an element or a number for each of the `inputs`."""
    declared = parse_parameters(inputs)
    leader = next(parameter.name for parameter in declared if parameter.base_type == "aclTensorList")

    def plan(arguments: Inputs, outs: Tensors) -> list[Step]:
        model = cast(Tensors, arguments[leader])
        require_uniform(leader, model, support)
        require_parallel("out", outs, model)
        steps: list[Step] = []
        columns: list[Sequence[Hashable]] = []
        for parameter in declared:
            argument = arguments[parameter.name]
            if parameter.base_type == "aclTensorList":
                require_parallel(parameter.name, tensors := cast(Tensors, argument), model)
                columns.append([tensor.view for tensor in tensors])
            else:
                columns.append(_numbers(parameter.name, cast(_Numbers, argument), model, steps))
        wide = widened(model[0].dtype)
        return steps + [
            mapping(function, out.view, *row, compute=wide) for out, *row in zip(outs, *columns, strict=True)
        ]

    constness = "" if re.fullmatch(_PLAIN_OUT, name) else "const "
    parameters = f"{inputs}, {constness}aclTensorList *out"
    operator(f"Foreach{name}", parameters, support)(
        by_name(parameters, f"For each place in the lists: {summary}.", plan)
    )


def _numbers(name: str, numbers: _Numbers, model: Tensors, steps: list[Step]) -> Sequence[Hashable]:
    """The number for each place in the lists. Any steps that must come first go to `steps`."""
    dtype = model[0].dtype
    for kind in [number.dtype for number in numbers] if isinstance(numbers, list) else [numbers.dtype]:
        if not dtypes.Category.BOOL <= kind.category <= dtype.category:
            raise invalid(f"{name} has dtype {kind}; it must be castable to that of {model[0].name}, {dtype}")
    if isinstance(numbers, LateScalar):
        return [numbers.to(widened(dtype))] * len(model)
    if isinstance(numbers, list):
        require_length(name, numbers, model)
        return [number.to(widened(dtype)) for number in numbers]
    if name != "scalars":
        return [require_one_element(numbers)] * len(model)
    require_length(name, range(numbers.size), model)
    dense, copying = dense_input(numbers.view)
    steps += copying
    return [dense.reshaped(numbers.size).selected(0, k) for k in range(numbers.size)]


def declare_both(name: str, inputs: str, number: str, support: Support, function: Formula, summary: str) -> None:
    """Declares an operator that takes its number in a tensor, and its V2, which takes a scalar."""
    declare(name, f"{inputs}, const aclTensor *{number}", support, function, summary)
    declare(f"{name}V2", f"{inputs}, const aclScalar *{number}", support, function, summary)
