"""Chooses the tiles of attention and of its gradient."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import BIT, F32, I32, I64
from ...steps import Attention, AttentionGradient, Buffer, LateScalar, Step, View
from ...steps.masks import visible_spans
from ...steps.splitting import split_keys
from ..interface import VECTOR_BYTES, Launch, Part
from .arguments import (
    FULL_CARD,
    ByCapability,
    KernelArgument,
    Slot,
    divisor,
    index_bits,
    integer,
    is_aligned,
    launch,
    matrix_hint,
    pointer,
    pointers_to,
    power_of_two,
    printed,
    scalar,
)

_SMALLEST_SIDE = 16  # that Triton multiplies
_BLOCK_BYTES = 16384  # of keys, and of values: with the queries, the oldest cards have room
_WIDEST_BYTES = _BLOCK_BYTES // _SMALLEST_SIDE  # of a head that fits such a block
_DEPTH_OF_WIDE_KEYS = 64  # that is taken at a time
_GRADIENT_BLOCK_BYTES = _BLOCK_BYTES // 2  # since a gradient holds twice as many blocks
_WARP_GROUP_ROWS = 64  # that four warps multiply at a time
_FEWEST_TALL_TILES = FULL_CARD // 4  # or some multiprocessors would have none
_LONG = 256  # tokens; with fewer, a loop for inner blocks saves too little to be worth compiling
_FEWEST_KEYS_TO_SPLIT = 1024  # with fewer, the merge costs what the splits save
_FEWEST_KEYS_OF_A_SPLIT = 256


class _Tile(NamedTuple):
    """The forward kernel's TILE."""

    rows: int
    keys: int
    depth: int
    breadth: int
    rope_depth: int


def lower_attention(step: Attention, misaligned: Set[Buffer]) -> list[Part]:
    """The launches of attention or of its gradient, among the steps that must run before and after them."""
    if isinstance(step, AttentionGradient):
        return _gradient(step, misaligned)
    spans, finding = _spans(step, step.mask)
    parts: list[Part] = [*finding]
    for piece in _with_narrow_values(step):
        tile = _tile(piece)
        before, attending, after = split_keys(piece, _splits(piece, tile))
        parts += [*before, _forward(attending, tile, spans, misaligned), *after]
    return parts


def _with_narrow_values(step: Attention) -> list[Attention]:
    """Steps that each take as many features of the values as fit a tile, and each find the weights again."""
    (means, *statistics), (query, key, value, *others) = step.outs, step.inputs
    features, most = value.shape[4], _WIDEST_BYTES // value.dtype.itemsize
    parts = [[x.narrowed(4, k, min(most, features - k)) for x in (means, value)] for k in range(0, features, most)]
    return [replace(step, outs=(out, *statistics), inputs=(query, key, some, *others)) for out, some in parts]


def _features(step: Attention) -> list[int]:
    """Those of a key, of a value, and of a key's rope if it has one."""
    query, _, value, *others = step.factors
    return [view.shape[4] for view in (query, value, *others[: step.has_rope])]


def _is_plain(step: Attention) -> bool:
    """Whether it has no rope, bias or dropout, which take registers and shared memory."""
    return not step.has_rope and len(step.terms) == bool(step.mask)


