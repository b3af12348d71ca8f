"""Kernels that do the same to many tensors, whose pointers, sizes and scalars come in a table among the arguments.

Each entry of the table is the number of its first program, and then its own values. `shared` has the values that all
entries have in common. PLACES tells where among the two the pointers, the scalars and the sizes are. The operands,
FORMULA and SPEC are as in elementwise.py.
"""

import triton
import triton.language as tl

from .elementwise import apply
from .integers import offsets_at
from .reduction import fold_slices


@triton.jit
def dense_maps(
    table: tl.tuple,
    shared: tl.tuple,
    PLACES: tl.tuple,
    STRIDES: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
    SINGLES: tl.constexpr,
) -> None:
    """Each entry is one axis, along which each operand is dense or constant. Aligned entries move whole vectors."""
    program, pointers, scalars, sizes = _look_up(table, shared, PLACES)
    VECTOR: tl.constexpr = SPEC[2]
    start = program * (BLOCK * VECTOR)
    low_bits = tl.full((), 0, tl.int64)
    for k in tl.static_range(len(pointers)):
        low_bits |= pointers[k].to(tl.int64) & (15 * STRIDES[k])
    if (start + BLOCK * VECTOR <= sizes[0]) & (low_bits == 0):
        index = start + tl.arange(0, BLOCK)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
        apply(_aligned(pointers, STRIDES), [index * step for step in STRIDES], None, scalars, None, FORMULA, SPEC, True)
    else:  # a few elements at a time, or this path would decide how many registers the kernel takes
        for first in range(start, tl.minimum(start + BLOCK * VECTOR, sizes[0]), SINGLES):
            each = first + tl.arange(0, SINGLES)[:, None]
            apply(pointers, [each * step for step in STRIDES], each < sizes[0], scalars, None, FORMULA, SPEC, False)


@triton.jit
def strided_maps(
    table: tl.tuple,
    shared: tl.tuple,
    PLACES: tl.tuple,
    LANE_STRIDES: tl.tuple,
    FORMULA: tl.constexpr,
    SPEC: tl.tuple,
    BLOCK: tl.constexpr,
) -> None:
    """Each entry's sizes are a count of vectors, the divisors of its axes, and the strides.

    An operand that is dense within a vector is aligned, and its strides count vectors.
    """
    program, pointers, scalars, sizes = _look_up(table, shared, PLACES)
    VECTOR: tl.constexpr = SPEC[2]
    vector = program * BLOCK + tl.arange(0, BLOCK)
    starts, lanes = offsets_at(vector, sizes[1], sizes[2]), tl.arange(0, VECTOR)[None, :]
    offsets = ()
    for k in tl.static_range(len(pointers)):
        start = starts[k][:, None] * (VECTOR if LANE_STRIDES[k] else 1)
        offsets += (start + lanes * LANE_STRIDES[k],)  # type: ignore[assignment]
    apply(_aligned(pointers, LANE_STRIDES), offsets, (vector < sizes[0])[:, None], scalars, None, FORMULA, SPEC, False)


@triton.jit
def dense_folds(
    table: tl.tuple,
    shared: tl.tuple,
    PLACES: tl.tuple,
    STRIDES: tl.tuple,
    one: tl.tuple,
    identities: tl.tuple,
    FOLDS: tl.tuple,
    SPREAD: tl.constexpr,
    SUMMARY: tl.constexpr,
    DTYPES: tl.tuple,
    OUTS: tl.constexpr,
    VECTOR: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Each entry is slices that follow one another, with their length in vectors, and a program takes one.

    Of the operands that are constant along a slice, the outputs have an element for each. `one` is a divisor of 1.
    """
    program, pointers, scalars, sizes = _look_up(table, shared, PLACES)
    length = sizes[0] * VECTOR
    if VECTOR > 1:
        pointers = _aligned(pointers, STRIDES)
    starts = ()
    for k in tl.static_range(len(pointers)):
        starts += (pointers[k] + program * (length if STRIDES[k] else 1 if k < OUTS else 0),)  # type: ignore[assignment]
    walk = (length, 1, (one,), [(0,) for _ in STRIDES], STRIDES, [0 for _ in STRIDES])
    fold_slices(None, starts, scalars, walk, identities, FOLDS, SPREAD, SUMMARY, DTYPES, OUTS, 1, CHUNK)


@triton.jit
def _look_up(table: tl.tuple, shared: tl.tuple, PLACES: tl.tuple) -> tl.tuple:
    """This program's number within its entry, and the entry's pointers, scalars and sizes."""
    entry = _entry_of(tl.program_id(0), table, 0)
    values = entry[1:] + shared
    pointers, scalars, sizes = _chosen(values, PLACES[0]), _chosen(values, PLACES[1]), _chosen(values, PLACES[2])
    return tl.program_id(0) - entry[0], pointers, scalars, sizes


@triton.jit
def _entry_of(program: tl.tensor, table: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    """Bisects by branches. Arguments have no address, so an index would need a copy of the table in local memory."""
    HALF: tl.constexpr = len(table) // 2
    if HALF == 0:
        # An effect of its own keeps each branch apart. Merged ones would load half the table into registers.
        first = tl.inline_asm_elementwise(_move(FIRST), "=r,r", [table[0][0]], tl.int32, is_pure=False, pack=1)
        entry = (first,) + table[0][1:]  # noqa: RUF005  (Triton cannot unpack here)
    elif program < table[HALF][0]:
        entry = _entry_of(program, table[:HALF], FIRST)
    else:
        entry = _entry_of(program, table[HALF:], FIRST + HALF)
    return entry


@triton.constexpr_function
def _move(entry: int) -> str:
    return f"mov.b32 $0, $1; // entry {entry}"


@triton.jit
def _chosen(values: tl.tuple, PLACES: tl.tuple) -> tl.tuple:
    return [values[place] for place in PLACES]


@triton.jit
def _aligned(pointers: tl.tuple, STRIDES: tl.tuple) -> tl.tuple:
    """The pointers, in a form from which Triton can tell that the dense operands are aligned to 16 bytes."""
    found = ()
    for k in tl.static_range(len(pointers)):
        pointer = pointers[k]
        if STRIDES[k]:
            pointer = tl.multiple_of((pointer.to(tl.int64) & -16).to(pointer.dtype), 16)
        found += (pointer,)  # type: ignore[assignment]
    return found
