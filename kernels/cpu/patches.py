"""How convolutions walk their pixels, and load the taps of a vector of windows at a time.

A pixel is a window of one of the images. The lanes of a vector whose windows lie evenly in memory make a run, even
across the end of a row, so that a tap of theirs is one masked load.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aclnn_gpu.core.dtypes import F32, I32, I64, UNSIGNED_OF_SIZE, DType
from aclnn_gpu.formula import Value, minimum, where

from .code import Code, divide
from .memory import Lanes, Pointer


class WindowForm(NamedTuple):
    """What a kernel is compiled for."""

    rank: int
    step: int | None  # the distance in memory between neighbouring windows, if it is 1 or 2
    coordinate: DType


class PlaneDimension(NamedTuple):
    size: Value
    pitch: Value
    windows: Value
    kernel: Value
    stride: Value
    dilation: Value
    before: Value


class LaneRun(NamedTuple):
    vector: Value  # its number in the block
    offset: Value  # of the window that lane 0 would have
    mask: Value
    origins: Sequence[Value]  # each lane's coordinates


class PixelBlock:
    """The runs of up to `most_pixels` pixels of f32 images.

    Its arguments are the pixels in all, the image's strides along the batch, the groups and the channels, and a
    PlaneDimension for each of those.
    """

    def __init__(self, code: Code, form: WindowForm, most_pixels: int) -> None:
        self._code, self._form, self.lanes = code, form, code.lanes_for(F32.itemsize)
        self.pixels, self._image_pitch, self.group_pitch, self.channel_pitch = code.integers(4)
        self.dimensions = [PlaneDimension(*code.integers(len(PlaneDimension._fields))) for _ in range(form.rank)]
        self._step = form.step or self.dimensions[-1].stride * self.dimensions[-1].pitch
        self._count = code.variable(0)
        self._vectors, self._offsets = (code.array(I64, most_pixels) for _ in range(2))
        self._masks = code.array(I32, most_pixels * self.lanes)
        self._origins = [code.array(form.coordinate, most_pixels * self.lanes) for _ in self.dimensions]

    def locate(self, first: Value, count: Value) -> None:
        """Finds the runs of `count` pixels, a part of a row at a time."""
        code, lanes, dimensions = self._code, self.lanes, self.dimensions
        number, starts = unravel(first, [d.windows for d in dimensions])
        places = [code.variable(place) for place in (number, *starts)]
        done, previous, self._count.value = code.variable(0), code.variable(0), first.like(0)
        with code.repeat_while(lambda: done.value < count):
            lane = done.value & lanes - 1
            length = minimum(minimum(lanes - lane, count - done.value), dimensions[-1].windows - places[-1].value)
            origins = [place.value * d.stride - d.before for place, d in zip(places[1:], dimensions, strict=True)]
            origins[-1] -= lane * dimensions[-1].stride
            offset = places[0].value * self._image_pitch + self.distance(origins)
            is_new = (lane == 0) | (offset != previous.value)
            self._count.value += is_new.cast(I64)
            run, previous.value = self._count.value - 1, offset
            at = Lanes(run * lanes, lanes)
            self._vectors[run], self._offsets[run] = done.value.quotient(lanes), offset
            numbers = at.numbers(I32)
            is_ours = (numbers >= lane.cast(I32)) & (numbers < (lane + length).cast(I32))
            self._masks[at] = where(is_ours, numbers.like(-1), where(is_new, 0, self._masks[at]))
            narrow = [origin.cast(self._form.coordinate) for origin in origins]
            narrow[-1] += at.numbers(self._form.coordinate) * dimensions[-1].stride.cast(self._form.coordinate)
            for stored, origin in zip(self._origins, narrow, strict=True):
                stored[at] = where(is_ours | is_new, origin, stored[at])
            done.value += length
            carry = length
            for place, d in zip(places[:0:-1], dimensions[::-1], strict=True):
                is_over = place.value + carry == d.windows
                place.value, carry = where(is_over, 0, place.value + carry), is_over.cast(I64)
            places[0].value += carry

    def runs(self) -> Iterator[LaneRun]:
        for run in self._code.range(0, self._count.value):
            at = Lanes(run * self.lanes, self.lanes)
            origins = [stored[at] for stored in self._origins]
            yield LaneRun(self._vectors[run], self._offsets[run], self._masks[at] < 0, origins)

    def distance(self, coordinates: Sequence[Value]) -> Value:
        first, *others = (x * d.pitch for x, d in zip(coordinates, self.dimensions, strict=True))
        return sum(others, first)

    def shifts_of(self, tap: Value) -> list[Value]:
        """How far a tap, which is given by its row-major number, lies from the start of its window."""
        outermost, others = unravel(tap, [d.kernel for d in self.dimensions[1:]])
        return [k * d.dilation for k, d in zip((outermost, *others), self.dimensions, strict=True)]

    def is_inside(self, run: LaneRun, dim: int, shift: Value) -> Value:
        unsigned = UNSIGNED_OF_SIZE[self._form.coordinate.itemsize]
        place = run.origins[dim] + shift.cast(self._form.coordinate)
        return place.view(unsigned) < self.dimensions[dim].size.cast(unsigned)

    def mask_of(self, run: LaneRun, shifts: Sequence[Value]) -> Value:
        """The lanes of a run in which a tap lies within the image."""
        mask = run.mask
        for dim, shift in enumerate(shifts):
            mask &= self.is_inside(run, dim, shift)
        return mask

    def prepared(self, mask: Value) -> Value:
        """A mask as `load` takes it."""
        if self._form.step != 2:
            return mask
        code, lanes = self._code, self.lanes
        never = code.spread(code.constant(0, I32), lanes)
        choices = [lanes if k % 2 else k // 2 for k in range(2 * lanes)]
        return code.shuffle(where(mask, never.like(-1), never), never, choices) < 0

    def load(self, image: Pointer, offset: Value, mask: Value) -> Value:
        """A tap of each lane, or 0 where the mask is false."""
        lanes = self.lanes
        if self._form.step == 2:
            both = image.load(offset, 2 * lanes, mask)
            return self._code.shuffle(both, both, range(0, 2 * lanes, 2))
        offsets = offset if self._form.step == 1 else offset + Lanes(offset, lanes).numbers() * self._step
        loaded: Value = image.load(offsets, lanes, mask)
        return loaded

    def pack(
        self, target: Pointer, layout: "PatchLayout", image: Pointer, channels: Value, taps: tuple[Value, Value]
    ) -> None:
        """Writes the patches of the located pixels, for some channels from that of `image` on and a range of taps."""
        code, lanes = self._code, self.lanes
        per_panel = layout.panel_width // lanes
        for tap in code.range(taps[0], taps[1]):
            shifts = self.shifts_of(tap)
            source, rows = image + self.distance(shifts), target + (tap - taps[0]) * layout.tap_pitch
            previous = code.variable(-1)
            for run in self.runs():
                mask = self.mask_of(run, shifts)
                wide, is_first = self.prepared(mask), run.vector != previous.value
                previous.value = run.vector
                panel, within = divide(run.vector, per_panel)
                start = rows + (panel * layout.panel_pitch + within * lanes)
                for blends in (False, True):
                    with code.when(~is_first if blends else is_first):
                        from_, to = code.variable((source + run.offset).address), code.variable(start.address)
                        for _ in code.range(0, channels):
                            here, at = Pointer(code, to.value, F32), Lanes(tap.like(0), lanes)
                            loaded = self.load(Pointer(code, from_.value, F32), tap.like(0), wide)
                            here[at] = where(mask, loaded, here[at]) if blends else loaded
                            from_.value += self.channel_pitch * F32.itemsize
                            to.value += layout.channel_pitch * F32.itemsize


class PatchLayout(NamedTuple):
    """Where packed patches go: in panels of `panel_width` pixels, with a row for each channel and tap."""

    panel_width: int
    panel_pitch: Value | int
    channel_pitch: Value
    tap_pitch: Value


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

    def pieces(self, first: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each line's part of `count` pixels: how many of them come before it, its offset, and its length."""
        done = self._code.variable(0)
        with self._code.repeat_while(lambda: done.value < count):
            outermost, places = unravel(first + done.value, [size for size, _ in self._axes[1:]])
            length = minimum(self._axes[-1][0] - places[-1], count - done.value)
            terms = (place * stride for place, (_, stride) in zip(places, self._axes[1:], strict=True))
            yield done.value, sum(terms, outermost * self._axes[0][1]), length
            done.value += length


def unravel(index: Value, sizes: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The outermost position at a row-major index, and those along the dimensions whose sizes are given."""
    places: list[Value] = []
    for size in reversed(sizes):
        index, place = divide(index, size)
        places.insert(0, place)
    return index, places
