"""Grouping and mixing as Megatron does, by a map that has a flag for each token and expert.

Without padding, each token has k places, which are -1 past its last flag. With it, each expert has as many rows as any
other, and the indices give the token of each row.
"""

from collections.abc import Hashable
from typing import NamedTuple

from ...core.dtypes import BOOL, F32, I32, I64
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Store, Table, Value, maximum, total, where
from ...steps import Indexed, Step, View, check, copy, fill, mapping, reduction, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import look_up
from ..indexing.places import size
from ..optional import MaybeTensor
from ..sorting.order import sort_rows
from .choices import Choices, is_unassigned
from .rows import gather_tokens, rows_of, sort_choices

_MOST_CHOICES = 512
_NO_EXPERT = -1


class _Cells(NamedTuple):
    """Cells of a matrix with a row for each token and a column for each expert."""

    tokens: View
    experts: View
    name: str | None = None  # of the argument that gave the tokens

    def read(self, out: View, matrix: View) -> Step:
        return mapping(_from_cell, out, Indexed(matrix, (self.name, None)), self.tokens, self.experts)

    def write(self, matrix: View, values: View) -> list[Step]:
        """The other cells get 0."""
        table = Indexed(matrix, (self.name, None))
        return [fill(matrix, size(0)), scatter(_in_cell, [table], values, self.tokens, self.experts, may_collide=True)]


def _from_cell(matrix: Table, token: Value, expert: Value) -> Value:
    return where(expert < 0, 0, matrix[token, maximum(expert, 0)].cast(F32))


def _in_cell(x: Value, token: Value, expert: Value) -> Store:
    return Store(x, where=expert >= 0, at=(token, expert))


def _flagged(flags: TensorArgument, tokens: int, k: int) -> tuple[_Cells, list[Step]]:
    """Each token's experts, in order."""
    count = flags.shape[1]
    if k > min(count, _MOST_CHOICES):
        raise invalid(
            f"there are {k} rows for each token; there may be at most {_MOST_CHOICES}, and one for each expert"
        )
    keys, experts = View.scratch(I32, (tokens, count)), View.scratch(I32, (tokens, k))
    is_bad, given = View.scratch(BOOL, (tokens,)), require_view(flags, (tokens, count))
    return _Cells(View.positions(experts.shape, 0), experts), [
        reduction(_keys, [keys, is_bad.repeated(1)], [1], given, View.positions(keys.shape, 1), size(k)),
        check(is_bad, lambda row: f"row {row} of {flags.name} has too many flags; a token may have at most {k}"),
        *sort_rows(keys, experts, View.scratch(I64, experts.shape)),
        mapping(_expert_of_key, experts, experts, size(count)),
    ]


def _keys(flag: Value, expert: Value, k: Value) -> list[Value]:
    is_set = flag.cast(I32) != 0
    return [where(is_set, expert, 2**30), total(is_set.cast(I64)) > k]


def _expert_of_key(key: Value, count: Value) -> Value:
    return where(key.cast(I64) < count, key, _NO_EXPERT)


def _require_share(tensor: TensorArgument, count: int, owner: str) -> int:
    """How many of the tensor's rows each of `count` tokens or experts has."""
    if not count or not tensor.shape[0] or tensor.shape[0] % count:
        raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; each of the {count} {owner} must have as many")
    return tensor.shape[0] // count


def _padded_cells(indices: TensorArgument, experts: int) -> _Cells:
    """Of shape (experts, capacity)."""
    tokens = indices.view.split(0, experts, _require_share(indices, experts, "experts"))
    return _Cells(tokens, View.positions(tokens.shape, 0), indices.name)


def _choices(places: TensorArgument, tokens: int) -> Choices:
    return Choices(places.view.split(0, tokens, _require_share(places, tokens, "tokens")), places.name, is_unassigned)


def _added_to_tokens(out: View, rows: View, tokens: TensorArgument, weights: View | None) -> list[Step]:
    sums = View.scratch(F32, out.shape)
    terms = tokens.view.repeated(1), weights and weights.repeated(1)
    adding = scatter(_weighted, [rows_of(sums, tokens.name)], rows, *terms, adds=True)
    return [fill(sums, size(0)), adding, copy(out, sums)]


def _weighted(x: Value, token: Value, weight: Value | None) -> Store:
    return Store(x if weight is None else x * weight, at=token)


