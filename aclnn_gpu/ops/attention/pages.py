"""Storing tokens in the blocks of a paged cache, and gathering sequences from them."""

import math

from ...core.dtypes import BOOL, I64
from ...core.layout import Shape
from ...core.status import declined
from ...formula import Store, Table, Value, minimum, total
from ...steps import Indexed, Step, View, check, copy, dense_input, mapping, scan, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formats import may_be_tiled
from ..formulas import difference
from ..indexing.bisection import search
from ..indexing.places import followed_by, size
from ..optional import MaybeTensor
from .arguments import misfit, pointers

STRIP_BYTES = 32  # of each token, in a block that is cut into strips
_TILE_ROWS = 16


def store_at_slots(table: View, rows: View, slots: View, name: str) -> Step:
    """Stores each row at its slot along the table's last dimension, unless that is negative."""
    out, places = Indexed(table.as_unsigned(), (name,)), followed_by(slots, len(rows.shape) - len(slots.shape))
    return scatter(_at_slot, [out], rows.as_unsigned(), places, may_collide=True)


def store_in_pages(pages: View, rows: View, slots: View, name: str) -> Step:
    """As `store_at_slots`, in pages of shape (blocks, slots of a block, a row's sizes)."""
    if merged := pages.merged(0):
        return store_at_slots(merged.moved_last(0), rows, slots, name)
    out = Indexed(pages.as_unsigned().moved_last(0).moved_last(0), (f"the block of {name}", None))
    places = followed_by(slots, len(rows.shape) - 1)
    return scatter(_in_block, [out], rows.as_unsigned(), places, size(pages.shape[1] or 1), may_collide=True)


def _at_slot(x: Value, slot: Value) -> Store:
    return Store(x, where=slot >= 0, at=slot)


def _in_block(x: Value, slot: Value, length: Value) -> Store:
    block = slot.cast(I64).quotient(length)
    return Store(x, where=slot >= 0, at=(block, slot.cast(I64) - block * length))


def _pages(cache: TensorArgument, row: Shape, is_in_strips: bool) -> View:
    """The view, as `store_in_pages` takes it, of a cache for rows of that shape."""
    if not is_in_strips:
        return require_view(cache, (*cache.shape[:2], *row))
    *_, length, width = cache.shape
    if width * cache.dtype.itemsize != STRIP_BYTES or math.prod(cache.shape[1:-2]) * width != math.prod(row):
        rule = f"each block must hold a token's {math.prod(row)} elements in strips of {STRIP_BYTES} bytes"
        raise misfit(cache, f"in mode PA_NZ {rule}")
    if may_be_tiled(cache) and length % _TILE_ROWS:  # or else its tiles lie just as its rows would
        raise declined(
            f"{cache.name} has shape {list(cache.shape)}; in FRACTAL_NZ, aclnn-gpu needs blocks of a multiple of "
            f"{_TILE_ROWS} tokens"
        )
    last = len(cache.shape) - 1
    return cache.view.permuted([0, last - 1, *range(1, last - 1), last])


@operator(
    "ScatterPaKvCache",
    "const aclTensor *key, aclTensor *keyCacheRef, const aclTensor *slotMapping, const aclTensor *value, "
    f"aclTensor *valueCacheRef, {pointers('Tensor', 'compressLens compressSeqOffset seqLens', 'Optional')}, "
    f"char *cacheModeOptional, char *scatterModeOptional, {pointers('IntArray', 'strides offsets', 'Optional')}",
    optional="value valueCacheRef",
    tiles="own",
)
@found_in_tiling()
def store_tokens(
    key: TensorArgument,
    key_cache: TensorArgument,
    slots: TensorArgument,
    value: MaybeTensor,
    value_cache: MaybeTensor,
    _compressed_lengths: MaybeTensor,
    _compressed_starts: MaybeTensor,
    _lengths: MaybeTensor,
    mode: str | None,
    _compression: str | None,
    _strides: Shape | None,
    _offsets: Shape | None,
) -> list[Step]:
    """Stores each token's key and value at its slot in paged caches. A negative slot stores nothing.

    If a slot is past the end of the cache, the stream's next synchronise fails.

    A card also has values of `scatterModeOptional` that compress the tokens, and "Nct" for tensors that are not
    contiguous. Those are refused here, but the tensors may have any strides without them.
    """
    pairs, steps = [(key, key_cache)], list[Step]()
    if value and value_cache and value.shape and value.size:
        require_view(value, (*key.shape[:2], value.shape[-1]))
        pairs.append((value, value_cache))
    for x, cache in pairs:
        pages, rows = _pages(cache, x.shape[1:], mode == "PA_NZ"), x.view
        if pages.shape[2:] != x.shape[1:]:
            rows, copying = dense_input(rows)
            rows, steps = rows.reshaped(x.shape[0], *pages.shape[2:]), steps + copying
        steps.append(store_in_pages(pages, rows, require_view(slots, key.shape[:1]), slots.name))
    return steps


