"""Choosing a token among the likeliest.

Each filter keeps a prefix of the sorted row. A card sorts only the rows that top-k or top-p filter, and deals out `q`
to the survivors in the order in which it then has them.
"""

import math
from typing import NamedTuple

from ...core.division import round_up
from ...core.dtypes import BOOL, F32, F64, I64, DType
from ...core.layout import Shape
from ...formula import Store, Table, Value, exp, total, where
from ...formula.folds import best
from ...steps import Indexed, LateScalar, Step, View, copy, fill, mapping, reduction, scan, scatter, sort
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..indexing.places import size
from ..optional import MaybeTensor, present, view_of

_MOST_K = 1024
_K_MULTIPLE = 8
_DROPPED = -1  # in place of a token
_INPUTS = "const aclTensor *logits, const aclTensor *topK, const aclTensor *topP, const aclTensor *q"
_OPTIONS = "double eps, bool isNeedLogits, int64_t topKGuess"
_OUTPUTS = "const aclTensor *logitsSelectIdx, const aclTensor *logitsTopKPSelect"


class _Filters(NamedTuple):
    k: TensorArgument
    p: TensorArgument
    min_p: MaybeTensor
    most_k: int  # a greater k filters nothing
    takes_logits: bool  # or else probabilities
    is_second_version: bool  # in which top-p stops once it reaches p, and a p of 0 keeps one token


class _Survivors(NamedTuple):
    """Rows in a card's order. The slots count the survivors before each element."""

    weights: View
    tokens: View
    slots: View


@operator(
    "TopKTopPSample", f"{_INPUTS}, {_OPTIONS}, {_OUTPUTS}", writes="logitsSelectIdx logitsTopKPSelect", optional="q"
)
def sample(
    logits: TensorArgument,
    k: TensorArgument,
    p: TensorArgument,
    q: MaybeTensor,
    epsilon: LateScalar,
    gives_logits: bool,
    _guess: int,
    chosen: TensorArgument,
    filtered: TensorArgument,
) -> list[Step]:
    """Of the tokens that top-k and top-p keep, that whose probability over q is greatest.

    Every row is sorted whole, so `topKGuess` has no effect. An output that the flags do not ask for is not written.

    As on a card, the tokens that are kept use the first elements of their row of `q`. They do so in order of
    probability if top-k or top-p applies to the row, and otherwise in order of their numbers.
    """
    filters = _Filters(k, p, None, _MOST_K, takes_logits=True, is_second_version=False)
    view = _output(filtered, F32, logits.shape, True)
    survivors, steps = _filter(logits, filters, q, view if gives_logits else None)
    return [*steps, *_choose(survivors, q, epsilon, _output(chosen, I64, k.shape, True))]


@operator(
    "TopKTopPSampleV2",
    f"{_INPUTS}, const aclTensor *minPs, {_OPTIONS}, int64_t ksMax, bool inputIsLogits, bool isNeedSampleResult, "
    f"{_OUTPUTS}, const aclTensor *logitsIdx, const aclTensor *logitsSortMasked",
    writes="logitsSelectIdx logitsTopKPSelect logitsIdx logitsSortMasked",
    optional="q minPs",
)
def sample_v2(
    logits: TensorArgument,
    k: TensorArgument,
    p: TensorArgument,
    q: MaybeTensor,
    min_p: MaybeTensor,
    epsilon: LateScalar,
    gives_logits: bool,
    _guess: int,
    most_k: int,
    takes_logits: bool,
    lists_survivors: bool,
    chosen: TensorArgument,
    filtered: TensorArgument,
    tokens: TensorArgument,
    weights: TensorArgument,
) -> list[Step]:
    """TopKTopPSample with min-p too. It can list the tokens that are kept, and leave the choice to the caller.

    See aclnnTopKTopPSample.
    """
    most_k = min(round_up(most_k % 2**32, _K_MULTIPLE), _MOST_K)
    filters = _Filters(k, p, min_p, most_k, takes_logits, is_second_version=True)
    view = _output(filtered, F32, logits.shape, gives_logits)
    survivors, steps = _filter(logits, filters, q, view if gives_logits else None)
    choices = _output(chosen, I64, k.shape, not lists_survivors)
    lists = [_output(out, dtype, logits.shape, lists_survivors) for out, dtype in ((tokens, I64), (weights, F32))]
    if not lists_survivors:
        return [*steps, *_choose(survivors, q, epsilon, choices)]
    for out, values in zip(lists, (survivors.tokens, survivors.weights), strict=True):
        steps.append(fill(out, size(0)))
        steps.append(scatter(_listed, [Indexed(out.repeated(1))], values, survivors.tokens, survivors.slots))
    return steps


def _output(out: TensorArgument, dtype: DType, shape: Shape, is_checked: bool) -> View:
    out.suggest(dtype, (0,))
    if is_checked:
        with found_in_tiling():
            require_shape(out, shape)
    return out.view


