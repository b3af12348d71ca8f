"""SwiGlu, fused with the quantisation of its result."""

from ...core.dtypes import F32, I8, I32, INT4
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Value
from ...steps import LateScalar, Step, View, fill, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import found_in_tiling, require_exact_shape
from ..declaration import operator
from ..optional import MaybeTensor
from ..pointwise.activation import swish
from ..pointwise.bounded_gates import clipped_product
from .groups import PerGroup, RowGroups, of_group
from .levels import filling_levels, magnitude, require_elements, require_levels, require_row_scales, saturated
from .products import restored

_SUMS = (
    "const aclTensor *x, const aclTensor *weightScaleOptional, const aclTensor *activationScaleOptional, "
    "const aclTensor *biasOptional, const aclTensor *quantScaleOptional, const aclTensor *quantOffsetOptional"
)
_MODE = "const aclTensor *groupIndexOptional, bool activateLeft, char *quantModeOptional"
_OUTPUTS = "const aclTensor *yOut, const aclTensor *scaleOut"
_BYTES_FOR_A_ROW = 195484  # of a vector core's buffer

MaybePerGroup = PerGroup | None


@operator("DequantSwigluQuant", f"{_SUMS}, {_MODE}, {_OUTPUTS}")
def dequant_swiglu_quant(
    x: TensorArgument,
    column_scale: MaybeTensor,
    row_scale: MaybeTensor,
    bias: MaybeTensor,
    scale: MaybeTensor,
    offset: MaybeTensor,
    counts: MaybeTensor,
    is_left: bool,
    mode: str | None,
    out: TensorArgument,
    found_scale: TensorArgument,
    clipping: tuple[LateScalar, ...] = (),
) -> list[Step]:
    """SwiGlu of each row, which may be a quantised product's sums, in 8 bits. Groups of rows have their own scales.

    `groupIndexOptional` must be a vector with the number of rows in each group. Rows past the end of the last group
    belong to that group, where a card leaves them undefined. In static mode, `scaleOut` gets 0.
    """
    is_static, width = mode != "dynamic", x.shape[-1]
    if counts and len(counts.shape) == 2:
        raise declined(f"{counts.name} has shape {list(counts.shape)}; aclnn-gpu takes only a vector of counts")
    if x.dtype is not I32:  # CANN then ignores these
        column_scale = row_scale = bias = None
    groups = RowGroups.of(x.shape, counts, are_counts=True)
    steps, hidden = groups.steps.copy(), View.scratch(F32, (*x.shape[:-1], width // 2))

    def per_group(tensor: MaybeTensor, length: int, may_be_one: bool) -> View | None:
        if not tensor:
            return None
        if not counts:
            length = 1 if may_be_one and tensor.size == 1 else length
            return require_elements(tensor, (1, length), steps)
        return _require_group_rows(tensor, counts.size, length, may_be_one)

    with found_in_tiling():
        if counts:
            _require_room(x, 37 + 8 * bool(bias) + 5 * bool(clipping) + 4 * is_static)
        before = [per_group(tensor, width, False) for tensor in (column_scale, bias)]
        after = [
            per_group(tensor, width // 2, is_static or not counts) for tensor in (scale, offset if is_static else None)
        ]
        rows = require_elements(row_scale, (*x.shape[:-1], 1), steps) if row_scale and row_scale.size else None
        out.suggest(I8)
        levels, scales = require_levels(out, hidden), require_row_scales(found_scale, x)
    if not x.size:
        return []
    sides = [
        argument
        for side in ((0, 1) if is_left or clipping else (1, 0))
        for argument in (
            _half(x.view, side, bool(clipping)),
            *(groups.table(view and _half(view, side, bool(clipping))) for view in before),
        )
    ]
    arguments = (groups.numbers, rows, *sides, *map(groups.table, after), is_static, *clipping)
    if is_static:
        return [*steps, mapping(_of_sums, levels.view, *arguments), fill(scales, Scalar.of(0, F32))]
    finding = reduction(filling_levels, [levels.view, scales], [len(x.shape) - 1], hidden, levels.low, levels.high)
    return [*steps, mapping(_of_sums, hidden, *arguments), finding]


@operator(
    "DequantSwigluQuantV2",
    f"{_SUMS}, {_MODE}, int64_t dstType, char *roundModeOptional, int64_t activateDim, int64_t swigluMode, "
    f"double clampLimit, double gluAlpha, double gluBias, {_OUTPUTS}",
)
def dequant_swiglu_quant_v2(
    x: TensorArgument,
    column_scale: MaybeTensor,
    row_scale: MaybeTensor,
    bias: MaybeTensor,
    scale: MaybeTensor,
    offset: MaybeTensor,
    counts: MaybeTensor,
    is_left: bool,
    mode: str | None,
    _code: int,
    _rounding: str | None,
    _dim: int,
    is_clipped: int,
    limit: LateScalar,
    alpha: LateScalar,
    linear_bias: LateScalar,
    out: TensorArgument,
    found_scale: TensorArgument,
) -> list[Step]:
    """DequantSwigluQuant, where a swigluMode of 1 takes ClippedSwiglu of alternate elements.

    vllm-ascend replaces this operator with one of its own, which differs where `swigluMode` is 1. That one takes the
    two halves of a row, and reads a `clampLimit` of 0 as no limit. CANN's takes alternate elements, and ignores the
    mode if there are no groups.

    With groups, ours is CANN's, and the C library refuses vllm-ascend's calls in that mode. Without groups, ours
    accepts that mode only where the two agree: for a `clampLimit` of 0, a `gluAlpha` of 1 and a `gluBias` of 0.

    See aclnnDequantSwigluQuant for the groups.
    """
    clipping = tuple(each.to(F32) for each in (alpha, limit, linear_bias)) if is_clipped and counts else ()
    terms = (column_scale, row_scale, bias, scale, offset)
    return dequant_swiglu_quant(x, *terms, counts, is_left, mode, out, found_scale, clipping)


def _require_room(x: TensorArgument, bytes_per_result: int) -> None:
    if x.shape[-1] > (most := _BYTES_FOR_A_ROW // bytes_per_result // 32 * 64):
        raise invalid(f"x has shape {list(x.shape)}; with groups and these options, rows may have {most} elements")


def _require_group_rows(tensor: TensorArgument, groups: int, length: int, is_vector_of_groups: bool) -> View:
    """A row for each group. A vector has either a number for each group, or the row of the only one."""
    vectors = [(groups,)] if is_vector_of_groups else [(length,)] * (groups == 1)
    view = require_exact_shape(tensor, (groups, length), *vectors)
    return with_unit_dimensions(view, (groups, tensor.size // groups))


def _half(view: View, side: int, is_interleaved: bool = False) -> View:
    last, length = len(view.shape) - 1, view.shape[-1] // 2
    return view.stepped(last, side, 2, length) if is_interleaved else view.narrowed(last, side * length, length)


def _maybe_of_group(table: MaybePerGroup, group: Value | None) -> Value | None:
    return None if table is None else of_group(table, group)


def _of_sums(
    group: Value | None,
    row_scale: Value | None,
    gate: Value,
    gate_scale: MaybePerGroup,
    gate_bias: MaybePerGroup,
    linear: Value,
    linear_scale: MaybePerGroup,
    linear_bias: MaybePerGroup,
    scale: MaybePerGroup,
    offset: MaybePerGroup,
    is_static: bool,
    *clipping: Value,
) -> Value:
    if gate_scale is not None and linear_scale is not None:
        gate = restored(gate, of_group(gate_scale, group), row_scale, _maybe_of_group(gate_bias, group))
        linear = restored(linear, of_group(linear_scale, group), row_scale, _maybe_of_group(linear_bias, group))
    y = clipped_product(gate, linear, *clipping) if clipping else swish(gate) * linear
    if scale is not None:
        y = y / of_group(scale, group) if is_static else y * of_group(scale, group)
    return _shifted(y, offset, group, *I8.limits) if is_static else y


def _shifted(y: Value, offset: MaybePerGroup, group: Value | None, low: int, high: int) -> Value:
    return saturated(y if offset is None else y + of_group(offset, group), low, high)


@operator(
    "SwiGluQuantV2",
    f"const aclTensor *x, const aclTensor *smoothScalesOptional, const aclTensor *offsetsOptional, {_MODE}, "
    f"int64_t groupListType, int64_t dstType, {_OUTPUTS}",
)
def swiglu_quant(
    x: TensorArgument,
    scale: MaybeTensor,
    offset: MaybeTensor,
    group_list: MaybeTensor,
    is_left: bool,
    mode: str | None,
    are_counts: int,
    code: int,
    out: TensorArgument,
    found_factor: TensorArgument,
) -> list[Step]:
    """SwiGlu of each row, times its group's scales, in 8 or 4 bits; and the factor with which a row fills them.

    In dynamic mode, `scaleOut` gets the factor by which a row was multiplied. That is the reciprocal of the scale that
    other operators give. In static mode it gets 0.

    Rows past the end of the last group belong to that group, where a card leaves them undefined.
    """
    is_static, hidden = mode == "static", View.scratch(F32, (*x.shape[:-1], x.shape[-1] // 2))
    out.suggest(I8)
    levels, factors = require_levels(out, hidden, code == INT4.code), require_row_scales(found_factor, x)
    groups, count = RowGroups.of(x.shape, group_list, bool(are_counts)), group_list.size if group_list else 1
    scales, offsets = (
        groups.table(_require_group_rows(tensor, count, hidden.shape[-1], is_static)) if tensor else None
        for tensor in (scale, offset if is_static else None)
    )
    arguments = (groups.numbers, _half(x.view, not is_left), _half(x.view, is_left), scales)
    if is_static:
        steps: list[Step] = [mapping(_by_given_scales, levels.view, *arguments, offsets, levels.low, levels.high)]
        steps.append(fill(factors, Scalar.of(0, F32)))
    else:
        finding = reduction(_filling, [levels.view, factors], [len(x.shape) - 1], hidden, levels.low, levels.high)
        steps = [mapping(_smoothed, hidden, *arguments), finding]
    return [*groups.steps, *steps, *levels.afterwards]


def _smoothed(group: Value | None, gate: Value, linear: Value, scale: MaybePerGroup) -> Value:
    y = swish(gate) * linear
    return y if scale is None else y * of_group(scale, group)


def _by_given_scales(
    group: Value | None, gate: Value, linear: Value, scale: MaybePerGroup, offset: MaybePerGroup, low: int, high: int
) -> Value:
    return _shifted(_smoothed(group, gate, linear, scale), offset, group, low, high)


def _filling(x: Value, low: int, high: int) -> list[Value]:
    factor = high / magnitude(x)
    return [saturated(x * factor, low, high), factor]
