"""Chooses how the elementwise engine walks a Map step."""

import itertools
import math
from collections.abc import Hashable, Set

from ...core.division import ceil_div
from ...core.dtypes import I64
from ...core.layout import Axis, transposed_first
from ...steps import Buffer, Map, Scatter, View
from ..interface import VECTOR_BYTES, Launch
from .arguments import (
    are_aligned,
    divisor,
    index_bits,
    integer,
    is_aligned,
    launch,
    outer_walk,
    padded,
    pointer,
    printed,
    scalar,
    strides_along,
)

THREADS = 128
_LEAST_TILED_SIZE = 16
_LEAST_PEELED_VECTORS = 8  # in a row


def lower_map(step: Map, misaligned: Set[Buffer]) -> Launch:
    axes = step.axes
    widest, is_dense = _widest(step, axes), _is_dense(axes)
    vector = VECTOR_BYTES // widest if are_aligned(_views(step), misaligned) else 1
    if is_dense and len(axes) == 1:
        return _contiguous(step, axes[0], vector)
    tiled = transposed_first(axes)
    if tiled and min(tiled[0].size, tiled[1].size) >= _LEAST_TILED_SIZE:
        return _tiled(step, tiled, usable_vector(vector, tiled, dense_axes=2), side=64 if widest <= 4 else 32)
    vector = usable_vector(vector, axes, dense_axes=1) if is_dense else 1
    full = VECTOR_BYTES // widest
    if (
        is_dense
        and vector < full
        and axes[0].size >= _LEAST_PEELED_VECTORS * full
        and is_aligned(step.outs[0], misaligned)
    ):
        return _peeled(step, axes, full, misaligned)
    return _strided(step, axes, vector, vectors_per_program(vector))


def lower_strided(step: Map, vector: int, block: int) -> Launch:
    """The walk that suits any step. `vector` is 1 or its `strided_vector`, and a program takes `block` of those."""
    return _strided(step, step.axes, vector, block)


