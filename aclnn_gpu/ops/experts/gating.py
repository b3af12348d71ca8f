"""Choosing each token's experts from its scores."""

import math
from operator import mul

from ...core.division import round_up
from ...core.dtypes import BOOL, F32, I32, I64
from ...core.status import invalid
from ...formula import Value, logistic, total, where
from ...steps import Indexed, LateScalar, Step, View, copy, mapping, reduction
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import look_up, softmax_of, sum_of, with_bias
from ..indexing.places import size
from ..sorting.order import sort_rows

_SCORES = "const aclTensor *x, const aclTensor *finishedOptional, int64_t k"
_CHOICES = "const aclTensor *yOut, const aclTensor *expertIdxOut"


@operator(
    "MoeGatingTopKSoftmaxV2",
    f"{_SCORES}, int64_t renorm, bool outputSoftmaxResultFlag, {_CHOICES}, const aclTensor *softmaxResultOutOptional",
    family="moe_gating_top_k_softmax_v2",
)
@found_in_tiling()
def choose_by_softmax(
    x: TensorArgument,
    finished: TensorArgument | None,
    k: int,
    chooses_first: int,
    keeps_shares: bool,
    weights: TensorArgument,
    experts: TensorArgument,
    all_shares: TensorArgument | None,
) -> list[Step]:
    """The k greatest of each row's softmax, or with renorm the softmax of its k greatest; and where they were.

    Of two experts with equal scores, the one with the lower number comes first.
    """
    tokens, count, last = x.shape[:-1], x.shape[-1], len(x.shape) - 1
    if k > count:
        raise invalid(f"k is {k}; for x of shape {list(x.shape)} it must be at most {count}")
    target, chosen = require_view(weights, (*tokens, k)), View.scratch(I64, (*tokens, k))
    shares = View.scratch(F32, x.shape)
    if all_shares and keeps_shares and not chooses_first:
        shares = require_view(all_shares, x.shape, F32)
    elif all_shares:
        all_shares.suggest(F32, (0,))
    if chooses_first:
        best = View.scratch(x.dtype, target.shape)
        steps = [*sort_rows(x.view, best, chosen, descending=True), reduction(softmax_of, target, [last], best)]
    else:
        steps = [reduction(softmax_of, shares, [last], x.view), *sort_rows(shares, target, chosen, descending=True)]
    is_finished = finished and require_view(finished, tokens).repeated(last)
    return [
        *steps,
        mapping(_unless_finished, require_view(experts, chosen.shape, I32), chosen, is_finished, size(count)),
    ]


@operator("MoeGatingTopKSoftmax", f"{_SCORES}, {_CHOICES}, const aclTensor *rowIdxOut")
@found_in_tiling()
def choose_and_number(
    x: TensorArgument,
    finished: TensorArgument | None,
    k: int,
    weights: TensorArgument,
    experts: TensorArgument,
    slots: TensorArgument,
) -> list[Step]:
    """The k greatest of each row's softmax, where they were, and a number for each choice (inferred).

    Of two experts with equal scores, the one with the lower number comes first. The vendor publishes no header for this
    operator, so the names of its parameters, and which of them are const, are inferred.
    """
    steps = choose_by_softmax(x, finished, k, 0, False, weights, experts, None)
    return [*steps, copy(require_view(slots, weights.shape, I32), View.ordinals((k, *x.shape[:-1])).moved_last(0))]


def _unless_finished(expert: Value, is_finished: Value | None, count: Value) -> Value:
    return expert if is_finished is None else where(is_finished, count, expert)


