"""Cuts matrix products into units of work."""

import math
from dataclasses import replace

from ...core.division import ceil_div, round_up
from ...core.dtypes import BF16, F32
from ...core.layout import Axis
from ...core.settings import settings
from ...formula.hf32 import to_hf32
from ...kernels.cpu import few_rows, matmul, row_lanes, strips
from ...kernels.cpu.factors import RECIPROCAL_BITS
from ...kernels.cpu.product_walk import RIGHT, ProductForm
from ...kernels.cpu.tiles import TILE_ROWS, panel_columns
from ...steps import GroupedMatmul, Matmul, Step, View, copy, mapping
from ..interface import Launch
from .arguments import flat, known_strides, operands_of
from .compiler import CpuKernel, host

NANOSECONDS_PER_PRODUCT = 0.015
_NANOSECONDS_PER_BYTE = 0.03  # that one thread reads from memory
PACKING_IN_ROWS = 16  # what it costs
_MOST_CACHED_LEFT = 48 << 10  # elements


def _streams(step: Matmul) -> bool:
    """Whether the right matrix is used too little to be worth packing."""
    left, right = (view.layout for view in step.inputs[:2])
    return not step.strips and left.shape[-2] <= few_rows.MOST_ROWS and left.strides[-1] == right.strides[-2] == 1


def _streams_strips(step: Matmul) -> bool:
    return bool(step.strips) and step.inputs[0].shape[-2] <= strips.MOST_ROWS and not step.scale_count


def right_strides(step: Matmul) -> tuple[int, int]:
    """Along the depth and the columns. That of a dimension that is cut holds only for whole strips."""
    *outer, down, across = step.inputs[1].layout.strides
    if not step.strips:
        return down, across
    mean = outer[-1] // step.strips.width
    return (mean, across) if step.strips.cuts_depth else (down, mean)


def with_dense_strips(step: Matmul | GroupedMatmul) -> list[Step]:
    """Steps that copy strips which a plan has staged in another order, and then multiply; usually none."""
    left, right, *others = step.inputs
    if not (step.strips and step.strips.cuts_depth) or right.layout.strides[-2] == 1:
        return []
    distinct = View(right.buffer, right.layout.without_repeats())
    dense = View.scratch(right.dtype, distinct.transposed().shape).transposed()
    return [copy(dense, distinct), replace(step, inputs=(left, dense.broadcast_to(right.shape), *others))]


