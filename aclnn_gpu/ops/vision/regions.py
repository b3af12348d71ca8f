"""Pooling boxes of images into bins, from bilinear samples."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import BF16, F32, I32, I64
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, ceil, clamp, floor, maximum, minimum, total, where
from ...formula.complex import convert_real
from ...formula.folds import greatest
from ...steps import Indexed, Step, View, Word, mapping, reduction, scatter
from ..arguments import MOST_ELEMENTS, TensorArgument
from ..checks import require_dtypes, require_positive, require_rank, require_same_dtype, require_shape
from ..declaration import operator
from ..support import BUT_310, BUT_310B, FLOATS, Support
from .images import Piece, part, pieces, require_images, require_shaped, require_sizes, sums_for

_FORWARD = FLOATS.without(BF16).on(*BUT_310B)
_BACKWARD = Support((F32,), BUT_310)
_BINS = "int64_t pooledHeight, int64_t pooledWidth, float spatialScale, int64_t samplingRatio, bool aligned"


class _Boxes(NamedTuple):
    """Steps on them have the dimensions (samples down, samples across, box, channel, bins down, bins across)."""

    images: View
    images_name: str
    corners: View  # left, top, right and bottom
    sizes: Shape
    bins: Shape
    scale: Word
    ratio: int  # samples along a bin; if 0, one for each element that it spans
    is_aligned: bool

    @property
    def samples(self) -> Shape:
        return tuple(self.ratio or ceil_div(size, bins) + 1 for size, bins in zip(self.sizes, self.bins, strict=True))

    def table(self, x: View) -> Indexed:
        return Indexed(x.permuted([1, 0, 2, 3]).unflattened(0, (x.shape[1], 1, 1)), (self.images_name, "y", "x"))

    def arguments(self, shape: Shape, piece: Piece = ()) -> list[Any]:
        images, corners = (
            part(view, piece).unflattened(0, (shape[2], 1, 1, 1)) for view in (self.images, self.corners)
        )
        arguments = [images, self.scale, self.is_aligned, not self.ratio]
        for dim, numbers in enumerate(zip(self.sizes, self.bins, self.samples, strict=True)):
            arguments += [corners.selected(4, 1 - dim), corners.selected(4, 3 - dim)]
            arguments += [View.positions(shape, dim), View.positions(shape, 4 + dim)]
            arguments += [Scalar.of(number, F32) for number in numbers]
        return arguments


@operator(
    "RoiAlign",
    "const aclTensor *self, const aclTensor *rois, const aclTensor *batchIndices, const char *mode, int outputHeight, "
    "int outputWidth, int samplingRatio, float spatialScale, aclTensor *out",
    _FORWARD,
)
def roi_align(self: TensorArgument, rois: TensorArgument, images: TensorArgument, mode: str, *rest: Any) -> list[Step]:
    """The mean or the greatest of the samples in each bin of each box, as in ONNX."""
    height, width, ratio, scale, out = rest
    x = require_images(_FORWARD, self, 2, needs_batch=True)
    _require_rows(rois, 4, self)
    require_dtypes([I32], images)
    require_rank(images, 1)
    require_shape(images, rois.shape[:1])
    if mode not in ("avg", "max"):
        raise invalid(f"mode is {mode!r}; it must be 'avg' or 'max'")
    bins = require_sizes("[outputHeight, outputWidth]", (height, width), 2)
    boxes = _Boxes(images.view, images.name, rois.view, x.shape[2:], bins, scale, ratio, False)
    return _pooled(_require_bins(out, boxes, x.shape[1], self), x, boxes, mode == "max")


@operator("RoiAlignV2", f"const aclTensor *self, const aclTensor *boxes, {_BINS}, aclTensor *out", _FORWARD)
def roi_align_v2(self: TensorArgument, rows: TensorArgument, *rest: Any) -> list[Step]:
    """The mean of the samples in each bin of each box, as in torchvision."""
    *options, out = rest
    x = require_images(_FORWARD, self, 2, needs_batch=True)
    boxes = _require_boxes(rows, self, x.shape[2:], *options)
    return _pooled(_require_bins(out, boxes, x.shape[1], self), x, boxes, False)


@operator(
    "RoiAlignV2Backward",
    "const aclTensor *gradOutput, const aclTensor *boxes, const aclIntArray *inputShape, "
    f"{_BINS}, aclTensor *gradInput",
    _BACKWARD,
    writes="gradInput",
)
def roi_align_v2_backward(
    gradient: TensorArgument, rows: TensorArgument, shape: Sequence[int], *rest: Any
) -> list[Step]:
    """The gradient of aclnnRoiAlignV2."""
    *options, out = rest
    require_dtypes(_BACKWARD.here, gradient)
    shape = require_sizes("inputShape", shape, 4)
    boxes = _require_boxes(rows, gradient, shape[2:], *options)
    y = _require_bins(gradient, boxes, shape[1], gradient)
    sums, clearing, afterwards = sums_for(require_shaped(out, shape, gradient))
    terms = y.broadcast_to(boxes.samples + y.shape)
    table, arguments = boxes.table(sums), boxes.arguments(terms.shape)
    return [clearing, *(scatter(_spread, [table], terms, k, *arguments, adds=True) for k in range(4)), *afterwards]


def _require_rows(rows: TensorArgument, length: int, model: TensorArgument) -> None:
    require_same_dtype(rows, model)
    if rows.shape[1:] != (length,):
        raise invalid(f"{rows.name} has shape {list(rows.shape)}; it must have a row of {length} for each box")


def _require_boxes(rows: TensorArgument, model: TensorArgument, sizes: Shape, *options: Any) -> _Boxes:
    height, width, scale, ratio, is_aligned = options
    _require_rows(rows, 5, model)
    bins = require_sizes("[pooledHeight, pooledWidth]", (height, width), 2)
    return _Boxes(
        rows.view.selected(1, 0), rows.name, rows.view.narrowed(1, 1, 4), sizes, bins, scale, ratio, bool(is_aligned)
    )


def _require_bins(tensor: TensorArgument, boxes: _Boxes, channels: int, model: TensorArgument) -> View:
    require_positive("spatialScale", boxes.scale)
    y = require_shaped(tensor, (boxes.images.shape[0], channels, *boxes.bins), model)
    if boxes.ratio < 0 or math.prod(boxes.samples) * max(tensor.size, 1) > MOST_ELEMENTS:
        raise invalid(f"samplingRatio is {boxes.ratio}; it must be at least 0, and give at most 2^40 samples")
    return y


def _pooled(out: View, x: View, boxes: _Boxes, takes_greatest: bool) -> list[Step]:
    steps: list[Step] = []
    for piece in pieces(out.shape[:1], math.prod(boxes.samples + out.shape[1:])):
        target = part(out, piece)
        samples = View.scratch(F32, boxes.samples + target.shape)
        steps.append(mapping(_sampled, samples, boxes.table(x), takes_greatest, *boxes.arguments(samples.shape, piece)))
        rows = samples.reshaped(math.prod(boxes.samples), *target.shape)
        steps.append(reduction(_gathered, target.repeated(0), (0,), rows, takes_greatest))
    return steps


class _Sample(NamedTuple):
    """Along one dimension."""

    exists: Value
    siblings: Value  # how many do
    taps: list[tuple[Value, Value]]  # each index and its weight


def _sample_along(scale: Value, is_aligned: bool, adapts: bool, *axis: Value) -> _Sample:
    low, high, number, position, size, bins, most = axis
    extent = (high - low) * scale
    pitch = (extent if is_aligned else maximum(extent, 1)) / bins
    count = minimum(ceil(pitch), most) if adapts else most
    at = low * scale - 0.5 * is_aligned + (position.cast(F32) + (number.cast(F32) + 0.5) / count) * pitch
    exists, is_near = number.cast(F32) < count, (at >= -1) & (at <= size)
    at = where(is_near, clamp(at, 0, size - 1), 0)
    taps = [(floor(at), floor(at) + 1 - at), (minimum(floor(at) + 1, size - 1), at - floor(at))]
    return _Sample(exists, count, [(index.cast(I64), where(is_near, weight, 0)) for index, weight in taps])


def _corners(
    image: Value, scale: Value, is_aligned: bool, adapts: bool, *axes: Value
) -> tuple[Value, Value, list[Any]]:
    """Whether the sample exists, how many do, and the index and weight of each element around it."""
    down, across = (_sample_along(scale, is_aligned, adapts, *axis) for axis in (axes[:7], axes[7:]))
    image = convert_real(floor(image), I64)
    corners = [((image, y, x), a * b) for (y, a), (x, b) in itertools.product(down.taps, across.taps)]
    return down.exists & across.exists, down.siblings * across.siblings, corners


def _sampled(x: Table, takes_greatest: bool, *arguments: Any) -> Value:
    exists, count, corners = _corners(*arguments)
    terms = [where(weight == 0, 0, convert_real(x[index], F32) * weight) for index, weight in corners]
    if takes_greatest:  # of the weighted corners, as ONNX has it
        return where(exists, functools.reduce(maximum, terms), -math.inf)
    return where(exists, functools.reduce(Value.__add__, terms) / count, 0)


def _gathered(sample: Value, takes_greatest: bool) -> Value:
    return greatest(sample) if takes_greatest else total(sample)


def _spread(y: Value, corner: int, *arguments: Any) -> Store:
    exists, count, corners = _corners(*arguments)
    index, weight = corners[corner]
    return Store(y * weight / count, where=exists & (weight != 0), at=index)
