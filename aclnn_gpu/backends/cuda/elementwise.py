"""Chooses how the elementwise engine walks a Map step."""

from collections.abc import Hashable, Sequence, Set

from ...core.division import ceil_div
from ...core.layout import Axis, loop_axes, transposed_first
from ...core.steps import Buffer, Map
from ..interface import VECTOR_BYTES, Launch
from .arguments import Formula, are_aligned, divisor, integer, launch, pointer, scalar
from .reciprocals import with_cheap_division

_THREADS = 128
_RANKS = (1, 2, 3, 4, 8)  # others are padded to the next, to keep variants few
_LEAST_TILED_SIZE = 16
_LEAST_PEELED_VECTORS = 8  # in a row
_INDEX_HEADROOM = 2**16  # for the lanes of the last program that lie past the end


def lower_map(step: Map, misaligned: Set[Buffer]) -> Launch:
    step = with_cheap_division(step)
    axes = loop_axes([view.layout for view in step.views])
    widest = max(view.layout.dtype.itemsize for view in step.views)
    vector = VECTOR_BYTES // widest if are_aligned(step.views, misaligned) else 1
    is_dense = axes[0].strides[0] == 1 and set(axes[0].strides) <= {0, 1}
    if is_dense and len(axes) == 1:
        return _contiguous(step, axes[0], vector)
    tiled = transposed_first(axes)
    if tiled and min(tiled[0].size, tiled[1].size) >= _LEAST_TILED_SIZE:
        return _tiled(step, tiled, _usable(vector, tiled, dense_axes=2), side=64 if widest <= 4 else 32)
    vector = _usable(vector, axes, dense_axes=1) if is_dense else 1
    full = VECTOR_BYTES // widest
    if (
        is_dense
        and vector < full
        and axes[0].size >= _LEAST_PEELED_VECTORS * full
        and step.out.buffer not in misaligned
    ):
        return _peeled(step, axes, full, misaligned)
    return _strided(step, axes, vector)


def _usable(vector: int, axes: list[Axis], dense_axes: int) -> int:
    """`vector` if every operand that is dense along one of the first `dense_axes` falls into whole vectors."""
    for dense, axis in enumerate(axes[:dense_axes]):
        others = axes[:dense] + axes[dense + 1 :]
        pitches = [other.strides[k] for other in others for k, stride in enumerate(axis.strides) if stride == 1]
        if any(n % vector for n in (axis.size, *pitches)):
            return 1
    return vector


def _contiguous(step: Map, axis: Axis, vector: int) -> Launch:
    block = _vectors_per_program(vector)
    programs = ceil_div(axis.size, block * vector)
    arguments = (integer(axis.size), axis.strides, *_formula(step, vector), block)
    return launch("elementwise.contiguous", programs, *_data(step, vector), *arguments)


