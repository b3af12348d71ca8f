"""Mixtures of experts: choosing each token's experts, grouping the tokens by expert, and mixing the answers."""

from ..core.dtypes import BOOL, F32, I8, I32, I64, DType
from ..core.layout import Shape
from ..core.status import invalid
from ..formula import Store, Table, Value, exp, total, where
from ..formula.folds import greatest
from ..steps import Indexed, Step, View, copy, dense_input, fill, mapping, reduction, scatter
from .arguments import TensorArgument
from .checks import require_dtypes, require_like, require_rank, require_result, require_shape
from .declaration import operator
from .formulas import look_up, sum_of
from .indexing.places import size
from .optional import present
from .sorting.order import sort_rows
from .support import A2_ON, FLOATS, INDICES, Support

_SUPPORT = FLOATS.on(*A2_ON)
_OF_TOKENS, _OF_EXPERTS = Support((I8, *FLOATS.dtypes), A2_ON), Support((I32,), A2_ON)
_MOST_EXPERTS = 2048


@operator(
    "MoeGatingTopKSoftmax",
    "const aclTensor *x, const aclTensor *finishedOptional, int64_t k, const aclTensor *yOut, "
    "const aclTensor *expertIdxOut, const aclTensor *rowIdxOut",
    _SUPPORT,
)
def choose(
    x: TensorArgument,
    finished: TensorArgument | None,
    k: int,
    weights: TensorArgument,
    experts: TensorArgument,
    slots: TensorArgument,
) -> list[Step]:
    """The k greatest of each row's softmax, where they were, and a number for each choice (inferred)."""
    require_dtypes(_SUPPORT.here, x)
    require_rank(x, 2, 3)
    tokens, count, last = x.shape[:-1], x.shape[-1], len(x.shape) - 1
    if not 1 <= k <= count:
        raise invalid(f"k is {k}; for x of shape {list(x.shape)} it must be from 1 to {count}")
    shape = (*tokens, k)
    outs = [require_result(weights, x, shape), _require_view(experts, I32, shape)]
    is_finished = finished and _require_view(finished, BOOL, tokens).repeated(last)
    shares, chosen = View.scratch(F32, x.shape), View.scratch(I64, shape)
    return [
        reduction(_softmax, shares, [last], x.view),
        *sort_rows(shares, outs[0], chosen, descending=True),
        mapping(_unless_finished, outs[1], chosen, is_finished, size(count)),
        copy(_require_view(slots, I32, shape), View.ordinals((k, *tokens)).moved_last(0)),
    ]


def _softmax(x: Value) -> Value:
    powers = exp(x - greatest(x))
    return powers / total(powers)


def _unless_finished(expert: Value, is_finished: Value | None, count: Value) -> Value:
    return expert if is_finished is None else where(is_finished, count, expert)


@operator(
    "MoeInitRouting",
    "const aclTensor *x, const aclTensor *rowIdx, const aclTensor *expertIdx, int64_t activeNum, "
    "const aclTensor *expandedXOut, const aclTensor *expandedRowIdxOut, const aclTensor *expandedExpertIdxOut",
    _SUPPORT,
)
def route(
    x: TensorArgument,
    slots: TensorArgument,
    experts: TensorArgument,
    active: int,
    out: TensorArgument,
    places: TensorArgument,
    in_order: TensorArgument,
) -> list[Step]:
    """A row of x for each choice, by expert; where each choice went; and the experts in order (inferred)."""
    require_dtypes(_SUPPORT.here, x)
    require_rank(x, 2)
    require_rank(experts, 2)
    (tokens, width), k, flat = x.shape, experts.shape[1], (experts.size,)
    if active < 0:
        raise invalid(f"activeNum is {active}; it must not be negative")
    (keys, steps), (numbers, more) = (dense_input(_require_view(each, I32, (tokens, k))) for each in (experts, slots))
    order, sorted_slots = View.scratch(I64, flat), View.scratch(I64, flat)
    target = require_result(out, x, (min(active, tokens) * k, width))
    return [
        *steps,
        *more,
        *sort_rows(keys.reshaped(*flat), _require_view(in_order, I32, flat), order),
        mapping(look_up, sorted_slots, Indexed(numbers.reshaped(*flat)), order),
        _invert(_require_view(places, I32, flat), sorted_slots, "rowIdx"),
        mapping(_by_remainder, target, _rows(x, "rowIdx"), _column(sorted_slots, target), size(tokens or 1)),
    ]


@operator(
    "MoeTokenPermute",
    "const aclTensor *tokens, const aclTensor *indices, int64_t numOutTokens, bool paddedMode, "
    "const aclTensor *permuteTokensOut, const aclTensor *sortedIndicesOut",
    _OF_TOKENS,
)
def permute(
    x: TensorArgument, experts: TensorArgument, kept: int, is_padded: bool, out: TensorArgument, places: TensorArgument
) -> list[Step]:
    """A row of tokens for each choice, in order of expert, and where each choice went."""
    require_dtypes(_OF_TOKENS.here, x)
    require_dtypes(INDICES, experts)
    require_rank(x, 2)
    require_rank(experts, 1, 2)
    _require_unpadded(is_padded)
    require_shape(experts, (x.shape[0], *experts.shape[1:]))
    flat, k = (experts.size,), experts.size // (x.shape[0] or 1)
    (keys, steps), order = dense_input(experts.view), View.scratch(I64, flat)
    target = require_result(out, x, (len(range(experts.size)[: kept or None]), x.shape[1]))
    return [
        *steps,
        *sort_rows(keys.reshaped(*flat), View.scratch(keys.dtype, flat), order),
        _invert(_require_view(places, I32, flat), order),
        mapping(_by_quotient, target, _rows(x), _column(order, target), size(k or 1)),
    ]


