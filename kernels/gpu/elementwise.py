"""The elementwise engine: four ways to walk the operands, and one way to apply a formula to them.

The operands are the outputs, then the inputs. Each has a pointer and, per axis, a stride in
elements. Axes go innermost first. A stride of 0 or 1 may be a compile-time constant, and the back end
promises what divides the others: from that Triton derives 128-bit accesses.

SPEC is (the operands' dtypes, the number of outputs, elements per vector, whether the formula gives a mask, whether it
gives a shift, whether it adds there). If there is a `status`, the formula also gives a fault.
The type of `count` is the type of all index arithmetic.
"""

import triton
import triton.language as tl

from .elements import load, load_all, report, store
from .integers import divide, offsets_at, round_down, row_edges


@triton.jit
def contiguous(
    pointers: tl.tuple,
    scalars: tl.tuple,
    status: tl.tensor,
    count: tl.tensor,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
    BLENDS: tl.constexpr,
) -> None:
    """One axis of `count` elements, along which each operand is dense or constant."""
    VECTOR: tl.constexpr = SPEC[2]
    start = tl.program_id(0).to(count.dtype) * (BLOCK * VECTOR)
    index = start + tl.arange(0, BLOCK)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
    offsets = [index * stride for stride in strides]
    # A mask that may end inside a vector forbids wide accesses, so only the last program has one.
    if start + BLOCK * VECTOR <= count:
        apply(pointers, offsets, None, scalars, status, FORMULA, SPEC, BLENDS)
    else:
        apply(pointers, offsets, index < count, scalars, status, FORMULA, SPEC, False)


@triton.jit
def strided(
    pointers: tl.tuple,
    scalars: tl.tuple,
    status: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    lane_strides: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
    BLENDS: tl.constexpr,
) -> None:
    """Any axes over `count` vectors, so that index arithmetic is paid once per vector."""
    first = tl.program_id(0).to(count.dtype) * BLOCK
    strided_block(first, pointers, scalars, status, count, sizes, strides, lane_strides, FORMULA, SPEC, BLOCK, BLENDS)


@triton.jit
def strided_block(
    first: tl.tensor,
    pointers: tl.tuple,
    scalars: tl.tuple,
    status: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    lane_strides: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
    BLENDS: tl.constexpr,
) -> None:
    """The BLOCK vectors from `first` on, as far as they are below `count`."""
    vector = first + tl.arange(0, BLOCK)
    starts = offsets_at(vector, sizes, strides)
    lanes = tl.arange(0, SPEC[2])[None, :]
    offsets = ()
    for k in tl.static_range(len(pointers)):
        offsets += (starts[k][:, None] + lanes * lane_strides[k],)  # type: ignore[assignment]
    apply(pointers, offsets, (vector < count)[:, None], scalars, status, FORMULA, SPEC, BLENDS)


@triton.jit
def peeled(
    pointers: tl.tuple,
    scalars: tl.tuple,
    status: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    per_row: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    lane_strides: tl.tuple,
    IN_STEP: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
    BLENDS: tl.constexpr,
) -> None:
    """Dense rows that start anywhere. The first programs take `count` aligned vectors of the output, and the rest
    the ends of the rows. An operand that is not IN_STEP with the output is read an element at a time.
    """
    VECTOR: tl.constexpr = SPEC[2]
    first = tl.program_id(0).to(count.dtype) * BLOCK
    if first < count:
        offsets = ()
        row, position = divide(first + tl.arange(0, BLOCK), per_row)
        starts = offsets_at(row, sizes, strides)
        column = position * VECTOR + (-starts[0] & (VECTOR - 1))
        for k in tl.static_range(len(pointers)):
            start = starts[k] + column * lane_strides[k]
            if IN_STEP[k]:
                start = round_down(start, VECTOR)
            offsets += (start[:, None] + tl.arange(0, VECTOR)[None, :] * lane_strides[k],)  # type: ignore[assignment]
        apply(
            pointers,
            offsets,
            ((row < rows) & (column + VECTOR <= length))[:, None],
            scalars,
            status,
            FORMULA,
            SPEC,
            BLENDS,
        )
        return
    ROWS: tl.constexpr = BLOCK // (2 * VECTOR)
    row = ((first - count) // BLOCK * ROWS + tl.arange(0, ROWS))[:, None]
    starts = offsets_at(row, sizes, strides)
    column, exists = row_edges(starts[0], length, VECTOR)
    ends = ()
    for k in tl.static_range(len(pointers)):
        ends += (starts[k] + column * lane_strides[k],)  # type: ignore[assignment]
    apply(pointers, ends, exists & (row < rows), scalars, status, FORMULA, SPEC, False)


@triton.jit
def tiled(
    pointers: tl.tuple,
    scalars: tl.tuple,
    status: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    column_strides: tl.tuple,
    row_strides: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Tiles of a plane in which some operands are dense along rows and others along columns.

    Each operand is accessed in its own order, and Triton transposes through shared memory. `sizes` begins
    with the number of tiles across and down; the rest of it, and `strides`, describe the outer axes.
    """
    rest, tile_column = divide(tl.program_id(0).to(rows.dtype), sizes[0])
    plane, tile_row = divide(rest, sizes[1])
    column = (tile_column * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    row = (tile_row * ROWS + tl.arange(0, ROWS))[:, None]
    starts = offsets_at(plane, sizes[2:], strides)
    offsets = ()
    for k in tl.static_range(len(pointers)):
        offsets += (starts[k] + row * row_strides[k] + column * column_strides[k],)  # type: ignore[assignment]
    apply(pointers, offsets, (row < rows) & (column < columns), scalars, status, FORMULA, SPEC, False)


@triton.jit
def apply(
    pointers: tl.tuple,
    offsets: tl.tuple,
    inside: tl.tensor,
    scalars: tl.tuple,
    status: tl.tensor,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLENDS: tl.constexpr,
) -> None:
    """`inside` tells which elements exist, or is None if all do. BLENDS: each row is a whole vector."""
    OUTS: tl.constexpr = SPEC[1]
    results = FORMULA(*(load_all(pointers, offsets, inside, SPEC[0], OUTS) + scalars))
    written = inside
    if SPEC[3]:
        written = tl.broadcast_to(results[OUTS], offsets[0].shape)
        if inside is not None:
            written &= inside
    if status is not None:
        fault = results[len(results) - 1]
        report(status, fault if inside is None else tl.where(inside, fault, 0))
    for k in tl.static_range(OUTS):
        if SPEC[5]:
            tl.atomic_add(pointers[k] + (offsets[k] + results[OUTS + 1]), results[k], written, sem="relaxed")
        elif SPEC[4]:
            store(pointers[k], offsets[k] + results[OUTS + 1], results[k], written, SPEC[0][k])
        elif SPEC[3] and BLENDS and SPEC[2] > 1:
            _blend(pointers[k], offsets[k], results[k], written, SPEC[0][k], SPEC[2])
        else:
            store(pointers[k], offsets[k], results[k], written, SPEC[0][k])


@triton.jit
def _blend(
    pointer: tl.tensor, offsets: tl.tensor, value: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr, VECTOR: tl.constexpr
) -> None:
    """Whole vectors move, but only mixed ones are read and only touched ones are written."""
    hits = tl.sum(mask.to(tl.int32), 1, keep_dims=True)
    kept = load(pointer, offsets, (hits > 0) & (hits < VECTOR), DTYPE)
    store(pointer, offsets, tl.where(mask, value, kept), hits > 0, DTYPE)
