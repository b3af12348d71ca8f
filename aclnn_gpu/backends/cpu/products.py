"""Cuts matrix products into units of work."""

import math
from dataclasses import replace

from ...core.division import ceil_div, round_up
from ...core.dtypes import BF16, F32
from ...core.layout import Axis
from ...kernels.cpu import few_rows, matmul
from ...kernels.cpu.factors import RECIPROCAL_BITS
from ...kernels.cpu.tiles import TILE_ROWS
from ...steps import Matmul, Step, View, copy
from ..interface import Launch
from .arguments import flat, known_strides, operands_of
from .compiler import CpuKernel, host

NANOSECONDS_PER_PRODUCT = 0.015
_NANOSECONDS_PER_STREAMED = 0.04  # element of the right matrix
PACKING_IN_ROWS = 16  # what it costs


def _streams(step: Matmul) -> bool:
    """Whether the right matrix is used too little to be worth packing."""
    left, right = (view.layout for view in step.inputs[:2])
    return left.shape[-2] <= few_rows.MOST_ROWS and left.strides[-1] == right.strides[-2] == 1


def with_readable_left(step: Matmul) -> list[Step]:
    """Steps that copy the left matrix for the kernel and then multiply; none, if it can be read as it is."""
    left, right, *others = step.inputs
    goes_in_pairs = host().processor.has_bf16_pairs and left.dtype is right.dtype is BF16 and not left.shape[-1] % 2
    dtype = BF16 if goes_in_pairs else F32
    if _streams(step) or (left.dtype is dtype and (left.layout.strides[-1] == 1 or left.shape[-1] == 1)):
        return []
    shape = (*left.layout.without_repeats().shape[:-1], left.shape[-1])
    dense, distinct = View.scratch(dtype, shape), View(left.buffer, left.layout._replace(shape=shape))
    return [copy(dense, distinct), replace(step, inputs=(dense.broadcast_to(left.shape), right, *others))]


def lower_matmul(step: Matmul) -> Launch:
    arguments, dtypes, scalar_dtypes = operands_of(step)
    (*planes, m, n), k, outer = step.outs[0].shape, step.inputs[0].shape[-1], step.outer_axes
    out, a, b, *rest = (view.layout.strides[-2:] for view in step.outs + step.inputs)
    # The strides of each along the columns, the rows and the depth.
    strides = [(out[1], out[0], 0), (0, a[0], a[1]), *((x[1], 0, x[0]) for x in (b, *rest[: step.scale_count]))]
    strides += [(x[1], x[0], 0) for x in rest[step.scale_count :]]
    axes = list(map(Axis, (n, m, k), zip(*strides, strict=True)))
    height, batch = block_height(m, matmul.MOST_ROWS), math.prod(planes)
    arguments += [height, ceil_div(1 << RECIPROCAL_BITS, step.group), *flat(axes), len(outer), *flat(outer)]
    description = (step.formula, dtypes, scalar_dtypes, known_strides(axes[0]), step.scale_count)
    if _streams(step):
        scales_sums = (m, step.scale_count, step.group) == (1, 1, Matmul.GROUP_MULTIPLE)
        kernel = CpuKernel(
            few_rows.multiply_few_rows,
            (*description, known_strides(axes[2]), 1 << (m - 1).bit_length(), scales_sums),
        )
        cost = batch * n * k * (_NANOSECONDS_PER_STREAMED + (m - 1) * NANOSECONDS_PER_PRODUCT)
        return Launch(kernel, batch * ceil_div(n, few_rows.UNIT_COLUMNS), arguments, cost)
    units = batch * ceil_div(m, height) * ceil_div(n, matmul.UNIT_COLUMNS)
    cost = batch * (m + PACKING_IN_ROWS) * n * k * NANOSECONDS_PER_PRODUCT
    return Launch(CpuKernel(matmul.multiply, (*description, b[0] == 1 != b[1])), units, arguments, cost)


def block_height(rows: int, most: int) -> int:
    """The rows of each unit, such that units are nearly equal."""
    return round_up(ceil_div(rows, ceil_div(rows, most)), TILE_ROWS)
