"""Quantisation by scales that differ from row to row, or from block to block."""

from ...core.division import ceil_div
from ...core.dtypes import F32, I8, I32
from ...formula import Value, minimum
from ...formula.folds import greatest, least
from ...steps import LateScalar, Step, View, mapping, reduction
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape, require_one_element
from ..declaration import operator
from ..optional import MaybeTensor, present
from .groups import PerGroup, RowGroups, of_group
from .levels import (
    divided,
    filling_levels,
    magnitude,
    require_levels,
    require_named_levels,
    require_row_scales,
    saturated,
)

_INPUTS = "const aclTensor *x, const aclTensor *smoothScalesOptional"
_BLOCKS = (
    "const aclTensor *x, double minScale, char *roundModeOptional, int64_t dstType, int64_t rowBlockSize, "
    "int64_t colBlockSize"
)
_OUTPUTS = "const aclTensor *yOut, const aclTensor *scaleOut"


@operator(
    "DynamicQuantV2",
    f"{_INPUTS}, const aclTensor *groupIndexOptional, int64_t dstType, {_OUTPUTS}, const aclTensor *offsetOut",
    optional="offsetOut",
)
def quantise_rows(
    x: TensorArgument,
    smoothing: MaybeTensor,
    group_ends: MaybeTensor,
    code: int,
    out: TensorArgument,
    scale: TensorArgument,
    offset: MaybeTensor,
) -> list[Step]:
    """Each row, scaled to fill 8 or 4 bits; the scale; and if wanted an offset, which makes it asymmetric.

    Rows past the end of the last group belong to that group.
    """
    out.suggest(I32 if code == I32.code else I8)  # CANN goes by the output's dtype alone
    view, low, high, afterwards = require_levels(out, x)
    outs = [view, *(require_row_scales(tensor, x) for tensor in present(scale, offset))]
    factors = require_exact_shape(smoothing, x.shape[-1:]) if smoothing and not group_ends else None
    if not x.size:
        return []
    steps: list[Step] = []
    if smoothing and group_ends:
        with found_in_tiling():
            shape = (group_ends.size, x.shape[-1]) if group_ends.size else x.shape[-1:]
            table = require_exact_shape(smoothing, shape).broadcast_to((group_ends.size or 1, x.shape[-1]))
        groups, factors = RowGroups.of(x.shape, group_ends), View.scratch(x.dtype, x.shape)
        steps = [*groups.steps, mapping(of_group, factors, groups.table(table), groups.numbers)]
    finding = reduction(_quantised, outs, [len(x.shape) - 1], x.view, factors, low, high, bool(offset))
    return [*steps, finding, *afterwards]


@operator("DynamicQuant", f"{_INPUTS}, {_OUTPUTS}")
def quantise_rows_symmetrically(
    x: TensorArgument, smoothing: MaybeTensor, out: TensorArgument, scale: TensorArgument
) -> list[Step]:
    """DynamicQuantV2 with no groups and no offset."""
    return quantise_rows(x, smoothing, None, I8.code, out, scale, None)


def _quantised(x: Value, factor: Value | None, low: int, high: int, has_offset: bool) -> list[Value]:
    x = x if factor is None else x * factor
    if not has_offset:
        return filling_levels(x, low, high)
    bottom, top = least(x), greatest(x)
    scale = (top - bottom) / (high - low)
    offset = high - top / scale
    return [divided(x, scale, offset, low, high), scale, offset]


@operator(
    "GroupQuant",
    "const aclTensor *x, const aclTensor *scale, const aclTensor *groupIndex, const aclTensor *offsetOptional, "
    "int32_t dstType, aclTensor *y",
    writes="y",
)
def quantise_groups(
    x: TensorArgument,
    scale: TensorArgument,
    group_ends: TensorArgument,
    offset: MaybeTensor,
    code: int,
    out: TensorArgument,
) -> list[Step]:
    """x * scale + offset, rounded to 8 or 4 bits, where each group of rows has scales of its own.

    Rows past the end of the last group belong to that group.
    """
    scales = require_exact_shape(scale, (group_ends.size, x.shape[1]))
    view, low, high, afterwards = require_named_levels(code, out, x)
    if not x.size:
        return []
    groups, shift = RowGroups.of(x.shape, group_ends), require_one_element(offset) if offset and offset.size else None
    scaling = mapping(_scaled, view, x.view, groups.table(scales), groups.numbers, shift, low, high)
    return [*groups.steps, scaling, *afterwards]


def _scaled(x: Value, scales: PerGroup, group: Value | None, offset: Value | None, low: int, high: int) -> Value:
    x *= of_group(scales, group)
    return saturated(x if offset is None else x + offset, low, high)


@operator("DynamicBlockQuant", f"{_BLOCKS}, {_OUTPUTS}")
def quantise_blocks(
    x: TensorArgument,
    least_factor: LateScalar,
    _rounding: str | None,
    _code: int,
    _height: int,
    width: int,
    out: TensorArgument,
    scale: TensorArgument,
) -> list[Step]:
    """Each block of a row, scaled to fill 8 bits; and the scale, which is at most the reciprocal of minScale."""
    out.suggest(I8)
    scale.suggest(F32)
    last, (blocks, rest) = len(x.shape) - 1, divmod(x.shape[-1], width)
    with found_in_tiling():
        levels = require_exact_shape(out, x.shape)
        scales = require_exact_shape(scale, (*x.shape[:-1], ceil_div(x.shape[-1], width)))
    steps: list[Step] = []
    for first, count, length in ((0, blocks, width), (blocks, 1, rest)):
        if count and length:
            source, target = (
                view.narrowed(last, first * width, count * length).split(last, count, length)
                for view in (x.view, levels)
            )
            outs = [target, scales.narrowed(last, first, count).repeated(last + 1)]
            steps.append(reduction(_of_block, outs, [last + 1], source, least_factor.to(F32)))
    return steps


@operator("DynamicBlockQuantV2", f"{_BLOCKS}, double dstTypeMax, {_OUTPUTS}")
def quantise_blocks_v2(
    x: TensorArgument,
    least_factor: LateScalar,
    rounding: str | None,
    code: int,
    height: int,
    width: int,
    _highest: LateScalar,
    out: TensorArgument,
    scale: TensorArgument,
) -> list[Step]:
    """DynamicBlockQuant, with an option that only later products use."""
    return quantise_blocks(x, least_factor, rounding, code, height, width, out, scale)


def _of_block(x: Value, least_factor: Value) -> list[Value]:
    scale = minimum(magnitude(x) / 127, 1 / abs(least_factor))
    return [divided(x, scale, None), scale]
