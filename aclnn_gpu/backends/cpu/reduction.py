"""Chooses how a Reduce or a Scan walks its slices, and whether to cut it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.division import ceil_div
from ...core.layout import Axis
from ...kernels.cpu import reduction, transposing
from ...steps import (
    Reduce,
    Scan,
    Step,
    dense_input,
)
from ...steps.cutting import cut
from ..interface import Launch, Part
from .arguments import TILE_ELEMENTS, known_strides, loop_nest, operands_of, with_ranges
from .compiler import CpuKernel
from .elementwise import LEAST_VECTORISED_ROW

_MOST_TERMS = 256  # that one total takes in a row, which bounds a sum's rounding error
_TOTALS_BYTES = 256  # of a long slice; not the processor's to choose, so that all add in one order
_FEWEST_LANES = 16
_STREAMS = 3
_LEAST_STREAMED_BYTES = 512 << 10
_MOST_LIGHT_INSTRUCTIONS = 8  # with the parameters


def lower_reduce(step: Reduce) -> Sequence[Part]:
    (folded, *more), (kept, *outer) = step.axes()
    is_running, leader = isinstance(step, Scan), len(step.outs)
    lanes = _TOTALS_BYTES // max(len(fold.dtypes) * max(t.itemsize for t in fold.dtypes) for fold in step.stages.folds)
    lanes = min(1 << lanes.bit_length() - 1, 4 * _FEWEST_LANES)
    is_across = kept.size >= LEAST_VECTORISED_ROW and (
        abs(kept.strides[leader]) == 1 != abs(folded.strides[leader]) or (folded.size < 8 and not is_running)
    )
    if is_across and not is_running and (pieces := _with_dense_slices(step, folded, kept)):
        return pieces
    span = _MOST_TERMS * (1 if is_across else lanes)
    if more or (folded.size > span and not is_running):
        return cut(step, span)

    arguments, dtypes, scalar_dtypes = operands_of(step)
    unknown = (None,) * len(dtypes)
    if is_across:
        block = reduction.BLOCK
        kernel = CpuKernel(
            reduction.across_slices, (is_running, step.stages, dtypes, scalar_dtypes, (unknown, known_strides(kept)))
        )
    else:
        block = max(TILE_ELEMENTS // max(folded.size, 1), 1)
        description = (step.stages, dtypes, scalar_dtypes, (known := known_strides(folded), unknown))
        if is_running:  # sums of floats stay in order, so that they round as PyTorch's do
            is_vectorised = None not in known and folded.size >= _FEWEST_LANES and not step.stages.folds[0].rounds
            kernel = CpuKernel(reduction.scan_along_slices, (is_vectorised, *description))
        else:
            width = lanes if folded.size >= 2 * lanes else min(lanes, _FEWEST_LANES)
            streams = _STREAMS if width == lanes and _is_bound_by_memory(step) and kept.size > 1 else 1
            block *= streams
            kernel = CpuKernel(reduction.along_slices, (width, streams, *description))
    planes = math.prod(axis.size for axis in outer)
    cost = planes * kept.size * (5 + folded.size * (1 if is_running else 0.1 * len(step.stages.folds)))
    arguments += [block, *loop_nest((folded, kept), outer)]
    launch = Launch(kernel, planes * ceil_div(kept.size, block), arguments, cost)
    return [with_ranges(launch, step, kept, block) if folded.size and not outer else launch]


def _with_dense_slices(step: Reduce, folded: Axis, kept: Axis) -> list[Step]:
    """Steps that first transpose the input, if the output would otherwise be stored one element at a time."""
    x, *others = step.inputs
    if not step.stages.spread or folded.strides[0] != 1 or min(folded.size, kept.size) < transposing.LEAST_SIZE:
        return []
    if x.dtype not in transposing.DTYPES or not step.outs[0].layout.is_row_major:
        return []
    dense, copies = dense_input(x)
    return [*copies, replace(step, inputs=(dense, *others))] if copies else []


def _is_bound_by_memory(step: Reduce) -> bool:
    """Whether it is one pass of little arithmetic over much memory, as a matrix times a vector is."""
    (fold, *others), spread, _ = step.stages
    is_light = not others and not spread and len(fold.terms.instructions) <= _MOST_LIGHT_INSTRUCTIONS
    return is_light and math.prod(step.shape) * step.inputs[0].dtype.itemsize >= _LEAST_STREAMED_BYTES
