"""Grouping the tokens by expert, with none left out."""

from ...core.dtypes import F32, I8, I32, I64
from ...formula import Table, Value, total
from ...steps import Indexed, LateScalar, Step, View, copy, dense_input, mapping, reduction, scan
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import look_up, sum_of
from ..indexing.bisection import search
from ..indexing.places import size
from .rows import count_below, for_each_row, gather_tokens, invert, level_in_f16, rows_of, sort_choices

_NUMBERED = "const aclTensor *x, const aclTensor *rowIdx, const aclTensor *expertIdx, int64_t activeNum"
_EXPANDED = "const aclTensor *expandedXOut, const aclTensor *expandedRowIdxOut, const aclTensor *expandedExpertIdxOut"


@operator("MoeInitRouting", f"{_NUMBERED}, {_EXPANDED}")
@found_in_tiling()
def route(
    x: TensorArgument,
    slots: TensorArgument,
    experts: TensorArgument,
    active: int,
    out: TensorArgument,
    places: TensorArgument,
    in_order: TensorArgument,
) -> list[Step]:
    """A row of x for each choice, by expert; where each choice went; and the experts in order (inferred).

    The vendor publishes no header for this operator, so the names of its parameters, and which of them are const, are
    inferred.
    """
    return _routed(x.view, slots, experts, active, out, places, in_order)


@operator("MoeInitRoutingQuant", f"{_NUMBERED}, double scale, double offset, {_EXPANDED}")
@found_in_tiling()
def route_levels(
    x: TensorArgument,
    slots: TensorArgument,
    experts: TensorArgument,
    active: int,
    scale: LateScalar,
    offset: LateScalar,
    out: TensorArgument,
    places: TensorArgument,
    in_order: TensorArgument,
) -> list[Step]:
    """MoeInitRouting of x * scale + offset, as i8."""
    levels = View.scratch(I8, x.shape)
    quantising = mapping(level_in_f16, levels, x.view, scale.to(F32), offset.to(F32))
    return [quantising, *_routed(levels, slots, experts, active, out, places, in_order)]


def _routed(
    x: View,
    slots: TensorArgument,
    experts: TensorArgument,
    active: int,
    out: TensorArgument,
    places: TensorArgument,
    in_order: TensorArgument,
) -> list[Step]:
    (tokens, width), k, flat = x.shape, experts.shape[1], (experts.size,)
    order, sorting = sort_choices(require_view(experts, (tokens, k)), require_view(in_order, flat, I32))
    (numbers, steps), sorted_slots = dense_input(slots.view), View.scratch(I64, flat)
    target = require_view(out, (min(active, tokens) * k, width), x.dtype)
    return [
        *steps,
        *sorting,
        mapping(look_up, sorted_slots, Indexed(numbers.reshaped(*flat)), order),
        invert(require_view(places, flat, I32), sorted_slots, "rowIdx"),
        mapping(_by_remainder, target, rows_of(x, "rowIdx"), for_each_row(sorted_slots, target), size(tokens or 1)),
    ]


def _by_remainder(rows: Table, slot: Value, tokens: Value) -> Value:
    return rows[slot - slot.quotient(tokens) * tokens]


@operator(
    "MoeTokenPermute",
    "const aclTensor *tokens, const aclTensor *indices, int64_t numOutTokens, bool paddedMode, "
    "const aclTensor *permuteTokensOut, const aclTensor *sortedIndicesOut",
)
@found_in_tiling()
def permute(
    x: TensorArgument, experts: TensorArgument, kept: int, _is_padded: bool, out: TensorArgument, places: TensorArgument
) -> list[Step]:
    """A row of tokens for each choice, in order of expert, and where each choice went."""
    order, steps = sort_choices(require_view(experts, (x.shape[0], *experts.shape[1:])))
    target = require_view(out, (len(range(experts.size)[: kept or None]), *x.shape[1:]))
    return [
        *steps,
        invert(require_view(places, order.shape, I32), order),
        gather_tokens(target, x.view, order, experts.size // (x.shape[0] or 1)),
    ]


@operator("MoeComputeExpertTokens", "const aclTensor *sortedExperts, int64_t numExperts, const aclTensor *out")
@found_in_tiling()
def find_ends(experts: TensorArgument, count: int, out: TensorArgument) -> list[Step]:
    """Where each expert's rows end (inferred).

    The vendor publishes no header for this operator, so the names of its parameters, and which of them are const, are
    inferred.
    """
    return count_below(require_view(out, (count,)), experts.view, inclusive=True)


@operator(
    "MoeReRouting",
    "const aclTensor *tokens, const aclTensor *expertTokenNumPerRank, const aclTensor *perTokenScalesOptional, "
    "int64_t expertTokenNumType, int64_t idxType, const aclTensor *permuteTokensOut, "
    "const aclTensor *permutePerTokenScalesOut, const aclTensor *permuteTokenIdxOut, "
    "const aclTensor *expertTokenNumOut",
)
@found_in_tiling()
def regroup_by_expert(
    x: TensorArgument,
    counts: TensorArgument,
    scales: TensorArgument | None,
    _kind_of_counts: int,
    _kind_of_indices: int,
    out: TensorArgument,
    scales_out: TensorArgument,
    sources: TensorArgument,
    totals: TensorArgument,
) -> list[Step]:
    """Tokens that lie by rank and then by expert, by expert and then by rank; where each was; each expert's count.

    If the counts in `expertTokenNumPerRank` point past the rows of `tokens`, the stream's next synchronise fails.
    """
    (ranks, experts), rows = counts.shape, x.shape[:1]
    (by_rank, steps), (by_expert, more) = dense_input(counts.view, I64), dense_input(counts.view.transposed(), I64)
    old_ends, new_ends = (View.scratch(I64, (counts.size,)) for _ in range(2))
    runs, origins = View.scratch(I64, rows), View.scratch(I64, rows)
    tables = Indexed(old_ends), Indexed(new_ends, (counts.name,))
    steps += [
        *more,
        scan(total, old_ends, 0, by_rank.reshaped(counts.size)),
        scan(total, new_ends, 0, by_expert.reshaped(counts.size)),
        *search(runs, View.ordinals(rows), new_ends, True, I64),
        mapping(_origin, origins, *tables, runs, View.ordinals(rows), size(ranks), size(experts)),
        copy(require_view(sources, rows, I32), origins),
        reduction(sum_of, require_view(totals, (experts,), counts.dtype).repeated(1), [1], by_expert),
    ]
    moves = [(require_view(out, x.shape), x.view)]
    scales_out.suggest(F32, rows)
    if scales:
        moves.append((require_view(scales_out, rows), require_view(scales, rows)))
    for target, source in moves:
        table = rows_of(source.as_unsigned(), counts.name)
        steps.append(mapping(look_up, target.as_unsigned(), table, for_each_row(origins, target)))
    return steps


def _origin(old_ends: Table, new_ends: Table, run: Value, row: Value, ranks: Value, experts: Value) -> Value:
    """A run is the tokens of one rank for one expert. A row is as far from its run's end as it was."""
    expert = run.quotient(ranks)
    return row - new_ends[run] + old_ends[(run - expert * ranks) * experts + expert]
