"""Attention over chosen blocks of keys, and its gradient.

The choice becomes a mask, and each sequence has steps of its own, so each set of lengths has a plan of its own.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import BOOL, F32
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value
from ...steps import Indexed, LateScalar, Step, View, copy, fill, mapping, scatter
from ...steps.attending import Extent, Number
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..indexing.places import size
from .arguments import (
    by_heads,
    misfit,
    pointers,
    require_matching,
    result_by_heads,
    spans,
    statistic_by_heads,
)
from .problem import Band, Problem, Scoring, Statistics, extent_of, log_sum

_ZERO, _ONE = Scalar(F32, 0), Scalar.of(1, F32)
_ENDS = pointers("IntArray", "actualSeqQLen actualSeqKvLen", "Optional")
_BLOCKS = (
    f"{pointers('Tensor', 'blockSparseMask attenMask', 'Optional')}, "
    f"{pointers('IntArray', 'blockShape actualSeqLengths actualSeqLengthsKv', 'Optional')}"
)
_LAYOUTS = "char *qInputLayout, char *kvInputLayout, int64_t numKeyValueHeads, int64_t maskType, double scaleValue"


class _Sequence(NamedTuple):
    """Where a sequence lies in views of (batch, heads, tokens, features)."""

    entry: int
    queries: range
    keys: range


@dataclass
class _SparseAttention:
    """`hide` gives a sequence's mask, by its number, and the steps that fill that.

    A mask is (key heads, heads of each or 1, queries, keys).
    """

    query: View
    key: View
    value: View
    scale: LateScalar
    sequences: Sequence[_Sequence]
    hide: Callable[[int], tuple[View, list[Step]]]
    is_causal: bool = False  # if so, query i sees no key after the i-th either

    def forward(self, out: View, save: Callable[[_Sequence, Statistics], list[Step]]) -> list[Step]:
        """`save` gives the steps that keep a sequence's statistics."""
        steps = self._cleared([out], [])
        for sequence, problem, extent, masking in self._problems():
            attending, statistics = problem.forward(self.of_queries(out, sequence), extent)
            steps += masking + attending + save(sequence, statistics)
        return steps

    def backward(self, gradient: View, out: View, statistics: Statistics, of_inputs: Sequence[View]) -> list[Step]:
        steps = self._cleared(of_inputs[:1], of_inputs[1:])
        for sequence, problem, extent, masking in self._problems():
            given, result, peaks, totals = (self.of_queries(x, sequence) for x in (gradient, out, *statistics))
            outs = [self.of_queries(of_inputs[0], sequence), *(self._of_keys(x, sequence) for x in of_inputs[1:])]
            steps += masking + problem.backward(given, (result, Statistics(peaks, totals)), extent, outs, None)
        return steps

    def of_queries(self, view: View, sequence: _Sequence) -> View:
        """A sequence's part, with the key heads in the place of the batch, so that each may have a mask of its own."""
        groups, rows = self.key.shape[1], sequence.queries
        own = view.selected(0, sequence.entry).narrowed(1, rows.start, len(rows))
        return own.split(0, groups, view.shape[1] // groups)

    def _of_keys(self, view: View, sequence: _Sequence) -> View:
        return view.selected(0, sequence.entry).narrowed(1, sequence.keys.start, len(sequence.keys)).repeated(1)

    def _problems(self) -> Iterator[tuple[_Sequence, Problem, Extent[Number], list[Step]]]:
        for number, sequence in enumerate(self.sequences):
            if (queries := len(sequence.queries)) and (keys := len(sequence.keys)):
                query, (hidden, steps) = self.of_queries(self.query, sequence), self.hide(number)
                factors = query, self._of_keys(self.key, sequence), self._of_keys(self.value, sequence)
                problem = Problem(*factors, Scoring(self.scale.to(F32), _ONE))
                problem.hidden = hidden.broadcast_to((*query.shape[:3], keys))
                extent = extent_of(range(queries), range(keys), Band(after=0) if self.is_causal else Band())
                yield sequence, problem, Extent(*extent), steps

    def _cleared(self, of_queries: Sequence[View], of_keys: Sequence[View]) -> list[Step]:
        """Zeros for the outputs, if some of their tokens are in no problem."""
        filled = [x for x in self.sequences if x.queries and x.keys]
        used = [(of_queries, sum(len(x.queries) for x in filled)), (of_keys, sum(len(x.keys) for x in filled))]
        return [fill(view, _ZERO) for views, count in used for view in views if count < view.shape[0] * view.shape[2]]


def _expand(flags: View, block: Shape, sequence: _Sequence) -> tuple[View, Step]:
    """The mask that hides the blocks whose flag is 0."""
    hidden = View.scratch(BOOL, (*flags.shape[:2], len(sequence.queries), len(sequence.keys)))
    places = View.positions(hidden.shape, 2), View.positions(hidden.shape, 3)
    table = Indexed(flags.repeated(2).repeated(2), (None, None))
    return hidden, mapping(_is_hidden, hidden, table, *places, size(block[0]), size(block[1]))


def _is_hidden(flags: Table, query: Value, key: Value, height: Value, width: Value) -> Value:
    return flags[query.quotient(height), key.quotient(width)] == 0


@found_in_tiling()
def _selected(
    factors: Sequence[TensorArgument],
    indices: TensorArgument,
    ends: tuple[Shape, Shape],
    scale: LateScalar,
    heads: int,
    is_causal: bool,
    block_size: int,
    count: int,
) -> _SparseAttention:
    query, key, value = by_heads(factors[0], "TND", heads), by_heads(factors[1], "TND"), by_heads(factors[2], "TND")
    require_matching(query, key, value)
    if heads > 32 * key.shape[1]:
        raise invalid(f"query has {heads} heads and key has {key.shape[1]}; query may have 32 for each that key has")
    chosen = require_view(indices, (query.shape[2], key.shape[1], count)).permuted([1, 0, 2])
    of_queries = spans("actualSeqQLenOptional", ends[0], query.shape[2])
    of_keys = spans("actualSeqKvLenOptional", ends[1], key.shape[2])
    if any(len(own) % block_size or len(own) < block_size * count for own in of_keys):
        rule = f"each sequence must have {count} or more whole blocks of {block_size} keys"
        raise invalid(f"actualSeqKvLenOptional is {list(ends[1])}; {rule}")
    sequences = [_Sequence(0, *pair) for pair in zip(of_queries, of_keys, strict=True)]

    def hide(number: int) -> tuple[View, list[Step]]:
        _, rows, columns = sequence = sequences[number]
        flags = View.scratch(BOOL, (key.shape[1], len(rows), len(columns) // block_size))
        hidden, expanding = _expand(flags.repeated(1), (1, block_size), sequence)
        table, blocks = Indexed(flags.repeated(2), (indices.name,)), chosen.narrowed(1, rows.start, len(rows))
        return hidden, [fill(flags, _ZERO), scatter(_flagged, [table], blocks), expanding]

    return _SparseAttention(query, key, value, scale, sequences, hide, is_causal)


def _flagged(block: Value) -> Store:
    return Store(block.like(True, BOOL), at=block)


@operator(
    "NsaSelectedAttention",
    f"{pointers('Tensor', 'query key value topkIndices attenMaskOptional')}, {_ENDS}, double scaleValue, "
    "int64_t headNum, char *inputLayout, int64_t sparseMode, int64_t selectedBlockSize, int64_t selectedBlockCount, "
    f"{pointers('Tensor', 'softmaxMaxOut softmaxSumOut attentionOut')}",
)
def attend_selected(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    indices: TensorArgument,
    mask: TensorArgument | None,
    query_ends: Shape,
    key_ends: Shape,
    scale: LateScalar,
    heads: int,
    layout: str,
    mode: int,
    block_size: int,
    count: int,
    peaks: TensorArgument,
    totals: TensorArgument,
    out: TensorArgument,
) -> list[Step]:
    """Attention over the blocks of keys that topkIndices names for each query, and the statistics for its gradient.

    A block that `topkIndices` names twice counts once. As on a card, a `sparseMode` of 2 makes the attention causal
    only if a mask is given, but always makes the gradient causal.

    See aclnnBlockSparseAttention for the cost.
    """
    ends, is_causal = (query_ends, key_ends), bool(mask and mode)
    call = _selected((query, key, value), indices, ends, scale, heads, is_causal, block_size, count)
    saved = [statistic_by_heads(tensor, layout, call.query) for tensor in (peaks, totals)]

    def save(sequence: _Sequence, statistics: Statistics) -> list[Step]:
        return [copy(call.of_queries(view, sequence), own) for view, own in zip(saved, statistics, strict=True)]

    return call.forward(result_by_heads(out, layout, (*call.query.shape[:3], value.shape[2])), save)


@operator(
    "NsaSelectedAttentionGrad",
    f"{pointers('Tensor', 'query key value attentionOut attentionOutGrad softmaxMax softmaxSum topkIndices')}, "
    f"{_ENDS}, const aclTensor *attenMaskOptional, double scaleValue, int64_t selectedBlockSize, "
    "int64_t selectedBlockCount, int64_t headNum, char *inputLayout, int64_t sparseMode, "
    f"{pointers('Tensor', 'dqOut dkOut dvOut')}",
    reads="attentionOut",
)
def attend_selected_backward(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    out: TensorArgument,
    gradient: TensorArgument,
    peaks: TensorArgument,
    totals: TensorArgument,
    indices: TensorArgument,
    query_ends: Shape,
    key_ends: Shape,
    _mask: TensorArgument | None,
    scale: LateScalar,
    block_size: int,
    count: int,
    heads: int,
    layout: str,
    mode: int,
    *of_inputs: TensorArgument,
) -> list[Step]:
    """The gradients of NsaSelectedAttention. As on a card, they are causal in sparseMode 2 even with no mask.

    See aclnnNsaSelectedAttention.
    """
    call = _selected((query, key, value), indices, (query_ends, key_ends), scale, heads, bool(mode), block_size, count)
    statistics = Statistics(*(statistic_by_heads(x, layout, call.query).narrowed(3, 0, 1) for x in (peaks, totals)))
    return _backward(call, layout, gradient, out, statistics, of_inputs)


def _backward(
    call: _SparseAttention,
    layout: str,
    gradient: TensorArgument,
    out: TensorArgument,
    statistics: Statistics,
    of_inputs: Sequence[TensorArgument],
) -> list[Step]:
    given, result = (result_by_heads(x, layout, (*call.query.shape[:3], call.value.shape[3])) for x in (gradient, out))
    models = zip(of_inputs, (call.query, call.key, call.value), strict=True)
    return call.backward(given, result, statistics, [result_by_heads(x, layout, model.shape) for x, model in models])


@found_in_tiling()
def _in_blocks(
    factors: Sequence[TensorArgument],
    flags: TensorArgument,
    block: Shape,
    lengths: tuple[Shape | None, Shape | None],
    layouts: tuple[str, str],
    groups: int,
    scale: LateScalar,
) -> _SparseAttention:
    if (layout := layouts[0]) != layouts[1]:
        raise invalid(f"kvInputLayout is {layouts[1]!r}; it must be the same as qInputLayout, {layout!r}")
    query, key, value = by_heads(factors[0], layout), *(by_heads(x, layout, groups) for x in factors[1:])
    require_matching(query, key, value)
    count = len(lengths[0] or ()) if layout == "TND" else query.shape[0]
    require_view(flags, (count, query.shape[1], *flags.shape[2:]))
    of_queries = _places("actualSeqLengthsOptional", lengths[0], count, query.shape[2], layout)
    of_keys = _places("actualSeqLengthsKvOptional", lengths[1], count, key.shape[2], layout)
    if block[1] % 128:
        raise invalid(f"blockShapeOptional is {list(block)}; its second member must be a multiple of 128")
    blocks = [ceil_div(max(map(len, each)), side) for each, side in zip((of_queries, of_keys), block, strict=False)]
    if flags.shape[2] < blocks[0] or flags.shape[3] < blocks[1]:
        raise misfit(flags, f"it must have flags for {blocks[0]} blocks of queries and {blocks[1]} of keys")
    sequences = [_Sequence(0 if layout == "TND" else k, of_queries[k], of_keys[k]) for k in range(count)]

    def hide(number: int) -> tuple[View, list[Step]]:
        own = flags.view.selected(0, number).split(0, groups, query.shape[1] // groups)
        hidden, expanding = _expand(own, block, sequences[number])
        return hidden, [expanding]

    return _SparseAttention(query, key, value, scale, sequences, hide)


def _places(name: str, lengths: Shape | None, count: int, tokens: int, layout: str) -> list[range]:
    """Each sequence's tokens, from lengths that are not running totals."""
    lengths = lengths or (tokens,) * count
    used = sum(lengths) if layout == "TND" else max(lengths)
    if len(lengths) != count or used > tokens:
        raise invalid(f"{name} is {list(lengths)}; it must have {count} lengths, which {tokens} tokens have room for")
    starts = itertools.accumulate(lengths, initial=0) if layout == "TND" else itertools.repeat(0)
    return [range(start, start + length) for start, length in zip(starts, lengths, strict=False)]


@operator(
    "BlockSparseAttention",
    f"{pointers('Tensor', 'query key value')}, {_BLOCKS}, const aclTensor *blockTableOptional, {_LAYOUTS}, "
    "int64_t innerPrecise, int64_t blockSize, int64_t preTokens, int64_t nextTokens, int64_t softmaxLseFlag, "
    "aclTensor *attentionOut, aclTensor *softmaxLseOptional",
    writes="softmaxLseOptional",
)
def attend_in_blocks(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    flags: TensorArgument,
    _mask: None,
    block: Shape,
    query_lengths: Shape | None,
    key_lengths: Shape | None,
    _page_table: None,
    layout: str,
    key_layout: str,
    groups: int,
    _mask_type: int,
    scale: LateScalar,
    _precision: int,
    _page_size: int,
    _before: int,
    _after: int,
    saves: int,
    out: TensorArgument,
    log_sums: TensorArgument | None,
) -> list[Step]:
    """Attention in which each block of queries sees the blocks of keys that blockSparseMask marks.

    The choice of blocks is turned into a mask, so it saves no work: time and workspace grow with the number of queries
    times the number of keys. Each new set of lengths is planned anew, and each sequence has launches of its own.
    """
    lengths, layouts = (query_lengths, key_lengths), (layout, key_layout)
    call = _in_blocks((query, key, value), flags, block, lengths, layouts, groups, scale)
    target = result_by_heads(out, layout, call.query.shape)
    if not (saves and log_sums):
        if log_sums:
            log_sums.suggest(F32, (0,))
        return call.forward(target, lambda *_: [])
    saved = statistic_by_heads(log_sums, layout, call.query, copies=1)

    def save(sequence: _Sequence, statistics: Statistics) -> list[Step]:
        return [mapping(log_sum, call.of_queries(saved, sequence), *statistics)]

    return [fill(saved, Scalar.of(float("inf"), F32)), *call.forward(target, save)]


@operator(
    "BlockSparseAttentionGrad",
    f"{pointers('Tensor', 'dout query key value attentionOut softmaxLse')}, {_BLOCKS}, {_LAYOUTS}, "
    "int64_t preTokens, int64_t nextTokens, aclTensor *dq, aclTensor *dk, aclTensor *dv",
    reads="attentionOut",
    writes="dq dk dv",
)
def attend_in_blocks_backward(
    gradient: TensorArgument,
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    out: TensorArgument,
    log_sums: TensorArgument,
    flags: TensorArgument,
    _mask: None,
    block: Shape,
    query_lengths: Shape | None,
    key_lengths: Shape | None,
    layout: str,
    key_layout: str,
    groups: int,
    _mask_type: int,
    scale: LateScalar,
    _before: int,
    _after: int,
    *of_inputs: TensorArgument,
) -> list[Step]:
    """The gradients of BlockSparseAttention.

    See aclnnBlockSparseAttention.
    """
    lengths, layouts = (query_lengths, key_lengths), (layout, key_layout)
    call = _in_blocks((query, key, value), flags, block, lengths, layouts, groups, scale)
    # Counted from the logarithm of their sum, the exponentials add up to 1.
    peaks = statistic_by_heads(log_sums, layout, call.query, copies=1)
    totals = View.scratch(F32, peaks.shape)
    return [fill(totals, _ONE), *_backward(call, layout, gradient, out, Statistics(peaks, totals), of_inputs)]
