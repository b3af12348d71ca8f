"""Sampling planes at points that are data, which run from -1 to 1 across each."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import I32, I64, widened
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, clamp, floor, nearest, where
from ...formula.complex import convert_real
from ...steps import Indexed, Step, View, mapping, reduction, scatter
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from ..formulas import sums_of
from ..optional import asked_for
from .images import by_place, ignore_formats, part, pieces, require_images, require_shaped, sums_for
from .interpolation import cubic, cubic_slope
from .taps import integers

_METHODS = {"bilinear": 2, "nearest": 1, "bicubic": 4}  # by their codes, with their taps along a dimension
_PADDINGS = ("zeros", "border", "reflection")
_INPUTS = (
    "const aclTensor *input, const aclTensor *grid, int64_t interpolationMode, int64_t paddingMode, bool alignCorners"
)


class _SamplingMode(NamedTuple):
    method: str
    padding: str
    aligns_corners: bool


def _declare(rank: int) -> None:
    name, family = f"GridSampler{rank}D", f"grid_sampler{rank}d"

    @operator(name, f"{_INPUTS}, aclTensor *out", family=family)
    def forward(
        self: TensorArgument, grid: TensorArgument, method: int, padding: int, aligns: bool, out: TensorArgument
    ) -> list[Step]:
        """The planes of input, interpolated at the points of grid.

        A point that is NaN gives 0.
        """
        if rank == 2:
            ignore_formats(self, out)
        x, mode = _require_sampling(self, grid, rank, method, padding, aligns)
        y = require_shaped(out, x.shape[:2] + grid.shape[1:-1])
        return [mapping(_sampled, y, _planes_of(x, rank), mode, *_axes(x, grid.view))]

    @operator(
        f"{name}Backward",
        f"const aclTensor *gradOutput, {_INPUTS}, const aclBoolArray *outputMask, aclTensor *inputGrad, "
        "aclTensor *gridGrad",
        family=f"{family}_backward",
        writes="inputGrad gridGrad",
    )
    def backward(
        gradient: TensorArgument,
        self: TensorArgument,
        grid: TensorArgument,
        method: int,
        padding: int,
        aligns: bool,
        mask: Sequence[bool],
        x_out: TensorArgument,
        grid_out: TensorArgument,
    ) -> list[Step]:
        """Those gradients of a grid sampler that outputMask asks for."""
        if rank == 2:
            ignore_formats(gradient, self, x_out)
        else:  # the input's format stands for all
            gradient.format = x_out.format = self.format
        x, mode = _require_sampling(self, grid, rank, method, padding, aligns)
        y = require_shaped(gradient, x.shape[:2] + grid.shape[1:-1])
        of_x, of_grid = asked_for(mask, inputGrad=x_out, gridGrad=grid_out)
        steps = _input_gradient(require_shaped(of_x, x.shape), y, grid.view, mode) if of_x else []
        if of_grid:
            require_shape(of_grid, grid.shape)
            steps += _grid_gradient(of_grid.view, y, x, grid.view, mode)
        return steps


_declare(2)
_declare(3)


def _require_sampling(
    self: TensorArgument, grid: TensorArgument, rank: int, method: int, padding: int, aligns: bool
) -> tuple[View, _SamplingMode]:
    x = require_images(self, rank)
    if grid.shape[0] != x.shape[0]:
        raise invalid(f"grid has shape {list(grid.shape)}; it must start with the batch of input, {x.shape[0]}")
    return x, _SamplingMode(list(_METHODS)[method], _PADDINGS[padding], bool(aligns))


def _planes_of(x: View, rank: int) -> Indexed:
    """A table of the planes of `x`, with room for the grid's dimensions after the channels."""
    return Indexed(x.unflattened(1, (x.shape[1], *[1] * rank)), (None,) * rank)


def _coordinates(grid: View) -> list[View]:
    """The grid's coordinates in the order of the dimensions, which is not that of a point; alike for all channels."""
    return [grid.selected(len(grid.shape) - 1, k).repeated(1) for k in reversed(range(grid.shape[-1]))]


def _axes(x: View, grid: View) -> list[View | Scalar]:
    return [item for pair in zip(_coordinates(grid), integers(*x.shape[2:]), strict=True) for item in pair]


def _input_gradient(out: View, y: View, grid: View, mode: _SamplingMode) -> list[Step]:
    """Plans the input's gradient.

    A Scatter takes one element at a time, so all that the channels share is worked out beforehand.
    """
    rank, corners = grid.shape[-1], _METHODS[mode.method] ** grid.shape[-1]
    sums, clearing, afterwards = sums_for(out)
    steps = [clearing]
    for piece in pieces(y.shape[:1], 2 * corners * math.prod(y.shape[2:])):
        terms = part(y, piece).repeated(0, corners)
        shape = (*terms.shape[:2], 1, *terms.shape[3:])
        shares = [View.scratch(dtype, shape) for dtype in (sums.dtype, I32)]
        steps.append(mapping(_corner, shares, View.positions(shape, 0), mode, *_axes(out, part(grid, piece))))
        steps.append(scatter(_spread, [by_place(part(sums, piece), rank)], terms, *shares, adds=True))
    return steps + afterwards


