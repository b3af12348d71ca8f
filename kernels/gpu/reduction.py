"""Reduces and Scans. A program takes SLICES neighbouring slices, and CHUNK elements of each at a time.

The operands are as in elementwise.py. `walk` is the length of a slice, the size of the innermost kept axis, the number
of programs along that and the sizes of the outer axes, their strides, then the strides along a slice and across.
A fold is three functions: its terms, how two sets of them combine, and the totals of a tile's rows.
`program` is None in a launch of these kernels. Another kernel that calls them says which program's work to do.
"""

import triton
import triton.language as tl

from .elements import load_all, store
from .integers import divide, offsets_at


@triton.jit
def fold_slices(
    program: tl.tensor,
    pointers: tl.tuple,
    scalars: tl.tuple,
    walk: tl.tuple,
    identities: tl.tuple,
    FOLDS: tl.tuple,
    SPREAD: tl.constexpr,
    SUMMARY: tl.constexpr,
    DTYPES: tl.tuple,
    OUTS: tl.constexpr,
    SLICES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Each fold reads its slices anew, which the cache then holds."""
    starts, exists = _slices(program, walk, SLICES)
    totals = ()
    for k in tl.static_range(len(FOLDS)):
        given = totals + scalars
        totals += _fold(pointers, given, walk, starts, exists, identities[k], FOLDS[k], DTYPES, OUTS, SLICES, CHUNK)
    if SUMMARY is not None:
        summaries = SUMMARY(*(load_all(pointers, starts, exists, DTYPES, OUTS) + totals + scalars))
        _store_all(pointers, starts, summaries, exists, DTYPES, OUTS - len(summaries))
    if SPREAD is not None:
        for first in range(0, walk[0], CHUNK):
            offsets, inside = _chunk(walk, starts, exists, first, CHUNK)
            results = SPREAD(*(load_all(pointers, offsets, inside, DTYPES, OUTS) + totals + scalars))
            _store_all(pointers, offsets, results, inside, DTYPES, 0)


@triton.jit
def scan_slices(
    program: tl.tensor,
    pointers: tl.tuple,
    scalars: tl.tuple,
    walk: tl.tuple,
    identity: tl.tuple,
    TERMS: tl.constexpr,
    COMBINE: tl.constexpr,
    TOTAL: tl.constexpr,
    RUNNING: tl.constexpr,
    SPREAD: tl.constexpr,
    DTYPES: tl.tuple,
    OUTS: tl.constexpr,
    SLICES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    starts, exists = _slices(program, walk, SLICES)
    identity = COMBINE(*(identity + identity))
    before = [tl.broadcast_to(value, (SLICES, 1)) for value in identity]
    for first in range(0, walk[0], CHUNK):
        offsets, inside = _chunk(walk, starts, exists, first, CHUNK)
        inputs = load_all(pointers, offsets, inside, DTYPES, OUTS)
        terms = _where(inside, TERMS(*(inputs + scalars)), identity)
        running = COMBINE(*(before + RUNNING(terms)))
        _store_all(pointers, offsets, SPREAD(*(inputs + running + scalars)), inside, DTYPES, 0)
        before = COMBINE(*(before + TOTAL(terms)))


@triton.jit
def _slices(program: tl.tensor, walk: tl.tuple, SLICES: tl.constexpr) -> tl.tuple:
    """Each operand's offsets at the start of this program's slices, and which of those exist."""
    if program is None:
        program = tl.program_id(0)
    plane, block = divide(program.to(walk[0].dtype), walk[2][0])
    number = (block * SLICES + tl.arange(0, SLICES))[:, None]
    corner, starts = offsets_at(plane, walk[2][1:], walk[3]), ()
    for k in tl.static_range(len(corner)):
        starts += (corner[k] + number * walk[5][k],)  # type: ignore[assignment]
    return starts, number < walk[1]


@triton.jit
def _chunk(walk: tl.tuple, starts: tl.tuple, exists: tl.tensor, first: tl.tensor, CHUNK: tl.constexpr) -> tl.tuple:
    position, offsets = first + tl.arange(0, CHUNK)[None, :], ()
    for k in tl.static_range(len(starts)):
        offsets += (starts[k] + position * walk[4][k],)  # type: ignore[assignment]
    return offsets, exists & (position < walk[0])


@triton.jit
def _fold(
    pointers: tl.tuple,
    given: tl.tuple,
    walk: tl.tuple,
    starts: tl.tuple,
    exists: tl.tensor,
    identity: tl.tuple,
    FOLD: tl.tuple,
    DTYPES: tl.tuple,
    OUTS: tl.constexpr,
    SLICES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tuple:
    TERMS: tl.constexpr = FOLD[0]
    COMBINE: tl.constexpr = FOLD[1]
    TOTAL: tl.constexpr = FOLD[2]
    identity = COMBINE(*(identity + identity))  # in its own type, if it came as a byte
    partials = [tl.broadcast_to(value, (SLICES, CHUNK)) for value in identity]
    for first in range(0, walk[0], CHUNK):
        offsets, inside = _chunk(walk, starts, exists, first, CHUNK)
        terms = TERMS(*(load_all(pointers, offsets, inside, DTYPES, OUTS) + given))
        partials = COMBINE(*(partials + _where(inside, terms, identity)))
    return TOTAL(partials)


@triton.jit
def _where(condition: tl.tensor, chosen: tl.tuple, others: tl.tuple) -> tl.tuple:
    values = ()
    for k in tl.static_range(len(chosen)):
        values += (tl.where(condition, chosen[k], others[k]),)  # type: ignore[assignment]
    return values


@triton.jit
def _store_all(
    pointers: tl.tuple, offsets: tl.tuple, values: tl.tuple, mask: tl.tensor, DTYPES: tl.tuple, FIRST: tl.constexpr
) -> None:
    for k in tl.static_range(len(values)):
        store(pointers[FIRST + k], offsets[FIRST + k], values[k], mask, DTYPES[FIRST + k])