@operator(
    "MoeTokenPermuteWithRoutingMap",
    "const aclTensor *tokens, const aclTensor *routingMap, const aclTensor *probsOptional, int64_t numOutTokens, "
    "bool dropAndPad, aclTensor *permuteTokensOut, aclTensor *permuteProbsOutOptional, aclTensor *sortedIndicesOut",
)
def permute_by_map(
    x: TensorArgument,
    flags: TensorArgument,
    weights: MaybeTensor,
    most_rows: int,
    is_padded: bool,
    out: TensorArgument,
    weights_out: MaybeTensor,
    indices: TensorArgument,
) -> list[Step]:
    """A row of tokens for each flag, by expert; its probability; and where each went, or with padding its token.

    Without padding, every token has the same number of rows. A token with fewer flags in the routing map gets the index
    -1 for each one that is missing, and the rows that are left over get zeros. If a token has more flags, the stream's
    next synchronise fails.

    With padding, the operators that sum a token's rows add them in any order on a GPU, unless the program asks for
    determinism.
    """
    (tokens, experts), owners = flags.shape, flags.shape[is_padded]
    if most_rows > flags.size:
        raise invalid(f"numOutTokens is {most_rows}; it must be at most the {flags.size} elements of routingMap")
    share = most_rows // (owners or 1)
    target, places = require_view(out, (owners * share, x.shape[1])), require_view(indices, (owners * share,), I32)
    picked = require_view(weights_out, places.shape, weights.dtype) if weights and weights_out else None
    if weights_out and not weights:
        weights_out.suggest(shape=(0,))
    if not target.layout.size:
        return []
    with found_in_tiling():
        require_view(x, (tokens, x.shape[1]))
        matrix = weights and require_view(weights, flags.shape)
        if not is_padded:
            cells, steps = _flagged(flags, tokens, share)
    if is_padded:
        keys, order = View.scratch(I32, (experts, tokens)), View.scratch(I64, (experts, share))
        steps = [copy(keys, flags.view.transposed()), *sort_rows(keys, None, order, descending=True)]
        steps += [
            copy(places.split(0, experts, share), order),
            gather_tokens(target, x.view, order.reshaped(*places.shape), 1),
        ]
        if picked and matrix:
            steps.append(_Cells(order, View.positions(order.shape, 0)).read(picked.split(0, experts, share), matrix))
        return steps
    keys, in_order = View.scratch(I32, cells.experts.shape), View.scratch(I32, places.shape)
    (order, sorting), sources = sort_choices(keys, in_order), View.scratch(I64, places.shape)
    terms: list[Hashable] = [order, in_order, size(experts)]
    steps += [
        mapping(_unassigned_last, keys, cells.experts, size(experts)),
        *sorting,
        scatter(_place, [Indexed(places)], order, View.ordinals(order.shape), *terms[1:]),
        mapping(_unless_unassigned, sources, *terms),
        gather_tokens(target, x.view, sources, share),
    ]
    if picked and matrix:
        own = View.scratch(picked.dtype, keys.shape)
        steps += [cells.read(own, matrix), gather_tokens(picked, own.reshaped(*places.shape), sources, 1)]
    return steps


def _unassigned_last(expert: Value, count: Value) -> Value:
    return where(expert < 0, count, expert.cast(I64))


def _unless_unassigned(x: Value, expert: Value, count: Value) -> Value:
    return where(expert.cast(I64) < count, x, -1)


def _place(choice: Value, row: Value, expert: Value, count: Value) -> Store:
    return Store(_unless_unassigned(row, expert, count), at=choice)


@operator(
    "MoeTokenPermuteWithRoutingMapGrad",
    "const aclTensor *permutedTokenOutputGrad, const aclTensor *permutedProbsOutputGradOptional, "
    "const aclTensor *sortedIndices, const aclTensor *routingMapOptional, int64_t numExperts, int64_t tokensNum, "
    "bool dropAndPad, aclTensor *tokensGradOut, aclTensor *probsGradOutOptional",
)
@found_in_tiling()
def permute_by_map_backward(
    gradient: TensorArgument,
    of_picked: MaybeTensor,
    indices: TensorArgument,
    flags: MaybeTensor,
    experts: int,
    tokens: int,
    is_padded: bool,
    of_x: TensorArgument,
    of_weights: MaybeTensor,
) -> list[Step]:
    """The gradients of MoeTokenPermuteWithRoutingMap for its tokens and probabilities.

    See aclnnMoeTokenPermuteWithRoutingMap.
    """
    target = require_view(of_x, (tokens, gradient.shape[1]))
    require_view(indices, gradient.shape[:1])
    if is_padded:
        steps = _added_to_tokens(target, gradient.view, indices, None)
    else:
        steps = _choices(indices, tokens).mix(target, gradient.view, None)
    if not (of_picked and flags and of_weights):
        if of_weights:
            of_weights.suggest(shape=(0,))
        return steps
    given, matrix = require_view(of_picked, indices.shape), require_view(of_weights, (tokens, experts), of_picked.dtype)
    if is_padded:
        cells = _padded_cells(indices, experts)
        return steps + cells.write(matrix, given.split(0, *cells.tokens.shape))
    require_view(flags, matrix.shape)
    own, gathering = _choices(indices, tokens).gather(given.repeated(1))
    cells, finding = _flagged(flags, tokens, own.shape[1])
    return steps + gathering + finding + cells.write(matrix, own.selected(2, 0))


