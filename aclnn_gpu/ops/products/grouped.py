"""Products for groups of rows or of depths, as the experts of a mixture compute them."""

import itertools
from collections.abc import Sequence

from ...core.dtypes import BF16, F16, F32, I8
from ...core.status import invalid
from ...steps import Step, View, copy, matmul
from ...steps.grouped_products import grouped_matmul
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_shape, require_view
from ..declaration import operator
from ..formulas import with_bias
from ..lists import Tensors
from ..quantisation.levels import require_elements
from .group_lists import ENDS, require_groups
from .grouped_checks import (
    product_shape,
    require_depths,
    require_ends,
    require_lists,
    require_rows,
    require_split,
    require_transposed,
)
from .grouped_terms import GroupTerms, MaybeTensors, given, require_absent
from .grouped_weights import NARROW, QuantisedExperts, floating_weights

_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2


def _lists(names: str, kind: str = "const aclTensorList") -> str:
    return ", ".join(f"{kind} *{name}Optional" for name in names.split())


_FACTORS = "const aclTensorList *x, const aclTensorList *weight"
_HEAD = f"{_FACTORS}, {_lists('bias scale offset antiquantScale antiquantOffset')}"
_INPUTS = (
    f"{_HEAD}, {_lists('perTokenScale')}, const aclTensor *groupListOptional, "
    f"{_lists('activationInput activationQuantScale activationQuantOffset')}, "
    "int64_t splitItem, int64_t groupType, int64_t groupListType, int64_t actType"
)
_TUNING = "aclIntArray *tuningConfigOptional"
_OUTPUTS = f"aclTensorList *out, {_lists('activationFeatureOut dynQuantScaleOut', 'aclTensorList')}"


@operator(
    "GroupedMatmul",
    f"{_HEAD}, const aclIntArray *groupListOptional, int64_t splitItem, const aclTensorList *y",
    writes="y",
)
def grouped_on_host(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    ends: tuple[int, ...] | None,
    split: int,
    outs: Tensors,
) -> list[Step]:
    """A product for each weight, of its own tensor of x or of the rows up to its entry in the group list.

    The group list is on the host, and each group is a separate product. See aclnnGroupedMatmulV5 for the sums and for
    quantised weights.
    """
    is_ungrouped = min(len(lefts), len(outs)) > 1 or len(weights) == 1
    require_transposed(False, *weights * is_ungrouped)
    terms = biases, scales, offsets, weight_scales, weight_offsets
    return grouped_by_type_on_host(lefts, weights, *terms, ends, split, _UNGROUPED if is_ungrouped else _BY_ROWS, outs)


@operator(
    "GroupedMatmulV2",
    f"{_HEAD}, const aclIntArray *groupListOptional, int64_t splitItem, int64_t groupType, const aclTensorList *y",
    writes="y",
)
def grouped_by_type_on_host(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    ends: tuple[int, ...] | None,
    split: int,
    group_type: int,
    outs: Tensors,
) -> list[Step]:
    """GroupedMatmul, where the weights may be a stack, and the groups may be of depths.

    The group list is on the host, and each group is a separate product. See aclnnGroupedMatmulV5 for the sums and for
    quantised weights.
    """
    require_lists(lefts, weights, outs)
    steps: list[Step] = []
    weights = floating_weights(lefts[0], weights, weight_scales, weight_offsets, steps)
    terms = GroupTerms(lefts[0], weights, outs, biases, scales)
    require_absent(f"for factors of {lefts[0].dtype}", offsets)
    require_split(split, group_type == _UNGROUPED or len(outs) > 1)
    require_transposed(group_type == _BY_DEPTH, *lefts)
    is_stack = group_type == _BY_ROWS and len(weights[0].shape) == 3 and len(lefts) + len(weights) + len(outs) == 3
    if is_stack or group_type == _BY_DEPTH:
        count = (
            require_depths(lefts, weights, outs, biases, weight_scales)
            if group_type
            else require_rows(lefts[0], weights, outs[0])
        )
        sizes = require_ends(ends or (), count, lefts[0].shape[group_type == _BY_DEPTH])
        return steps + _apart(terms, lefts[0].view, weights[0].view, outs[0].view, sizes, group_type == _BY_DEPTH)
    if ends:
        for left in lefts:
            require_rank(left, 2)
        sizes = require_ends(ends, len(weights), sum(left.shape[0] for left in lefts))
        if len(lefts) == 1 < len(weights):
            return steps + _separate(terms, lefts * len(weights), _row_pieces(lefts[0].view, sizes), weights, outs)
        if [left.shape[0] for left in lefts] != sizes:
            raise invalid(f"groupListOptional is {list(ends)}; it must cover just the rows of x")
    return steps + _separate(terms, lefts, [left.view for left in lefts], weights, outs, group_type == _UNGROUPED)