def _grid_gradient(out: View, y: View, x: View, grid: View, mode: _SamplingMode) -> list[Step]:
    rank, steps = grid.shape[-1], list[Step]()
    for piece in pieces(y.shape[:1], rank * math.prod(y.shape[1:])):
        some_y, table = part(y, piece), _planes_of(part(x, piece), rank)
        terms = [View.scratch(widened(y.dtype), some_y.shape) for _ in range(rank)]
        steps.append(mapping(_slopes, terms, some_y, table, mode, *_axes(x, part(grid, piece))))
        steps.append(reduction(sums_of, _coordinates(part(out, piece)), (1,), *terms))
    return steps


class _Tap(NamedTuple):
    place: Value
    is_inside: Value
    weight: Value
    slope: Value  # of the weight, as the point moves


def _padded(at: Value, size: Value, mode: _SamplingMode) -> tuple[Value, Value]:
    """The position at which the padding finds `at`, and the slope of that position."""
    slope = at.like(1)
    if mode.padding == "reflection":
        low, span = (0.0, size - 1) if mode.aligns_corners else (-0.5, size)
        flips = floor(abs(at - low) / span)
        rest, is_flipped = abs(at - low) - flips * span, flips != 2 * floor(flips * 0.5)
        slope = where(is_flipped ^ (at < low), -slope, slope)
        at = where(span > 0, where(is_flipped, span - rest, rest) + low, 0)
    if mode.padding == "zeros":
        return at, slope
    return clamp(at, 0, size - 1), where((at > 0) & (at < size - 1), slope, 0)


def _taps_along(point: Value, length: Value, mode: _SamplingMode) -> list[_Tap]:
    size = length.cast(point.dtype)
    scale = (size - 1 if mode.aligns_corners else size) * 0.5
    at = (point + 1) * scale if mode.aligns_corners else (point + 1) * scale - 0.5

    def tap(place: Value, weight: Value, slope: Value) -> _Tap:
        is_inside = (place >= 0) & (place < size)
        return _Tap(where(is_inside, place, 0).cast(I64), is_inside, weight, slope * scale)

    if mode.method == "bicubic":
        places = [floor(at) + k for k in range(-1, 3)]
        return [tap(_padded(p, size, mode)[0], cubic(abs(at - p)), cubic_slope(at - p)) for p in places]
    at, slope = _padded(at, size, mode)
    if mode.method == "nearest":
        return [tap(nearest(at), at.like(1), at.like(0))]
    return [tap(floor(at), floor(at) + 1 - at, -slope), tap(floor(at) + 1, at - floor(at), slope)]


def _taps(mode: _SamplingMode, axes: Sequence[Value]) -> list[list[_Tap]]:
    return [_taps_along(point, length, mode) for point, length in zip(axes[::2], axes[1::2], strict=True)]


def _is_inside(corner: Sequence[_Tap]) -> Value:
    return functools.reduce(Value.__and__, (tap.is_inside for tap in corner))


def _weight(corner: Sequence[_Tap], sloping: int | None = None) -> Value:
    factors = (tap.slope if dim == sloping else tap.weight for dim, tap in enumerate(corner))
    return functools.reduce(Value.__mul__, factors)


def _interpolated(x: Table, taps: list[list[_Tap]], sloping: int | None = None) -> Value:
    """The interpolated value, or its derivative along the dimension `sloping`."""
    terms = []
    for corner in itertools.product(*taps):
        weight, element = _weight(corner, sloping), x[tuple(tap.place for tap in corner)]
        terms.append(where(_is_inside(corner), convert_real(element, weight.dtype) * weight, 0))
    return functools.reduce(Value.__add__, terms)


def _sampled(x: Table, mode: _SamplingMode, *axes: Value) -> Value:
    return _interpolated(x, _taps(mode, axes))


def _slopes(y: Value, x: Table, mode: _SamplingMode, *axes: Value) -> list[Value]:
    taps = _taps(mode, axes)
    return [y * _interpolated(x, taps, dim) for dim in range(len(taps))]


def _corner(number: Value, mode: _SamplingMode, *axes: Value) -> list[Value]:
    """A corner's weight, and its place in the plane or -1. The digits of `number` choose a tap along each dimension."""
    corner = []
    for chosen, *others in _taps(mode, axes):
        rest = number.quotient(1 + len(others))
        for digit, other in enumerate(others, 1):
            is_meant = number - rest * (1 + len(others)) == digit
            chosen = _Tap(*(where(is_meant, new, old) for new, old in zip(other, chosen, strict=True)))
        corner.append(chosen)
        number = rest
    place = corner[0].place
    for tap, length in zip(corner[1:], axes[3::2], strict=True):
        place = place * length + tap.place
    return [_weight(corner), where(_is_inside(corner), place, -1)]


def _spread(y: Value, weight: Value, place: Value) -> Store:
    return Store(y * weight, where=place >= 0, at=place)
