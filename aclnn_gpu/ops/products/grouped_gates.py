"""A quantised grouped product, SwiGlu, and quantising again: the first half of a quantised expert."""

from collections.abc import Sequence

from ...core.dtypes import F32, I8
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, clamp, minimum, where
from ...steps import LateScalar, Step, View, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_exact_shape, require_view
from ..declaration import operator
from ..lists import Tensors
from ..optional import MaybeTensor, present
from ..pointwise.activation import swish
from ..quantisation.groups import PerGroup, RowGroups, of_group
from ..quantisation.levels import filling_levels
from .group_lists import ENDS
from .grouped_terms import MaybeTensors, given
from .grouped_weights import QuantisedExperts

_MOST_COLUMNS = 10240
_OUTPUTS = "aclTensor *output, aclTensor *outputScale"
_STACKED = (
    "const aclTensor *x, const aclTensor *weight, const aclTensor *bias, const aclTensor *offset, "
    f"const aclTensor *weightScale, const aclTensor *xScale, const aclTensor *groupList, {_OUTPUTS}, "
    "aclTensor *outputOffset"
)
_LISTED = (
    "const aclTensor *x, const aclTensorList *weight, const aclTensorList *weightScale, "
    "const aclTensorList *weightAssistMatrix, const aclTensor *bias, const aclTensor *xScale, "
    "const aclTensor *smoothScale, const aclTensor *groupList, int64_t dequantMode, int64_t dequantDtype, "
    f"int64_t quantMode, int64_t groupListType, const aclIntArray *tuningConfigOptional, {_OUTPUTS}"
)
_WRITTEN, _RESERVED = "output outputScale outputOffset", "bias offset outputOffset"


@operator("GroupedMatmulSwigluQuantV2", _LISTED, writes=_WRITTEN, optional="weightAssistMatrix bias smoothScale")
@operator(
    "GroupedMatmulSwigluQuantWeightNzV2", _LISTED, writes=_WRITTEN, optional="weightAssistMatrix bias smoothScale"
)
def gated_experts(
    x: TensorArgument,
    weights: Tensors,
    scales: Tensors,
    corrections: MaybeTensors,
    _bias: MaybeTensor,
    row_scale: TensorArgument,
    smoothing: MaybeTensor,
    group_list: TensorArgument,
    _scale_mode: int,
    _dtype: int,
    _mode: int,
    list_type: int,
    _tuning: Sequence[int] | None,
    out: TensorArgument,
    found_scale: TensorArgument,
    limit: LateScalar | None = None,
) -> list[Step]:
    """SwiGlu of a quantised product for each group of rows, as i8 with a scale for each row.

    Rows past the last group get zeros and the scale 0, where a card leaves them as they were. A weight in FRACTAL_NZ is
    read where it lies, but a view of five dimensions that shows its tiles is copied first. See aclnnGroupedMatmulV5 for
    the group list and for weights of 4 bits.

    vllm-ascend replaces aclnnGroupedMatmulSwigluQuantWeightNzV2 and aclnnGroupedMatmulSwigluQuantWeightNZ with
    operators that have one more parameter, a limit on the inputs of SwiGlu. Ours have CANN's parameters, so the C
    library refuses vllm-ascend's calls if that limit is positive.
    """
    is_mixed = x.dtype is I8 and weights[0].dtype is not I8
    experts = QuantisedExperts(x, weights)
    rows, half, most_depth = experts.rows, experts.columns // 2, 19999 if experts.is_narrow else 65535
    if experts.columns % 2 or experts.columns > _MOST_COLUMNS or experts.depth > most_depth:
        raise invalid(
            f"weight stands for matrices of {[experts.depth, experts.columns]}; they may have {most_depth} rows, "
            f"and an even number of columns up to {_MOST_COLUMNS}"
        )
    if group_list.size > experts.count:
        raise invalid(f"groupList has {group_list.size} entries; it may have one for each of {experts.count} weights")
    if is_mixed and not given(corrections):
        raise invalid(
            "the matrix that assists the weights is NULL; it must be given for an x of i8 and weights of 4 bits"
        )
    sums = View.scratch(F32, (rows, 2 * half))
    gates, linear = (sums.narrowed(1, start, half) for start in (0, half))
    terms = row_scale, scales, given(corrections) * is_mixed
    steps = [
        fill(sums, Scalar.of(0, F32)),  # for the rows of no group
        *experts.product(sums, group_list, list_type, *terms, count=group_list.size),
    ]
    if smoothing:
        factors = require_exact_shape(smoothing, (experts.count, half), (experts.count,))
        groups = RowGroups.of(sums.shape, group_list, are_counts=list_type != ENDS)
        table = groups.table(factors if len(factors.shape) == 2 else factors.repeated(1, half))
        steps += [*groups.steps, mapping(_smoothed, linear, linear, table, groups.numbers)]
    outs = [require_view(out, (rows, half), I8), require_view(found_scale, (rows,), F32).repeated(1)]
    return [*steps, reduction(_gated_levels, outs, [1], gates, linear, limit and limit.to(F32))]