@operator(
    "GroupedMatmulV3",
    f"{_HEAD}, const aclTensor *groupListOptional, int64_t splitItem, int64_t groupType, const aclTensorList *y",
    writes="y",
)
def grouped_v3(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    ends: TensorArgument | None,
    split: int,
    group_type: int,
    outs: Tensors,
) -> list[Step]:
    """GroupedMatmulV2 with the groups' ends on the device.

    See aclnnGroupedMatmulV5.
    """
    terms = biases, scales, offsets, weight_scales, weight_offsets, None
    return grouped_v4(lefts, weights, *terms, ends, None, None, None, split, group_type, ENDS, 0, outs, None, None)


@operator("GroupedMatmulV5", f"{_INPUTS}, {_TUNING}, {_OUTPUTS}")
def grouped(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    row_scales: MaybeTensors,
    group_list: TensorArgument | None,
    activation_inputs: MaybeTensors,
    activation_scales: MaybeTensors,
    activation_offsets: MaybeTensors,
    split: int,
    group_type: int,
    list_type: int,
    activation: int,
    tuning: tuple[int, ...] | None,
    outs: Tensors,
    features: MaybeTensors,
    found_scales: MaybeTensors,
) -> list[Step]:
    """A product for each group of rows, with its own weight, or for each group of depths.

    Sums of i8 are exact. Groups of depths (a `groupType` of 2) cut the dimension that is summed over. They need one
    `x`, one weight and one output, and an empty one gives 0. With groups of rows, the output's rows past the last group
    stay as they are.

    The device reads the group list, so the call can be captured in a graph, and a stack of weights takes one launch on
    a GPU. If the list's running totals fall, or pass the end of `x`, nothing is stored and the stream's next
    synchronise fails. With a `groupListType` of 2, the groups that have rows must come first, in rising order of their
    numbers. Any other order fails at the synchronise too.

    Quantised weights that meet a floating `x` are first dequantised into the workspace, to the dtype of `x`. Weights of
    4 bits that meet a quantised `x` are dequantised to f32. Each call does that for every expert, so these forms save
    neither time nor memory.

    If `x` is i8 and the weights have 4 bits, the result is ((x - 8) @ (weight * scale) + bias) * perTokenScale, as on a
    card. To make up for the 8, the bias must be 8 times the column sums of weight * scale.
    """
    require_lists(lefts, weights, outs)
    require_absent("for every call", activation_inputs, activation_scales, activation_offsets, features, found_scales)
    require_split(split, group_type == _UNGROUPED)
    most = max(max(left.shape[:1], default=0) for left in lefts)
    if tuning and not 0 <= tuning[0] <= most:
        raise invalid(f"tuningConfigOptional starts with {tuning[0]}; that must be from 0 to the rows of x, {most}")
    if group_type != _UNGROUPED and len(outs) > 1:
        raise invalid(f"out has {len(outs)} members; for a groupType of {group_type} it must have one")
    require_transposed(group_type == _BY_DEPTH, *lefts)
    steps: list[Step] = []
    weights = floating_weights(lefts[0], weights, weight_scales, weight_offsets, steps)
    if weights[0].dtype in NARROW and lefts[0].dtype in (I8, *NARROW):
        if (group_type, len(lefts), activation) != (_BY_ROWS, 1, 0) or not group_list:
            raise invalid(
                f"groupType is {group_type}, actType is {activation} and x has {len(lefts)} members; for a quantised x "
                "and weights of 4 bits those must be 0, 0 and 1, with a group list"
            )
        return _of_narrow_weights(
            lefts[0], weights, biases, scales, offsets, row_scales, group_list, list_type, outs[0]
        )
    terms = GroupTerms(lefts[0], weights, outs, biases, scales, row_scales, activation)
    terms.require_row_scales_fit(lefts, outs)
    require_absent(f"for factors of {lefts[0].dtype}", offsets)
    if group_type == _UNGROUPED or (group_type == _BY_ROWS and len(lefts) > 1):
        if group_list:  # which the shapes of x make needless
            require_groups(group_list, list_type, len(lefts), [])
        return steps + _separate(terms, lefts, [left.view for left in lefts], weights, outs, group_type == _UNGROUPED)
    if not group_list:
        raise invalid(f"groupListOptional is NULL; it must be given for a groupType of {group_type} and one x")
    if group_type == _BY_DEPTH:
        count, rights = require_depths(lefts, weights, outs, biases, weight_scales), [weights[0].view]
    else:
        count = require_rows(lefts[0], weights, outs[0])
        rights = [weight.view if len(weights) == 1 else weight.view.repeated(0) for weight in weights]
    entries, grouping = require_groups(group_list, list_type, count, steps, group_type == _BY_DEPTH)
    factors = terms.function, outs[0].view, lefts[0].view
    return steps + [
        grouped_matmul(*factors, right, entries, grouping._replace(first=k), *terms.arguments(k))
        for k, right in enumerate(rights)
    ]


