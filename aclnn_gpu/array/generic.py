"""Any operator, by its name."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..core.dtypes import F32
from ..core.signature import Parameter
from ..core.status import invalid
from ..ops import MISSING, OPERATORS, Operator
from .calls import as_operand
from .dispatch import run_all
from .storage import Operand
from .tensor import wrap
from .values import as_dtype, as_flag, as_integer, as_real, as_scalar, refusal

_PLAIN: dict[str, Callable[[Any, str], Any]] = {
    "bool": as_flag,
    "double": as_real,
    "float": as_real,
    "aclDataType": lambda value, name: as_dtype(value, name).code,
}


def call(operator: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Runs aclnn`operator` on its C arguments, less the outputs, and returns those: one, or a tuple.

    An output is allocated, unless it is given by its name.
    """
    declared = _find(operator)
    try:
        given = _signature(declared).bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise invalid(f"{declared.name}: {error}; it takes {_signature(declared)}") from None
    values: list[Any] = []
    for position, parameter in enumerate(declared.parameters):
        values.append(_convert(parameter, given.get(parameter.name, MISSING), position in declared.outputs, values))
    written, length = run_all(declared.name, values)
    remaining, results = iter(written), []
    for name in (declared.parameters[position].name for position in declared.outputs):
        result = None if given.get(name, MISSING) is None else next(remaining)
        results.append(given[name] if name in given or result is None else wrap(result))
    if length is not None:
        results[-1] = results[-1][:length]
    return tuple(results) if len(results) > 1 else results[0]


def _find(name: str) -> Operator:
    full = f"aclnn{name.removeprefix('aclnn')}" if isinstance(name, str) else ""
    if full not in OPERATORS:
        near = "".join(f", such as {match!r}" for match in difflib.get_close_matches(full, OPERATORS, 1, 0))
        raise refusal("operator", name, f"the name of one that docs/operators.md lists{near}")
    return OPERATORS[full]


@functools.cache
def _signature(operator: Operator) -> inspect.Signature:
    names = [parameter.name for parameter in operator.parameters]
    outputs = [names[position] for position in operator.outputs if not names[position].endswith("Ref")]
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names if name not in outputs]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=...) for name in outputs]
    )


def _convert(parameter: Parameter, value: Any, is_output: bool, earlier: list[Any]) -> Any:
    kind, name = parameter.base_type, parameter.name
    if value is MISSING or (value is None and parameter.is_optional):
        return value
    if kind == "aclTensor":
        return as_operand(value, name, is_output)
    if kind == "aclScalar":
        return as_scalar(value, name, next((x.layout.dtype for x in earlier if type(x) is Operand), F32))
    if kind not in ("aclTensorList", "aclIntArray"):
        return _PLAIN[kind](value, name) if kind in _PLAIN else as_integer(value, name)
    if not isinstance(value, list | tuple):
        raise refusal(name, value, "a list or a tuple")
    if kind == "aclTensorList":
        return [as_operand(item, f"{name}[{position}]", is_output) for position, item in enumerate(value)]
    return tuple(as_integer(item, f"{name}[{position}]") for position, item in enumerate(value))
