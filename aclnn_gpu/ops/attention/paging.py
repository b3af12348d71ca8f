"""vllm-ascend's operators that fill and rearrange a paged cache."""

import math

from ...core.dtypes import BOOL, F32, I32, I64
from ...core.status import invalid
from ...formula import Store, Table, Value, clamp, maximum, minimum, total, where
from ...formula.folds import totals
from ...steps import Indexed, Step, View, check, fill, mapping, scan, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape, require_view
from ..declaration import operator
from ..formulas import look_up
from ..indexing.bisection import search
from ..indexing.places import followed_by, size
from .pages import store_at_slots, store_in_pages

_NO_SLOT = -1


@operator(
    "ReshapeAndCacheBnsd",
    "const aclTensor *keyIn, const aclTensor *keyCacheIn, const aclTensor *slotMapping, const aclTensor *seqLen, "
    "const aclTensor *keyCacheOut",
    updates="keyCacheOut",
)
def store_by_heads(
    keys: TensorArgument, _cache: TensorArgument, slots: TensorArgument, lengths: TensorArgument, cache: TensorArgument
) -> list[Step]:
    """Stores tokens in a paged cache, where each sequence and each block has its heads first (vllm-ascend's).

    Each token goes to its own slot, and whole elements are stored. vllm-ascend's kernel counts bytes in place of
    elements, so it is right only for u8. `keyCacheIn` is not read.
    """
    (_, heads, _, width), tokens = cache.shape, slots.size
    require_exact_shape(keys, (tokens * heads, width))
    ends, rows = View.scratch(I64, lengths.shape), View.scratch(keys.dtype, (tokens, heads, width))
    sequences, firsts, pitches, targets = (View.scratch(I64, slots.shape) for _ in range(4))
    places, tables = View.positions(slots.shape, 0), (Indexed(ends), Indexed(lengths.view))
    numbers = (size(lengths.size), size(heads))
    source = Indexed(keys.view.as_unsigned().transposed(), ("the row of keyIn that seqLen gives",))
    steps = [
        scan(total, ends, 0, lengths.view, compute=I64),
        *search(sequences, places, ends, True, I64),
        mapping(_rows_of_token, [firsts, pitches, targets], places, sequences, slots.view, *tables, *numbers),
    ]
    terms = (followed_by(firsts, 2), followed_by(pitches, 2), View.positions(rows.shape, 1))
    steps.append(mapping(_of_head, rows.as_unsigned(), source, *terms))
    return [*steps, store_in_pages(cache.view.permuted([0, 2, 1, 3]), rows, targets, "slotMapping")]


def _rows_of_token(
    place: Value, sequence: Value, slot: Value, ends: Table, lengths: Table, count: Value, heads: Value
) -> list[Value]:
    """The row of a token's first head, the distance to the next head's, and its slot."""
    is_used, sequence = sequence < count, minimum(sequence, count - 1)
    length = lengths[sequence].cast(I64)
    first = (ends[sequence] - length) * (heads - 1) + place
    return [where(is_used, first, 0), where(is_used, length, 0), where(is_used, slot, _NO_SLOT)]


def _of_head(keys: Table, first: Value, pitch: Value, head: Value) -> Value:
    return keys[first + head * pitch]


@operator(
    "TransposeKvCacheByBlock",
    "const aclTensorList *kCache, const aclTensorList *vCache, const aclTensor *blockIDs, int64_t blockSize, "
    "int64_t headNum, int64_t headDim, int64_t splitNum, int64_t layerNum",
    updates="kCache vCache",
)
def interleave_heads(
    keys: list[TensorArgument],
    values: list[TensorArgument],
    blocks: TensorArgument,
    tokens: int,
    heads: int,
    width: int,
    parts: int,
    layers: int,
) -> list[Step]:
    """Puts the tokens first in blocks that hold one group of heads after another (vllm-ascend's).

    The chosen blocks are copied through the workspace, one cache at a time. If `blockIDs` names a block that a cache
    lacks, the stream's next synchronise fails.
    """
    if layers > len(keys):
        raise invalid(f"layerNum is {layers}; it must be at most the length of kCache, {len(keys)}")
    if heads % parts:
        raise invalid(f"splitNum is {parts}; it must divide headNum, {heads}")
    run, steps = heads // parts * width, list[Step]()
    chosen = View.scratch(keys[0].dtype, (blocks.size, tokens, parts, run)).as_unsigned()
    for cache in (*keys[:layers], *values[:layers]):
        if math.prod(cache.shape[1:]) != (elements := tokens * heads * width):
            raise invalid(
                f"{cache.name} has shape {list(cache.shape)}; "
                f"a block must have blockSize * headNum * headDim elements, {elements}"
            )
        before = cache.view.as_unsigned().reshaped(cache.shape[0], parts, tokens, run).permuted([2, 1, 3, 0])
        after = cache.view.reshaped(cache.shape[0], tokens, parts, run).moved_last(0)
        steps.append(mapping(look_up, chosen, Indexed(before, (blocks.name,)), followed_by(blocks.view, 3)))
        steps.append(store_at_slots(after, chosen, blocks.view, blocks.name))
    return steps


