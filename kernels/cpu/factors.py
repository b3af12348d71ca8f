"""The right factor of a product as f32, whether it is stored so, in 16 bits, or quantised."""

from collections.abc import Callable, Sequence

from aclnn_gpu.core.dtypes import F32
from aclnn_gpu.formula import Value

from .memory import Pointer, Position
from .operands import Axis

RECIPROCAL_BITS = 32

# Takes stored elements, their column or columns, and their depth: that of the first, if they lie along it in one group.
Widen = Callable[[Value, Position, Value], Value]


def plainly(stored: Value, column: Position, depth: Value) -> Value:
    return stored.cast(F32)


def widener(scales: Sequence[Pointer], columns: Axis, depth: Axis, reciprocal: Value, start: Value | int = 0) -> Widen:
    """`scales` are the operands from the fourth on: none, the scales, or those and the offsets.

    `reciprocal` is that of a group's size, in fixed point. Depths count from `start`.
    """

    def widen(stored: Value, column: Position, row: Value) -> Value:
        group = (row + start) * reciprocal >> RECIPROCAL_BITS
        places = zip(scales, columns.strides[3:], depth.strides[3:], strict=False)
        scale, *offsets = ((each + group * down).by(across)[column].cast(F32) for each, across, down in places)
        return sum(offsets, stored.cast(F32)) * scale  # type: ignore[no-any-return]

    return widen if scales else plainly