@operator(
    "MoeComputeExpertTokens", "const aclTensor *sortedExperts, int64_t numExperts, const aclTensor *out", _OF_EXPERTS
)
def find_ends(experts: TensorArgument, count: int, out: TensorArgument) -> list[Step]:
    """Where each expert's rows end (inferred)."""
    require_dtypes(_OF_EXPERTS.here, experts)
    require_rank(experts, 1)
    if not 1 <= count <= _MOST_EXPERTS:
        raise invalid(f"numExperts is {count}; it must be from 1 to {_MOST_EXPERTS}")
    pairs = experts.view.repeated(0, count)
    return [
        reduction(_count, _require_view(out, I32, (count,)).repeated(1), [1], pairs, View.positions(pairs.shape, 0))
    ]


def _count(expert: Value, last: Value) -> Value:
    return total((expert.cast(I64) <= last).cast(I32))


def _require_view(tensor: TensorArgument, dtype: DType, shape: Shape) -> View:
    tensor.suggest(dtype, shape)
    require_dtypes([dtype], tensor)
    require_rank(tensor, len(shape))
    require_shape(tensor, shape)
    return tensor.view


def _require_unpadded(is_padded: bool) -> None:
    if is_padded:
        raise invalid("paddedMode is true; as in CANN, it must be false")


def _rows(tensor: TensorArgument, index_name: str | None = None) -> Indexed:
    return Indexed(tensor.view.transposed(), (index_name,))


def _column(indices: View, target: View) -> View:
    return indices.narrowed(0, 0, target.shape[0]).repeated(1)


def _invert(out: View, order: View, name: str | None = None) -> Step:
    return scatter(_own_position, [Indexed(out, (name,))], order, View.positions(order.shape, 0), may_collide=True)


def _own_position(place: Value, position: Value) -> Store:
    return Store(position, at=place)


def _by_quotient(rows: Table, slot: Value, k: Value) -> Value:
    return rows[slot.quotient(k)]


def _by_remainder(rows: Table, slot: Value, tokens: Value) -> Value:
    return rows[slot - slot.quotient(tokens) * tokens]


@operator(
    "MoeTokenUnpermute",
    "const aclTensor *permutedTokens, const aclTensor *sortedIndices, const aclTensor *probsOptional, bool paddedMode, "
    "const aclIntArray *restoreShapeOptional, aclTensor *out",
    _SUPPORT,
)
def unpermute(
    answers: TensorArgument,
    places: TensorArgument,
    weights: TensorArgument | None,
    is_padded: bool,
    _restore_shape: Shape | None,
    out: TensorArgument,
) -> list[Step]:
    """Each token's rows, weighted and summed. A row that MoeTokenPermute dropped counts as 0."""
    require_dtypes(_SUPPORT.here, answers, *present(weights))
    require_rank(answers, 2)
    _require_unpadded(is_padded)
    if weights:
        require_rank(weights, 2)
    (tokens, k), (kept, width) = weights.shape if weights else (places.size, 1), answers.shape
    slots = _require_view(places, I32, (tokens * k,)).split(0, tokens, k).repeated(2)
    target, rows = require_result(out, answers, (tokens, width)), View.scratch(answers.dtype, (tokens, k, width))
    gathering = mapping(_unless_dropped, rows, _rows(answers, "sortedIndices"), slots, size(kept))
    return [
        gathering if kept else fill(rows, size(0)),
        reduction(_mixed, target.repeated(1), [1], rows, weights and weights.view.repeated(2)),
    ]


def _unless_dropped(rows: Table, slot: Value, kept: Value) -> Value:
    is_kept = slot.cast(I64) < kept
    return where(is_kept, rows[where(is_kept, slot, 0)].cast(F32), 0)


@operator(
    "MoeFinalizeRouting",
    "const aclTensor *expandedX, const aclTensor *x1, const aclTensor *x2Optional, const aclTensor *bias, "
    "const aclTensor *scales, const aclTensor *expandedRowIdx, const aclTensor *expandedExpertIdx, "
    "const aclTensor *out",
    _SUPPORT,
)
def finalise(
    answers: TensorArgument,
    skip: TensorArgument,
    other_skip: TensorArgument | None,
    bias: TensorArgument,
    weights: TensorArgument,
    places: TensorArgument,
    experts: TensorArgument,
    out: TensorArgument,
) -> list[Step]:
    """x1 + x2 + the weighted sum of each token's rows, each with its expert's bias (inferred)."""
    require_dtypes(_SUPPORT.here, answers)
    for matrix in (answers, bias, weights):
        require_rank(matrix, 2)
    (tokens, k), width = weights.shape, answers.shape[1]
    for tensor, shape in ((skip, (tokens, width)), (bias, (bias.shape[0], width)), (weights, weights.shape)):
        require_result(tensor, answers, shape)
    require_like(skip, out, *present(other_skip))
    slots = _require_view(places, I32, (k * tokens,)).split(0, k, tokens).transposed().repeated(2)
    chosen, rows = _require_view(experts, I32, (tokens, k)).repeated(2), View.scratch(F32, (tokens, k, width))
    skips = [each.view.repeated(1) for each in present(skip, other_skip)]
    return [
        mapping(_biased, rows, _rows(answers, "expandedRowIdx"), slots, _rows(bias, "expandedExpertIdx"), chosen),
        reduction(_mixed, out.view.repeated(1), [1], rows, weights.view.repeated(2), *skips),
    ]


def _biased(rows: Table, slot: Value, biases: Table, expert: Value) -> Value:
    return rows[slot].cast(F32) + biases[expert].cast(F32)


def _mixed(row: Value, weight: Value | None, *skips: Value) -> Value:
    return sum(skips, sum_of(row if weight is None else row * weight))