def _strided(step: Map, axes: list[Axis], vector: int) -> Launch:
    bits, block = _index_bits(step), _vectors_per_program(vector)
    count = step.out.layout.size // vector
    inner, *outer = _padded(axes)
    sizes = [inner.size // vector, *(axis.size for axis in outer)]
    lane_strides = inner.strides if vector > 1 else (0,) * len(inner.strides)
    strides = tuple(
        (
            stride * vector if vector > 1 else integer(stride, bits),
            *(integer(axis.strides[k], bits, vector if stride == 1 else 1) for axis in outer),
        )
        for k, stride in enumerate(inner.strides)
    )
    # A mask that is constant within each vector needs no blend to keep its stores whole.
    blends = step.is_masked and lane_strides[-1] == 1
    walk = (integer(count, bits), tuple(divisor(size, bits) for size in sizes[:-1]), strides, lane_strides)
    arguments = (*_data(step, vector), *walk, *_formula(step, vector), block, blends)
    return launch("elementwise.strided", ceil_div(count, block), *arguments)


def _peeled(step: Map, axes: list[Axis], vector: int, misaligned: Set[Buffer]) -> Launch:
    bits, block = _index_bits(step), _vectors_per_program(vector)
    inner, outer = axes[0], _padded(axes[1:])
    rows, per_row = step.out.layout.size // inner.size, inner.size // vector
    in_step = tuple(
        inner.strides[k] == 1
        and view.buffer not in misaligned
        and not any((axis.strides[k] - axis.strides[0]) % vector for axis in outer)
        for k, view in enumerate(step.views)
    )
    pointers = tuple(pointer(v.buffer, v.layout.dtype, aligned) for v, aligned in zip(step.views, in_step, strict=True))
    walk = (
        *(integer(number, bits) for number in (rows * per_row, rows, inner.size)),
        divisor(per_row, bits),
        tuple(divisor(axis.size, bits) for axis in outer[:-1]),
        tuple(tuple(integer(axis.strides[k], bits) for axis in outer) for k in range(len(pointers))),
        inner.strides,
        in_step,
    )
    blends = step.is_masked and inner.strides[-1] == 1
    arguments = (pointers, tuple(map(scalar, step.scalars)), *walk, *_formula(step, vector), block, blends)
    programs = ceil_div(rows * per_row, block) + ceil_div(rows * 2 * vector, block)
    return launch("elementwise.peeled", programs, *arguments)


def _tiled(step: Map, axes: list[Axis], vector: int, side: int) -> Launch:
    bits = _index_bits(step)
    columns, rows = axes[:2]
    outer = _padded(axes[2:] or [Axis(1, (0,) * len(rows.strides))])
    across, down = ceil_div(columns.size, side), ceil_div(rows.size, side)
    planes = step.out.layout.size // (columns.size * rows.size)
    hints = [vector if 1 in pair else 1 for pair in zip(columns.strides, rows.strides, strict=True)]

    def in_plane(axis: Axis) -> tuple[Hashable, ...]:
        pairs = zip(axis.strides, hints, strict=True)
        return tuple(stride if stride in (0, 1) else integer(stride, bits, hint) for stride, hint in pairs)

    walk = (
        integer(columns.size, bits, vector),
        integer(rows.size, bits, vector),
        tuple(divisor(size, bits) for size in (across, down, *(axis.size for axis in outer[:-1]))),
        tuple(tuple(integer(axis.strides[k], bits, hint) for axis in outer) for k, hint in enumerate(hints)),
        in_plane(columns),
        in_plane(rows),
    )
    arguments = (*_data(step, vector), *walk, *_formula(step, vector), side, side)
    return launch("elementwise.tiled", across * down * planes, *arguments, warps=side // 8)


def _data(step: Map, vector: int) -> tuple[Hashable, ...]:
    pointers = tuple(pointer(view.buffer, view.layout.dtype, vector > 1) for view in step.views)
    return pointers, tuple(map(scalar, step.scalars))


def _formula(step: Map, vector: int) -> tuple[Hashable, ...]:
    dtypes = tuple(view.layout.dtype.short for view in step.views)
    compute = tuple(dtype.short for dtype in step.compute)
    return Formula(step.formula), (dtypes, compute, step.is_masked, vector)


def _vectors_per_program(vector: int) -> int:
    """Enough for 32 bytes a thread, which keeps memory busy, but at most 16 elements."""
    return _THREADS * (4 if vector == 1 else min(2, 16 // vector))


def _padded(axes: Sequence[Axis]) -> list[Axis]:
    rank = next((rank for rank in _RANKS if rank >= len(axes)), len(axes))
    return [*axes, *[Axis(1, (0,) * len(axes[0].strides))] * (rank - len(axes))]


def _index_bits(step: Map) -> int:
    """32 only if every index and offset fits, counting a c128 as two elements."""
    reach = step.out.layout.size
    for _, layout in step.views:
        reach = max(reach, *(abs(end) // min(layout.dtype.itemsize, 8) for end in layout.extent()))
    return 32 if reach + _INDEX_HEADROOM < 2**31 else 64