@operator(
    "MoeTokenUnpermuteWithRoutingMap",
    "const aclTensor *permutedTokens, const aclTensor *sortedIndices, const aclTensor *routingMapOptional, "
    "const aclTensor *probsOptional, bool paddedMode, const aclIntArray *restoreShapeOptional, "
    "aclTensor *unpermutedTokens, aclTensor *outIndex, aclTensor *permuteTokenId, aclTensor *permuteProbs",
    writes="unpermutedTokens outIndex permuteTokenId permuteProbs",
    optional="outIndex permuteTokenId permuteProbs",
)
@found_in_tiling()
def unpermute_by_map(
    answers: TensorArgument,
    indices: TensorArgument,
    flags: MaybeTensor,
    weights: MaybeTensor,
    is_padded: bool,
    shape: Shape | None,
    out: TensorArgument,
    order_out: MaybeTensor,
    tokens_out: MaybeTensor,
    picked_out: MaybeTensor,
) -> list[Step]:
    """Each token's rows, weighted and summed; with padding, the rows by token and their tokens; and the weights.

    See aclnnMoeTokenPermuteWithRoutingMap.
    """
    tokens = weights.shape[0] if weights else shape[0] if shape else 0
    target, flat = require_view(out, (tokens, answers.shape[1])), require_view(indices, answers.shape[:1]).shape
    for unused in filter(None, [picked_out] * (not weights) + [order_out, tokens_out] * (not is_padded)):
        unused.suggest(shape=(0,))
    picked, steps = None, list[Step]()
    if weights:
        picked = require_view(picked_out, flat, weights.dtype) if picked_out else View.scratch(F32, flat)
        if flags and not is_padded:
            require_view(flags, weights.shape)
            cells, steps = _flagged(flags, tokens, _require_share(indices, tokens, "tokens"))
        else:
            cells = _padded_cells(indices, weights.shape[1])
        steps.append(cells.read(picked.split(0, *cells.tokens.shape), weights.view))
    if not is_padded:
        choices = _choices(indices, tokens)
        return steps + choices.mix(target, answers.view, picked and picked.split(0, *choices.slots.shape))
    order = View.scratch(I64, flat)
    if order_out or tokens_out:
        steps += sort_rows(indices.view, require_view(tokens_out, flat, I32) if tokens_out else None, order)
        steps += [copy(require_view(order_out, flat, I32), order)] if order_out else []
    return steps + _added_to_tokens(target, answers.view, indices, picked)


@operator(
    "MoeTokenUnpermuteWithRoutingMapGrad",
    "const aclTensor *unpermutedTokensGrad, const aclTensor *outIndex, const aclTensor *permuteTokenId, "
    "const aclTensor *routingMapOptional, const aclTensor *permutedTokensOptional, const aclTensor *probsOptional, "
    "bool dropAndPad, const aclIntArray *restoreShapeOptional, const aclTensor *permutedTokensGradOut, "
    "const aclTensor *probsGradOutOptional",
)
@found_in_tiling()
def unpermute_by_map_backward(
    gradient: TensorArgument,
    places: TensorArgument,
    owners: TensorArgument,
    flags: MaybeTensor,
    answers: MaybeTensor,
    weights: MaybeTensor,
    is_padded: bool,
    _shape: Shape | None,
    of_answers: TensorArgument,
    of_weights: MaybeTensor,
) -> list[Step]:
    """The gradients of MoeTokenUnpermuteWithRoutingMap for its rows and probabilities.

    See aclnnMoeTokenPermuteWithRoutingMap.
    """
    (tokens, width), given, steps = gradient.shape, gradient.view, list[Step]()
    target, of_rows = require_view(of_answers, (places.size, width)), require_view(owners, places.shape).repeated(1)
    if is_padded:  # each row is then the one choice of a token of its own
        choices, given = Choices(places.view.repeated(1), places.name, None), View.scratch(given.dtype, target.shape)
        steps.append(mapping(look_up, given, rows_of(gradient.view, owners.name), of_rows))
    else:
        choices = _choices(places, tokens)
    if not (weights and flags and answers):
        if of_weights:
            of_weights.suggest(shape=(0,))
        return steps + choices.gradient_of_rows(target, given, None)
    matrix = require_view(weights, (tokens, flags.shape[1]))
    if is_padded:
        if (capacity := _require_share(places, flags.shape[1], "experts")) > tokens:
            raise invalid(f"outIndex gives each expert {capacity} rows; that must be at most the {tokens} tokens")
        cells = _Cells(of_rows, View.scratch(I64, of_rows.shape), owners.name)
        steps.append(mapping(_expert_of_row, cells.experts, choices.slots, size(capacity)))
    else:
        cells, steps = _flagged(flags, tokens, choices.slots.shape[1])
    picked, of_picked = (View.scratch(F32, choices.slots.shape) for _ in range(2))
    steps += [cells.read(picked, matrix), *choices.gradient_of_rows(target, given, picked)]
    if of_weights:
        steps += choices.gradient_of_weights(of_picked, given, require_view(answers, target.shape))
        steps += cells.write(require_view(of_weights, matrix.shape, weights.dtype), of_picked)
    return steps


def _expert_of_row(row: Value, capacity: Value) -> Value:
    return row.cast(I64).quotient(capacity)
