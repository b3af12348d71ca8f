"""Softmax. A slice is summarised by its maximum and its sum of exp(x - maximum); summaries can be merged."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from .formulas import divide as exact_divide
from .integers import divide, program_items


@triton.jit
def whole_rows(
    out: tl.tensor, x: tl.tensor, length: tl.tensor, rows: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    """Rows that fit in registers are read once."""
    row, column = program_items(ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    offsets, inside = row * length + column, (row < rows) & (column < length)
    value = _load(x + offsets, inside)
    power = libdevice.exp(value - tl.max(value, 1, keep_dims=True))
    _store(out + offsets, power * _reciprocal(tl.sum(power, 1, keep_dims=True)), inside)


@triton.jit
def summarise_chunks(
    partials: tl.tensor, x: tl.tensor, length: tl.tensor, chunks: tl.tuple, CHUNK: tl.constexpr
) -> None:
    _, offsets, inside = _chunk(length, chunks, CHUNK)
    value = _load(x + offsets, inside)
    top = tl.max(value, 0)
    tl.store(partials + 2 * tl.program_id(0).to(tl.int64), top)
    tl.store(partials + 2 * tl.program_id(0).to(tl.int64) + 1, tl.sum(_exp_below(value, top), 0))


@triton.jit
def finish_chunks(
    out: tl.tensor, partials: tl.tensor, x: tl.tensor, length: tl.tensor, chunks: tl.tuple, CHUNK: tl.constexpr
) -> None:
    row, offsets, inside = _chunk(length, chunks, CHUNK)
    value = _load(x + offsets, inside)
    top = tl.full((), float("-inf"), value.dtype)
    total = tl.zeros_like(top)
    for start in range(0, chunks[0], 256):
        chunk = start + tl.arange(0, 256)
        summary = partials + 2 * (row * chunks[0] + chunk)
        tops, sums = _load(summary, chunk < chunks[0]), tl.load(summary + 1, chunk < chunks[0], other=0)
        higher = tl.maximum(top, tl.max(tops, 0))
        top, total = higher, total * _exp_below(top, higher) + tl.sum(sums * _exp_below(tops, higher), 0)
    _store(out + offsets, libdevice.exp(value - top) * _reciprocal(total), inside)


@triton.jit
def across_rows(
    out: tl.tensor,
    x: tl.tensor,
    planes: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    across: tl.tuple,
    PLANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Along a middle axis: a program walks down COLUMNS neighbouring slices in each of PLANES planes, twice."""
    group, block = divide(tl.program_id(0).to(tl.int64), across)
    plane = group * PLANES + tl.arange(0, PLANES)[:, None, None]
    row, column = tl.arange(0, ROWS)[None, :, None], block * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    offsets, exists = (plane * length + row) * inner + column, (plane < planes) & (column < inner)
    top = tl.full((PLANES, 1, COLUMNS), float("-inf"), tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32)
    total = tl.zeros_like(top)
    for start in range(0, length, ROWS):
        value = _load(x + offsets + start * inner, exists & (start + row < length))
        higher = tl.maximum(top, tl.max(value, 1, keep_dims=True))
        top, total = higher, total * _exp_below(top, higher) + tl.sum(_exp_below(value, higher), 1, keep_dims=True)
    scale = _reciprocal(total)
    for start in range(0, length, ROWS):
        inside = exists & (start + row < length)
        value = _load(x + offsets + start * inner, inside)
        _store(out + offsets + start * inner, libdevice.exp(value - top) * scale, inside)


@triton.jit
def _chunk(length: tl.tensor, chunks: tl.tuple, CHUNK: tl.constexpr) -> tl.tuple:
    row, chunk = divide(tl.program_id(0).to(tl.int64), chunks)
    column = chunk * CHUNK + tl.arange(0, CHUNK)
    return row, row * length + column, column < length


@triton.jit
def _exp_below(value: tl.tensor, top: tl.tensor) -> tl.tensor:
    """exp(value - top), but 0 and not NaN while all that has been seen is -inf."""
    return libdevice.exp(value - tl.where(top == float("-inf"), 0, top))


@triton.jit
def _reciprocal(total: tl.tensor) -> tl.tensor:
    return exact_divide(tl.full(total.shape, 1, total.dtype), total)


@triton.jit
def _load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    value = tl.load(pointers, inside, other=float("-inf"))
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def _store(pointers: tl.tensor, value: tl.tensor, inside: tl.tensor) -> None:
    if pointers.dtype.element_ty.primitive_bitwidth == 16:
        value = value.to(tl.float32)
    tl.store(pointers, value.to(pointers.dtype.element_ty), inside)
