"""The windows of pools, as taps."""

import math
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import DType
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...formula import Value, where
from ...steps import LateScalar
from .taps import Taps, integers
from .windows import Slide


def sliding(slide: Slide) -> Taps:
    tiles = slide.span == slide.kernel == slide.stride and slide.padded == slide.size == slide.windows * slide.kernel
    arguments = integers(slide.size, slide.stride, slide.dilation, slide.before)
    return Taps(slide.size, slide.windows, slide.kernel, _slid, arguments, tiles=tiles, slide=None if tiles else slide)


def averaging(slide: Slide, counts_padding: bool) -> Taps:
    taps = sliding(slide)
    counted = integers(-slide.before * counts_padding, slide.size + slide.after * counts_padding)
    return taps._replace(rule=_counted, arguments=counted + taps.arguments, divides=True)


def dividing(slide: Slide, divisor: Scalar | LateScalar) -> Taps:
    taps = sliding(slide)
    return taps._replace(rule=_overridden, arguments=(divisor, *taps.arguments), divides=True)


def adaptive(sizes: Sequence[int], lengths: Sequence[int], divides: bool) -> list[Taps]:
    """The taps of an adaptive pool.

    Window w goes from w * size / length to (w + 1) * size / length, rounded outwards.
    """
    axes = []
    for size, length in zip(sizes, lengths, strict=True):
        parts = max(length, 1)
        width = ceil_div(size + parts - math.gcd(size, parts), parts)
        arguments = (*integers(size, parts), divides)
        axes.append(Taps(size, length, width, _adapted, arguments, divides, tiles=width * length == size))
    return axes


def shares_of_adaptive(sizes: Shape, lengths: Sequence[int]) -> list[Taps]:
    """An adaptive mean's taps from the windows back to the positions.

    The windows that hold a position are its own window, seen from there.
    """
    return [taps._replace(rule=_shared, arguments=taps.arguments[:2]) for taps in adaptive(lengths, sizes, False)]


def _slid(
    window: Value, tap: Value, dtype: DType, size: Value, stride: Value, dilation: Value, before: Value
) -> list[Value]:
    index = window * stride + tap * dilation - before
    return [index, _one_if((index >= 0) & (index < size), dtype)]


def _counted(
    window: Value,
    tap: Value,
    dtype: DType,
    low: Value,
    high: Value,
    size: Value,
    stride: Value,
    dilation: Value,
    before: Value,
) -> list[Value]:
    index, weight = _slid(window, tap, dtype, size, stride, dilation, before)
    return [index, weight, _one_if((index >= low) & (index < high), dtype)]


def _overridden(
    window: Value, tap: Value, dtype: DType, divisor: Value, size: Value, stride: Value, dilation: Value, before: Value
) -> list[Value]:
    return [*_slid(window, tap, dtype, size, stride, dilation, before), where(tap == 0, divisor.cast(dtype), 0)]


def _adapted(window: Value, tap: Value, dtype: DType, size: Value, length: Value, divides: bool) -> list[Value]:
    index = (window * size).quotient(length) + tap
    return [index, *[_one_if(index * length < (window + 1) * size, dtype)] * (1 + divides)]


def _shared(position: Value, tap: Value, dtype: DType, length: Value, size: Value) -> list[Value]:
    window, weight = _adapted(position, tap, dtype, length, size, False)
    count = ((window + 1) * size + length - 1).quotient(length) - (window * size).quotient(length)
    return [window, weight / count.cast(dtype)]


def _one_if(condition: Value, dtype: DType) -> Value:
    return where(condition, condition.like(1, dtype), 0)
