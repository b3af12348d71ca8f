"""The gated delta rule, a linear attention whose state is a matrix for each head."""

from ...core.dtypes import BOOL, F32, I64
from ...core.status import invalid
from ...formula import Store, Table, Value, clamp, exp, logistic, maximum, total, where
from ...steps import Indexed, LateScalar, Step, View, check, loop, mapping, per_iteration, reduction, scan, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape, require_result, require_view
from ..declaration import operator
from ..indexing.bisection import search
from ..indexing.places import size
from ..optional import MaybeTensor
from ..pointwise.activation import softplus

_MOST_TOKENS = 16  # of a sequence
_NO_SLOT = -1


@operator(
    "FusedGdnGating",
    "const aclTensor *aLog, const aclTensor *a, const aclTensor *b, const aclTensor *dtBias, float beta, "
    "float threshold, aclTensor *g, aclTensor *betaOutput",
    writes="g betaOutput",
)
def gates(
    log_rate: TensorArgument,
    a: TensorArgument,
    b: TensorArgument,
    bias: TensorArgument,
    beta: LateScalar,
    limit: LateScalar,
    log_decay: TensorArgument,
    strength: TensorArgument,
) -> list[Step]:
    """The gates of the delta rule: -exp(aLog) * softplus(a + dtBias), and the sigmoid of b (vllm-ascend's).

    It is computed in f32, whatever the dtypes of the inputs are.
    """
    per_head = [require_exact_shape(tensor, a.shape[1:]) for tensor in (log_rate, bias)]
    outs = [require_view(log_decay, (1, *a.shape), F32), require_view(strength, (1, *a.shape), b.dtype)]
    return [mapping(_gates, outs, a.view, b.view, *per_head, beta.to(F32), limit.to(F32))]


def _gates(a: Value, b: Value, log_rate: Value, bias: Value, beta: Value, limit: Value) -> list[Value]:
    return [-exp(log_rate) * softplus(a + bias, beta, limit), logistic(b)]


