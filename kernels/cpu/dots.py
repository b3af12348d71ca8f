"""Rows times one dense column of a right factor. Each result is a vector whose lanes are still to be summed."""

from collections.abc import Sequence

from aclnn_gpu.core.dtypes import F32, I16, I32
from aclnn_gpu.formula import Value, floor, maximum, multiply_add, where
from aclnn_gpu.steps import Matmul

from .code import Code, pieces_in
from .factors import Scales, widener
from .memory import Pointer

_GROUP = Matmul.GROUP_MULTIPLE
_GROUP_BITS = _GROUP.bit_length() - 1
_ROOM = Matmul.MOST_QUANTISED_DEPTH + 1
_SCALES_AHEAD = 512  # bytes
_INFINITY = 0x7F800000  # and the mask of an exponent
_LEAST_EXPONENT = 15 << 23  # whose step is a normal number


def float_dots(
    code: Code, lefts: list[Pointer], right: Pointer, depth: Value, scales: Sequence[Scales], reciprocal: Value
) -> list[Value]:
    lanes, widen, zero = code.lanes_for(F32.itemsize, 2), widener(scales, reciprocal), code.constant(0, F32)
    totals = [code.variable(zero, lanes) for _ in lefts]
    for at in code.vectors(depth, lanes):
        right.prefetch(at)
        weights = at.only(widen(right[at], 0, at.start), zero)
        for left, total in zip(lefts, totals, strict=True):
            total.value = multiply_add(left[at].cast(F32), weights, total.value)
    return [total.value for total in totals]


class FixedPointRow:
    """A row as i16, with a power of two for each group of 32. Against quantised weights that is a third of the work.

    An element is off by at most 2^-15 of the largest of its group. An infinite one makes the products NaN.
    """

    def __init__(self, code: Code, row: Pointer, depth: Value) -> None:
        self._code, self._depth = code, depth
        self._numbers = code.array(I16, _ROOM)
        self._steps, self._factors = (code.array(F32, _ROOM // _GROUP) for _ in range(2))
        for at in code.vectors(depth, _GROUP):
            x = row[at].cast(F32)
            (exponent,) = code.across_lanes(maximum, x.view(I32) & _INFINITY)
            step = maximum(exponent, _LEAST_EXPONENT).view(F32) * 2.0**-14
            number = where(exponent == _INFINITY, 0, floor(x * (1 / step) + 0.5))
            self._numbers[at.whole], self._steps[at.start >> _GROUP_BITS] = number.cast(I32).cast(I16), step

    def dot(self, right: Pointer, scales: Scales) -> Value:
        code, own = self._code, scales.first.by(scales.pitch)
        for at in code.vectors(pieces_in(self._depth, _GROUP), code.lanes_for(F32.itemsize)):
            own.prefetch(at, _SCALES_AHEAD)
            self._factors[at.whole] = own[at].cast(F32) * self._steps[at]
        # Two totals take turns, so that neither waits for its last sum.
        total, other = (code.variable(code.constant(0, F32), _GROUP // 2) for _ in range(2))
        for at in code.vectors(self._depth, _GROUP):
            right.prefetch(at)
            products = right[at].cast(I32) * self._numbers[at.whole].cast(I32)
            even, odd = (code.shuffle(products, products, range(k, _GROUP, 2)) for k in range(2))  # one instruction
            added = multiply_add((even + odd).cast(F32), self._factors[at.start >> _GROUP_BITS], total.value)
            total.value, other.value = other.value, added
        return total.value + other.value
