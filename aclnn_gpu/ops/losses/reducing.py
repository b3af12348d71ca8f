"""How the losses of many samples become one."""

import math
from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, total
from ...steps import Step, View, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_shape


class Reduction(IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2
    BATCH_MEAN = 3

    def divisor(self, shape: Shape) -> Scalar:
        return Scalar.of(math.prod({self.MEAN: shape, self.BATCH_MEAN: shape[:1]}.get(self, ())), F32)


def require_reduction(code: int, last: Reduction = Reduction.SUM) -> Reduction:
    if not 0 <= code <= last:
        choices = ", ".join(f"{choice.value} ({choice.name.lower()})" for choice in Reduction if choice <= last)
        raise invalid(f"reduction is {code}; it must be one of {choices}")
    return Reduction(code)


def require_losses(tensor: TensorArgument, shape: Shape, how: Reduction) -> View:
    """The losses of samples of `shape`, or their gradient, with that many dimensions."""
    require_shape(tensor, shape if how is Reduction.NONE else ())
    return with_unit_dimensions(tensor.view, shape if how is Reduction.NONE else (1,) * len(shape))


def reduced(formula: Callable[..., Value], out: TensorArgument, how: Reduction, x: View, *arguments: Hashable) -> Step:
    """The formula gives the loss at each element of `x`."""
    losses = require_losses(out, x.shape, how)
    if how is Reduction.NONE:
        return mapping(formula, losses, x, *arguments)
    return reduction(_total_over, losses, range(len(x.shape)), x, how.divisor(x.shape), formula, *arguments)


def _total_over(x: Value, divisor: Value, formula: Callable[..., Value], *arguments: Any) -> Value:
    summed = total(formula(x, *arguments)) + 0
    return summed / divisor if summed.is_floating else summed
