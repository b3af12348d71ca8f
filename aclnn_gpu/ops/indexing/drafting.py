"""The tokens that speculative decoding drafts, and those that it gives a drafting model."""

from ...core.dtypes import BOOL, I8, I32, I64
from ...core.status import invalid
from ...formula import Store, Table, Value, clamp, maximum, minimum, total, where
from ...formula.folds import best, least
from ...steps import Indexed, Step, View, check, fill, loop, mapping, per_iteration, reduction, scatter
from ..arguments import TensorArgument
from ..checks import require_exact_shape, require_view
from ..declaration import operator
from .bisection import search
from .places import size

_NO_TOKEN = -1
_LONGEST_WHOLE_ROW = 32768  # a card searches a longer one in pieces


@operator(
    "CopyAndExpandEagleInputs",
    "const aclTensor *targetTokenIds, const aclTensor *targetPositions, const aclTensor *nextTokenIds, "
    "const aclTensor *queryStartLoc, const aclTensor *queryEndLoc, int64_t paddingTokenId, "
    "int64_t parallelDraftingTokenId, int64_t numPaddingSlotsPerRequest, bool shiftInputIds, int64_t totalInputTokens, "
    "const aclTensor *outInputIdsOut, const aclTensor *outPositionsOut, const aclTensor *outIsRejectedTokenMaskOut, "
    "const aclTensor *outIsMaskedTokenMaskOut, const aclTensor *outNewTokenIndicesOut, "
    "const aclTensor *outHiddenStateMappingOut",
)
def expand_for_drafting(
    tokens: TensorArgument,
    positions: TensorArgument,
    next_tokens: TensorArgument,
    bounds: TensorArgument,
    lasts: TensorArgument,
    padding_token: int,
    drafting_token: int,
    added: int,
    shifts: bool,
    count: int,
    out_tokens: TensorArgument,
    out_positions: TensorArgument,
    is_rejected: TensorArgument,
    is_masked: TensorArgument,
    added_places: TensorArgument,
    moved_places: TensorArgument,
) -> list[Step]:
    """Each request's accepted tokens, its next one, room for drafts, and padding for the rejected (vllm-ascend's).

    Elements of the outputs that belong to no request get 0. Without `shiftInputIds`, so does all of
    `outHiddenStateMappingOut`. Tokens that the outputs have no room for are dropped. If `queryStartLoc` is out of order
    or points past the tokens, the stream's next synchronise fails.
    """
    if count != tokens.size:
        raise invalid(f"totalInputTokens is {count}; it must be the length of {tokens.name}, {tokens.size}")
    requests, shape = bounds.size - 1, out_tokens.shape
    for tensor in (next_tokens, lasts):
        require_exact_shape(tensor, (requests,))
    outs = [require_view(tensor, shape, I32) for tensor in (out_tokens, out_positions)]
    outs += [require_view(tensor, shape, I8) for tensor in (is_rejected, is_masked)]
    new = require_view(added_places, (requests * added,), I32).split(0, requests, added)
    moved = require_view(moved_places, tokens.shape, I32)

    starts, ends = (bounds.view.narrowed(0, k, requests) for k in range(2))
    firsts, kept, rejected = spans = [View.scratch(I64, (requests,)) for _ in range(3)]
    is_bad, owners, places = View.scratch(BOOL, (requests,)), View.scratch(I64, shape), View.positions(shape, 0)
    numbers = (size(added), size(shifts), size(count))
    tables = map(Indexed, (firsts, kept, rejected, starts, next_tokens.view, tokens.view, positions.view))
    steps = [
        mapping(_span, [*spans, is_bad], View.positions((requests,), 0), starts, ends, lasts.view, *numbers),
        check(is_bad, lambda k: f"queryStartLoc[{k}] and the next must be in order, and from 0 to {count}"),
        *search(owners, places, firsts.narrowed(0, 1, requests - 1), True, I64),
        mapping(_expanded, outs, places, owners, *tables, *numbers, size(padding_token), size(drafting_token)),
        mapping(_added_place, new, firsts.repeated(1), kept.repeated(1), View.positions(new.shape, 1)),
    ]
    if not shifts:
        return [*steps, fill(moved, size(0))]
    passed, places = View.scratch(I64, moved.shape), View.positions(moved.shape, 0)
    steps += search(passed, places, bounds.view, True, I64)
    return [*steps, mapping(_moved_place, moved, places, passed, size(requests), size(added))]


def _span(
    request: Value, start: Value, end: Value, last: Value, added: Value, shift: Value, count: Value
) -> list[Value]:
    """Where a request's output starts, how many tokens it keeps and how many it pads, and whether it is bad."""
    start, end, last = start.cast(I64), end.cast(I64), last.cast(I64)
    is_bad = (start < 0) | (start > end) | (end > count)
    return [start + request * (added - shift), maximum(last + 1 - start - shift, 0), maximum(end - last - 1, 0), is_bad]


def _expanded(
    place: Value,
    request: Value,
    firsts: Table,
    kept: Table,
    rejected: Table,
    starts: Table,
    next_tokens: Table,
    tokens: Table,
    positions: Table,
    added: Value,
    shift: Value,
    count: Value,
    padding_token: Value,
    drafting_token: Value,
) -> list[Value]:
    start, within = starts[request].cast(I64), place - firsts[request]
    beyond = within - kept[request]
    is_live = (within >= 0) & (beyond < added)
    is_padding, is_draft = (beyond >= added) & (beyond < added + rejected[request]), is_live & (beyond > 0)
    copied = where(start + shift < count, tokens[clamp(start + shift + within, 0, count - 1)], 0)
    token = where(is_draft, drafting_token, where(beyond == 0, next_tokens[request], copied).cast(I64))
    position = positions[clamp(start, 0, count - 1)].cast(I64) + within
    return [
        where(is_live, token, where(is_padding, padding_token, 0)),
        where(is_live, position, 0),
        is_padding,
        is_draft,
    ]