@operator(
    "MoeGatingTopK",
    "const aclTensor *x, const aclTensor *biasOptional, int64_t k, int64_t kGroup, int64_t groupCount, "
    "int64_t groupSelectMode, int64_t renorm, int64_t normType, bool outFlag, double routedScalingFactor, double eps, "
    f"{_CHOICES}, const aclTensor *outOut",
)
@found_in_tiling()
def choose_in_groups(
    x: TensorArgument,
    bias: TensorArgument | None,
    k: int,
    kept_groups: int,
    groups: int,
    sums_two: int,
    normalises: int,
    is_sigmoid: int,
    keeps_shares: bool,
    factor: LateScalar,
    epsilon: LateScalar,
    weights: TensorArgument,
    experts: TensorArgument,
    all_shares: TensorArgument,
) -> list[Step]:
    """Each row's k best experts within its best groups, by sigmoid or softmax. The bias counts only in the choice.

    A `renorm` of 1 makes the chosen weights of a softmax add up to 1. CANN refuses that value. We take it because
    vllm-ascend replaces this operator with one of its own that does.
    """
    tokens, count = x.shape
    _require_groups(count, k, kept_groups, groups, 1 + sums_two)
    all_shares.suggest(F32, x.shape)
    shares = require_view(all_shares, x.shape) if keeps_shares else View.scratch(F32, x.shape)
    steps: list[Step] = [
        mapping(logistic, shares, x.view) if is_sigmoid else reduction(softmax_of, shares, [1], x.view)
    ]
    scores = View.scratch(F32, x.shape) if bias else shares
    if bias:
        steps.append(mapping(with_bias, scores, shares, require_view(bias, (count,))))
    if kept_groups < groups:
        scores, masking = _in_best_groups(scores.split(1, groups, count // groups), kept_groups, 1 + sums_two)
        steps += masking
    chosen, picked = View.scratch(I64, (tokens, k)), View.scratch(F32, (tokens, k))
    target, scalars = require_view(weights, (tokens, k)), (factor.to(F32), epsilon.to(F32))
    return [
        *steps,
        *sort_rows(scores, None, chosen, descending=True),
        mapping(look_up, picked, Indexed(shares.repeated(1)), chosen),
        reduction(_normalised, target, [1], picked, *scalars)
        if is_sigmoid or normalises
        else mapping(mul, target, picked, scalars[0]),
        copy(require_view(experts, (tokens, k), I32), chosen),
    ]


def _require_groups(count: int, k: int, kept_groups: int, groups: int, fewest: int) -> None:
    members = count // groups
    if count % groups or members < fewest or groups * round_up(members, 32) > 2048:
        raise invalid(
            f"groupCount is {groups}; it must divide the {count} experts into groups of at least {fewest}, "
            "which hold at most 2048 experts when each is padded to a multiple of 32"
        )
    if kept_groups > groups:
        raise invalid(f"kGroup is {kept_groups}; it must be at most groupCount, {groups}")
    if k > kept_groups * members:
        raise invalid(f"k is {k}; it must be at most the {kept_groups * members} experts of kGroup groups")


def _in_best_groups(scores: View, kept: int, counted: int) -> tuple[View, list[Step]]:
    """The scores, with -inf outside each token's best groups. A group's merit is the sum of its `counted` best."""
    tokens, groups, members = scores.shape
    best, merits = View.scratch(F32, (tokens, groups, counted)), View.scratch(F32, (tokens, groups))
    chosen, is_kept = View.scratch(I64, (tokens, kept)), View.scratch(BOOL, (tokens, groups, 1))
    pairs, out = chosen.repeated(1, groups), View.scratch(F32, scores.shape)
    return out.reshaped(tokens, groups * members), [
        *sort_rows(scores, best, View.scratch(I64, best.shape), descending=True),
        reduction(sum_of, merits.repeated(2), [2], best),
        *sort_rows(merits, None, chosen, descending=True),
        reduction(_is_among, is_kept, [2], pairs, View.positions(pairs.shape, 1)),
        mapping(_unless_left_out, out, scores, is_kept),
    ]


def _is_among(chosen: Value, group: Value) -> Value:
    return total((chosen == group).cast(I32)) > 0


def _unless_left_out(score: Value, is_kept: Value) -> Value:
    return where(is_kept, score, -math.inf)


def _normalised(share: Value, factor: Value, epsilon: Value) -> Value:
    return share / (total(share) + epsilon) * factor
