"""Native sparse attention while decoding. The tokens that count are first gathered from their pages."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from ...core.division import ceil_div
from ...core.dtypes import BOOL, F32, I32, I64
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Store, Table, Value, maximum, where
from ...steps import (
    Indexed,
    LateIntegers,
    LateScalar,
    Step,
    View,
    copy,
    dense_input,
    dense_output,
    fill,
    mapping,
    reduction,
    sort,
    stored,
)
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_exact_shape, require_view
from ..declaration import operator
from ..formulas import sum_of_products
from ..indexing.places import size
from ..optional import MaybeTensor
from .arguments import misfit, pointers
from .compression import importances, require_blocks_fit, require_overlap
from .pages import store_at_slots
from .problem import Problem, Scoring

_MOST_QUERIES, _MOST_COMPRESSED_KEYS, _MOST_BLOCKS = 4, 8192, 4096  # of a sequence
_HEADS = "int64_t numHeads, int64_t numKeyValueHeads, int64_t selectBlockSize, int64_t selectBlockCount"


def _gathered(pages: View, blocks: TensorArgument, sequences: View, positions: View) -> tuple[View, list[Step]]:
    """The tokens at positions of shape (rows, heads, count), in each row's sequence. A negative one gives zeros."""
    out = View.scratch(pages.dtype, (*positions.shape, pages.shape[3]))
    table = Indexed(pages.as_unsigned().permuted([2, 3, 0, 1]).repeated(1), (blocks.name, None))
    indices = sequences.repeated(1).repeated(1).repeated(1), positions.repeated(3), size(pages.shape[1])
    return out, [
        fill(out, size(0)),
        mapping(_token, out.as_unsigned(), table, Indexed(blocks.view, (None, None)), *indices),
    ]


def _token(pages: Table, blocks: Table, sequence: Value, position: Value, page_size: Value) -> Store:
    column = position.quotient(page_size)
    return Store(pages[blocks[sequence, column], position - column * page_size], where=position >= 0)


def _pages(cache: TensorArgument, page_size: int, heads: int) -> View:
    """As (blocks, tokens, heads, features)."""
    if len(cache.shape) == 4:
        return require_view(cache, (cache.shape[0], page_size, heads, cache.shape[3]))
    features = cache.shape[2] // heads
    return require_view(cache, (cache.shape[0], page_size, heads * features)).split(2, heads, features)


def _require_lengths(name: str, lengths: LateIntegers, count: int, least: int, most: int) -> None:
    def require(values: Sequence[int]) -> None:
        if len(values) != count or not all(least <= value <= most for value in values):
            raise invalid(f"{name} is {list(values)}; it must have {count} lengths, each from {least} to {most}")

    lengths.decide(found_in_tiling()(require))


@operator(
    "NsaCompressWithCache",
    f"{pointers('Tensor', 'input weight slotMapping')}, const aclIntArray *actSeqLenOptional, "
    "const aclTensor *blockTableOptional, char *layoutOptional, int64_t compressBlockSize, int64_t compressStride, "
    "int64_t actSeqLenType, int64_t pageBlockSize, aclTensor *outputCache",
    updates="outputCache",
    varying="actSeqLenOptional",
)
@found_in_tiling()
def compress_last_window(
    x: TensorArgument,
    weight: TensorArgument,
    slots: TensorArgument,
    lengths: LateIntegers,
    blocks: TensorArgument,
    _layout: str | None,
    window: int,
    stride: int,
    _kind_of_lengths: int,
    page_size: int,
    cache: TensorArgument,
) -> list[Step]:
    """Stores the weighted sum of a sequence's last window at its slot, if its last token completed that window.

    The tokens of the window are first gathered into the workspace. New lengths reuse the cached plan. A card also takes
    a call without `blockTableOptional`, which is refused here.
    """
    require_overlap(window, stride)
    count, (heads, features) = blocks.shape[0], x.shape[2:]
    _require_lengths("actSeqLenOptional", lengths, count, 0, blocks.shape[1] * page_size)
    (ends, steps), places = stored(lengths), View.scratch(I64, (count,))
    positions, sums = View.scratch(I64, (count, heads, window)), View.scratch(x.dtype, (count, heads, features))
    tokens, gathering = _gathered(_pages(x, page_size, heads), blocks, View.ordinals((count,)), positions)
    weights, sizes = require_view(weight, (window, heads)).transposed().repeated(2), (size(window), size(stride))
    return [
        *steps,
        mapping(_in_window, positions, View.positions(positions.shape, 2), ends.repeated(1).repeated(1), *sizes),
        mapping(_if_complete, places, require_view(slots, (count,)), ends, *sizes),
        *gathering,
        reduction(sum_of_products, sums.repeated(2), [2], tokens, weights),
        store_at_slots(require_view(cache, (cache.shape[0], heads, features)).moved_last(0), sums, places, slots.name),
    ]