@operator(
    "CompressorMetadata",
    "const aclTensor *ropeCos, const aclTensor *ropeSin, const aclTensor *cuSeqlens, const aclTensor *startPos, "
    "const aclTensor *kvBlockTable, int64_t kvBlockSize, int64_t slotMappingFormat, int64_t cmpRatio, "
    "int64_t actualNumReqs, const aclTensor *compressCosOut, const aclTensor *compressSinOut, "
    "const aclTensor *slotMappingOut",
)
def locate_compressed(
    cos: TensorArgument,
    sin: TensorArgument,
    bounds: TensorArgument,
    positions: TensorArgument,
    blocks: TensorArgument,
    block: int,
    parts: int,
    ratio: int,
    requests: int,
    out_cos: TensorArgument,
    out_sin: TensorArgument,
    slots: TensorArgument,
) -> list[Step]:
    """The angles and the slot of each group of cmpRatio tokens that the requests complete (vllm-ascend's).

    If `kvBlockTable` has no block for a row, or `ropeCos` has no angles for it, the row gets the cosine 1, the sine 0
    and the slot -1. vllm-ascend's kernel may give those values to the neighbouring rows too.
    """
    rows, width = math.prod(out_cos.shape[:-1]), cos.shape[1]
    with found_in_tiling():
        if requests > (most := min(bounds.size - 1, positions.size, blocks.shape[0])):
            raise invalid(f"actualNumReqs is {requests}; cuSeqlens, startPos and kvBlockTable have room for {most}")
        angles = [require_exact_shape(out, (*out_cos.shape[:-1], width)) for out in (out_cos, out_sin)]
        target = require_view(slots, (rows,) if parts == 1 else (rows, 2), I32)
    ends, shifts = (View.scratch(I64, (requests,)) for _ in range(2))
    owners, sources = (View.scratch(I64, (rows,)) for _ in range(2))
    outs = [target] if parts == 1 else [target.selected(1, k) for k in range(2)]
    spans = [bounds.view.narrowed(0, k, requests) for k in range(2)]
    places, tables = View.positions((rows,), 0), (Indexed(shifts), Indexed(blocks.view, (None, None)))
    numbers = map(size, (requests, blocks.shape[1], block, ratio, cos.shape[0]))
    circle = [Indexed(tensor.view.transposed()) for tensor in (cos, sin)]
    return [
        scan(_compressed_end, [ends, shifts], 0, positions.view.narrowed(0, 0, requests), *spans, size(ratio)),
        *search(owners, places, ends, True, I64),
        mapping(_compressed_slot, [sources, *outs], places, owners, *tables, *numbers, parts == 1),
        mapping(_angles, angles, *circle, sources.reshaped(*out_cos.shape[:-1], 1)),
    ]


def _compressed_end(position: Value, start: Value, end: Value, ratio: Value) -> list[Value]:
    """Where a request's rows end, and what turns one's number into its position among the compressed tokens."""
    position, length = position.cast(I64), end.cast(I64) - start.cast(I64)
    last = (position + length).quotient(ratio)
    rows = total(where((position >= 0) & (length > 0), last - position.quotient(ratio), 0))
    return [rows, last - rows]


def _compressed_slot(
    row: Value,
    request: Value,
    shifts: Table,
    blocks: Table,
    requests: Value,
    columns: Value,
    length: Value,
    ratio: Value,
    angles: Value,
    is_flat: bool,
) -> list[Value]:
    nearest = minimum(request, requests - 1)
    position = row + shifts[nearest]
    column = position.quotient(length)
    block, offset = blocks[nearest, clamp(column, 0, columns - 1)].cast(I64), position - column * length
    is_used = (request < requests) & (column < columns) & (block >= 0) & (position * ratio < angles)
    if is_flat:
        block = block * length + offset
        is_used &= block <= I32.limits[1]
    found = [where(is_used, position * ratio, _NO_SLOT), where(is_used, block, _NO_SLOT)]
    return found if is_flat else [*found, where(is_used, offset, length - 1)]


def _angles(cos: Table, sin: Table, source: Value) -> list[Value]:
    return [where(source < 0, idle, table[maximum(source, 0)].cast(F32)) for table, idle in ((cos, 1), (sin, 0))]


