"""Softmax. A slice is summarised by its maximum and its sum of exp(x - maximum); summaries can be merged.

With a PEEL above 1, rows do not fall into vectors of that length. A program then takes a row's whole vectors in one
tensor, and the few elements at its ends in another.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .integers import divide, program_items, round_down, row_edges


@triton.jit
def whole_rows(
    out: tl.tensor,
    x: tl.tensor,
    length: tl.tensor,
    rows: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    PEEL: tl.constexpr,
) -> None:
    """Rows that fit in registers are read once."""
    row = program_items(ROWS)[:, None]
    places = _places(row, row < rows, length, 0, WIDTH, PEEL)
    values = [_load(x + place[0], place[1]) for place in places]
    top = _top(values)
    powers = [libdevice.exp(value - top) for value in values]
    scale = _reciprocal(_total(powers))
    for k in tl.static_range(len(places)):
        _store(out + places[k][0], powers[k] * scale, places[k][1])


@triton.jit
def summarise_chunks(
    summaries: tl.tensor, x: tl.tensor, length: tl.tensor, chunks: tl.tuple, CHUNK: tl.constexpr, PEEL: tl.constexpr
) -> None:
    item = program_items(1)[:, None]
    row, chunk = divide(item, chunks)
    values = [_load(x + place[0], place[1]) for place in _places(row, True, length, chunk * CHUNK, CHUNK, PEEL)]
    top = _top(values)
    _store_summary(summaries, item, top, _total([_exp_below(value, top) for value in values]), None)


@triton.jit
def merge(merged: tl.tensor, summaries: tl.tensor, parts: tl.tensor) -> None:
    """One summary for each slice, from its `parts`."""
    item = tl.program_id(0).to(tl.int64)
    top, total = _merged(summaries, item, parts)
    _store_summary(merged, item, top, total, None)


@triton.jit
def finish_chunks(
    out: tl.tensor,
    parts: tl.tensor,
    summaries: tl.tensor,
    x: tl.tensor,
    length: tl.tensor,
    chunks: tl.tuple,
    CHUNK: tl.constexpr,
    PEEL: tl.constexpr,
) -> None:
    row, chunk = divide(tl.program_id(0).to(tl.int64), chunks)
    places = _places(row, True, length, chunk * CHUNK, CHUNK, PEEL)
    values = [_load(x + place[0], place[1]) for place in places]
    top, total = _merged(summaries, row, parts)
    for k in tl.static_range(len(places)):
        _store(out + places[k][0], libdevice.exp(values[k] - top) * _reciprocal(total), places[k][1])


@triton.jit
def across_rows(
    out: tl.tensor,
    summaries: tl.tensor,
    x: tl.tensor,
    planes: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    across: tl.tuple,
    parts: tl.tuple,
    span: tl.tensor,
    TILE: tl.tuple,
) -> None:
    """Softmax along a middle axis: a program walks down `span` rows of a TILE (planes, rows, columns) of slices.

    With no `summaries` the span is the whole slice, and is walked twice. Otherwise a launch with no `out` writes
    those of the parts, and one with `out` reads them merged.
    """
    PLANES: tl.constexpr = TILE[0]
    ROWS: tl.constexpr = TILE[1]
    COLUMNS: tl.constexpr = TILE[2]
    rest, block = divide(tl.program_id(0).to(tl.int64), across)
    group, part = divide(rest, parts)
    begin, end = part * span, tl.minimum(part * span + span, length)
    plane = group * PLANES + tl.arange(0, PLANES)[:, None, None]
    row, column = tl.arange(0, ROWS)[None, :, None], block * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    offsets, exists = (plane * length + row) * inner + column, (plane < planes) & (column < inner)
    if out is None or summaries is None:
        WIDE: tl.constexpr = tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32
        top = tl.full((PLANES, 1, COLUMNS), float("-inf"), WIDE)
        total = tl.zeros_like(top)
        for start in range(begin, end, ROWS):
            value = _load(x + offsets + start * inner, exists & (start + row < end))
            higher = tl.maximum(top, tl.max(value, 1, keep_dims=True))
            top, total = higher, total * _exp_below(top, higher) + tl.sum(_exp_below(value, higher), 1, keep_dims=True)
    else:
        summary = summaries + 2 * (plane * inner + column)
        top, total = tl.load(summary, exists), tl.load(summary + 1, exists)
    if out is None:
        _store_summary(summaries, (plane * inner + column) * parts[0] + part, top, total, exists)
    else:
        scale = _reciprocal(total)
        for start in range(begin, end, ROWS):
            inside = exists & (start + row < end)
            value = _load(x + offsets + start * inner, inside)
            _store(out + offsets + start * inner, libdevice.exp(value - top) * scale, inside)


@triton.jit
def _places(
    row: tl.tensor, live: tl.tensor, length: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr, PEEL: tl.constexpr
) -> tl.tuple:
    """Offsets and masks for WIDTH elements of each row, from column `first`. The ends go with column 0."""
    start, lane = row * length, tl.arange(0, WIDTH)[None, :]
    if PEEL == 1:
        places = ((start + first + lane, live & (first + lane < length)),)
    else:
        begin = round_down(start + first + PEEL - 1, PEEL)
        column, exists = row_edges(start, length, PEEL)
        body = (begin + lane, live & (lane < round_down(tl.minimum(start + length - begin, WIDTH).to(tl.int32), PEEL)))
        places = (body, (start + column, live & exists & (first == 0)))  # type: ignore[assignment]
    return places


@triton.jit
def _top(values: tl.tuple) -> tl.tensor:
    top = tl.max(values[0], 1, keep_dims=True)
    for k in tl.static_range(1, len(values)):
        top = tl.maximum(top, tl.max(values[k], 1, keep_dims=True))
    return top


@triton.jit
def _total(values: tl.tuple) -> tl.tensor:
    total = tl.sum(values[0], 1, keep_dims=True)
    for k in tl.static_range(1, len(values)):
        total += tl.sum(values[k], 1, keep_dims=True)
    return total


@triton.jit
def _store_summary(summaries: tl.tensor, item: tl.tensor, top: tl.tensor, total: tl.tensor, live: tl.tensor) -> None:
    tl.store(summaries + 2 * item, top, live)
    tl.store(summaries + 2 * item + 1, total, live)


@triton.jit
def _merged(summaries: tl.tensor, item: tl.tensor, parts: tl.tensor) -> tl.tuple:
    top = tl.full((), float("-inf"), summaries.dtype.element_ty)
    total = tl.zeros_like(top)
    for start in range(0, parts, 256):
        part = start + tl.arange(0, 256)
        summary = summaries + 2 * (item * parts + part)
        tops, sums = _load(summary, part < parts), tl.load(summary + 1, part < parts, other=0)
        higher = tl.maximum(top, tl.max(tops, 0))
        top, total = higher, total * _exp_below(top, higher) + tl.sum(sums * _exp_below(tops, higher), 0)
    return top, total


@triton.jit
def _exp_below(value: tl.tensor, top: tl.tensor) -> tl.tensor:
    """exp(value - top), but 0 and not NaN while all that has been seen is -inf."""
    return libdevice.exp(value - tl.where(top == float("-inf"), 0, top))


@triton.jit
def _reciprocal(total: tl.tensor) -> tl.tensor:
    one = tl.full(total.shape, 1, total.dtype)
    return one / total if total.dtype == tl.float64 else tl.div_rn(one, total)  # on f32, `/` is approximate


@triton.jit
def _load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.load(pointers, inside, other=float("-inf"))
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def _store(pointers: tl.tensor, value: tl.tensor, inside: tl.tensor) -> None:
    if pointers.dtype.element_ty.primitive_bitwidth == 16:
        value = value.to(tl.float32)
    tl.store(pointers, value.to(pointers.dtype.element_ty), inside)
