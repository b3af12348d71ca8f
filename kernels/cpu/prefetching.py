"""Asks for a block of memory a few lines at a time, so that it arrives while a kernel computes with another."""

from aclnn_gpu.core.dtypes import U8
from aclnn_gpu.formula import Value, minimum, where

from .code import Code, pieces_in
from .memory import LINE_BYTES, Lanes, Pointer

_STEP_BYTES = 4 * LINE_BYTES


class Prefetcher:
    """`count` rows of `length` dense elements, `pitch` apart, which `turns` calls of `advance` ask for.

    Asking for a line never faults, so the block need not exist.
    """

    def __init__(
        self, code: Code, first: Pointer, pitch: Value | int, length: Value, count: Value, turns: Value | int
    ) -> None:
        itemsize = first.dtype.itemsize
        self._code, self._pitch = code, pitch * itemsize
        self._row_bytes = length * itemsize
        steps = count * pieces_in(self._row_bytes, _STEP_BYTES)
        self._quota, self._unasked = pieces_in(steps, turns), code.variable(steps)
        self._row, self._offset = code.variable(first.address), code.variable(0)

    def advance(self) -> None:
        count = minimum(self._quota, self._unasked.value)
        self._unasked.value -= count
        for _ in self._code.range(0, count):
            row, offset = self._row.value, self._offset.value
            Pointer(self._code, row, U8).prefetch(Lanes(offset, _STEP_BYTES), 0)
            goes_on = offset + _STEP_BYTES < self._row_bytes
            self._row.value = where(goes_on, row, row + self._pitch)
            self._offset.value = where(goes_on, offset + _STEP_BYTES, 0)