_RUNS = "const aclTensor *groupLen, const aclTensor *groupKeyIdx, const aclTensor *groupKeyCacheIdx, int64_t blockSize"


@operator(
    "StoreKvBlockMetadata", f"const aclTensor *slotMapping, {_RUNS}", writes="groupLen groupKeyIdx groupKeyCacheIdx"
)
def find_runs(
    slots: TensorArgument, lengths: TensorArgument, tokens: TensorArgument, targets: TensorArgument, block: int
) -> list[Step]:
    """The length, first token and first slot of each run of slots within a block, and then zeros (vllm-ascend's).

    If there are more runs than `groupLen` has room for, the stream's next synchronise fails.
    """
    outs = [require_view(tensor, lengths.shape, I32) for tensor in (lengths, tokens, targets)]
    room, is_first, is_full = lengths.size, View.scratch(BOOL, slots.shape), View.scratch(BOOL, (1,))
    begun, used = (View.scratch(I64, slots.shape) for _ in range(2))
    firsts, table = View.scratch(I64, (room + 1,)), Indexed(slots.view)
    spans = [firsts.narrowed(0, k, room) for k in range(2)]
    return [
        mapping(_starts_run, is_first, slots.view, table, View.positions(slots.shape, 0), size(block)),
        scan(_runs_and_tokens, [begun, used], 0, is_first, slots.view),
        *search(firsts, View.positions(firsts.shape, 0), begun, True, I64),
        mapping(_run, outs, *spans, Indexed(used), table, size(slots.size)),
        mapping(_exceeds, is_full, begun.narrowed(0, slots.size - 1, 1), size(room)),
        check(is_full, lambda _: f"groupLen has {room} elements; it must have one for each run in slotMapping"),
    ]


def _starts_run(slot: Value, slots: Table, place: Value, block: Value) -> Value:
    slot, before = slot.cast(I64), slots[maximum(place - 1, 0)].cast(I64)
    return (slot >= 0) & ((slot != before + 1) | (slot.quotient(block) * block == slot))


def _runs_and_tokens(is_first: Value, slot: Value) -> list[Value]:
    return totals(is_first.cast(I64), (slot >= 0).cast(I64))


def _run(first: Value, following: Value, used: Table, slots: Table, tokens: Value) -> list[Value]:
    is_run, first = first < tokens, minimum(first, tokens - 1)
    return [where(is_run, x, 0) for x in (used[following - 1] - used[first] + 1, first, slots[first])]


def _exceeds(count: Value, most: Value) -> Value:
    return count.cast(I64) > most


@operator(
    "StoreKVBlock",
    f"const aclTensor *keyIn, const aclTensor *keyCacheIn, {_RUNS}",
    family="store_kv_block",
    updates="keyCacheIn",
)
def store_runs(
    keys: TensorArgument,
    cache: TensorArgument,
    lengths: TensorArgument,
    tokens: TensorArgument,
    targets: TensorArgument,
    block: int,
) -> list[Step]:
    """Stores runs of tokens at runs of a cache's slots (vllm-ascend's).

    A token that is in several runs is stored for only one of them. The stream's next synchronise fails if a run is
    longer than `blockSize`, or passes the end of the tokens or of the cache.
    """
    count, width = keys.shape[0], math.prod(keys.shape[1:])
    if cache.size % width:
        raise invalid(f"{cache.name} has shape {list(cache.shape)}; it must hold whole tokens of {width} elements")
    slots, is_long = View.scratch(I64, (count,)), View.scratch(BOOL, lengths.shape)
    # One more than the tokens, so that a run which is longer than they are is reported.
    numbers = View.positions((lengths.size, min(block, count + 1)), 1)
    runs = [tensor.view.repeated(1) for tensor in (lengths, tokens, targets)]
    table, rows = cache.view.reshaped(cache.size // width, width).transposed(), keys.view.reshaped(count, width)
    return [
        mapping(_exceeds, is_long, lengths.view, size(block)),
        check(is_long, lambda k: f"groupLen[{k}] is too large; it must be at most blockSize, {block}"),
        fill(slots, size(_NO_SLOT)),
        scatter(_slot_in_run, [Indexed(slots, (tokens.name,))], numbers, *runs, may_collide=True),
        store_at_slots(table, rows, slots, targets.name),
    ]


def _slot_in_run(number: Value, length: Value, token: Value, slot: Value) -> Store:
    is_used = (number < length.cast(I64)) & (token >= 0) & (slot >= 0)
    return Store(slot.cast(I64) + number, where=is_used, at=token.cast(I64) + number)