def _added_place(first: Value, kept: Value, number: Value) -> Value:
    return first + kept + number


def _moved_place(place: Value, bounds_passed: Value, requests: Value, added: Value) -> Value:
    return where((bounds_passed > 0) & (bounds_passed <= requests), place + (bounds_passed - 1) * (added - 1), 0)


@operator(
    "NgramSpecDecode",
    "const aclTensor *tokenIds, const aclTensor *numTokensNoSpec, const aclTensor *sampledTokenIds, "
    "const aclTensor *discardRequestMask, int64_t vocabSize, int64_t minN, int64_t maxN, int64_t k, "
    "const aclTensor *nextTokenIds, const aclTensor *draftTokenIds, const aclTensor *numValidDraftTokens",
    updates="tokenIds",
    writes="nextTokenIds draftTokenIds numValidDraftTokens",
)
def draft_from_history(
    tokens: TensorArgument,
    lengths: TensorArgument,
    sampled: TensorArgument,
    is_discarded: TensorArgument,
    vocabulary: int,
    shortest: int,
    longest: int,
    count: int,
    next_tokens: TensorArgument,
    drafts: TensorArgument,
    draft_counts: TensorArgument,
) -> list[Step]:
    """Appends each row's sampled tokens, and drafts those that followed its ending before (vllm-ascend's).

    The longest match wins, and of equally long ones the earliest. If the rows of `tokenIds` have more than 32,768
    elements, only matches of `minN` tokens are tried, as in vllm-ascend's kernel.
    """
    rows, room = tokens.shape
    if longest < shortest:
        raise invalid(f"maxN is {longest}; it must be at least minN, {shortest}")
    require_exact_shape(sampled, (rows, sampled.shape[1]))
    old, discarded = (require_exact_shape(tensor, (rows,)).repeated(1) for tensor in (lengths, is_discarded))
    last, found = (require_view(tensor, (rows,), I32).repeated(1) for tensor in (next_tokens, draft_counts))
    require_view(drafts, (rows, count), I32)

    longest = min(shortest if room > _LONGEST_WHOLE_ROW else longest, room)
    new, sources = (View.scratch(I64, (rows, 1)) for _ in range(2))
    matched, proposed = View.scratch(I32, tokens.shape), View.scratch(I32, drafts.shape)
    history, reported = Indexed(tokens.view.repeated(1)), Indexed(tokens.view.repeated(1), ("numTokensNoSpec",))
    places, numbers = View.positions(tokens.shape, 1), View.positions(drafts.shape, 1)
    back = per_iteration(View.positions((longest,), 0))
    return [
        reduction(_new_length, new, [1], sampled.view, old, discarded, size(vocabulary), size(room)),
        scatter(_appended, [reported], sampled.view, View.positions(sampled.shape, 1), old, new, size(vocabulary)),
        mapping(_last_token, last, reported, new),
        fill(matched, size(0)),
        loop(longest, [mapping(_matched_further, matched, matched, history, places, new, back)]),
        reduction(_after_best_match, sources, [1], matched, places, old, new, size(shortest)),
        mapping(_draft, [proposed, drafts.view], history, sources, numbers, new),
        reduction(_count_of_drafts, found, [1], proposed, numbers, size(count)),
    ]


def _is_token(sampled: Value, vocabulary: Value) -> Value:
    return (sampled != _NO_TOKEN) & (sampled.cast(I64) < vocabulary)


def _new_length(sampled: Value, old: Value, discarded: Value, vocabulary: Value, room: Value) -> Value:
    count, old = total((_is_token(sampled, vocabulary) & (discarded == 0)).cast(I64)), old.cast(I64)
    return old + minimum(count, maximum(room - old, 0))


def _appended(sampled: Value, number: Value, old: Value, new: Value, vocabulary: Value) -> Store:
    place = old.cast(I64) + number
    return Store(where(_is_token(sampled, vocabulary), sampled, _NO_TOKEN), where=place < new, at=place)


def _last_token(history: Table, length: Value) -> Value:
    return history[maximum(length - 1, 0)]


def _matched_further(matched: Value, history: Table, place: Value, length: Value, back: Value) -> Store:
    """Counts the tokens before a place that are also the row's last ones."""
    goes_on = (matched.cast(I64) == back) & (back < place) & (place < length)
    return Store(matched + 1, where=goes_on & (history[place - 1 - back] == history[length - 1 - back]))


def _after_best_match(matched: Value, place: Value, old: Value, new: Value, shortest: Value) -> Value:
    """The place after the first of the longest matches, or else the row's end."""
    first, most = best(matched, place, matched)
    return where((most.cast(I64) >= shortest) & (new > old.cast(I64)), first, new)


def _draft(history: Table, source: Value, number: Value, length: Value) -> list[Value]:
    is_known = source + number < length
    return [where(is_known, history[where(is_known, source + number, 0)], _NO_TOKEN)] * 2


def _count_of_drafts(draft: Value, number: Value, count: Value) -> Value:
    return least(where(draft == _NO_TOKEN, number, count))