def strided_vector(step: Map) -> int:
    """The most elements that the strided walk can take as a vector, of a step whose offsets are addresses."""
    axes = step.axes
    if not (_is_dense(axes) and are_aligned(_views(step), frozenset())):
        return 1
    return usable_vector(VECTOR_BYTES // _widest(step, axes), axes, dense_axes=1)


def _widest(step: Map, axes: list[Axis]) -> int:
    moving = [view for view, stride in zip(_views(step), axes[0].strides, strict=True) if stride] or step.outs
    return max(view.dtype.itemsize for view in moving)


def _is_dense(axes: list[Axis]) -> bool:
    return axes[0].strides[0] == 1 and set(axes[0].strides) <= {0, 1}


def usable_vector(vector: int, axes: list[Axis], dense_axes: int) -> int:
    """`vector` if every operand that is dense along one of the first `dense_axes` falls into whole vectors."""
    for dense, axis in enumerate(axes[:dense_axes]):
        others = axes[:dense] + axes[dense + 1 :]
        pitches = [other.strides[k] for other in others for k, stride in enumerate(axis.strides) if stride == 1]
        if any(n % vector for n in (axis.size, *pitches)):
            return 1
    return vector


def _contiguous(step: Map, axis: Axis, vector: int) -> Launch:
    block = vectors_per_program(vector)
    programs = ceil_div(axis.size, block * vector)
    arguments = (integer(axis.size), axis.strides, *formula_and_spec(step, vector), block, not step.index_names)
    return launch("elementwise.contiguous", programs, *_data(step, vector), *arguments)


def _strided(step: Map, axes: list[Axis], vector: int, block: int) -> Launch:
    bits = index_bits(_walked(step))
    count = math.prod(step.shape) // vector
    inner, *outer = padded(axes)
    sizes = [inner.size // vector, *(axis.size for axis in outer)]
    lane_strides = inner.strides if vector > 1 else (0,) * len(inner.strides)
    strides = tuple(
        (
            stride * vector if vector > 1 else integer(stride, bits),
            *(integer(axis.strides[k], bits, vector if stride == 1 else 1) for axis in outer),
        )
        for k, stride in enumerate(inner.strides)
    )
    blends = _blends(step, lane_strides)
    walk = (integer(count, bits), tuple(divisor(size, bits) for size in sizes[:-1]), strides, lane_strides)
    arguments = (*_data(step, vector), *walk, *formula_and_spec(step, vector), block, blends)
    return launch("elementwise.strided", ceil_div(count, block), *arguments)


def _peeled(step: Map, axes: list[Axis], vector: int, misaligned: Set[Buffer]) -> Launch:
    bits, block = index_bits(_walked(step)), vectors_per_program(vector)
    inner, outer = axes[0], axes[1:]
    rows, per_row = math.prod(step.shape) // inner.size, inner.size // vector
    in_step = tuple(
        inner.strides[k] == 1
        and is_aligned(view, misaligned)
        and not any((axis.strides[k] - axis.strides[0]) % vector for axis in outer)
        for k, view in enumerate(_views(step))
    )
    pointers = tuple(
        pointer(v.buffer, v.layout.dtype, aligned) for v, aligned in zip(_views(step), in_step, strict=True)
    )
    walk = (
        *(integer(number, bits) for number in (rows * per_row, rows, inner.size)),
        divisor(per_row, bits),
        *outer_walk((), outer, [1] * len(pointers), bits),
        inner.strides,
        in_step,
    )
    blends = _blends(step, inner.strides)
    arguments = (pointers, *_scalars(step, vector), *walk, *formula_and_spec(step, vector), block, blends)
    programs = ceil_div(rows * per_row, block) + ceil_div(rows * 2 * vector, block)
    return launch("elementwise.peeled", programs, *arguments)


def _tiled(step: Map, axes: list[Axis], vector: int, side: int) -> Launch:
    bits = index_bits(_walked(step))
    columns, rows = axes[:2]
    across, down = ceil_div(columns.size, side), ceil_div(rows.size, side)
    planes = math.prod(step.shape) // (columns.size * rows.size)
    hints = [vector if 1 in pair else 1 for pair in zip(columns.strides, rows.strides, strict=True)]
    walk = (
        integer(columns.size, bits, vector),
        integer(rows.size, bits, vector),
        *outer_walk((across, down), axes[2:], hints, bits),
        strides_along(columns, hints, bits),
        strides_along(rows, hints, bits),
    )
    arguments = (*_data(step, vector), *walk, *formula_and_spec(step, vector), side, side)
    return launch("elementwise.tiled", across * down * planes, *arguments, warps=side // 8)


def _data(step: Map, vector: int) -> tuple[Hashable, ...]:
    pointers = tuple(pointer(view.buffer, view.layout.dtype, vector > 1) for view in _views(step))
    return pointers, *_scalars(step, vector)


def _scalars(step: Map, vector: int) -> tuple[Hashable, ...]:
    """The kernel arguments for a step's scalars and its tables' geometry, and the pointer to its status."""
    geometry = [
        (integer(size), integer(stride, 64, 1 if stride % vector else vector)) for size, stride in step.geometry
    ]
    return (*map(scalar, step.scalars), *itertools.chain(*geometry)), step.status and pointer(step.status, I64)


def _views(step: Map) -> tuple[View, ...]:
    return step.outs + step.inputs


def _walked(step: Map) -> list[View]:
    """The step's views, less the dimensions that its formula indexes, which it does in 64 bits."""
    return [view.permuted(range(len(step.shape))) for view in _views(step)]


def _blends(step: Map, lane_strides: tuple[int, ...]) -> bool:
    """Whether a masked step must blend to keep its stores whole.

    It need not if the mask is constant within each vector, or is for indices.
    """
    return not step.index_names and any(
        lane_strides[len(step.outs) + k] for k in step.formula.addressing if k < len(step.inputs)
    )


def formula_and_spec(step: Map, vector: int) -> tuple[Hashable, ...]:
    dtypes = [out.dtype.short for out in step.outs]
    dtypes += ["table" if len(view.shape) > len(step.shape) else view.dtype.short for view in step.inputs]
    has_mask, has_shift, _ = (effect is not None for effect in step.formula.effects)
    adds = isinstance(step, Scatter) and step.adds
    return printed(step.formula), (tuple(dtypes), len(step.outs), vector, has_mask, has_shift, adds)


def vectors_per_program(vector: int) -> int:
    """How many vectors a program takes: 32 bytes a thread, which keeps memory busy, but at most 16 elements."""
    return THREADS * (4 if vector == 1 else min(2, 16 // vector))