def _if_complete(x: Value, end: Value, window: Value, stride: Value) -> Value:
    start = end - window
    return where((start >= 0) & (start.quotient(stride) * stride == start), x.cast(I64), -1)


def _in_window(place: Value, end: Value, window: Value, stride: Value) -> Value:
    return _if_complete(end - window + place, end, window, stride)


class _Decoding:
    """Attention of each query over tokens that are gathered for it. A group of heads of one query is one problem."""

    def __init__(
        self,
        query: TensorArgument,
        key: TensorArgument,
        value: TensorArgument,
        layout: str,
        heads: int,
        groups: int,
        page_size: int,
    ) -> None:
        self.keys, self.values = (_pages(cache, page_size, groups) for cache in (key, value))
        if heads % groups or key.shape[0] != value.shape[0]:
            raise invalid(
                f"numHeads is {heads}, and key and value have {key.shape[0]} and {value.shape[0]} blocks; it must be a "
                f"multiple of numKeyValueHeads, {groups}, and they must have as many"
            )
        self.tokens, self._is_merged = query.shape[: 1 if layout == "TND" else 2], layout == "BSH"
        self.count, self._heads, self._groups = math.prod(self.tokens), heads, groups
        self._query, self.steps = dense_input(require_view(query, self._shape(self.keys)))

    def _shape(self, pages: View) -> tuple[int, ...]:
        sizes = self._heads, pages.shape[3]
        return (*self.tokens, *([math.prod(sizes)] if self._is_merged else sizes))

    def attend(
        self, out: TensorArgument, blocks: TensorArgument, sequences: View, positions: View, scale: LateScalar
    ) -> tuple[Problem, Sequence[View]]:
        """Adds to `steps`. All the heads of all queries lie side by side, as those of one sequence."""
        factors, length = [self._query.reshaped(1, self.count * self._heads, 1, self.keys.shape[3])], positions.shape[2]
        for pages in (self.keys, self.values):
            tokens, gathering = _gathered(pages, blocks, sequences, positions)
            factors.append(tokens.reshaped(1, self.count * self._groups, *tokens.shape[2:]))
            self.steps += gathering
        hidden = View.scratch(BOOL, (self.count, self._groups, self._heads // self._groups, length))
        problem = Problem(factors[0], factors[1], factors[2], Scoring(scale.to(F32), Scalar.of(1, F32)))
        problem.hidden = hidden.reshaped(*factors[0].shape[:3], length)
        target, afterwards = dense_output(require_view(out, self._shape(self.values)))
        attending, statistics = problem.forward(target.reshaped(*factors[0].shape[:3], self.values.shape[3]))
        self.steps += [mapping(_is_absent, hidden, positions.repeated(2)), *attending, *afterwards]
        return problem, statistics


def _is_absent(position: Value) -> Value:
    return position < 0


@operator(
    "NsaSelectedAttentionInfer",
    f"{pointers('Tensor', 'query key value topkIndices attenMaskOptional blockTableOptional')}, "
    f"{pointers('IntArray', 'actualQSeqLen actualKvSeqLen', 'Optional')}, char *layoutOptional, {_HEADS}, "
    "int64_t pageBlockSize, double scaleValue, int64_t sparseMode, aclTensor *output",
    writes="output",
    varying="actualQSeqLenOptional actualKvSeqLenOptional",
)
@found_in_tiling()
def attend_to_selected(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    indices: TensorArgument,
    _mask: MaybeTensor,
    blocks: TensorArgument,
    query_lengths: LateIntegers | None,
    lengths: LateIntegers,
    layout: str | None,
    heads: int,
    groups: int,
    block_size: int,
    chosen: int,
    page_size: int,
    scale: LateScalar,
    _mode: int,
    out: TensorArgument,
) -> list[Step]:
    """Attention of each sequence's last queries over chosen blocks of a paged cache. A negative index chooses none.

    The chosen tokens are first gathered into the workspace. New lengths reuse the cached plan.
    """
    decoding, batch = _Decoding(query, key, value, layout or "BSND", heads, groups, page_size), blocks.shape[0]
    if (decoding.keys.shape[3], decoding.values.shape[3]) != (192, 128) or heads > 16 * groups:
        raise misfit(query, "heads must have 192 features, those of value 128, and a group at most 16 heads")
    count, width, chosen = decoding.count, (*decoding.tokens, 0)[1], indices.shape[-1] if chosen < 0 else chosen
    if width and (decoding.tokens[0] != batch or width > _MOST_QUERIES):
        raise misfit(query, f"it must have the {batch} sequences of blockTableOptional, of at most {_MOST_QUERIES}")
    _require_lengths("actualKvSeqLenOptional", lengths, batch, 0, blocks.shape[1] * page_size)
    given = [query_lengths] if query_lengths else []
    for each in given:
        _require_lengths("actualQSeqLenOptional", each, batch, 1, width or _MOST_QUERIES)
    queries = lengths.derive_object(partial(_queries, count, width), *given)
    (sequences, steps), (ends, more) = (stored(queries.derive_array(partial(_column, k), count)) for k in range(2))
    shapes = [(*decoding.tokens, groups, chosen)] + [(batch, groups, chosen)] * (count == batch)
    picked, copying = dense_input(require_exact_shape(indices, *shapes))
    positions = View.scratch(I64, (count, groups, chosen, block_size))
    terms = View.positions(positions.shape, 3), ends.reshaped(count, 1, 1, 1), size(block_size)
    decoding.steps += [
        *steps,
        *more,
        *copying,
        mapping(_in_block, positions, picked.reshaped(count, groups, chosen, 1), *terms),
    ]
    decoding.attend(out, blocks, sequences, positions.reshaped(count, groups, chosen * block_size), scale)
    return decoding.steps


@found_in_tiling()
def _queries(count: int, width: int, keys: Sequence[int], own: Sequence[int] = ()) -> list[tuple[int, int]]:
    """The sequence of each query, and how many keys it sees. Each sequence has room for `width`, unless that is 0."""
    if any(queries > length for queries, length in zip(own, keys, strict=False)):
        raise invalid(f"actualQSeqLenOptional is {list(own)}; none may exceed its length of keys, in {list(keys)}")
    own = own or [width or 1] * len(keys)
    if not width and sum(own) != count:
        raise invalid(f"the sequences have {list(own)} queries; those must add up to the {count} rows of query")
    return [
        (sequence, (length - queries + 1 + place) * (place < queries))
        for sequence, queries, length in zip(itertools.count(), own, keys, strict=False)
        for place in range(width or queries)
    ]


def _column(number: int, rows: Sequence[tuple[int, int]]) -> list[int]:
    return [row[number] for row in rows]


def _in_block(block: Value, place: Value, end: Value, block_size: Value) -> Value:
    position = block.cast(I64) * block_size + place
    return where(position < end, maximum(position, -1), -1)


@operator(
    "NsaCompressAttentionInfer",
    f"{pointers('Tensor', 'query key value attentionMaskOptional blockTableOptional')}, "
    f"{pointers('IntArray', 'actualQSeqLen actualCmpKvSeqLen actualSelKvSeqLen', 'Optional')}, "
    f"const aclTensor *topKMaskOptional, {_HEADS}, int64_t compressBlockSize, int64_t compressBlockStride, "
    "double scaleValue, char *layoutOptional, int64_t pageBlockSize, int64_t sparseMode, "
    f"{pointers('Tensor', 'output topKOutput')}",
    writes="output topKOutput",
    varying="actualCmpKvSeqLenOptional actualSelKvSeqLenOptional",
)
@found_in_tiling()
def attend_to_compressed(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    _mask: MaybeTensor,
    blocks: TensorArgument,
    _query_lengths: Sequence[int] | None,
    lengths: LateIntegers,
    _plain_lengths: LateIntegers | None,
    _forced: MaybeTensor,
    heads: int,
    groups: int,
    block_size: int,
    chosen: int,
    window: int,
    stride: int,
    scale: LateScalar,
    layout: str | None,
    page_size: int,
    _mode: int,
    out: TensorArgument,
    indices: TensorArgument,
) -> list[Step]:
    """Attention over a paged cache of compressed keys; and the first block, the last two, and the weightiest others.

    The keys and values are first gathered into the workspace: as many as `blockTableOptional` has room for, up to
    8,192, whatever the lengths are. New lengths reuse the cached plan. A card also takes several queries for a
    sequence, which is refused here.
    """
    require_blocks_fit(window, stride, block_size)
    decoding, count = _Decoding(query, key, value, layout or "TND", heads, groups, page_size), blocks.shape[0]
    features = decoding.keys.shape[3], decoding.values.shape[3]
    if 128 % (heads // groups) or not 0 < features[1] <= min(features[0], 128) or features[0] > 192:
        raise misfit(query, "a group's heads must divide 128, with 192 features at most, and value's no more or 128")
    if decoding.count != count:
        raise declined(f"query has shape {list(query.shape)}; aclnn-gpu needs one query for each of {count} sequences")
    room = min(blocks.shape[1] * page_size, _MOST_COMPRESSED_KEYS)
    _require_lengths("actualCmpKvSeqLenOptional", lengths, count, 1, room)
    counting = partial(_count_blocks, window, stride, block_size)
    lengths.decide(partial(_require_enough_blocks, chosen, counting))
    (ends, steps), (counts, more) = stored(lengths), stored(lengths.derive_array(counting, count))
    positions, scores = View.scratch(I64, (count, 1, room)), View.scratch(F32, (count, groups, *counting([room])))
    decoding.steps += [
        *steps,
        *more,
        mapping(_if_below, positions, View.positions(positions.shape, 2), ends.reshaped(count, 1, 1)),
    ]
    problem, found = decoding.attend(
        out, blocks, View.ordinals((count,)), positions.broadcast_to((count, groups, room)), scale
    )
    order, flat = View.scratch(I64, (count, groups, chosen)), scores.reshaped(count * groups, 1, scores.shape[2])
    target = require_view(indices, (*decoding.tokens, groups, chosen), I32)
    return [
        *decoding.steps,
        *importances(flat, problem, found, None, block_size // stride, window // stride),
        mapping(_with_ends_first, scores, scores, View.positions(scores.shape, 2), counts.reshaped(count, 1, 1)),
        *sort(scores, None, order, descending=True),
        copy(target, order.reshaped(*target.shape)),
    ]


def _count_blocks(window: int, stride: int, block_size: int, lengths: Sequence[int]) -> list[int]:
    """Of the tokens that so many windows cover."""
    return [ceil_div((length - 1) * stride + window, block_size) for length in lengths]


@found_in_tiling()
def _require_enough_blocks(chosen: int, counting: Callable[[Sequence[int]], list[int]], lengths: Sequence[int]) -> None:
    if not all(chosen <= count <= _MOST_BLOCKS for count in counting(lengths)):
        raise invalid(
            f"selectBlockCount is {chosen}, and the sequences have {counting(lengths)} blocks; each must have at least "
            f"so many, and at most {_MOST_BLOCKS}"
        )


def _if_below(position: Value, end: Value) -> Value:
    return where(position < end, position, -1)


def _with_ends_first(score: Value, block: Value, count: Value) -> Value:
    return where(block >= count, -math.inf, where((block == 0) | (block >= count - 2), math.inf, score))