@operator(
    "GatherPaKvCache",
    f"{pointers('Tensor', 'keyCache valueCache blockTables seqLens')}, aclTensor *keyRef, aclTensor *valueRef, "
    "const aclTensor *seqOffsetOptional, char *cacheMode, bool isSeqLensCumsum",
    tiles="own",
)
@found_in_tiling()
def gather_sequences(
    key_cache: TensorArgument,
    value_cache: TensorArgument,
    blocks: TensorArgument,
    lengths: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    skips: MaybeTensor,
    mode: str | None,
    are_running: bool,
) -> list[Step]:
    """The keys and values of sequences in paged caches, end to end. Rows past the last stay as they are.

    `seqOffsetOptional` skips only whole blocks. If `blockTables` names a block that the caches lack, the stream's next
    synchronise fails.
    """
    count, tokens = blocks.shape[0], key.shape[0]
    require_view(value, (tokens, *value.shape[1:]))
    caches = [_pages(cache, x.shape[1:], mode == "PA_NZ") for x, cache in ((key, key_cache), (value, value_cache))]
    if caches[0].shape[:2] != caches[1].shape[:2]:
        raise misfit(value_cache, f"it must have {caches[0].shape[0]} blocks of {caches[0].shape[1]}, as keyCache has")
    ends, is_bad = View.scratch(I64, (count,)), View.scratch(BOOL, (count,))
    sizes, steps = require_view(lengths, (count + are_running,)), list[Step]()
    if are_running:
        sizes = View.scratch(I64, (count,))
        steps.append(mapping(difference, sizes, *(lengths.view.narrowed(0, k, count) for k in (1, 0))))
    sequences, columns, places = (View.scratch(I64, (tokens,)) for _ in range(3))
    rows, offsets = View.ordinals((tokens,)), skips and Indexed(require_view(skips, (count,)))
    terms = Indexed(ends), Indexed(sizes), offsets, size(count), size(caches[0].shape[1] or 1)
    steps += [
        mapping(_is_negative, is_bad, sizes),
        check(is_bad, lambda k: f"seqLens gives sequence {k} a length below 0; each must be 0 or more"),
        scan(total, ends, 0, sizes, compute=I64),
        *search(sequences, rows, ends, True, I64),
        mapping(_located, [columns, places], rows, sequences, *terms),
    ]
    table = Indexed(blocks.view, (None, "the column of blockTables that seqLens and seqOffsetOptional choose"))
    for out, pages in zip((key, value), caches, strict=True):
        target, afterwards = out.view, list[Step]()
        if pages.shape[2:] != out.shape[1:]:
            dense, before = dense_input(target)
            target, afterwards = dense.reshaped(tokens, *pages.shape[2:]), [copy(target, dense)] * len(before)
            steps += before
        source = Indexed(pages.as_unsigned().moved_last(0).moved_last(0), (blocks.name, None))
        indices = (followed_by(view, len(target.shape) - 1) for view in (sequences, columns, places))
        steps += [mapping(_from_block, target.as_unsigned(), source, table, *indices, size(count)), *afterwards]
    return steps


def _is_negative(length: Value) -> Value:
    return length < 0


def _located(
    row: Value, sequence: Value, ends: Table, sizes: Table, skips: Table | None, count: Value, length: Value
) -> list[Value]:
    """A row's column in the table of blocks, and its place in that block. Only whole blocks are skipped."""
    sequence = minimum(sequence, count - 1)
    position = row - ends[sequence] + sizes[sequence].cast(I64)
    column = position.quotient(length)
    skipped = 0 if skips is None else skips[sequence].cast(I64).quotient(length)
    return [column + skipped, position - column * length]


def _from_block(pages: Table, blocks: Table, sequence: Value, column: Value, place: Value, count: Value) -> Store:
    return Store(pages[blocks[sequence, column], place], where=sequence < count)