def _smoothed(x: Value, factors: PerGroup, group: Value | None) -> Value:
    return x * of_group(factors, group)


def _gated_levels(gate: Value, linear: Value, limit: Value | None) -> list[Value]:
    if limit is not None:
        gate, linear = (
            where(limit > 0, minimum(gate, limit), gate),
            where(limit > 0, clamp(linear, -limit, limit), linear),
        )
    return filling_levels(swish(gate) * linear, *I8.limits)


@operator(
    "GroupedMatmulSwigluQuantWeightNzTensorList",
    "const aclTensor *x, const aclTensorList *weight, const aclTensor *bias, const aclTensor *offset, "
    "const aclTensorList *weightScale, const aclTensor *xScale, const aclTensor *groupList, float swigluLimit, "
    f"{_OUTPUTS}, aclTensor *outputOffset",
    writes=_WRITTEN,
    optional=_RESERVED,
)
def gated_list_of_experts(
    x: TensorArgument,
    weights: Tensors,
    correction: MaybeTensor,
    _offset: MaybeTensor,
    scales: Tensors,
    row_scale: TensorArgument,
    ends: TensorArgument,
    limit: LateScalar | None,
    out: TensorArgument,
    found_scale: TensorArgument,
    found_offset: MaybeTensor,
) -> list[Step]:
    """GroupedMatmulSwigluQuant of a list of weights, where a positive limit clips SwiGlu's inputs (vllm-ascend's).

    CANN does not have this operator. `outputOffset` is never written. See aclnnGroupedMatmulSwigluQuantV2.
    """
    if found_offset:
        found_offset.suggest(F32, (0,))
    terms = scales, present(correction), None, row_scale, None
    return gated_experts(x, weights, *terms, ends, 0, 0, 0, ENDS, None, out, found_scale, limit)


@operator("GroupedMatmulSwigluQuant", _STACKED, writes=_WRITTEN, optional=_RESERVED)
@operator(
    "GroupedMatmulSwigluQuantWeightNZ",
    _STACKED,
    family="grouped_matmul_swiglu_quant_weight_nz",
    writes=_WRITTEN,
    optional=_RESERVED,
)
def gated_stack_of_experts(
    x: TensorArgument,
    weight: TensorArgument,
    correction: MaybeTensor,
    offset: MaybeTensor,
    scale: TensorArgument,
    row_scale: TensorArgument,
    ends: TensorArgument,
    out: TensorArgument,
    found_scale: TensorArgument,
    found_offset: MaybeTensor,
) -> list[Step]:
    """GroupedMatmulSwigluQuantV2 of a stack of weights, where groupList holds the groups' ends.

    `outputOffset` is never written. See aclnnGroupedMatmulSwigluQuantV2.
    """
    return gated_list_of_experts(
        x, [weight], correction, offset, [scale], row_scale, ends, None, out, found_scale, found_offset
    )
