"""Chooses the launches for a softmax."""

from collections.abc import Set

from ...core.division import ceil_div
from ...core.dtypes import widened
from ...steps import Buffer, Softmax
from ..interface import VECTOR_BYTES, Launch
from .arguments import FULL_CARD, KernelArgument, are_aligned, divisor, integer, launch, pointer, power_of_two

_PER_THREAD = 16
_LEAST_BLOCK = 128 * _PER_THREAD
_LONGEST_WHOLE_ROW = 4 * _LEAST_BLOCK
_CHUNK = 2 * _LEAST_BLOCK
_CHUNK_WARPS = 4
_SHORTEST_PEELED_ROW = 512  # below this, a second reduction costs more than narrow accesses
_MOST_PARTS_MERGED_IN_PLACE = 256  # by every program of a row; more get a launch of their own
_LEAST_SPLIT_ELEMENTS = 2**17  # for fewer, two more launches cost more than they save


def lower_softmax(step: Softmax, misaligned: Set[Buffer]) -> list[Launch]:
    views = (*step.outs, *step.inputs)
    _, (_, length, inner), _ = step.inputs[0].layout
    vector = VECTOR_BYTES // min(view.layout.dtype.itemsize for view in views) if are_aligned(views, misaligned) else 1
    is_ragged = bool((inner if inner > 1 else length) % vector)
    if is_ragged and (inner > 1 or length < _SHORTEST_PEELED_ROW):
        vector = 1
    out, x = (pointer(view.buffer, view.layout.dtype, vector > 1) for view in views)
    if inner > 1:
        return _across_rows(step, out, x, integer(inner, divisor=vector))
    if is_ragged:
        return _along_rows(step, out, x, integer(length), peel=vector)
    return _along_rows(step, out, x, integer(length, divisor=vector), peel=1)


def _along_rows(
    step: Softmax, out: KernelArgument, x: KernelArgument, row_length: KernelArgument, peel: int
) -> list[Launch]:
    outer, length, _ = step.outs[0].layout.shape
    if length <= _LONGEST_WHOLE_ROW:
        width = max(power_of_two(length), 8)
        rows = max(_LEAST_BLOCK // width, 1)
        whole = (out, x, row_length, integer(outer), rows, width, peel)
        return [launch("softmax.whole_rows", ceil_div(outer, rows), *whole, warps=rows * width // 32 // _PER_THREAD)]

    parts = chunks = ceil_div(length, _CHUNK)
    summaries, walk = _summaries(step, outer * chunks), (x, row_length, divisor(chunks), _CHUNK, peel)
    launches = [launch("softmax.summarise_chunks", outer * chunks, summaries, *walk, warps=_CHUNK_WARPS)]
    if parts > _MOST_PARTS_MERGED_IN_PLACE:
        merging, summaries = _merge(step, summaries, outer, parts)
        launches, parts = [*launches, merging], 1
    finish = (out, integer(parts, 32), summaries, *walk)
    return [*launches, launch("softmax.finish_chunks", outer * chunks, *finish, warps=_CHUNK_WARPS)]


def _across_rows(step: Softmax, out: KernelArgument, x: KernelArgument, row_length: KernelArgument) -> list[Launch]:
    outer, length, inner = step.outs[0].layout.shape
    planes, rows, columns = tile = _tile(outer, length, inner)
    across = ceil_div(inner, columns)
    programs, span = ceil_div(outer, planes) * across, length
    if 2 * programs < FULL_CARD and step.outs[0].layout.size >= _LEAST_SPLIT_ELEMENTS:
        span = rows * max(ceil_div(length, rows) * programs // FULL_CARD, 1)
    parts = ceil_div(length, span)
    walk = (x, integer(outer), integer(length), row_length, divisor(across), divisor(parts), integer(span), tile)

    def sweep(target: KernelArgument | None, summaries: KernelArgument | None) -> Launch:
        return launch("softmax.across_rows", programs * parts, target, summaries, *walk, warps=8)

    if parts == 1:
        return [sweep(out, None)]
    summaries = _summaries(step, outer * inner * parts)
    merging, merged = _merge(step, summaries, outer * inner, parts)
    return [sweep(None, summaries), merging, sweep(out, merged)]


def _summaries(step: Softmax, count: int) -> KernelArgument:
    dtype = widened(step.inputs[0].layout.dtype)
    return pointer(Buffer(2 * count * dtype.itemsize), dtype)


def _merge(step: Softmax, summaries: KernelArgument, slices: int, parts: int) -> tuple[Launch, KernelArgument]:
    merged = _summaries(step, slices)
    return launch("softmax.merge", slices, merged, summaries, integer(parts, 32), warps=1), merged


def _tile(outer: int, length: int, inner: int) -> tuple[int, int, int]:
    """A tile's planes, rows and columns, chosen so that few of its elements lie outside the tensor."""
    if length <= 64 and inner >= 256:
        rows, columns = 8, 512
    else:
        columns = min(power_of_two(inner), 32)
        rows = 8 if length <= 64 and outer >= 64 else _CHUNK // columns
    return _CHUNK // (rows * columns), rows, columns
