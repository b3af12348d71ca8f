"""What the kernels of convolutions share: the image's geometry, and the walk over pixels.

A pixel is a window of one of the images. Pixels are numbered in row-major order, through all the images.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from aclnn_gpu.core.dtypes import F32
from aclnn_gpu.formula import Value, minimum, where
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide
from .memory import Lanes, Pointer, Position
from .prefetching import Prefetcher

FilterOf = Callable[[Value], tuple[Value, Value]]  # gives a row's group, and the number of its filter there


def filters_from(group: Value, top: Value) -> FilterOf:
    return lambda row: (group, top + row)


class PlaneDimension(NamedTuple):
    size: Value
    pitch: Value
    windows: Value
    kernel: Value
    stride: Value
    dilation: Value
    before: Value


class ImageGeometry:
    """Of images in f32 with dense rows.

    Its arguments are the pixels in all and in a plane, the strides along the batch, the groups and the channels, and
    the PlaneDimensions.
    """

    def __init__(self, code: Code, rank: int) -> None:
        self.pixels, self.plane_pixels, self.image_pitch, self.group_pitch, self.channel_pitch = code.integers(5)
        self.dimensions = [PlaneDimension(*code.integers(len(PlaneDimension._fields))) for _ in range(rank)]

    def part(self, number: Value, parts: Value) -> tuple[Value, Value]:
        """The first pixel of one of some nearly equal parts, and that of the next."""
        return (number * self.pixels).quotient(parts), ((number + 1) * self.pixels).quotient(parts)

    def distance(self, coordinates: Sequence[Value]) -> Value:
        *outer, last = coordinates
        return sum((x * d.pitch for x, d in zip(outer, self.dimensions, strict=False)), last)


class PixelLines:
    """An image with an element for each pixel, as lines along which it has one stride.

    Its arguments are its strides along the groups and the filters, and then the size and the stride of each of `rank`
    + 1 axes, with that of the lines first.
    """

    def __init__(self, code: Code, rank: int, is_dense: bool) -> None:
        self._code = code
        self.group_pitch, self.filter_pitch = code.integers(2)
        self._axes = [code.integers(2) for _ in range(rank + 1)][::-1]
        self.stride = 1 if is_dense else self._axes[-1][1]

    def offset_of(self, group: Value, own: Value) -> Value:
        """That of a group's filter."""
        return group * self.group_pitch + own * self.filter_pitch

    def pieces(self, first: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each line's part of `count` pixels: how many of them come before it, its offset, and its length."""
        done = self._code.variable(0)
        with self._code.repeat_while(lambda: done.value < count):
            offset, rest = self._locate(first + done.value)
            yield done.value, offset, (length := minimum(rest, count - done.value))
            done.value += length

    def prefetcher(
        self, image: Pointer, filter_of: FilterOf, rows: Value, first: Value, count: Value, turns: Value
    ) -> Prefetcher:
        """For `count` pixels of some evenly spaced filters, or for none if the pixels lie far apart."""
        top, second = (self.offset_of(*filter_of(rows.like(k))) for k in range(2))
        stride = first.like(self.stride)
        rows = where((stride > 0) & (stride <= 2), rows, 0)
        return Prefetcher(self._code, image + (top + self._locate(first)[0]), second - top, count * stride, rows, turns)

    def _locate(self, pixel: Value) -> tuple[Value, Value]:
        """A pixel's offset, and how many its line has from there on."""
        outermost, places = unravel(pixel, [size for size, _ in self._axes[1:]])
        terms = (place * stride for place, (_, stride) in zip(places, self._axes[1:], strict=True))
        return sum(terms, outermost * self._axes[0][1]), self._axes[-1][0] - places[-1]


class Epilogue:
    """Stores sums through a formula. Its arguments are a PixelLines, and the other inputs' two strides."""

    def __init__(
        self,
        code: Code,
        formula: Formula,
        operands: Sequence[Pointer],
        scalars: Sequence[Any],
        rank: int,
        is_dense: bool,
    ) -> None:
        self._code, self._formula, self._scalars = code, formula, scalars
        self._out, self._lines = operands[0], PixelLines(code, rank, is_dense)
        self._inputs = [(x, code.integers(2)) for x in operands[3:]]

    def prefetcher(self, filter_of: FilterOf, rows: Value, first: Value, count: Value, turns: Value) -> Prefetcher:
        """For what `store` will write, given the same arguments."""
        return self._lines.prefetcher(self._out, filter_of, rows, first, count, turns)

    def store(
        self,
        sums: Pointer,
        pitch: int,
        rows: Value,
        filter_of: FilterOf,
        first: Value,
        count: Value,
    ) -> None:
        """Each row has `count` pixels from the `first` on."""
        code, lines = self._code, self._lines
        for done, offset, length in lines.pieces(first, count):
            for row in code.range(0, rows):
                group, own = filter_of(row)
                out = (self._out + (offset + lines.offset_of(group, own))).by(lines.stride)
                others = [x[group * outer + own * inner] for x, (outer, inner) in self._inputs]
                for at in _overlapping_vectors(code, length):
                    (results,) = self._formula((sums + (row * pitch + done))[at], *others, *self._scalars)
                    if isinstance(lines.stride, int) or not isinstance(at, Lanes):
                        out[at] = results
                        continue
                    for lane in range(at.width):  # a scatter would work out its addresses in vectors, slowly
                        out[at.start + lane] = code.shuffle(results, results, [lane])


def _overlapping_vectors(code: Code, count: Value) -> Iterator[Position]:
    """Covers `count` elements with no masks: the last vector overlaps the one before, and a short line goes singly."""
    lanes = code.lanes_for(F32.itemsize)
    for start in code.range(0, where(count >= lanes, count, 0), lanes):
        yield Lanes(minimum(start, count - lanes), lanes)
    yield from code.range(0, where(count < lanes, count, 0))


def unravel(index: Value, sizes: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The outermost position at a row-major index, and those along the dimensions whose sizes are given."""
    places: list[Value] = []
    for size in reversed(sizes):
        index, place = divide(index, size)
        places.insert(0, place)
    return index, places
