"""Chooses the launches for a softmax."""

from collections.abc import Set

from ...core.division import ceil_div
from ...core.dtypes import widened
from ...core.steps import Buffer, Softmax
from ..interface import VECTOR_BYTES, Launch
from .arguments import are_aligned, divisor, integer, launch, pointer

_PER_THREAD = 16
_LEAST_BLOCK = 128 * _PER_THREAD
_LONGEST_WHOLE_ROW = 4 * _LEAST_BLOCK
_CHUNK = 2 * _LEAST_BLOCK


def lower_softmax(step: Softmax, misaligned: Set[Buffer]) -> list[Launch]:
    views = (step.out, *step.inputs)
    dtype, (outer, length, inner), _ = step.inputs[0].layout
    vector = VECTOR_BYTES // min(view.layout.dtype.itemsize for view in views)
    if not are_aligned(views, misaligned) or (inner if inner > 1 else length) % vector:
        vector = 1
    out, x = (pointer(view.buffer, view.layout.dtype, vector > 1) for view in views)

    if inner > 1:
        planes, rows, columns = _tile(outer, length, inner)
        across = ceil_div(inner, columns)
        sizes = (integer(outer), integer(length), integer(inner, divisor=vector), divisor(across))
        programs = ceil_div(outer, planes) * across
        return [launch("softmax.across_rows", programs, out, x, *sizes, planes, rows, columns, warps=8)]

    row_length = integer(length, divisor=vector)
    if length <= _LONGEST_WHOLE_ROW:
        width = max(1 << (length - 1).bit_length(), 8)
        rows = max(_LEAST_BLOCK // width, 1)
        whole = (out, x, row_length, integer(outer), rows, width)
        return [launch("softmax.whole_rows", ceil_div(outer, rows), *whole, warps=rows * width // 32 // _PER_THREAD)]

    chunks = ceil_div(length, _CHUNK)
    partials = pointer(Buffer(2 * outer * chunks * widened(dtype).itemsize), widened(dtype))
    arguments = (partials, x, row_length, divisor(chunks), _CHUNK)
    return [
        launch("softmax.summarise_chunks", outer * chunks, *arguments, warps=8),
        launch("softmax.finish_chunks", outer * chunks, out, *arguments, warps=8),
    ]


def _tile(outer: int, length: int, inner: int) -> tuple[int, int, int]:
    """Its planes, rows and columns, chosen so that few of its elements lie outside the tensor."""
    if length <= 64 and inner >= 256:
        rows, columns = 8, 512
    else:
        columns = 32 if inner > 8 else 8
        rows = 8 if length <= 64 and outer >= 64 else _CHUNK // columns
    return _CHUNK // (rows * columns), rows, columns
