"""Convolutions in which a patch serves too few filters to repay packing it, and their weights' gradients.

Taps are multiplied where they lie. Several filters go together, since they share the masks of the padding.
"""

from collections.abc import Iterator

from aclnn_gpu.core.dtypes import F32, DType
from aclnn_gpu.formula import Value, minimum, multiply_add, where
from aclnn_gpu.formula.tracing import Formula

from .code import Code, Variable, divide, pieces_in
from .convolution import Epilogue, overlapping_vectors
from .memory import Lanes, Pointer
from .operands import read_operands
from .patches import LaneRun, PixelBlock, PixelLines, WindowForm

TOGETHER = 8  # filters
UNIT_FILTERS = 8 * TOGETHER
UNIT_PIXELS = 512
MOST_DEPTH = 1024  # of a filter

_PITCH = UNIT_PIXELS + 16  # so that rows fall into different sets of the cache


class _FilterRows:
    """The filters of all groups. The arguments are their number, those of a group, and the channels and taps of one."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.count, self._per_group, self.channels, self.taps = code.integers(4)
        self._groups = code.array(self.count.dtype, UNIT_FILTERS + TOGETHER)
        self._top = code.variable(0)

    def blocks(self, unit: Value) -> Iterator[tuple[Value, Value]]:
        """The first and the number of each few that go together, among those of a unit."""
        code, top = self._code, unit * UNIT_FILTERS
        self._top.value, end = top, minimum(top + UNIT_FILTERS, self.count)
        group, own = map(code.variable, divide(top, self._per_group))
        for row in code.range(0, end - top + TOGETHER):  # past the end, the last is taken again
            self._groups[row] = group.value
            is_last = (own.value + 1 == self._per_group) & (top + row + 1 < end)
            group.value, own.value = where(is_last, group.value + 1, group.value), where(is_last, 0, own.value + 1)
        for first in code.range(top, end, TOGETHER):
            yield first, minimum(end - first, TOGETHER)

    def place_of(self, row: Value) -> tuple[Value, Value]:
        """A filter's group, and its number there."""
        group = self._groups[row - self._top.value]
        return group, row - group * self._per_group

    def images(self, image: Pointer, block: PixelBlock, first: Value) -> list[Pointer]:
        return [image + self.place_of(first + k)[0] * block.group_pitch for k in range(TOGETHER)]


def convolve_depthwise(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    form: WindowForm,
    is_dense: bool,
) -> None:
    """The operands are the output, the image, the weight, which is row-major, and the formula's other inputs.

    A unit of work is some filters at some pixels. Own arguments: those of the filters, a PixelBlock and an Epilogue.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    filters, block = _FilterRows(code), PixelBlock(code, form, UNIT_PIXELS)
    epilogue, depth = Epilogue(code, formula, operands, scalars, form.rank, is_dense), filters.channels * filters.taps
    factors, sums = code.array(F32, MOST_DEPTH * TOGETHER), code.array(F32, _PITCH * TOGETHER)
    for unit in code.units():
        down, across = divide(unit, pieces_in(block.pixels, UNIT_PIXELS))
        first = across * UNIT_PIXELS
        count = minimum(block.pixels - first, UNIT_PIXELS)
        block.locate(first, count)
        for top, rows in filters.blocks(down):
            for k in code.range(0, depth):
                for row in range(TOGETHER):
                    factors[k * TOGETHER + row] = operands[2][(top + minimum(rows - 1, row)) * depth + k]
            images = filters.images(operands[1], block, top)
            for run in block.runs():
                totals, taken = _zeros(code), code.variable(0)
                for channel in code.range(0, filters.channels):
                    for offset, mask in _taps(
                        code, block, run, 0, run.offset + channel * block.channel_pitch, run.mask
                    ):
                        wide = block.prepared(mask)
                        for row, (image, total) in enumerate(zip(images, totals, strict=True)):
                            factor = (factors + taken.value)[row]
                            total.value = multiply_add(block.load(image, offset, wide), factor, total.value)
                        taken.value += TOGETHER
                at = Lanes(run.vector * block.lanes, block.lanes)
                for row, total in enumerate(totals):
                    (sums + row * _PITCH)[at] = where(run.mask, total.value, (sums + row * _PITCH)[at])
            epilogue.store(sums, _PITCH, rows, lambda row: filters.place_of(top + row), first, count)  # noqa: B023


def depthwise_weight_gradient(code: Code, form: WindowForm) -> None:
    """The operands are the partial sums, which are dense (part, filter, channel, tap), the image and the gradient.

    A unit of work is some filters, summed over a part of the pixels. Own arguments: the pixels of a part, and those of
    the filters, a PixelBlock and the gradient's PixelLines, whose lines must be dense.
    """
    out, image, gradient = (code.pointer(F32) for _ in range(3))
    (span,), filters, block = code.integers(1), _FilterRows(code), PixelBlock(code, form, UNIT_PIXELS)
    lines, depth = PixelLines(code, form.rank, is_dense=True), filters.channels * filters.taps
    factors, found = code.array(F32, _PITCH * TOGETHER), code.array(F32, TOGETHER)
    for unit in code.units():
        part, down = divide(unit, pieces_in(filters.count, UNIT_FILTERS))
        end = minimum(part * span + span, block.pixels)
        for first in code.range(part * span, end, UNIT_PIXELS):
            count = minimum(end - first, UNIT_PIXELS)
            block.locate(first, count)
            for top, rows in filters.blocks(down):
                for done, offset, length in lines.pieces(first, count):
                    for row in code.range(0, TOGETHER):
                        group, own = filters.place_of(top + minimum(row, rows - 1))
                        source = gradient + (offset + group * lines.group_pitch + own * lines.filter_pitch)
                        for at in overlapping_vectors(code, length):
                            (factors + (row * _PITCH + done))[at] = source[at]
                images = filters.images(image, block, top)
                for k in code.range(0, depth):
                    channel, tap = divide(k, filters.taps)
                    shifts, totals = block.shifts_of(tap), _zeros(code)
                    distance = channel * block.channel_pitch + block.distance(shifts)
                    for run in block.runs():
                        wide = block.prepared(mask := block.mask_of(run, shifts))
                        for number, (source, total) in enumerate(zip(images, totals, strict=True)):
                            factor = (factors + number * _PITCH).load(run.vector * block.lanes, block.lanes, mask)
                            loaded = block.load(source, run.offset + distance, wide)
                            total.value = multiply_add(loaded, factor, total.value)
                    for number, total in enumerate(totals):
                        (found[number],) = code.across_lanes(lambda a, b: a + b, total.value)
                    for row in code.range(0, rows):
                        target = out + ((part * filters.count + top + row) * depth + k)
                        target[0] = where(first == part * span, 0, target[0]) + found[row]


def _zeros(code: Code) -> list[Variable]:
    return [code.variable(code.constant(0, F32), code.lanes_for(F32.itemsize)) for _ in range(TOGETHER)]


def _taps(
    code: Code, block: PixelBlock, run: LaneRun, dim: int, offset: Value, mask: Value
) -> Iterator[tuple[Value, Value]]:
    """Loops over the kernel from `dim` on. Gives each tap's offset, and the lanes in which it lies within the image."""
    if dim == len(block.dimensions):
        yield offset, mask
        return
    dimension = block.dimensions[dim]
    for tap in code.range(0, dimension.kernel):
        shift = tap * dimension.dilation
        inside = mask & block.is_inside(run, dim, shift)
        yield from _taps(code, block, run, dim + 1, offset + shift * dimension.pitch, inside)
