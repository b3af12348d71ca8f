"""Moving a batch of paged sequences on to their next tokens."""

from typing import NamedTuple

from ...core.dtypes import I64
from ...core.settings import settings
from ...core.soc import chip_of
from ...core.status import declined, invalid
from ...formula import Table, Value, where
from ...formula.folds import best
from ...steps import Indexed, Step, View, copy, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..formulas import look_up
from .places import size

_TENSORS = (
    "const aclTensor *inputTokens, const aclTensor *sampledTokenIds, const aclTensor *inputPositions, "
    "const aclTensor *seqLens, const aclTensor *slotMapping, const aclTensor *blockTables"
)
_NUMBERS = "int64_t numSeqs, int64_t numQueries, int64_t blockSize"
_UPDATED = "inputTokens inputPositions seqLens slotMapping"
_MOST_SEQUENCES = 200_000_000 - 1


class _Sequences(NamedTuple):
    tokens: View
    positions: View
    lengths: View
    slots: View


@operator("AdvanceStep", f"{_TENSORS}, {_NUMBERS}", updates=_UPDATED)
def advance_step(
    tokens: TensorArgument,
    sampled: TensorArgument,
    positions: TensorArgument,
    lengths: TensorArgument,
    slots: TensorArgument,
    tables: TensorArgument,
    sequences: int,
    queries: int,
    block: int,
) -> list[Step]:
    """Gives each of the first numQueries sequences its sampled token, and its next position, length and slot.

    This follows a card's kernel, which differs from vLLM's in three ways. Every sequence is looked up in the first row
    of `blockTables`. Of the sequences that pad the batch, only one in n is cleared, where n is the chip's number of
    vector cores, 48 or 40. And a card skips the queries after the first n, so we refuse a `numQueries` above n.
    """
    updated = (tokens, positions, lengths, slots)
    with found_in_tiling():
        if not queries < sequences <= _MOST_SEQUENCES:
            raise invalid(
                f"numSeqs is {sequences}; it must be from numQueries + 1, {queries + 1}, to {_MOST_SEQUENCES}"
            )
        for tensor in (*updated, tables):
            require_shape(tensor, (sequences, *tensor.shape[1:]))
        require_shape(sampled, (queries, 1, *sampled.shape[2:]))
    if queries > (cores := chip_of(settings().soc).vector_cores):
        raise declined(
            f"numQueries is {queries}; it must be at most {cores}, the number of vector cores. "
            "A card reports nothing, and leaves the other sequences as they were"
        )
    whole = _Sequences(*(tensor.view.reshaped(tensor.size) for tensor in updated))
    active = _Sequences(*(view.narrowed(0, 0, queries) for view in whole))
    # A card's kernel clears only these of the sequences that pad the batch.
    padding = _Sequences(*(view.sliced(0, slice(queries, sequences, cores)) for view in whole))
    table, pitch = Indexed(tables.view.reshaped(tables.size), ("seqLens / blockSize",)), tables.size // sequences
    return [
        copy(active.tokens, sampled.view.reshaped(queries)),
        copy(active.positions, active.lengths),
        mapping(_plus_one, active.lengths, active.positions),
        mapping(_slot, active.slots, table, active.positions, size(block), View.positions((queries,), 0), size(pitch)),
        fill(padding.tokens, size(0)),
        fill(padding.positions, size(0)),
        fill(padding.slots, size(-1)),
    ]


@operator(
    "AdvanceStepV2",
    f"{_TENSORS}, const aclTensor *specToken, const aclTensor *acceptedNum, {_NUMBERS}",
    updates=_UPDATED,
)
def advance_speculative_step(
    tokens: TensorArgument,
    sampled: TensorArgument,
    positions: TensorArgument,
    lengths: TensorArgument,
    slots: TensorArgument,
    tables: TensorArgument,
    drafts: TensorArgument,
    accepted: TensorArgument,
    sequences: int,
    queries: int,
    block: int,
) -> list[Step]:
    """Moves each sequence past its accepted tokens, and gives it the last of those and then its new drafts.

    With drafts in `specToken`, it has none of the oddities of aclnnAdvanceStep. If `specToken` or `acceptedNum` is
    empty, it is that operator.
    """
    if not (drafts.size and accepted.size):
        return advance_step(tokens, sampled, positions, lengths, slots, tables, sequences, queries, block)
    updated, shape = (tokens, positions, lengths, slots), (sequences, width := drafts.shape[1] + 1)
    with found_in_tiling():
        require_shape(drafts, (sequences, width - 1))
        require_shape(accepted, (sequences,))
        require_shape(sampled, shape)
        require_shape(tables, (sequences, tables.shape[-1]))
        for tensor in updated:
            require_shape(tensor, (sequences * width,))
    batch = _Sequences(*(tensor.view.reshaped(*shape) for tensor in updated))
    lasts, table = View.scratch(I64, (sequences, 1)), Indexed(tables.view.repeated(1), ("inputPositions / blockSize",))
    return [
        reduction(_last_accepted, lasts, [1], sampled.view, View.positions(shape, 1), size(width)),
        mapping(look_up, batch.tokens.narrowed(1, 0, 1), Indexed(sampled.view.repeated(1)), lasts),
        copy(batch.tokens.narrowed(1, 1, width - 1), drafts.view),
        mapping(_past_accepted, batch.positions, batch.positions, accepted.view.repeated(1)),
        mapping(_plus_one, batch.lengths, batch.positions),
        mapping(_slot, batch.slots, table, batch.positions, size(block), size(0), size(0)),
    ]


def _plus_one(x: Value) -> Value:
    return x + 1


def _past_accepted(position: Value, accepted: Value) -> Value:
    return position + accepted + 1


def _slot(table: Table, position: Value, block: Value, sequence: Value, pitch: Value) -> Value:
    """The first version looks every sequence up in the first row, and adds the row's start to what it finds."""
    page = position.quotient(block)
    return (table[page] + sequence * pitch) * block + position - page * block


def _last_accepted(token: Value, place: Value, width: Value) -> Value:
    """The place before the first rejected token, which is negative, or else the last place."""
    first, least = best(token, place, token, finds_least=True)
    return where((least < 0) & (first > 0), first, width) - 1
