"""Ways to interpolate, as taps. Positions are found in the weights' dtype, as PyTorch finds them."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ...core.dtypes import F32, I64, DType, widened
from ...core.scalars import Scalar
from ...formula import Value, floor, maximum, minimum, where
from ...formula.complex import convert_real
from ...steps import LateScalar
from .images import LONGEST
from .taps import Taps, integers

Curve = Callable[[Value], Value]  # a tap's weight by its distance


def triangle(distance: Value) -> Value:
    return maximum(1 - distance, 0)


def cubic(distance: Value, a: float = -0.75) -> Value:
    """The weight at `distance` in Keys's cubic convolution."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return where(distance < 1, near, where(distance < 2, far, 0))


def cubic_slope(offset: Value) -> Value:
    """The derivative of cubic(abs(offset)), from -2 to 2."""
    distance = abs(offset)
    slope = where(distance < 1, (3.75 * distance - 4.5) * distance, (7.5 - 2.25 * distance) * distance - 6)
    return where(offset < 0, -slope, slope)


def _pillow_cubic(distance: Value) -> Value:
    return cubic(distance, -0.5)


def _nearest(position: Value, _: Value, dtype: DType, ratio: Value, is_exact: bool) -> list[Value]:
    at = position.cast(ratio.dtype)
    return [convert_real((at + 0.5 if is_exact else at) * ratio, I64), at.like(1, dtype)]


def _source(position: Value, ratio: Value, aligns_corners: bool) -> Value:
    at = position.cast(ratio.dtype)
    return at * ratio if aligns_corners else (at + 0.5) * ratio - 0.5


def _linear(position: Value, tap: Value, dtype: DType, ratio: Value, last: Value, aligns_corners: bool) -> list[Value]:
    source = minimum(maximum(_source(position, ratio, aligns_corners), 0), last.cast(dtype))
    fraction = source - floor(source)
    return [convert_real(source, I64) + tap, where(tap == 0, 1 - fraction, fraction)]


def _cubic(position: Value, tap: Value, dtype: DType, ratio: Value, last: Value, aligns_corners: bool) -> list[Value]:
    source = minimum(_source(position, ratio, aligns_corners), last.cast(dtype) + 1)
    start = minimum(floor(source), last.cast(dtype))
    return [convert_real(start, I64) + tap - 1, cubic(abs(source - start - (tap - 1).cast(dtype)))]


def _smoothed(
    position: Value, tap: Value, dtype: DType, ratio: Value, last: Value, curve: Curve, radius: int
) -> list[Value]:
    """An antialiased tap. When shrinking, the curve is stretched over all the input."""
    centre, stretch = (position.cast(dtype) + 0.5) * ratio, maximum(ratio, 1)
    index = convert_real(maximum(centre - stretch * radius + 0.5, 0), I64) + tap
    weight = where(index <= last, curve(abs(index.cast(dtype) - centre + 0.5) / stretch), 0)
    return [index, weight, weight]


class ResizedAxis(NamedTuple):
    size: int
    length: int
    scale: LateScalar | None  # if positive, it is used in place of length / size
    aligns_corners: bool
    dtype: DType

    def ratio(self, dtype: DType) -> Scalar | LateScalar:
        """How far the input advances for each position of the result."""
        if self.aligns_corners:
            return Scalar.of((self.size - 1) / (self.length - 1) if self.length > 1 else 0, dtype)
        plain = self.size / self.length
        if not self.scale:
            return Scalar.of(plain, dtype)
        return self.scale.derive(lambda scale: min(1 / scale, LONGEST) if scale > 0 else plain, dtype)

    def taps(self, width: int, rule: Callable[..., Sequence[Value]], *options: Hashable) -> Taps:
        arguments = (self.ratio(widened(self.dtype)), *integers(self.size - 1), *options)
        return Taps(self.size, self.length, width, rule, arguments)


def nearest(axis: ResizedAxis, is_exact: bool = False) -> Taps | None:
    if axis.size == axis.length and not (axis.scale and axis.scale.decide(_stretches)):
        return None
    return Taps(axis.size, axis.length, 1, _nearest, (axis.ratio(F32), is_exact))


def _stretches(scale: float) -> bool:
    return scale > 0 and scale != 1


def nearest_exact(axis: ResizedAxis) -> Taps | None:
    return nearest(axis, is_exact=True)


def linear(axis: ResizedAxis) -> Taps | None:
    return None if axis.size == axis.length else axis.taps(2, _linear, axis.aligns_corners)


def bicubic(axis: ResizedAxis) -> Taps:
    return axis.taps(4, _cubic, axis.aligns_corners)


def antialiased_linear(axis: ResizedAxis) -> Taps | None:
    return _antialiased(axis, triangle, 1)


def antialiased_cubic(axis: ResizedAxis) -> Taps | None:
    return _antialiased(axis, _pillow_cubic, 2)


def _antialiased(axis: ResizedAxis, curve: Curve, radius: int) -> Taps | None:
    def width_for(ratio: float) -> int:
        return min(math.ceil(2 * radius * max(ratio, 1)), axis.size)

    if axis.size == axis.length:
        return None
    ratio = axis.ratio(F32)
    width = ratio.decide(width_for) if isinstance(ratio, LateScalar) else width_for(ratio.value.real)
    return axis.taps(width, _smoothed, curve, radius)._replace(divides=True)
