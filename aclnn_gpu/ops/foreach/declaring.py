"""Declares an elementwise operator on lists from its parameters and a formula."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import cast

from ...core.dtypes import F16, widened
from ...core.signature import parse_parameters
from ...formula import Element
from ...steps import LateScalar, Step, dense_input, mapping
from ..arguments import TensorArgument
from ..by_name import Inputs, by_name
from ..checks import found_in_tiling, require_one_element
from ..declaration import operator
from ..lists import Tensors, require_length, require_parallel, require_uniform

Formula = Callable[..., Element]
_Numbers = LateScalar | list[LateScalar] | TensorArgument

# The headers in which `out` is not const.
_PLAIN_OUT = r"\w+V2"

_NOTES = """
A list may have at most 50 tensors, because a card skips the rest. Each output must have the shape of its input. It need
not be contiguous, although the vendor's pages ask that of some Foreach operators.
"""
_NOTE_ON_F16 = "For f16, each product and quotient is rounded to f16 before it is used, as on an A2."


def declare(name: str, inputs: str, function: Formula, summary: str, in_f16: Formula | None = None) -> None:
    """Declares aclnnForeach`name`. The formula gets an element or a number for each of the `inputs`."""
    declared = parse_parameters(inputs)
    leader = next(parameter.name for parameter in declared if parameter.base_type == "aclTensorList")

    def plan(arguments: Inputs, outs: Tensors) -> list[Step]:
        model = cast(Tensors, arguments[leader])
        require_uniform(leader, model)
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
        wide, formula = widened(model[0].dtype), in_f16 if in_f16 and model[0].dtype is F16 else function
        return steps + [
            mapping(formula, out.view, *row, compute=wide) for out, *row in zip(outs, *columns, strict=True)
        ]

    def plan_as_tiling(arguments: Inputs, outs: Tensors) -> list[Step]:
        with found_in_tiling():
            return plan(arguments, outs)

    constness = "" if re.fullmatch(_PLAIN_OUT, name) else "const "
    parameters = f"{inputs}, {constness}aclTensorList *out"
    doc = "\n\n".join([f"For each place in the lists: {summary}.", _NOTES, *[_NOTE_ON_F16] * bool(in_f16)])
    operator(f"Foreach{name}", parameters)(by_name(parameters, doc, plan if name.endswith("V2") else plan_as_tiling))


def _numbers(name: str, numbers: _Numbers, model: Tensors, steps: list[Step]) -> Sequence[Hashable]:
    """The number for each place in the lists. Any steps that must come first go to `steps`."""
    dtype = model[0].dtype
    if isinstance(numbers, LateScalar):
        is_rounded = dtype is F16 and name in ("scalar", "alpha")  # CANN makes a tensor of these
        return [(numbers.to(F16) if is_rounded else numbers).to(widened(dtype))] * len(model)
    if isinstance(numbers, list):
        require_length(name, numbers, model)
        return [number.to(widened(dtype)) for number in numbers]
    if name != "scalars":
        return [require_one_element(numbers)] * len(model)
    require_length(name, range(numbers.size), model)
    dense, copying = dense_input(numbers.view)
    steps += copying
    return [dense.reshaped(numbers.size).selected(0, k) for k in range(numbers.size)]


def declare_both(
    name: str, inputs: str, number: str, function: Formula, summary: str, in_f16: Formula | None = None
) -> None:
    """Declares an operator that takes its number in a tensor, and its V2, which takes a scalar."""
    declare(name, f"{inputs}, const aclTensor *{number}", function, summary, in_f16)
    declare(f"{name}V2", f"{inputs}, const aclScalar *{number}", function, summary, in_f16)