def _filter(
    logits: TensorArgument, filters: _Filters, q: MaybeTensor, filtered: View | None
) -> tuple[_Survivors, list[Step]]:
    rows, length = shape = logits.shape
    with found_in_tiling():
        for tensor in present(filters.k, filters.p, filters.min_p):
            require_shape(tensor, (rows,))
        if q:
            require_shape(q, shape)
    values, origins, weights, before, is_kept = (View.scratch(x, shape) for x in (logits.dtype, I64, F32, F32, BOOL))
    counts, is_sorted = View.scratch(I64, (rows, 1)), View.scratch(BOOL, (rows, 1))
    k, p, min_p = (
        x and x.broadcast_to((rows,)).repeated(1) for x in map(view_of, (filters.k, filters.p, filters.min_p))
    )
    ranks, is_second = View.positions(shape, 1), filters.is_second_version
    steps = sort(logits.view, values, origins, descending=True)
    steps.append(mapping(_top_k, [counts, is_sorted], k, p, size(min(filters.most_k, length)), size(length), is_second))
    if filters.takes_logits:
        steps.append(reduction(_softmax_of_top_k, weights, [1], values, values.narrowed(1, 0, 1), ranks, counts))
    else:
        steps.append(copy(weights, values))
    steps.append(scan(_weight_before, before, 1, weights))
    top = weights.narrowed(1, 0, 1)
    steps.append(mapping(_is_kept, is_kept, weights, top, before, ranks, counts, p, min_p, is_second))
    if filtered:
        table = [Indexed(filtered.repeated(1))]
        steps.append(scatter(_restored_if_kept, table, values, is_kept, origins, filters.takes_logits))
    survivors = _Survivors(*(View.scratch(dtype, shape) for dtype in (F32, I64, I64)))
    tables = [Indexed(view.repeated(1)) for view in survivors[:2]]
    steps.append(scatter(_in_order, tables, weights, is_kept, origins, ranks, is_sorted))
    return survivors, [*steps, scan(_slot, survivors.slots, 1, survivors.tokens)]


def _choose(survivors: _Survivors, q: MaybeTensor, epsilon: LateScalar, out: View) -> list[Step]:
    scores, tokens, slots = survivors
    steps = [mapping(_over_q, scores, scores, Indexed(q.view.repeated(1)), slots, epsilon.to(F32))] if q else []
    out = out.broadcast_to(scores.shape[:1]).repeated(1)
    return [*steps, reduction(_winner, out, [1], scores, tokens, View.positions(scores.shape, 1))]


def _top_k(k: Value, p: Value, most: Value, length: Value, is_second_version: bool) -> list[Value]:
    """How many tokens top-k keeps, and whether a card sorts the row."""
    count = where(p <= 0, 1, k.cast(I64)) if is_second_version else k.cast(I64)
    applies = (count > 0) & (count <= most)
    return [where(applies, count, length), applies | _has_top_p(p)]


def _has_top_p(p: Value) -> Value:
    return (p > 0) & (p < 1)


def _softmax_of_top_k(x: Value, top: Value, rank: Value, count: Value) -> Value:
    weight = where(rank < count, exp(x - top), 0)
    return weight / total(weight)


def _weight_before(weight: Value) -> Value:
    return total(weight.cast(F64)) - weight.cast(F64)


def _is_kept(
    weight: Value,
    top: Value,
    before: Value,
    rank: Value,
    count: Value,
    p: Value,
    min_p: Value | None,
    is_second_version: bool,
) -> Value:
    is_kept = (rank < count) & (~_has_top_p(p) | (before < p if is_second_version else before <= p))
    if min_p is not None:
        is_kept &= ~(min_p > 0) | (min_p < 1) & (weight >= min_p * top)
    return is_kept | (rank == 0)


def _restored_if_kept(x: Value, is_kept: Value, origin: Value, takes_logits: bool) -> Store:
    return Store(where(is_kept, x, -math.inf if takes_logits else 0), at=origin)


def _in_order(weight: Value, is_kept: Value, origin: Value, rank: Value, is_sorted: Value) -> Store:
    return Store([weight, where(is_kept, origin, _DROPPED)], at=where(is_sorted, rank, origin))


def _slot(token: Value) -> Value:
    survives = (token != _DROPPED).cast(I64)
    return total(survives) - survives


def _over_q(weight: Value, q: Table, slot: Value, epsilon: Value) -> Value:
    return weight / (abs(q[slot]) + epsilon)


def _winner(score: Value, token: Value, position: Value) -> Value:
    return best(where(token == _DROPPED, -math.inf, score), position, token)[1]


def _listed(x: Value, token: Value, slot: Value) -> Store:
    return Store(x, where=token != _DROPPED, at=slot)
