"""Chooses the tiles of matrix products and of attention."""

import math
from collections.abc import Set
from dataclasses import replace

from ...core.division import ceil_div
from ...core.dtypes import F32, INT4
from ...steps import Attention, Buffer, Matmul, View
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    FULL_CARD,
    divisor,
    index_bits,
    integer,
    is_aligned,
    launch,
    outer_walk,
    pointers_to,
    power_of_two,
    printed,
    scalar,
    stride_of,
)

_SMALLEST_SIDE = 16  # that Triton multiplies
_FEW_ROWS = 4
_BLOCK_BYTES = 16384  # of keys, and of values: with the queries, the oldest cards have room
_WIDEST_BYTES = _BLOCK_BYTES // _SMALLEST_SIDE  # of a head that fits such a block
_DEPTH_OF_WIDE_KEYS = 64  # that is taken at a time


def _hint(view: View, misaligned: Set[Buffer], vector: int) -> int:
    """What divides its start and its strides, other than one of 1 along either of the last two dimensions."""
    *outer, down, across = view.layout.strides
    strides = [*outer, across if down == 1 else down, 0 if 1 in (down, across) else across]
    return vector if is_aligned(view, misaligned) and not any(stride % vector for stride in strides) else 1


def lower_matmul(step: Matmul, misaligned: Set[Buffer]) -> Launch:
    views, (left, right) = step.outs + step.inputs, step.inputs[:2]
    (*planes, m, n), k = step.outs[0].shape, left.shape[-1]
    bits, batch = index_bits(views), math.prod(planes)
    vector = VECTOR_BYTES // min(left.dtype.itemsize, right.dtype.itemsize)
    fills_card = min(m, n) > 64 and batch * ceil_div(m, 128) * ceil_div(n, 128) >= FULL_CARD // 4
    rows, columns, warps = (128, 128, 8) if fills_card else (16 if m <= 32 else 64, 64, 4)
    depth = Matmul.GROUP_MULTIPLE if step.scale_count else 64 if left.dtype is right.dtype is not F32 else 16
    hints = [_hint(view, misaligned, vector) for view in views]
    per_batch = ceil_div(m, rows) * ceil_div(n, columns)
    arguments = (
        pointers_to(views, hints),
        tuple(map(scalar, step.scalars)),
        tuple(integer(size, bits, 1 if size % vector else vector) for size in (m, n, k)),
        divisor(step.group, bits) if step.scale_count else (),
        tuple(
            tuple(stride_of(stride, bits, hint) for stride in view.layout.strides[-2:])
            for view, hint in zip(views, hints, strict=True)
        ),
        printed(step.formula),
        tuple(view.dtype.short for view in views),
        step.scale_count,
        right.dtype is INT4,
    )
    if step.scale_count and m <= _FEW_ROWS:
        tile = (4, 16, depth) if right.layout.strides[0] == 1 else (32, 2, depth)
        return launch("few_rows.multiply_few_rows", m * ceil_div(n, tile[0]), *arguments, tile)
    outer = outer_walk([per_batch], step.outer_axes, hints, bits)
    return launch("matmul.multiply", batch * per_batch, *arguments, (rows, columns, depth), *outer, warps=warps)


def with_narrow_values(step: Attention) -> list[Attention]:
    """Each finds the weights again, for some features of the values."""
    (means, *statistics), (query, key, value, *others) = step.outs, step.inputs
    features, most = value.shape[4], _WIDEST_BYTES // value.dtype.itemsize
    parts = [[x.narrowed(4, k, min(most, features - k)) for x in (means, value)] for k in range(0, features, most)]
    return [replace(step, outs=(out, *statistics), inputs=(query, key, some, *others)) for out, some in parts]


def lower_attention(step: Attention, misaligned: Set[Buffer]) -> Launch:
    """Nothing that is compiled in depends on the number of keys."""
    views, (query, _, value) = step.outs + step.inputs, step.inputs[:3]
    (keys, queries, heads), outer = step.axes
    features = query.shape[-1], value.shape[-1]
    bits, vector, rows = index_bits(views), VECTOR_BYTES // query.dtype.itemsize, queries.size * heads.size
    sides = [max(power_of_two(size), _SMALLEST_SIDE) for size in features]
    most = 32 if query.dtype is F32 else 64  # since the weights and the bias take shared memory too
    block = min(max(_BLOCK_BYTES // (max(sides) * query.dtype.itemsize), _SMALLEST_SIDE), most)
    if has_wide_keys := sides[0] * query.dtype.itemsize > _WIDEST_BYTES:
        sides[0] = _DEPTH_OF_WIDE_KEYS
    tile = (_SMALLEST_SIDE if rows <= 2 * _SMALLEST_SIDE else block, block, *sides)
    hints = [_hint(x, misaligned, vector) if k in (0, 3, 4, 5) and x.shape[4] > 1 else 1 for k, x in enumerate(views)]
    per_plane = ceil_div(rows, tile[0])
    arguments = (
        pointers_to(views, hints),
        tuple(map(scalar, step.scalars)),
        (
            *(integer(size, bits) for size in (rows, keys.size)),
            *(integer(size, bits, 1 if size % vector else vector) for size in features),
        ),
        tuple(integer(end, bits) for end in step.band),
        *outer_walk((heads.size, per_plane), outer, hints, bits),
        tuple(tuple(integer(x.strides[k], bits, hint) for x in (heads, queries, keys)) for k, hint in enumerate(hints)),
        printed(step.formula),
        tuple(view.dtype.short for view in views),
        tile,
        has_wide_keys,
    )
    return launch("attention.attend", math.prod(query.shape[:2]) * per_plane, *arguments)
