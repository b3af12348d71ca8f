"""The elementwise engine: four ways to walk the operands, and one way to apply a formula to them.

The operands are the output, the inputs, and perhaps a mask. Each has a pointer and, per axis, a stride in
elements. Axes go innermost first. A stride of 0 or 1 may be a compile-time constant, and the back end
promises what divides the others: from that Triton derives 128-bit accesses.

SPEC is (the operands' dtypes, the inputs' compute dtypes, whether there is a mask, elements per vector).
The type of `count` is the type of all index arithmetic.
"""

import triton
import triton.language as tl

from .elements import convert, load, store
from .integers import divide, round_down, row_edges


@triton.jit
def contiguous(
    pointers: tl.tuple,
    scalars: tl.tuple,
    count: tl.tensor,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    """One axis of `count` elements, along which each operand is dense or constant."""
    VECTOR: tl.constexpr = SPEC[3]
    start = tl.program_id(0).to(count.dtype) * (BLOCK * VECTOR)
    index = start + tl.arange(0, BLOCK)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
    offsets = [index * stride for stride in strides]
    # A mask that may end inside a vector forbids wide accesses, so only the last program has one.
    if start + BLOCK * VECTOR <= count:
        _apply(pointers, offsets, None, scalars, FORMULA, SPEC, True)
    else:
        _apply(pointers, offsets, index < count, scalars, FORMULA, SPEC, False)


@triton.jit
def strided(
    pointers: tl.tuple,
    scalars: tl.tuple,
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
    vector = tl.program_id(0).to(count.dtype) * BLOCK + tl.arange(0, BLOCK)
    starts = _offsets(vector, sizes, strides)
    lanes = tl.arange(0, SPEC[3])[None, :]
    offsets = ()
    for k in tl.static_range(len(pointers)):
        offsets += (starts[k][:, None] + lanes * lane_strides[k],)  # type: ignore[assignment]
    _apply(pointers, offsets, (vector < count)[:, None], scalars, FORMULA, SPEC, BLENDS)


@triton.jit
def peeled(
    pointers: tl.tuple,
    scalars: tl.tuple,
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
    VECTOR: tl.constexpr = SPEC[3]
    first = tl.program_id(0).to(count.dtype) * BLOCK
    if first < count:
        offsets = ()
        row, position = divide(first + tl.arange(0, BLOCK), per_row)
        starts = _offsets(row, sizes, strides)
        column = position * VECTOR + (-starts[0] & (VECTOR - 1))
        for k in tl.static_range(len(pointers)):
            start = starts[k] + column * lane_strides[k]
            if IN_STEP[k]:
                start = round_down(start, VECTOR)
            offsets += (start[:, None] + tl.arange(0, VECTOR)[None, :] * lane_strides[k],)  # type: ignore[assignment]
        _apply(pointers, offsets, ((row < rows) & (column + VECTOR <= length))[:, None], scalars, FORMULA, SPEC, BLENDS)
        return
    ROWS: tl.constexpr = BLOCK // (2 * VECTOR)
    row = ((first - count) // BLOCK * ROWS + tl.arange(0, ROWS))[:, None]
    starts = _offsets(row, sizes, strides)
    column, exists = row_edges(starts[0], length, VECTOR)
    ends = ()
    for k in tl.static_range(len(pointers)):
        ends += (starts[k] + column * lane_strides[k],)  # type: ignore[assignment]
    _apply(pointers, ends, exists & (row < rows), scalars, FORMULA, SPEC, False)


@triton.jit
def tiled(
    pointers: tl.tuple,
    scalars: tl.tuple,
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
    starts = _offsets(plane, sizes[2:], strides)
    offsets = ()
    for k in tl.static_range(len(pointers)):
        offsets += (starts[k] + row * row_strides[k] + column * column_strides[k],)  # type: ignore[assignment]
    _apply(pointers, offsets, (row < rows) & (column < columns), scalars, FORMULA, SPEC, False)


@triton.jit
def _offsets(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tuple:
    """Each operand's offset at a flat index. `sizes` omits the outermost axis; `strides` is by operand."""
    positions = ()
    for axis in tl.static_range(len(sizes)):
        index, position = divide(index, sizes[axis])
        positions += (position,)  # type: ignore[assignment]
    positions += (index,)  # type: ignore[assignment]
    return [_dot(positions, operand_strides) for operand_strides in strides]


@triton.jit
def _dot(positions: tl.tuple, strides: tl.tuple) -> tl.tensor:
    total = positions[0] * strides[0]
    for axis in tl.static_range(1, len(positions)):
        total += positions[axis] * strides[axis]
    return total


@triton.jit
def _apply(
    pointers: tl.tuple,
    offsets: tl.tuple,
    inside: tl.tensor,
    scalars: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLENDS: tl.constexpr,
) -> None:
    """`inside` tells which elements exist, or is None if all do. BLENDS: each row is a whole vector."""
    arguments = ()
    for k in tl.static_range(1, len(pointers) - SPEC[2]):
        value = convert(load(pointers[k], offsets[k], inside, SPEC[0][k]), SPEC[1][k - 1])
        if SPEC[1][k - 1] == "f16" or SPEC[1][k - 1] == "bf16":
            value = value.to(tl.float32)
        arguments += (value,)  # type: ignore[assignment]
    result = convert(FORMULA(*(arguments + scalars)), SPEC[0][0])

    written = inside
    if SPEC[2]:
        LAST: tl.constexpr = len(pointers) - 1
        written = load(pointers[LAST], offsets[LAST], inside, "bool")
        if inside is not None:
            written &= inside
        if BLENDS and SPEC[3] > 1:
            # Whole vectors move, but only mixed ones are read and only touched ones are written.
            hits = tl.sum(written.to(tl.int32), 1, keep_dims=True)
            kept = load(pointers[0], offsets[0], (hits > 0) & (hits < SPEC[3]), SPEC[0][0])
            result, written = tl.where(written, result, kept), hits > 0
    store(pointers[0], offsets[0], result, written, SPEC[0][0])
