"""Planners that serve a family of operators whose C parameters differ, and so get their arguments by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from ..core.signature import parse_parameters
from ..steps import LateIntegers, LateScalar, Step
from .arguments import TensorArgument
from .declaration import Planner

Argument = TensorArgument | LateScalar | LateIntegers | Sequence[TensorArgument | LateScalar | int] | int | None
Inputs = Mapping[str, Argument]  # by the names of the C parameters, in their order
Out = TypeVar("Out", TensorArgument, list[TensorArgument])


def by_name(parameters: str, doc: str | None, planner: Callable[[Inputs, Out], list[Step]]) -> Planner:
    """Adapts `planner` to `operator`. The last of the C `parameters` is its output, and the others are its inputs."""
    *names, _ = (parameter.name for parameter in parse_parameters(parameters))

    def plan(*arguments: Argument) -> list[Step]:
        return planner(dict(zip(names, arguments[:-1], strict=True)), cast(Out, arguments[-1]))

    plan.__doc__ = doc
    return plan
