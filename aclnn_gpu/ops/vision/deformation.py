"""The windows of a deformable convolution, each tap of which is moved by an offset and scaled by a mask.

Images have their channels first. Steps have the dimensions (image, group, channel, row, tap down, column, tap across).
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...core.dtypes import F32, I64
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, floor, where
from ...steps import Indexed, Step, View, copy, dense_input, mapping, matmul, reduction, scatter
from ...steps.building import identity
from ..arguments import TensorArgument
from ..checks import require_result, require_shape
from ..declaration import operator
from ..formulas import sum_of
from .images import sums_for
from .taps import weighted

_MOST_TAPS, _MOST_DEPTH = 2048, 65535


class Deformation(NamedTuple):
    image: Shape
    groups: int  # of channels, each with offsets of its own
    windows: Shape
    kernel: Shape
    strides: Shape
    starts: Shape  # the padding above and on the left
    dilations: Shape

    @classmethod
    def checked(
        cls,
        image: Shape,
        kernel: Sequence[int],
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
        groups: int,
    ) -> "Deformation":
        """`pads` are those above, below, on the left and on the right."""
        if [*map(len, (kernel, strides, dilations, pads))] != [2, 2, 2, 4] or min(*kernel, *strides, *dilations) < 1:
            given = ", ".join(str(list(each)) for each in (kernel, strides, dilations, pads))
            raise invalid(
                f"the kernel's size, strides, dilations and padding are {given}; "
                "they must have a positive number for each spatial dimension, and the padding one for each side"
            )
        if groups < 1 or image[1] % groups:
            raise invalid(f"there are {groups} deformable groups; that must divide the {image[1]} channels")
        rooms = (image[2 + k] + pads[2 * k] + pads[2 * k + 1] - (kernel[k] - 1) * dilations[k] - 1 for k in range(2))
        windows = tuple(room // stride + 1 for room, stride in zip(rooms, strides, strict=True))
        if min(*windows, *image[2:]) < 1:
            raise invalid(f"x has planes of {list(image[2:])}; with padding {list(pads)} they must hold a window")
        return cls(image, groups, windows, tuple(kernel), tuple(strides), tuple(pads[::2]), tuple(dilations))

    @property
    def offsets_shape(self) -> Shape:
        """Its channels hold all offsets across, then all offsets down, and then all masks."""
        return self.image[0], 3 * self.groups * self.kernel[0] * self.kernel[1], *self.windows

    @property
    def taps_shape(self) -> Shape:
        """That of an image in which the windows lie side by side."""
        return *self.image[:2], self.windows[0] * self.kernel[0], self.windows[1] * self.kernel[1]

    def sampling(self, out: View, x: View, offsets: View) -> Step:
        taps = self._taps(out)
        return mapping(_sampled, taps, self._table(x), *self._arguments(taps.shape, offsets))

    def gradients(self, of_x: View, of_offsets: View, of_out: View, x: View, offsets: View) -> list[Step]:
        taps = self._taps(of_out)
        arguments, (sums, clearing, afterwards) = self._arguments(taps.shape, offsets), sums_for(of_x)
        terms = [View.scratch(F32, taps.shape) for _ in range(3)]
        return [
            mapping(_slopes, terms, taps, self._table(x), *arguments),
            *(reduction(sum_of, out, [2], term) for out, term in zip(self._parts(of_offsets), terms, strict=True)),
            clearing,
            *(scatter(_spread, [self._table(sums)], taps, k, *arguments, adds=True) for k in range(4)),
            *afterwards,
        ]

    def _taps(self, view: View) -> View:
        view = view.split(3, self.windows[1], self.kernel[1]).split(2, self.windows[0], self.kernel[0])
        return view.split(1, self.groups, self.image[1] // self.groups)

    def _table(self, x: View) -> Indexed:
        grouped = x.unflattened(1, (self.groups, self.image[1] // self.groups, 1, 1, 1, 1))
        return Indexed(grouped, (None, None))

    def _parts(self, offsets: View) -> list[View]:
        whole = offsets.unflattened(1, (3, self.groups, 1, *self.kernel))
        return [whole.selected(1, k).permuted([0, 1, 2, 5, 3, 6, 4]) for k in range(3)]

    def _arguments(self, shape: Shape, offsets: View) -> list[Hashable]:
        """The mask, and then the arguments of `_neighbours` for each dimension."""
        across, down, mask = self._parts(offsets)
        arguments: list[Hashable] = [mask]
        for k, offset in enumerate((down, across)):
            numbers = (self.strides[k], self.dilations[k], self.starts[k], self.image[2 + k])
            arguments += [offset, View.positions(shape, 3 + 2 * k), View.positions(shape, 4 + 2 * k)]
            arguments += [Scalar.of(number, F32) for number in numbers]
        return arguments


@operator(
    "DeformableConv2d",
    "const aclTensor *x, const aclTensor *weight, const aclTensor *offset, const aclTensor *biasOptional, "
    "const aclIntArray *kernelSize, const aclIntArray *stride, const aclIntArray *padding, "
    "const aclIntArray *dilation, int64_t groups, int64_t deformableGroups, bool modulated, aclTensor *out, "
    "aclTensor *deformOutOptional",
    family="deformable_conv2d",
)
def deformable_convolution(
    x: TensorArgument,
    weight: TensorArgument,
    offsets: TensorArgument,
    bias: TensorArgument | None,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    deformable_groups: int,
    is_modulated: bool,
    out: TensorArgument,
    kept: TensorArgument | None,
) -> list[Step]:
    """A convolution whose taps are moved by offsets and scaled by a mask. It can also give the taps' values."""
    for name, numbers in (("stride", strides), ("dilation", dilations)):
        if tuple(numbers[:2]) != (1, 1):
            raise invalid(f"{name} is {list(numbers)}; it must be 1 for the batch and the channels")
    deformation = Deformation.checked(x.shape, kernel, strides[2:], pads, dilations[2:], deformable_groups)
    if x.shape[1] % groups or weight.shape[0] % groups:
        raise invalid(f"groups is {groups}; it must divide the {x.shape[1]} channels and the {weight.shape[0]} filters")
    require_shape(weight, (weight.shape[0], x.shape[1] // groups, *kernel))
    if math.prod(kernel) > _MOST_TAPS or math.prod(weight.shape[1:]) > _MOST_DEPTH:
        raise invalid(
            f"weight has shape {list(weight.shape)}; a filter may have {_MOST_TAPS} taps and {_MOST_DEPTH} elements"
        )
    require_shape(offsets, deformation.offsets_shape)
    target = require_result(out, x, (x.shape[0], weight.shape[0], *deformation.windows))
    taps, sums = View.scratch(F32, deformation.taps_shape), View.scratch(F32, target.shape)
    filters, steps = dense_input(weight.view, F32)
    steps.append(deformation.sampling(taps, x.view, offsets.view))
    steps += [copy(require_result(kept, x, taps.shape), taps)] if kept else []

    depth, count = math.prod(weight.shape[1:]), math.prod(deformation.windows)
    columns = View.scratch(F32, (*x.shape[:2], *kernel, *deformation.windows))
    by_tap = taps.unflattened(3, (deformation.windows[1], kernel[1])).unflattened(
        2, (deformation.windows[0], kernel[0])
    )
    steps.append(copy(columns, by_tap.permuted([0, 1, 3, 5, 2, 4])))
    filters = filters.reshaped(groups, weight.shape[0] // groups, depth)
    products = sums.reshaped(x.shape[0], *filters.shape[:2], count)
    steps.append(matmul(identity, products, filters, columns.reshaped(x.shape[0], groups, depth, count)))
    if not bias:
        return [*steps, copy(target, sums)]
    return [
        *steps,
        mapping(Value.__add__, target, sums, require_result(bias, x, weight.shape[:1]).repeated(1).repeated(1)),
    ]


class _Neighbour(NamedTuple):
    place: Value
    weight: Value
    slope: Value  # of the weight, by the offset


def _neighbours(
    offset: Value, window: Value, tap: Value, stride: Value, dilation: Value, start: Value, size: Value
) -> list[_Neighbour]:
    """The two elements around a tap along one dimension. One outside the image weighs nothing."""
    at = window.cast(F32) * stride + tap.cast(F32) * dilation - start + offset
    found = []
    for place, weight, slope in ((floor(at), floor(at) + 1 - at, -1), (floor(at) + 1, at - floor(at), 1)):
        is_inside = (place >= 0) & (place < size)
        index = where(is_inside, place, 0).cast(I64)
        found.append(_Neighbour(index, where(is_inside, weight, 0), where(is_inside, at.like(slope), 0)))
    return found


def _corners(axes: Sequence[Value]) -> list[tuple[_Neighbour, _Neighbour]]:
    return list(itertools.product(_neighbours(*axes[:7]), _neighbours(*axes[7:])))


def _interpolated(x: Table, axes: Sequence[Value]) -> list[Value]:
    """The slopes across and down at a tap, and the value there."""
    terms = [
        [weighted(x[a.place, b.place], k) for k in (a.weight * b.slope, a.slope * b.weight, a.weight * b.weight)]
        for a, b in _corners(axes)
    ]
    return [p + q + r + s for p, q, r, s in zip(*terms, strict=True)]


def _sampled(x: Table, mask: Value, *axes: Value) -> Value:
    return _interpolated(x, axes)[2] * mask


def _slopes(gradient: Value, x: Table, mask: Value, *axes: Value) -> list[Value]:
    across, down, value = _interpolated(x, axes)
    return [gradient * mask * across, gradient * mask * down, gradient * value]


def _spread(gradient: Value, corner: int, mask: Value, *axes: Value) -> Store:
    a, b = _corners(axes)[corner]
    return Store(gradient * mask * (a.weight * b.weight), where=a.weight * b.weight != 0, at=(a.place, b.place))
