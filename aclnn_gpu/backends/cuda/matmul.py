"""Chooses the tile of a matrix product."""

from collections.abc import Hashable, Set

from ...core.division import ceil_div
from ...core.dtypes import F32
from ...steps import Buffer, Matmul, View
from ..interface import VECTOR_BYTES, Launch
from .arguments import FULL_CARD, divisor, index_bits, integer, is_aligned, launch, pointer, printed, scalar


def lower_matmul(step: Matmul, misaligned: Set[Buffer]) -> Launch:
    views, left = step.outs + step.inputs, step.inputs[0]
    (batch, m, n), k = step.outs[0].shape, left.shape[2]
    bits, vector = index_bits(views), VECTOR_BYTES // left.dtype.itemsize
    fills_card = min(m, n) > 64 and batch * ceil_div(m, 128) * ceil_div(n, 128) >= FULL_CARD // 4
    rows, columns, warps = (128, 128, 8) if fills_card else (16 if m <= 32 else 64, 64, 4)
    tile = (rows, columns, 16 if left.dtype is F32 else 64)

    def has_whole_vectors(view: View) -> bool:
        return is_aligned(view, misaligned) and all(
            stride == 1 or not stride % vector for stride in view.layout.strides
        )

    def strides_of(view: View) -> tuple[Hashable, ...]:
        hint, (pitch, *strides) = vector if has_whole_vectors(view) else 1, view.layout.strides
        first = integer(pitch, bits, hint if pitch != 1 else 1)
        return (first, *(stride if stride in (0, 1) else integer(stride, bits, hint) for stride in strides))

    per_batch = ceil_div(m, rows) * ceil_div(n, columns)
    arguments = (
        tuple(pointer(view.buffer, view.dtype, has_whole_vectors(view)) for view in views),
        tuple(map(scalar, step.scalars)),
        tuple(integer(size, bits, 1 if size % vector else vector) for size in (m, n, k)),
        divisor(per_batch, bits),
        tuple(map(strides_of, views)),
        printed(step.formula),
        tuple(view.dtype.short for view in views),
        tile,
    )
    return launch("matmul.multiply", batch * per_batch, *arguments, warps=warps)