@operator(
    "RecurrentGatedDeltaRule",
    "const aclTensor *query, const aclTensor *key, const aclTensor *value, const aclTensor *beta, aclTensor *stateRef, "
    "const aclTensor *actualSeqLengths, const aclTensor *ssmStateIndices, const aclTensor *g, const aclTensor *gk, "
    "const aclTensor *numAcceptedTokens, float scaleValue, aclTensor *out",
    optional="g gk numAcceptedTokens",
)
def delta_rule(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    beta: TensorArgument,
    states: TensorArgument,
    lengths: TensorArgument,
    slots: TensorArgument,
    head_decay: MaybeTensor,
    key_decay: MaybeTensor,
    accepted: MaybeTensor,
    scale: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """Takes each sequence's state through a few tokens by the gated delta rule, and stores it after each.

    CANN and vllm-ascend each have an operator with this name and these parameters. In CANN's, `actualSeqLengths` holds
    only lengths. In vllm-ascend's, it starts with a number of tokens to skip. Ours skips those tokens if
    `numAcceptedTokens` is one element shorter than `actualSeqLengths`. Without `numAcceptedTokens`, the first number is
    taken as a length, which comes to the same if it is 0.

    A token that belongs to no sequence gives 0. The stream's next synchronise fails if a length is over 16, if an
    accepted count is not from 1 to its length, or if a slot is outside `stateRef`. Each token takes three launches on a
    GPU.
    """
    (tokens, key_heads, depth), (_, heads, width) = query.shape, value.shape
    with found_in_tiling():
        if heads % key_heads:
            raise invalid(f"value has {heads} heads; that must be a multiple of query's {key_heads}")
        require_exact_shape(value, (tokens, heads, width))
        require_exact_shape(beta, (tokens, heads))
        require_exact_shape(states, (states.shape[0], heads, width, depth))
        if slots.size < tokens:
            raise invalid(f"{slots.name} has {slots.size} elements; it must have one for each of the {tokens} tokens")
        logs = [
            require_exact_shape(head_decay, (tokens, heads)).repeated(2) if head_decay else None,
            require_exact_shape(key_decay, (tokens, heads, depth)) if key_decay else None,
        ]
        if accepted:
            require_exact_shape(accepted, lengths.shape, (lengths.size - 1,))
        target = require_result(out, value, value.shape)
    sources, targets, steps = _slots_of_tokens(lengths, slots.view.narrowed(0, 0, tokens), accepted, states.shape[0])
    decays = None
    if head_decay or key_decay:
        decays = View.scratch(F32, (tokens, heads, depth if key_decay else 1))
        steps.append(mapping(_decay, decays, *logs))

    def of_token(view: View) -> View:
        return per_iteration(view.split(1, key_heads, heads // key_heads))

    # The loop is over tokens: one over places in a sequence would do the longest one's work for every sequence.
    before, after = (View.scratch(F32, (key_heads, heads // key_heads, width, depth)) for _ in range(2))
    table = Indexed(states.view.split(1, key_heads, heads // key_heads).moved_last(0))
    terms = (
        *(per_iteration(tensor.view.repeated(2).repeated(2)) for tensor in (query, key)),
        of_token(value.view.repeated(3)),
        of_token(beta.view.repeated(2).repeated(2)),
        decays and of_token(decays.repeated(2)),
    )
    slot = per_iteration(targets)
    body = [
        mapping(_state_before, before, after, table, per_iteration(sources), slot),
        reduction(_advanced, [after, of_token(target.repeated(3))], [3], before, *terms, slot, scale.to(F32)),
        scatter(_kept, [table], after, slot),
    ]
    return [*steps, loop(tokens, body)]


def _slots_of_tokens(
    lengths: TensorArgument, slots: View, accepted: MaybeTensor, room: int
) -> tuple[View, View, list[Step]]:
    """The slot that each token starts from, if it is its sequence's first; the one that it fills; and their steps."""
    # vllm-ascend puts a number of tokens to skip before the lengths. Only the accepted counts show that.
    skipped = lengths.size - accepted.size if accepted else 0
    count, (tokens,) = lengths.size - skipped, slots.shape
    all_ends = View.scratch(I64, lengths.shape)
    ends, own_lengths = (view.narrowed(0, skipped, count) for view in (all_ends, lengths.view))
    sequences, sources, targets = (View.scratch(I64, slots.shape) for _ in range(3))
    is_bad_length, is_bad_slot = View.scratch(BOOL, (count,)), View.scratch(BOOL, slots.shape)
    places, counts = View.positions(slots.shape, 0), accepted.view if accepted else None
    tables = [view and Indexed(view) for view in (ends, own_lengths, counts, slots)]
    steps = [
        scan(_end, all_ends, 0, lengths.view),
        mapping(_is_bad_length, is_bad_length, own_lengths, ends, counts, size(tokens)),
        check(
            is_bad_length,
            lambda k: (
                f"actualSeqLengths[{k + skipped}] must be at most {_MOST_TOKENS}, end within the {tokens} tokens, "
                f"and have numAcceptedTokens[{k}], if given, from 1 to itself"
            ),
        ),
        *search(sequences, places, ends, True, I64),
        mapping(_slots, [sources, targets, is_bad_slot], places, sequences, slots, *tables, size(count), size(room)),
        check(is_bad_slot, lambda k: f"ssmStateIndices[{k}] is outside stateRef; it must be from 0 to {room - 1}"),
    ]
    return sources, targets, steps


def _end(length: Value) -> Value:
    return total(maximum(length, 0).cast(I64))


def _is_bad_length(length: Value, end: Value, accepted: Value | None, tokens: Value) -> Value:
    is_bad = (length > _MOST_TOKENS) | (end > tokens)
    return (length > 0) & (is_bad if accepted is None else is_bad | (accepted < 1) | (accepted > length))


def _slots(
    place: Value,
    sequence: Value,
    slot: Value,
    ends: Table,
    lengths: Table,
    accepted: Table | None,
    slots: Table,
    count: Value,
    room: Value,
) -> list[Value]:
    nearest, slot = clamp(sequence, 0, count - 1), slot.cast(I64)
    start = ends[nearest] - lengths[nearest].cast(I64)
    is_used, is_first = (sequence < count) & (place >= start), (sequence < count) & (place == start)
    source = slot if accepted is None else slots[where(is_first, place + accepted[nearest].cast(I64) - 1, place)]
    return [
        where(is_first, source.cast(I64), _NO_SLOT),
        where(is_used, slot, _NO_SLOT),
        is_used & ((slot < 0) | (slot >= room)),
    ]


def _decay(of_head: Value | None, of_key: Value | None) -> Value:
    first, *others = [exp(log) for log in (of_head, of_key) if log is not None]
    return first * others[0] if others else first


def _state_before(carried: Value, states: Table, source: Value, slot: Value) -> Value:
    return where(slot == _NO_SLOT, 0, where(source == _NO_SLOT, carried, states[maximum(source, 0)].cast(F32)))


def _advanced(
    state: Value, query: Value, key: Value, value: Value, beta: Value, decay: Value | None, slot: Value, scale: Value
) -> list[Value]:
    state = state if decay is None else state * decay
    state += (value - total(state * key)) * beta * key
    return [state, total(where(slot == _NO_SLOT, 0, state * (query * scale)))]


def _kept(state: Value, slot: Value) -> Store:
    return Store(state, at=slot)
