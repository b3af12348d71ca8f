"""Quantisation by scales that differ from row to row."""

from ...core.dtypes import F32, I8, I32, I64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, clamp, minimum, nearest, total
from ...formula.folds import greatest, least
from ...steps import Indexed, Step, View, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_dtypes,
    require_exact_dtype,
    require_named_dtype,
    require_one_element,
    require_rank,
    require_same_dtype,
    require_shape,
)
from ..declaration import operator
from ..formulas import look_up
from ..optional import present
from ..support import A2_ON, BUT_310B, FLOATS, INDICES
from .levels import Levels, filling_levels, require_levels

SUPPORT = FLOATS.without(F32).on(*BUT_310B)
_OF_GROUPS = FLOATS.on(*A2_ON)
_INPUTS = "const aclTensor *x, const aclTensor *smoothScalesOptional"
_OUTPUTS = "const aclTensor *yOut, const aclTensor *scaleOut"


@operator(
    "DynamicQuantV2",
    f"{_INPUTS}, const aclTensor *groupIndexOptional, int64_t dstType, {_OUTPUTS}, const aclTensor *offsetOut",
    SUPPORT,
    optional="offsetOut",
)
def quantise_rows(
    x: TensorArgument,
    smoothing: TensorArgument | None,
    group_ends: TensorArgument | None,
    code: int,
    out: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
) -> list[Step]:
    """Each row, scaled to fill 8 or 4 bits; the scale; and if wanted an offset, which makes it asymmetric."""
    require_dtypes(SUPPORT.here, x)
    require_rank(x, *range(2, 9))
    view, low, high, afterwards = _require_levels(code, out, x)
    outs = [view]
    for tensor in present(scale, offset):
        require_exact_dtype(F32, tensor)
        require_shape(tensor, x.shape[:-1])
        outs.append(with_unit_dimensions(tensor.view, (*x.shape[:-1], 1)))
    factors, steps = _factors(x, smoothing, group_ends)
    finding = reduction(_quantised, outs, [len(x.shape) - 1], x.view, factors, low, high, bool(offset))
    return [*steps, finding, *afterwards]


@operator("DynamicQuant", f"{_INPUTS}, {_OUTPUTS}", SUPPORT)
def quantise_rows_symmetrically(
    x: TensorArgument, smoothing: TensorArgument | None, out: TensorArgument, scale: TensorArgument
) -> list[Step]:
    """DynamicQuantV2 with no groups and no offset."""
    out.suggest(I8)
    require_dtypes((I8, I32), out)
    return quantise_rows(x, smoothing, None, out.dtype.code, out, scale, None)


def _factors(
    x: TensorArgument, smoothing: TensorArgument | None, group_ends: TensorArgument | None
) -> tuple[View | None, list[Step]]:
    """What to multiply x by first."""
    if not smoothing:
        if group_ends:
            raise invalid("smoothScalesOptional is NULL; with groupIndexOptional it must not be")
        return None, []
    require_same_dtype(smoothing, x)
    shape = (group_ends.size, x.shape[-1]) if group_ends else x.shape[-1:]
    if smoothing.shape != shape or 0 in shape[:-1]:
        raise invalid(f"smoothScalesOptional has shape {list(smoothing.shape)}; it must be {list(shape)}, with rows")
    if not group_ends:
        return smoothing.view, []
    return _of_each_row(x, smoothing, group_ends)


def _of_each_row(x: TensorArgument, of_groups: TensorArgument, group_ends: TensorArgument) -> tuple[View, list[Step]]:
    require_dtypes(INDICES, group_ends)
    require_rank(group_ends, 1)
    groups, factors = View.scratch(I64, (*x.shape[:-1], 1)), View.scratch(of_groups.dtype, x.shape)
    rows = View.ordinals(groups.shape).broadcast_to((*x.shape[:-1], group_ends.size))
    last_group, table = Scalar.of(group_ends.size - 1, I64), Indexed(of_groups.view.moved_last(0))
    return factors, [
        reduction(_group, groups, [len(x.shape) - 1], rows, group_ends.view, last_group),
        mapping(look_up, factors, table, groups),
    ]


def _group(row: Value, end: Value, last: Value) -> Value:
    return minimum(total((end.cast(I64) <= row).cast(I64)), last)


def _quantised(x: Value, factor: Value | None, low: int, high: int, has_offset: bool) -> list[Value]:
    x = x if factor is None else x * factor
    if not has_offset:
        return filling_levels(x, low, high)
    bottom, top = least(x), greatest(x)
    scale = (top - bottom) / (high - low)
    offset = high - top / scale
    return [clamp(nearest(x / scale + offset), low, high), scale, offset]


@operator(
    "GroupQuant",
    "const aclTensor *x, const aclTensor *scale, const aclTensor *groupIndex, const aclTensor *offsetOptional, "
    "int32_t dstType, aclTensor *y",
    _OF_GROUPS,
    writes="y",
)
def quantise_groups(
    x: TensorArgument,
    scale: TensorArgument,
    group_ends: TensorArgument,
    offset: TensorArgument | None,
    code: int,
    out: TensorArgument,
) -> list[Step]:
    """x * scale + offset, rounded to 8 or 4 bits, where each group of rows has scales of its own."""
    require_dtypes(_OF_GROUPS.here, x, scale)
    require_rank(x, 2)
    if scale.shape != (shape := (group_ends.size, x.shape[1])) or not group_ends.size:
        raise invalid(f"scale has shape {list(scale.shape)}; it must be {list(shape)}, with rows")
    if offset:
        require_same_dtype(offset, scale)
    view, low, high, afterwards = _require_levels(code, out, x)
    (factors, steps), shift = _of_each_row(x, scale, group_ends), offset and require_one_element(offset)
    return [*steps, mapping(_scaled, view, x.view, factors, shift, low, high), *afterwards]


def _scaled(x: Value, scale: Value, offset: Value | None, low: int, high: int) -> Value:
    return clamp(nearest(x * scale if offset is None else x * scale + offset), low, high)


def _require_levels(code: int, out: TensorArgument, x: TensorArgument) -> Levels:
    require_named_dtype("dstType", code, out, (I8, I32))
    return require_levels(out, x)
