"""The arguments that kernels/cpu/operands.py and chains.py read."""

import itertools
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import DType
from ...core.layout import Axis
from ...core.partitions import PartitionedRange
from ...kernels.cpu.operands import Strides
from ...steps import Attention, Map, Matmul, Reduce, Step
from ...steps.convolving import Convolution
from ...steps.late_scalars import bits_of
from ..interface import Argument, Launch

TILE_ELEMENTS = 16384  # in a unit of work of a Map or a Reduce
_FEWEST_CHAINED_UNITS = 4  # with fewer, the data fit the cache anyway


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


def loop_nest(inner: Sequence[Axis], outer: Sequence[Axis]) -> list[int]:
    return [*flat(inner), len(outer), *flat(outer)]


def with_ranges(launch: Launch, step: Step, outermost: Axis, per_unit: int, flag: int = 0) -> Launch:
    """Lets the launch join a chain, if its units are cut along its outermost axis alone. See kernels/cpu/chains.py."""
    if launch.size < _FEWEST_CHAINED_UNITS or launch.size != ceil_div(outermost.size, per_unit):
        return launch
    ranges = [
        PartitionedRange.of(view.layout, 0, outermost.size, stride, per_unit, k < len(step.outs))
        for k, (view, stride) in enumerate(zip(step.outs + step.inputs, outermost.strides, strict=True))
    ]
    return launch._replace(arguments=[*launch.arguments, *itertools.chain(*ranges), flag], ranges=len(ranges))
