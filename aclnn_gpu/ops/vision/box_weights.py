"""Where the samples of a box fall along one dimension, and what each element then weighs in each bin."""

import functools
from typing import NamedTuple

from ...core.dtypes import F32, F64, I64
from ...formula import Value, ceil, clamp, floor, maximum, minimum, where

UNTOUCHED = 2.0  # the least weight of an element that no sample reads

_MOST_NEARBY = 6  # samples that can reach an element. They are over half an element apart, unless a bin has just one


class Side(NamedTuple):
    start: Value
    pitch: Value  # of the bins
    size: Value  # of the image

    @classmethod
    def of(cls, scale: Value, is_aligned: bool, low: Value, high: Value, size: Value, bins: Value) -> "Side":
        extent = (high - low) * scale
        return cls(low * scale - 0.5 * is_aligned, (extent if is_aligned else maximum(extent, 1)) / bins, size)

    def place(self, position: Value, number: Value, count: Value) -> Value:
        """The coordinate of a sample, among the `count` of the bin at `position`."""
        return self.start + (position + (number + 0.5) / count) * self.pitch

    def is_near(self, at: Value) -> Value:
        return (at >= -1) & (at <= self.size)

    def taps(self, at: Value) -> list[tuple[Value, Value]]:
        """The index and the weight of each element that a sample reads."""
        is_near = self.is_near(at)
        at = where(is_near, clamp(at, 0, self.size - 1), 0)
        taps = [(floor(at), floor(at) + 1 - at), (minimum(floor(at) + 1, self.size - 1), at - floor(at))]
        return [(index.cast(I64), where(is_near, weight, 0)) for index, weight in taps]


def adaptive_weights(
    takes_greatest: bool,
    position: Value,
    element: Value,
    scale: Value,
    is_aligned: bool,
    low: Value,
    high: Value,
    size: Value,
    bins: Value,
) -> list[Value]:
    """An element's weights in a bin that has a sample for each element that it spans, however many those are.

    The element's weight in the mean; or for the greatest, the least and the greatest weight that a sample gives it.
    """
    # In f64, since a corner may be far from the image.
    side = Side(*(x.cast(F64) for x in Side.of(scale, is_aligned, low, high, size, bins)))
    position, count = position.cast(F64), ceil(side.pitch)
    first = floor(((element.cast(F64) - 1 - side.start) / side.pitch - position) * count - 0.5)
    numbers = [clamp(first, 0, maximum(count - 1, 0)) + k for k in range(_MOST_NEARBY)]
    taps = [
        ((number < count) & (index == element), weight)
        for number in numbers
        for index, weight in side.taps(side.place(position, number, count))
    ]
    weights = [where(is_read, weight, 0) for is_read, weight in taps]
    if not takes_greatest:
        return [where(count > 0, functools.reduce(Value.__add__, weights) / count, 0).cast(F32)]
    least = functools.reduce(minimum, (where(is_read, weight, UNTOUCHED) for is_read, weight in taps))
    ends = [side.is_near(side.place(position, number, count)) for number in (count.like(0), count - 1)]
    return [where(ends[0] & ends[1], least, 0).cast(F32), functools.reduce(maximum, weights).cast(F32)]
