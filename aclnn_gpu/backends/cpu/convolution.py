"""Cuts convolutions into units of work, and copies the operands that their kernels cannot read as they lie."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...core.division import ceil_div, round_up
from ...core.dtypes import F32, I32, I64
from ...kernels.cpu import convolution, depthwise
from ...kernels.cpu.patches import WindowForm
from ...steps import Step, View, copy, dense_input
from ...steps.convolving import PLANE, Convolution, WeightGradient, Windowed
from ..interface import Launch
from .arguments import operands_of
from .compiler import CpuKernel
from .products import NANOSECONDS_PER_PRODUCT, PACKING_IN_ROWS, block_height

_NANOSECONDS_PER_DEPTHWISE_PRODUCT = 0.05
_ENOUGH_UNITS = 32  # not the machine's to choose, so that all add in one order
_PIXELS_IN_PART = (2048, 1 << 15)  # at least, to repay its partial sums, and at most, to bound their rounding error


def lower_convolution(step: Convolution) -> Sequence[Step | Launch]:
    image, weight, *others = step.inputs
    image, steps = _readable(image)
    step = replace(step, inputs=(image, weight, *others))
    if step.is_transposed:
        return [*steps, *step.phases()]
    is_direct, (groups, filters, channels, *kernel) = _is_direct(step), weight.shape
    weight, copies = dense_input(weight, F32) if is_direct else _with_dense_filters(weight)
    step = replace(step, inputs=(image, weight, *others))
    (arguments, dtypes, scalar_dtypes), (form, pixels, windows) = operands_of(step), _pixel_block(step, image)
    is_dense, lines = _pixel_lines(step.outs[0])
    taps, description = math.prod(kernel), (step.formula, dtypes, scalar_dtypes, form, is_dense)
    if is_direct:
        function, arguments = depthwise.convolve_depthwise, [*arguments, groups * filters, filters, channels, taps]
        units = ceil_div(groups * filters, depthwise.UNIT_FILTERS) * ceil_div(pixels, depthwise.UNIT_PIXELS)
    else:
        function, height = convolution.convolve, block_height(filters, convolution.MOST_FILTERS)
        blocks = _filter_blocks(channels, taps, convolution.MOST_DEPTH, _has_taps_last(weight))
        arguments += [filters, height, *weight.layout.strides[:2], *blocks]
        units = groups * ceil_div(filters, height) * ceil_div(pixels, convolution.UNIT_PIXELS)
    arguments += [*windows, *lines, *(stride for view in others for stride in view.layout.strides)]
    return [*steps, *copies, Launch(CpuKernel(function, description), units, arguments, _cost(step, pixels))]


def lower_weight_gradient(step: WeightGradient) -> Sequence[Step | Launch]:
    (image, steps), (gradient, more) = _readable(step.inputs[0]), _readable(step.inputs[1])
    if not _pixel_lines(gradient)[0]:
        gradient, more = dense_input(step.inputs[1], F32)
    (form, pixels, windows), (_, lines) = _pixel_block(step, image), _pixel_lines(gradient)
    weight, (groups, filters, channels, *kernel) = step.weight, step.weight.shape
    is_direct, taps = _is_direct(step), math.prod(kernel)
    blocks = _filter_blocks(channels, taps, convolution.GRADIENT_DEPTH, has_taps_last=True)
    if is_direct:
        units = ceil_div(groups * filters, depthwise.UNIT_FILTERS)
    else:
        units = groups * ceil_div(filters, convolution.GRADIENT_FILTERS)
        units *= ceil_div(channels, blocks[2]) * ceil_div(taps, blocks[3])
    least, most = _PIXELS_IN_PART
    span = round_up(min(max(ceil_div(pixels, ceil_div(_ENOUGH_UNITS, units)), least), most), depthwise.UNIT_PIXELS)
    parts = ceil_div(pixels, span)
    is_final = parts == 1 and weight.dtype is F32 and weight.layout.is_row_major
    out = weight if is_final else View.scratch(F32, (parts, *weight.shape))
    own = [span, groups * filters, filters, channels, taps] if is_direct else [groups, filters, span, *blocks]
    function = depthwise.depthwise_weight_gradient if is_direct else convolution.weight_gradient
    arguments = [out.buffer, image.buffer, gradient.buffer, *own, *windows, *lines]
    sums = Launch(CpuKernel(function, (form,)), parts * units, arguments, _cost(step, pixels))
    afterwards = [] if is_final else [step.summing(out) if parts > 1 else copy(weight, out.selected(0, 0))]
    return [*steps, *more, sums, *afterwards]


def _is_direct(step: Windowed) -> bool:
    return step.is_depthwise and math.prod(step.weight.shape[2:]) <= depthwise.MOST_DEPTH


def _cost(step: Windowed, pixels: int) -> float:
    groups, filters, *depth = step.weight.shape
    if _is_direct(step):
        return step.weight.layout.size * pixels * _NANOSECONDS_PER_DEPTHWISE_PRODUCT
    return groups * (filters + PACKING_IN_ROWS) * math.prod(depth) * pixels * NANOSECONDS_PER_PRODUCT


def _readable(image: View) -> tuple[View, list[Step]]:
    """An image in f32 with dense rows, and the steps that make it so."""
    is_dense = image.layout.strides[-1] == 1 or image.shape[-1] == 1
    return (image, []) if image.dtype is F32 and is_dense else dense_input(image, F32)


def _has_taps_last(weight: View) -> bool:
    return weight.permuted(range(2, len(weight.shape))).layout.is_row_major


def _with_dense_filters(weight: View) -> tuple[View, list[Step]]:
    """A weight in f32 whose filters are dense, with the taps or the channels last, and the steps that make it so."""
    rank = len(weight.shape)
    by_tap = weight.moved_last(2)
    if weight.dtype is F32 and (_has_taps_last(weight) or _has_taps_last(by_tap)):
        return weight, []
    if weight.permuted(range(PLANE, rank)).layout.is_row_major:
        return dense_input(weight, F32)
    dense, steps = dense_input(by_tap, F32)  # as a few taps that lie apart are slow to copy
    return dense.permuted([0, 1, rank - 1, *range(2, rank - 1)]), steps


def _filter_blocks(channels: int, taps: int, most: int, has_taps_last: bool) -> list[int]:
    """The arguments of a FilterBlocks, whose blocks are nearly equal."""
    outer, inner = (channels, taps) if has_taps_last else (taps, channels)
    across = ceil_div(inner, ceil_div(inner, most))
    down = ceil_div(outer, ceil_div(outer, most // inner)) if across == inner else 1
    return [channels, taps, *((down, across, taps, 1) if has_taps_last else (across, down, 1, channels))]


def _pixel_block(step: Windowed, image: View) -> tuple[WindowForm, int, list[int]]:
    """The form of a PixelBlock, its pixels in all, and its arguments."""
    (_, shape, strides), pixels = image.layout, image.shape[0] * math.prod(step.windows)
    pitches = (*strides[PLANE:-1], 1)  # a row is dense, or has one element
    columns = zip(shape[PLANE:], pitches, step.windows, step.weight.shape[PLANE:], step.spacings, strict=True)
    arguments = [number for *sizes, spacing in columns for number in (*sizes, *spacing)]
    stride = step.spacings[-1].stride
    form = WindowForm(len(step.spacings), stride if stride <= 2 else None, I32 if step.reach < 2**30 else I64)
    return form, pixels, [pixels, *strides[:PLANE], *arguments]


def _pixel_lines(image: View) -> tuple[bool, list[int]]:
    """Whether the lines of a PixelLines are dense, and its arguments."""
    _, shape, strides = image.permuted([0, *range(PLANE, len(image.shape))]).layout
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if axes and stride == math.prod(axes[-1]):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size > 1:
            axes.append((size, stride))
    if math.prod(shape[1:]) == 1:  # so that any dense image has dense lines
        axes.insert(0, (1, 1))
    axes += [(1, 1)] * (len(shape) - len(axes))
    return axes[0][1] == 1, [*image.layout.strides[1:PLANE], *(number for axis in axes for number in axis)]
