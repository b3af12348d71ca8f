"""Chooses the tiles of attention and of its gradient."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace

from ...core.division import ceil_div
from ...core.dtypes import F32, I32, I64, DType
from ...steps import Attention, AttentionGradient, Buffer, LateScalar, View
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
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


def with_narrow_values(step: Attention) -> list[Attention]:
    """Steps that each take as many features of the values as fit a tile, and each find the weights again."""
    (means, *statistics), (query, key, value, *others) = step.outs, step.inputs
    features, most = value.shape[4], _WIDEST_BYTES // value.dtype.itemsize
    parts = [[x.narrowed(4, k, min(most, features - k)) for x in (means, value)] for k in range(0, features, most)]
    return [replace(step, outs=(out, *statistics), inputs=(query, key, some, *others)) for out, some in parts]


def lower_attention(step: Attention, misaligned: Set[Buffer]) -> Launch:
    """One launch for all the sequences. Nothing that is compiled in depends on their lengths."""
    views, (query, key, value, *ropes), table = step.walked, step.factors, step.page_table
    _, queries, heads, groups, sequences, pages = axes = step.axes
    features = [view.shape[-1] for view in (query, value, *ropes[:1])]
    bits = _attention_index_bits(step)
    vector, rows = VECTOR_BYTES // query.dtype.itemsize, queries.size * heads.size
    packed = sequences.size if step.is_packed else 1
    tile, has_wide_keys = _attention_tile(query.dtype, ceil_div(queries.size, packed) * heads.size, *features)
    dense = (0, *range(len(step.outs), len(step.outs) + len(step.factors)))
    hints = [matrix_hint(x, misaligned, vector) if k in dense and x.shape[4] > 1 else 1 for k, x in enumerate(views)]
    per_plane = rows // tile[0] + packed if step.is_packed else ceil_div(rows, tile[0])
    paging: tuple[Hashable, ...] = ()
    if table:
        numbers = (integer(number, bits) for number in (*table.layout.strides, pages.size))
        paging = (pointer(table.buffer, I32), *numbers, divisor(key.shape[3], bits))
    arguments = (
        pointers_to(views, hints),
        tuple(map(scalar, step.scalars)),
        tuple(integer(size, bits, 1 if size % vector else vector) for size in features),
        tuple(_extent_member(number, bits) for number in step.extent_operands),
        integer(packed, bits) if step.is_packed else None,
        paging,
        tuple(divisor(size, bits) for size in (heads.size, per_plane, groups.size)),
        tuple(tuple(integer(axis.strides[k], bits, hint) for axis in axes) for k, hint in enumerate(hints)),
        printed(step.formula),
        tuple(view.dtype.short for view in views),
        tile,
        step.arrays,
        -1 if step.bits_operand is None else step.bits_operand,
        has_wide_keys,
    )
    return launch("attention.attend", groups.size * sequences.size // packed * per_plane, *arguments)


def lower_attention_gradient(step: AttentionGradient, misaligned: Set[Buffer]) -> list[Launch]:
    """A launch for the queries, one for the keys and values, and one for the bias. Each serves all the sequences."""
    (of_query, of_key, of_value, *of_bias), bits = step.outs, _attention_index_bits(step)
    keys, queries, heads, groups, sequences, _ = axes = step.axes
    features, itemsize = (of_key.shape[4], of_value.shape[4]), of_query.dtype.itemsize
    widest, vector = _GRADIENT_BLOCK_BYTES // _SMALLEST_SIDE // itemsize, VECTOR_BYTES // itemsize
    deep, wide = (min(max(power_of_two(size), _SMALLEST_SIDE), widest) for size in features)
    side = min(_GRADIENT_BLOCK_BYTES // (max(deep, wide) * itemsize), 32 if of_query.dtype is F32 else 64)
    packed, all_heads = sequences.size if step.is_packed else 1, groups.size * heads.size

    shared = View.scratch(F32, (*of_query.shape[:4], 1))
    outer, *inner, _ = shared.layout.strides
    walked = [(view, [axis.strides[k] for axis in axes[:5]]) for k, view in enumerate(step.walked)]
    outs, factors = walked[: len(step.outs)], walked[len(step.outs) :][: len(step.factors)]
    common = [*factors[:6], (shared, [0, *reversed(inner), 0 if step.is_packed else outer])]

    def launch_of(
        function: str, own: Sequence[tuple[View, list[int]]], counts: Hashable, grid: Sequence[int], planes: int
    ) -> Launch:
        views, strides = zip(*common, *own, *walked[len(outs) + len(factors) :], strict=True)
        first_term = len(views) - len(step.terms)
        hints = [
            vector if k < first_term and is_aligned(view, misaligned) and math.gcd(vector, *each) == vector else 1
            for k, (view, each) in enumerate(zip(views, strides, strict=True))
        ]
        return launch(
            f"attention_gradient.{function}",
            math.prod(grid) * planes,
            pointers_to(views, hints),
            tuple(map(scalar, step.scalars)),
            tuple(integer(size, bits, 1 if size % vector else vector) for size in features),
            tuple(_extent_member(number, bits) for number in step.extent_operands),
            counts,
            divisor(heads.size, bits),
            tuple(divisor(size, bits) for size in grid),
            tuple(tuple(integer(n, bits, hint) for n in each) for each, hint in zip(strides, hints, strict=True)),
            printed(step.formula),
            tuple(view.dtype.short for view in views),
            (side, side, deep, wide),
            step.arrays,
            first_term,
            next((k for k, view in enumerate(views) if len(view.shape) == 1), -1),
            max(features) > widest,
        )

    def blocks(tokens: int) -> int:
        return tokens // side + packed if step.is_packed else ceil_div(tokens, side)

    count, planes = integer(packed, bits) if step.is_packed else None, sequences.size // packed
    slices = ceil_div(features[0], deep), max(ceil_div(features[0], deep), ceil_div(features[1], wide))
    launches = [
        launch_of("of_queries", outs[:1] + factors[6:], count, (slices[0], blocks(queries.size), all_heads), planes),
        launch_of("of_keys_and_values", outs[1:3], count, (slices[1], blocks(keys.size), groups.size), planes),
    ]
    if of_bias:
        (batch, _, _, rows, columns), (own_sequences, own_heads, own_queries) = of_bias[0].shape, step.sharing_bias
        rows, planes = rows // own_queries, min(batch, sequences.size // own_sequences)
        sharing = tuple(integer(n, bits) for n in (own_sequences, own_heads, max(own_queries, side), rows, columns))
        grid = (ceil_div(columns, side), ceil_div(rows, side), all_heads // own_heads)
        launches.append(launch_of("of_bias", outs[3:], sharing, grid, planes))
    return launches


def _attention_index_bits(step: Attention) -> int:
    # A band's ends, which are added to positions, are as large as all the queries and keys.
    return index_bits(step.outs + step.inputs) if step.most_keys + step.outs[0].shape[3] < 2**29 else 64


def _attention_tile(
    dtype: DType, rows: int, depth: int, breadth: int, rope_depth: int = 0
) -> tuple[tuple[int, ...], bool]:
    """The kernel's TILE for a sequence of so many rows, and whether keys have more features than that."""
    whole, deep, wide, rope = (
        max(power_of_two(size), _SMALLEST_SIDE) for size in (depth + rope_depth, depth, breadth, rope_depth)
    )
    most = 32 if dtype is F32 else 64  # since the weights and the bias take shared memory too
    block = min(max(_BLOCK_BYTES // (max(whole, wide) * dtype.itemsize), _SMALLEST_SIDE), most)
    if has_wide_keys := whole * dtype.itemsize > _WIDEST_BYTES:
        deep = _DEPTH_OF_WIDE_KEYS
    height = _SMALLEST_SIDE if rows <= 2 * _SMALLEST_SIDE else block
    return (height, block, deep, wide, min(rope, _DEPTH_OF_WIDE_KEYS)), has_wide_keys


def _extent_member(number: int | LateScalar | View, bits: int) -> KernelArgument:
    return pointer(number.buffer, I64) if isinstance(number, View) else KernelArgument(Slot(f"i{bits}"), number)
