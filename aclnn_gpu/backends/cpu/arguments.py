"""The arguments that kernels/cpu/operands.py reads."""

from collections.abc import Sequence

from ...core.dtypes import DType
from ...core.layout import Axis
from ...kernels.cpu.operands import Strides
from ...steps import Attention, Map, Matmul, Reduce
from ...steps.convolving import Convolution
from ...steps.late_scalars import bits_of
from ..interface import Argument


def operands_of(
    step: Map | Reduce | Matmul | Attention | Convolution,
) -> tuple[list[Argument], tuple[DType, ...], tuple[DType, ...]]:
    """The arguments that `read_operands` reads, and the dtypes that it takes."""
    views = step.outs + step.inputs
    arguments: list[Argument] = [view.buffer for view in views]
    arguments += [bits_of(part) for scalar in step.scalars for part in scalar.parts()]
    return arguments, tuple([view.layout.dtype for view in views]), tuple([scalar.dtype for scalar in step.scalars])


def known_strides(axis: Axis, also: tuple[int, ...] = ()) -> Strides:
    return tuple([stride if stride in (0, 1) or stride in also else None for stride in axis.strides])


def flat(axes: Sequence[Axis]) -> list[int]:
    return [number for size, strides in axes for number in (size, *strides)]