def _goes_by_dots(step: Matmul) -> bool:
    """Whether summing the lanes of each result costs less than packing the right matrix would."""
    left, right = (view.layout for view in step.inputs[:2])
    (m, k), lanes = left.shape[-2:], host().processor.register_bytes // F32.itemsize
    if step.strips or step.scale_count or step.in_hf32[1]:
        return False
    if left.dtype is not F32 or not left.strides[-1] == right.strides[-2] == 1 or k % lanes:
        return False
    # Each tile widens a right matrix of 16 bits anew, and reads the left from wherever it fits.
    most = few_rows.MOST_TILED_ROWS // (4 if right.dtype is not F32 else 2 if m * k > _MOST_CACHED_LEFT else 1)
    return 1 < m <= min(most, k // lanes)


def _goes_in_row_lanes(step: Matmul) -> bool:
    """Whether the factors go in pairs, and the left one is cheaper to pack than the right."""
    left, right = (view.layout for view in step.inputs[:2])
    (m, k), n = left.shape[-2:], right.shape[-1]
    if not (host().processor.has_bf16_pairs and left.dtype is right.dtype is BF16) or step.strips:
        return False
    fits = m <= min(row_lanes.MOST_ROWS, n) and 0 < round_up(m, row_lanes.LANES) * k <= row_lanes.MOST_LEFT_ELEMENTS
    return fits and left.strides[-1] == right.strides[-2] == 1 and not k % row_lanes.DEPTH_MULTIPLE


def _goes_unpacked(step: Matmul) -> bool:
    """Whether the right matrix has rows that tiles can read as they are, and is used too little to be worth packing."""
    left, right = (view.layout for view in step.inputs[:2])
    is_readable = not step.strips and right.dtype is F32 and right.strides[-1] == 1 and left.shape[-1] > 0
    is_whole_panels = not right.shape[-1] % panel_columns(host().processor)
    return is_readable and not step.in_hf32[1] and is_whole_panels and left.shape[-2] <= matmul.MOST_UNPACKED_ROWS


def with_readable_left(step: Matmul, block: Matmul | None = None) -> list[Step]:
    """Steps that copy the left matrix for the kernel and then multiply; none, if it can be read as it is.

    The kernel is that of `block`, if the product is done a block at a time.
    """
    left, right, *others = step.inputs
    goes_in_pairs = host().processor.has_bf16_pairs and left.dtype is right.dtype is BF16 and not left.shape[-1] % 2
    dtype = BF16 if goes_in_pairs and not _streams_strips(block or step) else F32
    is_readable = _streams(step) or (left.dtype is dtype and (left.layout.strides[-1] == 1 or left.shape[-1] == 1))
    if is_readable and not step.in_hf32[0]:
        return []
    shape = (*left.layout.without_repeats().shape[:-1], left.shape[-1])
    dense, distinct = View.scratch(dtype, shape), View(left.buffer, left.layout._replace(shape=shape))
    copying = mapping(to_hf32, dense, distinct) if step.in_hf32[0] else copy(dense, distinct)
    inputs = (dense.broadcast_to(left.shape), right, *others)
    return [copying, replace(step, inputs=inputs, in_hf32=(False, step.in_hf32[1]))]


def lower_matmul(step: Matmul, is_block: bool = False) -> Launch:
    """A block is one unit of work, whose kernel may be given smaller sizes than the step has."""
    arguments, dtypes, scalar_dtypes = operands_of(step)
    (*planes, m, n), k, outer = step.outs[0].shape, step.inputs[0].shape[-1], step.outer_axes
    out, a, _, *rest = (view.layout.strides[-2:] for view in step.outs + step.inputs)
    b = right_strides(step)
    # The strides of each along the columns, the rows and the depth.
    strides = [(out[1], out[0], 0), (0, a[0], a[1]), *((x[1], 0, x[0]) for x in (b, *rest[: step.scale_count]))]
    strides += [(x[1], x[0], 0) for x in rest[step.scale_count :]]
    axes = list(map(Axis, (n, m, k), zip(*strides, strict=True)))
    description = (step.formula, dtypes, scalar_dtypes, known_strides(axes[0]), step.scale_count)
    product = ProductForm(*description, known_strides(axes[2]), step.strips, step.in_hf32[1])
    height, batch, arithmetic = matmul.MOST_ROWS, math.prod(planes), m * NANOSECONDS_PER_PRODUCT
    cost = arithmetic + dtypes[RIGHT].itemsize * _NANOSECONDS_PER_BYTE  # of an element of the right matrix
    if _streams_strips(step):
        kernel = CpuKernel(strips.multiply_strips, (product, min(1 << (m - 1).bit_length(), strips.TILE_ROWS)))
        width = strips.UNIT_COLUMNS
    elif _goes_by_dots(step) and not is_block:
        kernel, width = CpuKernel(few_rows.multiply_by_dots, (product,)), few_rows.UNIT_COLUMNS
    elif _streams(step):
        scales_sums = (m, step.scale_count, step.group) == (1, 1, Matmul.GROUP_MULTIPLE)
        kernel = CpuKernel(few_rows.multiply_few_rows, (product, 1 << (m - 1).bit_length(), scales_sums))
        width = few_rows.UNIT_COLUMNS
    elif _goes_in_row_lanes(step) and not is_block:
        kernel = CpuKernel(row_lanes.multiply_row_lanes, (product, ceil_div(m, row_lanes.LANES)))
        width = row_lanes.UNIT_COLUMNS
    elif _goes_unpacked(step) and not is_block:
        kernel = CpuKernel(matmul.multiply_unpacked, (product,))
        width = _unit_size(n, matmul.MOST_UNPACKED_COLUMNS, matmul.UNIT_COLUMNS, batch)
    else:
        kernel, width = (
            CpuKernel(matmul.multiply, (*description, b[0] == 1 != b[1], step.strips, step.in_hf32[1])),
            matmul.UNIT_COLUMNS,
        )
        height = height if is_block else _unit_size(m, height, TILE_ROWS, batch * ceil_div(n, width))
        cost = arithmetic + PACKING_IN_ROWS * NANOSECONDS_PER_PRODUCT
    arguments += [height, width, ceil_div(1 << RECIPROCAL_BITS, step.group), *flat(axes), len(outer), *flat(outer)]
    return Launch(kernel, batch * ceil_div(m, height) * ceil_div(n, width), arguments, batch * n * k * cost)


def _unit_size(size: int, most: int, multiple: int, others: int) -> int:
    """How much of an axis each unit takes, so that the threads finish soonest. The other axes have `others` units.

    No sum depends on the choice.
    """
    fewest, threads = ceil_div(size, most), settings().threads
    choices = (round_up(ceil_div(size, count), multiple) for count in range(fewest, fewest + threads))
    return min(choices, key=lambda part: ceil_div(others * ceil_div(size, part), threads) * (part + PACKING_IN_ROWS))