def _tile(step: Attention) -> _Tile:
    depth, breadth, rope_depth = (*_features(step), 0)[:3]
    whole, deep, wide, rope = (
        max(power_of_two(size), _SMALLEST_SIDE) for size in (depth + rope_depth, depth, breadth, rope_depth)
    )
    dtype = step.factors[0].dtype
    most = 32 if dtype is F32 else 64  # since the weights and the bias take shared memory too
    block = min(max(_BLOCK_BYTES // (max(whole, wide) * dtype.itemsize), _SMALLEST_SIDE), most)
    if whole * dtype.itemsize > _WIDEST_BYTES:
        deep = _DEPTH_OF_WIDE_KEYS
    height, tall = _SMALLEST_SIDE if step.usual_rows <= 2 * _SMALLEST_SIDE else block, 2 * _WARP_GROUP_ROWS
    if height == _WARP_GROUP_ROWS and _is_plain(step) and step.usual_rows >= 2 * tall:
        height = tall if step.planes * step.tiles_of_a_plane(tall) >= _FEWEST_TALL_TILES else height
    if any(term.dtype is BIT for term in step.terms):
        block = min(block, 32)  # each bit is loaded alone, into a register of its own
    return _Tile(height, block, deep, wide, min(rope, _DEPTH_OF_WIDE_KEYS))


def _splits(step: Attention, tile: _Tile) -> int:
    """Enough for a full card. Lengths are not known here, so this goes by the keys that there is room for."""
    if step.most_keys < _FEWEST_KEYS_TO_SPLIT or step.usual_rows > _LONG:
        return 1
    tiles = step.sequence_count * step.outs[0].shape[1] * ceil_div(step.usual_rows, tile.rows)
    return min(FULL_CARD // tiles, step.most_keys // _FEWEST_KEYS_OF_A_SPLIT)


def _has_inner_blocks(step: Attention) -> bool:
    """Whether they get a loop of their own. With few rows, the time goes on reading keys and not on testing them."""
    return step.most_keys >= _LONG and step.usual_rows > 2 * _SMALLEST_SIDE


def _spans(step: Attention, mask: View | None) -> tuple[Hashable, list[Step]]:
    """A kernel's `spans` for the rows of `mask`, and the steps that find them.

    Only a large mask is worth those, and only if all of it is inside the extent.
    """
    if (
        not mask
        or not _has_inner_blocks(step)
        or step.outs[0].shape[3] < _LONG
        or step.outs[0].shape[3] != step.extent.queries
        or step.most_keys != step.extent.keys
    ):
        return (), []
    (spans, finding), bits = visible_spans(mask), _index_bits(step)
    strides = (integer(stride, bits) for stride in reversed(spans.layout.strides[:4]))
    return (pointer(spans.buffer, I32), *strides), [finding]


def _forward(step: Attention, tile: _Tile, spans: Hashable, misaligned: Set[Buffer]) -> Launch:
    """One launch for all the sequences. Nothing that is compiled in depends on their lengths."""
    views, (query, key, *_), table = step.walked, step.factors, step.page_table
    _, _, heads, groups, sequences, pages = axes = step.axes
    bits, vector, first_term = _index_bits(step), VECTOR_BYTES // query.dtype.itemsize, len(views) - len(step.terms)
    dense = (0, *range(len(step.outs), first_term))
    hints = [matrix_hint(x, misaligned, vector) if k in dense and x.shape[4] > 1 else 1 for k, x in enumerate(views)]
    hints[first_term:] = (_term_hint(view, misaligned) for view in step.terms)
    strides = [[axis.strides[k] for axis in axes] for k in range(len(views))]
    per_plane = step.tiles_of_a_plane(tile.rows)
    paging: tuple[Hashable, ...] = ()
    if table:
        numbers = (integer(number, bits) for number in (*table.layout.strides, pages.size))
        paging = (pointer(table.buffer, I32), *numbers, divisor(key.shape[3], bits), not key.shape[3] % tile.keys)
    return launch(
        "attention.attend",
        step.planes * per_plane * step.splits,
        pointers_to(views, hints),
        tuple(map(scalar, step.scalars)),
        tuple(integer(size, bits, 1 if size % vector else vector) for size in _features(step)),
        tuple(_extent_member(number, bits) for number in step.extent_operands),
        integer(sequences.size, bits) if step.is_packed else None,
        paging,
        spans,
        tuple(
            divisor(size, bits) for size in (heads.size, per_plane, groups.size, step.splits)[: 3 + (step.splits > 1)]
        ),
        _strides(strides, hints, first_term, bits),
        printed(step.formula),
        tuple(view.dtype.short for view in views),
        tuple(tile),
        ByCapability(tile.rows, min(tile.rows, 2 * _SMALLEST_SIDE)),
        step.arrays,
        _terms(step, views, hints, bool(spans)),
        _has_inner_blocks(step),
        query.shape[4] > tile.depth,
        warps=8 if tile.rows > _WARP_GROUP_ROWS else 4,
    )


def _gradient(step: AttentionGradient, misaligned: Set[Buffer]) -> list[Part]:
    """A launch for the queries, one for the keys and values, and one for the bias. Each serves all the sequences."""
    (of_query, _, _, *of_bias), bits, features = step.outs, _index_bits(step), _features(step)
    keys, queries, heads, groups, sequences, _ = axes = step.axes
    itemsize = of_query.dtype.itemsize
    widest, vector = _GRADIENT_BLOCK_BYTES // _SMALLEST_SIDE // itemsize, VECTOR_BYTES // itemsize
    deep, wide = (min(max(power_of_two(size), _SMALLEST_SIDE), widest) for size in features)
    side = min(_GRADIENT_BLOCK_BYTES // (max(deep, wide) * itemsize), 64 if itemsize == 2 and _is_plain(step) else 32)
    packed, all_heads = sequences.size if step.is_packed else 1, groups.size * heads.size
    height = side
    if itemsize == 2 and side >= 32:
        # With one warp group, heads of 128 features leave ptxas too few registers to keep products in flight.
        fewest = _LONG if max(deep, wide) < 128 else _WARP_GROUP_ROWS + 1
        height = _WARP_GROUP_ROWS * (2 if min(queries.size, keys.size) >= packed * fewest else 1)

    known = View.scratch(F32, (3, *of_query.shape[:4], 1))
    _, outer, *inner, _ = known.layout.strides
    walked = [(view, [axis.strides[k] for axis in axes[:5]]) for k, view in enumerate(step.walked)]
    outs, factors = walked[: len(step.outs)], walked[len(step.outs) :][: len(step.factors)]
    common = factors[:4] + [(known.selected(0, k), [0, *inner[::-1], 0 if step.is_packed else outer]) for k in range(3)]

    def launch_of(
        function: str,
        own: Sequence[tuple[View, list[int]]],
        counts: Hashable,
        spans: Hashable,
        tile: tuple[int, int],
        grid: Sequence[int],
        planes: int,
    ) -> Launch:
        views, strides = zip(*common, *own, *walked[len(outs) + len(factors) :], strict=True)
        first_term = len(views) - len(step.terms)
        hints = [
            vector if is_aligned(view, misaligned) and math.gcd(vector, *each) == vector else 1
            for view, each in zip(views[:first_term], strides, strict=False)
        ]
        hints += (_term_hint(view, misaligned) for view in step.terms)
        return launch(
            f"attention_gradient.{function}",
            math.prod(grid) * planes,
            pointers_to(views, hints),
            tuple(map(scalar, step.scalars)),
            tuple(integer(size, bits, 1 if size % vector else vector) for size in features),
            tuple(_extent_member(number, bits) for number in step.extent_operands),
            counts,
            spans,
            divisor(heads.size, bits),
            tuple(divisor(size, bits) for size in grid),
            _strides(strides, hints, first_term, bits),
            printed(step.formula),
            tuple(view.dtype.short for view in views),
            (*tile, deep, wide),
            ByCapability(tile[0], max(side // 2, _SMALLEST_SIDE)),
            step.arrays,
            _terms(step, views, hints, bool(spans)),
            _has_inner_blocks(step),
            max(features) > widest,
            warps=8 if tile[0] > _WARP_GROUP_ROWS else 4,
        )

    def tiles(tokens: int) -> int:
        return tokens // height + packed if step.is_packed else ceil_div(tokens, height)

    count, planes = integer(packed, bits) if step.is_packed else None, sequences.size // packed
    slices = ceil_div(features[0], deep), max(ceil_div(features[0], deep), ceil_div(features[1], wide))
    mask, (of_rows, by_rows) = step.mask, _spans(step, step.mask)
    is_shared = mask and (heads.size == 1 or not mask.layout.strides[2])
    of_columns, by_columns = _spans(step, mask.transposed() if mask and is_shared else None)
    by_queries, by_keys = (slices[0], tiles(queries.size), all_heads), (slices[1], tiles(keys.size), groups.size)
    parts: list[Part] = [
        *by_rows,
        launch_of("of_queries", outs[:1] + factors[4:], count, of_rows, (height, side), by_queries, planes),
        *by_columns,
        launch_of("of_keys_and_values", outs[1:3], count, of_columns, (height, side), by_keys, planes),
    ]
    if of_bias:
        (batch, _, _, rows, columns), (own_sequences, own_heads, own_queries) = of_bias[0].shape, step.sharing_bias
        rows, planes = rows // own_queries, min(batch, sequences.size // own_sequences)
        sharing = tuple(integer(n, bits) for n in (own_sequences, own_heads, max(own_queries, side), rows, columns))
        grid = (ceil_div(columns, side), ceil_div(rows, side), all_heads // own_heads)
        parts.append(launch_of("of_bias", outs[3:], sharing, (), (side, side), grid, planes))
    return parts


def _term_hint(term: View, misaligned: Set[Buffer]) -> int:
    """How many of a term's keys can be loaded together. The last such vector must be inside the term."""
    (*outer, across), vector = term.layout.strides, VECTOR_BYTES // term.dtype.itemsize
    is_dense = term.dtype is not BIT and across == 1 and is_aligned(term, misaligned)
    return vector if is_dense and math.gcd(vector, term.shape[-1], *outer) == vector else 1


def _strides(strides: Sequence[Sequence[int]], hints: Sequence[int], first_term: int, bits: int) -> Hashable:
    """Each operand's strides, starting with that along the keys, which is compiled in for dense terms."""
    return tuple(
        tuple(1 if k >= first_term and (axis, n) == (0, 1) else integer(n, bits, hint) for axis, n in enumerate(each))
        for k, (each, hint) in enumerate(zip(strides, hints, strict=True))
    )


def _terms(step: Attention, views: Sequence[View], hints: Sequence[int], has_spans: bool) -> Hashable:
    """A kernel's TERMS."""
    of_bits = next((k for k, view in enumerate(views) if len(view.shape) == 1), -1)
    return len(views) - len(step.terms), of_bits, views.index(step.mask) if has_spans else -1, tuple(hints)


def _index_bits(step: Attention) -> int:
    # A band's ends, which are added to positions, are as large as all the queries and keys.
    return index_bits(step.outs + step.inputs) if step.most_keys + step.outs[0].shape[3] < 2**29 else 64


def _extent_member(number: int | LateScalar | View, bits: int) -> KernelArgument:
    return pointer(number.buffer, I64) if isinstance(number, View) else KernelArgument(Slot(f"i{bits}"), number)