@operator("GroupedMatmulV4", f"{_INPUTS}, {_OUTPUTS}")
def grouped_v4(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    row_scales: MaybeTensors,
    group_list: TensorArgument | None,
    activation_inputs: MaybeTensors,
    activation_scales: MaybeTensors,
    activation_offsets: MaybeTensors,
    split: int,
    group_type: int,
    list_type: int,
    activation: int,
    outs: Tensors,
    features: MaybeTensors,
    found_scales: MaybeTensors,
) -> list[Step]:
    """GroupedMatmulV5 with no hint for tuning.

    See aclnnGroupedMatmulV5.
    """
    return grouped(
        *(lefts, weights, biases, scales, offsets, weight_scales, weight_offsets, row_scales, group_list),
        *(activation_inputs, activation_scales, activation_offsets, split, group_type, list_type, activation),
        *(None, outs, features, found_scales),
    )


@operator("GroupedMatmulWeightNz", f"{_INPUTS}, {_TUNING}, int64_t quantGroupSize, {_OUTPUTS}")
def grouped_weight_nz(
    lefts: Tensors,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    weight_scales: MaybeTensors,
    weight_offsets: MaybeTensors,
    row_scales: MaybeTensors,
    group_list: TensorArgument | None,
    activation_inputs: MaybeTensors,
    activation_scales: MaybeTensors,
    activation_offsets: MaybeTensors,
    split: int,
    group_type: int,
    list_type: int,
    activation: int,
    tuning: tuple[int, ...] | None,
    scale_group: int,
    outs: Tensors,
    features: MaybeTensors,
    found_scales: MaybeTensors,
) -> list[Step]:
    """GroupedMatmulV5 with no groups of depths. As in CANN, quantGroupSize is ignored.

    See aclnnGroupedMatmulV5.
    """
    return grouped(
        *(lefts, weights, biases, scales, offsets, weight_scales, weight_offsets, row_scales, group_list),
        *(activation_inputs, activation_scales, activation_offsets, split, group_type, list_type, activation),
        *(tuning, outs, features, found_scales),
    )


def _row_pieces(view: View, sizes: Sequence[int]) -> list[View]:
    starts = itertools.accumulate(sizes, initial=0)
    return [view.narrowed(0, start, size) for start, size in zip(starts, sizes, strict=False)]


