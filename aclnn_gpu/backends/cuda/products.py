"""Chooses the tiles of matrix products."""

import math
from collections.abc import Set

from ...core.division import ceil_div
from ...core.dtypes import F32, INT4
from ...steps import Buffer, Matmul
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    FULL_CARD,
    divisor,
    index_bits,
    integer,
    launch,
    matrix_hint,
    outer_walk,
    pointers_to,
    printed,
    scalar,
    stride_of,
)

_FEW_ROWS = 4


def lower_matmul(step: Matmul, misaligned: Set[Buffer]) -> Launch:
    views, (left, right) = step.outs + step.inputs, step.inputs[:2]
    (*planes, m, n), k = step.outs[0].shape, left.shape[-1]
    bits, batch = index_bits(views), math.prod(planes)
    vector = VECTOR_BYTES // min(left.dtype.itemsize, right.dtype.itemsize)
    fills_card = min(m, n) > 64 and batch * ceil_div(m, 128) * ceil_div(n, 128) >= FULL_CARD // 4
    rows, columns, warps = (128, 128, 8) if fills_card else (16 if m <= 32 else 64, 64, 4)
    depth = Matmul.GROUP_MULTIPLE if step.scale_count else 64 if left.dtype is right.dtype is not F32 else 16
    hints = [matrix_hint(view, misaligned, vector) for view in views]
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