def _separate(
    terms: GroupTerms, lefts: Tensors, rows: Sequence[View], weights: Tensors, outs: Tensors, is_ungrouped: bool = False
) -> list[Step]:
    """Plain products, of each weight with its `rows` of a left factor. Outputs are separate, or one has all rows."""
    if len(lefts) != len(weights) or len(outs) not in (len(weights), len(weights) if is_ungrouped else 1):
        counts = [len(lefts), len(weights), len(outs)]
        raise invalid(f"x, weight and the output have {counts} members; each weight must have its own rows in both")
    for left, weight in zip(lefts, weights, strict=True):
        require_rank(left, *range(2, 7 if is_ungrouped else 3))
        require_rank(weight, 2)
    shapes = [(*a.shape[:-1], product_shape(x, w)[-1]) for a, x, w in zip(rows, lefts, weights, strict=True)]
    if len(outs) == len(weights):
        for out, shape in zip(outs, shapes, strict=True):
            require_shape(out, shape)
        targets = [out.view for out in outs]
    else:
        for shape in shapes:
            require_shape(outs[0], (sum(each[0] for each in shapes), shape[1]))
        targets = _row_pieces(outs[0].view, [shape[0] for shape in shapes])
    return [
        matmul(terms.function, target, a, weight.view, *terms.arguments(number))
        for number, (target, a, weight) in enumerate(zip(targets, rows, weights, strict=True))
    ]


def _apart(terms: GroupTerms, a: View, b: View, out: View, sizes: Sequence[int], is_of_depth: bool) -> list[Step]:
    """A plain product for each group, where the weights or the outputs are a stack."""
    groups = range(len(sizes))
    if is_of_depth:
        lefts = [piece.transposed() for piece in _row_pieces(a.transposed(), sizes)]
        factors = [out.selected(0, k) for k in groups], lefts, _row_pieces(b, sizes)
    else:
        factors = _row_pieces(out, sizes), _row_pieces(a, sizes), [b.selected(0, k) for k in groups]
    return [matmul(terms.function, *(views[k] for views in factors), *terms.arguments(0, member=k)) for k in groups]


def _of_narrow_weights(
    left: TensorArgument,
    weights: Tensors,
    biases: MaybeTensors,
    scales: MaybeTensors,
    offsets: MaybeTensors,
    row_scales: MaybeTensors,
    group_list: TensorArgument,
    list_type: int,
    out: TensorArgument,
) -> list[Step]:
    if left.dtype is not I8:
        require_absent("for factors of 4 bits", biases, offsets)
    elif not (given(biases) and given(row_scales)):
        raise invalid(
            "biasOptional or perTokenScaleOptional is NULL; both must be given for an x of i8 and weights of 4 bits"
        )
    require_dtypes([F16] if given(offsets) else (F16, BF16), out)
    require_dtypes([F32], *given(biases), *given(offsets), *given(row_scales))
    if len(given(row_scales)) > 1:
        raise invalid(f"perTokenScaleOptional has {len(given(row_scales))} members; it must have one")
    experts = QuantisedExperts(left, weights)
    target, row_scale = require_view(out, (experts.rows, experts.columns)), next(iter(given(row_scales)), None)
    return experts.product(target, group_list, list_type, row_scale, given(scales), given(biases), given(offsets))


@operator(
    "GroupedMatmulAdd",
    "const aclTensor *x, const aclTensor *weight, const aclTensor *groupList, aclTensor *yRef, bool transposeX, "
    "bool transposeWeight, int64_t groupType",
)
def add_grouped(
    left: TensorArgument,
    right: TensorArgument,
    ends: TensorArgument,
    out: TensorArgument,
    _turns_left: bool,
    _turns_right: bool,
    _group_type: int,
) -> list[Step]:
    """Adds the transpose of each group of rows of x, times those rows of weight, to the group's matrix in yRef.

    The device reads `groupList`, so the call can be captured in a graph. If its running totals fall, or pass the end of
    `x`, nothing is stored and the stream's next synchronise fails.
    """
    require_view(right, (left.shape[0], right.shape[1]))
    shape, steps = (ends.size, left.shape[1], right.shape[1]), list[Step]()
    if not (left.size and right.size and ends.size):
        return steps
    sums = out.view if out.shape == shape else require_elements(out, shape, steps)
    afterwards = [copy(out.view, sums.reshaped(*out.shape))] * len(steps)
    groups = require_groups(ends, ENDS, ends.size, steps, is_of_depth=True)
    return [*steps, grouped_matmul(with_bias, sums, left.view.transposed(), right.view, *groups, sums), *afterwards]
