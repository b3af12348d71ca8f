"""Pooling boxes of images into bins, from bilinear samples."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import F32, I64
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import declined
from ...formula import Store, Table, Value, floor, maximum, total, where
from ...formula.complex import convert_real
from ...formula.folds import greatest
from ...steps import Indexed, LateScalar, Step, View, mapping, reduction, scatter
from ..arguments import MOST_ELEMENTS, TensorArgument
from ..checks import require_shape
from ..declaration import operator
from .box_weights import UNTOUCHED, Side, adaptive_weights
from .images import Piece, clear, part, pieces, require_images, require_shaped, require_sizes, sums_for
from .taps import weighted

_BINS = "int64_t pooledHeight, int64_t pooledWidth, float spatialScale, int64_t samplingRatio, bool aligned"


class _Boxes(NamedTuple):
    """The boxes to pool.

    Steps on samples have the dimensions (samples down, samples across, box, channel, bins down, bins across).
    """

    images: View
    images_name: str
    corners: View  # left, top, right and bottom
    sizes: Shape
    bins: Shape
    scale: LateScalar
    ratio: int  # samples along a bin; if 0, one for each element that it spans
    is_aligned: bool

    @property
    def samples(self) -> Shape:
        return self.ratio, self.ratio

    def table(self, x: View) -> Indexed:
        return Indexed(x.permuted([1, 0, 2, 3]).unflattened(0, (x.shape[1], 1, 1)), (self.images_name, "y", "x"))

    def arguments(self, shape: Shape, piece: Piece = ()) -> list[Hashable]:
        """The last arguments of `_sampled` and `_spread`, from `image` on."""
        images, corners = (
            part(view, piece).unflattened(0, (shape[2], 1, 1, 1)) for view in (self.images, self.corners)
        )
        arguments: list[Hashable] = [images, Scalar.of(self.ratio, F32), self.scale, self.is_aligned]
        for dim in range(2):
            arguments += [View.positions(shape, 4 + dim), View.positions(shape, dim), *self._side(corners, dim)]
        return arguments

    def weights(self, dim: int, piece: Piece, takes_greatest: bool = False) -> tuple[list[View], Step]:
        """For a ratio of 0: the weights along `dim` as (box, bin, element), and the step that finds them."""
        corners = part(self.corners, piece).repeated(1).repeated(1)
        shape = (corners.shape[0], self.bins[dim], self.sizes[dim])
        weights = [View.scratch(F32, shape) for _ in range(1 + takes_greatest)]
        places = View.positions(shape, 1), View.positions(shape, 2)
        return weights, mapping(
            adaptive_weights, weights, takes_greatest, *places, self.scale, self.is_aligned, *self._side(corners, dim)
        )

    def _side(self, corners: View, dim: int) -> list[View | Scalar]:
        """The boxes' two ends along a dimension, the size of the image there, and the number of bins."""
        ends = (corners.selected(len(corners.shape) - 1, k - dim) for k in (1, 3))
        return [*ends, Scalar.of(self.sizes[dim], F32), Scalar.of(self.bins[dim], F32)]

    def by_image(self, x: View, piece: Piece) -> tuple[Indexed, View]:
        """A table of whole images, and each box's index into it."""
        images = part(self.images, piece)
        return Indexed(x.moved_last(0), (self.images_name,)), images.unflattened(0, (*images.shape, 1, 1, 1))


@operator(
    "RoiAlign",
    "const aclTensor *self, const aclTensor *rois, const aclTensor *batchIndices, const char *mode, int outputHeight, "
    "int outputWidth, int samplingRatio, float spatialScale, aclTensor *out",
)
def roi_align(
    self: TensorArgument,
    rois: TensorArgument,
    images: TensorArgument,
    mode: str,
    height: int,
    width: int,
    ratio: int,
    scale: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The mean or the greatest of the samples in each bin of each box, as in ONNX.

    The mode "max" takes the greatest weighted corner of the samples, as ONNX does.

    With a `samplingRatio` of 0, each box costs a pass over its whole image for each row of bins. So a fixed ratio is
    faster on a large image.
    """
    x = require_images(self, 2) if self.size else self.view
    require_shape(images, rois.shape[:1])
    bins = require_sizes("[outputHeight, outputWidth]", (height, width))
    boxes = _Boxes(images.view, images.name, rois.view, x.shape[2:], bins, scale, ratio, False)
    return _pooled(_require_bins(out, boxes, x.shape[1]), x, boxes, mode == "max")


@operator("RoiAlignV2", f"const aclTensor *self, const aclTensor *boxes, {_BINS}, aclTensor *out")
def roi_align_v2(
    self: TensorArgument,
    rows: TensorArgument,
    height: int,
    width: int,
    scale: LateScalar,
    ratio: int,
    is_aligned: bool,
    out: TensorArgument,
) -> list[Step]:
    """The mean of the samples in each bin of each box, as in torchvision.

    With a `samplingRatio` of 0, each box costs a pass over its whole image for each row of bins. So a fixed ratio is
    faster on a large image.
    """
    x = require_images(self, 2)
    boxes = _require_boxes(rows, x.shape[2:], (height, width), scale, ratio, is_aligned)
    return _pooled(_require_bins(out, boxes, x.shape[1]), x, boxes, False)


@operator(
    "RoiAlignV2Backward",
    "const aclTensor *gradOutput, const aclTensor *boxes, const aclIntArray *inputShape, "
    f"{_BINS}, aclTensor *gradInput",
    writes="gradInput",
)
def roi_align_v2_backward(
    gradient: TensorArgument,
    rows: TensorArgument,
    shape: Sequence[int],
    height: int,
    width: int,
    scale: LateScalar,
    ratio: int,
    is_aligned: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of aclnnRoiAlignV2."""
    shape = require_sizes("inputShape", shape)
    boxes = _require_boxes(rows, shape[2:], (height, width), scale, ratio, is_aligned)
    y = _require_bins(gradient, boxes, shape[1])
    sums, clearing, afterwards = sums_for(require_shaped(out, shape))
    if not sums.layout.size:
        return []
    if not boxes.ratio:
        return [clearing, *_spread_by_weights(sums, y, boxes), *afterwards]
    terms = y.broadcast_to(boxes.samples + y.shape)
    table, arguments = boxes.table(sums), boxes.arguments(terms.shape)
    return [clearing, *(scatter(_spread, [table], terms, k, *arguments, adds=True) for k in range(4)), *afterwards]


def _require_boxes(
    rows: TensorArgument,
    sizes: Shape,
    bins: Shape,
    scale: LateScalar,
    ratio: int,
    is_aligned: bool,
) -> _Boxes:
    bins = require_sizes("[pooledHeight, pooledWidth]", bins)
    return _Boxes(
        rows.view.selected(1, 0), rows.name, rows.view.narrowed(1, 1, 4), sizes, bins, scale, ratio, bool(is_aligned)
    )


def _require_bins(tensor: TensorArgument, boxes: _Boxes, channels: int) -> View:
    y = require_shaped(tensor, (boxes.images.shape[0], channels, *boxes.bins))
    terms = boxes.ratio**2 or ceil_div(math.prod(boxes.sizes), max(boxes.bins[1], 1)) + boxes.sizes[1]
    if terms * max(tensor.size, 1) > MOST_ELEMENTS:
        raise declined(f"samplingRatio is {boxes.ratio}; aclnn-gpu takes at most 2^40 samples")
    return y


def _pooled(out: View, x: View, boxes: _Boxes, takes_greatest: bool) -> list[Step]:
    if not x.layout.size:
        return [clear(out)]
    if not boxes.ratio:
        return _pooled_by_weights(out, x, boxes, takes_greatest)
    steps: list[Step] = []
    for piece in pieces(out.shape[:1], math.prod(boxes.samples + out.shape[1:])):
        target = part(out, piece)
        samples = View.scratch(F32, boxes.samples + target.shape)
        steps.append(mapping(_sampled, samples, boxes.table(x), takes_greatest, *boxes.arguments(samples.shape, piece)))
        rows = samples.reshaped(math.prod(boxes.samples), *target.shape)
        steps.append(reduction(_gathered, target.repeated(0), (0,), rows, takes_greatest))
    return steps


def _corners(
    image: Value, ratio: Value, scale: Value, is_aligned: bool, axes: Sequence[Value]
) -> list[tuple[tuple[Value, ...], Value]]:
    """The index and the weight of each element around a sample. `axes` has six values for each dimension."""
    taps = []
    for position, number, low, high, size, bins in (axes[:6], axes[6:]):
        side = Side.of(scale, is_aligned, low, high, size, bins)
        taps.append(side.taps(side.place(position.cast(F32), number.cast(F32), ratio)))
    return [((_whole(image), y, x), a * b) for (y, a), (x, b) in itertools.product(*taps)]


def _whole(image: Value) -> Value:
    return convert_real(floor(image), I64)


def _sampled(
    x: Table, takes_greatest: bool, image: Value, ratio: Value, scale: Value, is_aligned: bool, *axes: Value
) -> Value:
    corners = _corners(image, ratio, scale, is_aligned, axes)
    terms = [weighted(x[index], weight) for index, weight in corners]
    if takes_greatest:  # of the weighted corners, as ONNX has it
        return functools.reduce(maximum, terms)
    return functools.reduce(Value.__add__, terms) / (ratio * ratio)


def _gathered(sample: Value, takes_greatest: bool) -> Value:
    return greatest(sample) if takes_greatest else total(sample)


def _spread(y: Value, corner: int, image: Value, ratio: Value, scale: Value, is_aligned: bool, *axes: Value) -> Store:
    index, weight = _corners(image, ratio, scale, is_aligned, axes)[corner]
    return Store(y * weight / (ratio * ratio), where=weight != 0, at=index)


def _pooled_by_weights(out: View, x: View, boxes: _Boxes, takes_greatest: bool) -> list[Step]:
    """The boxes decide how many samples there are, so this visits the elements, one dimension at a time."""
    steps: list[Step] = []
    for piece in pieces(out.shape[:1], math.prod(x.shape[1:])) if out.layout.size else ():
        target = part(out, piece)
        planes = View.scratch(x.dtype, (target.shape[0], *x.shape[1:]))
        rows = View.scratch(F32, (*target.shape[:3], x.shape[3]))
        steps.append(mapping(_chosen, planes, *boxes.by_image(x, piece)))
        for dim, (result, source) in enumerate(((rows, planes), (target, rows))):
            weights, weighing = boxes.weights(dim, piece, takes_greatest)
            steps += [weighing, _mixed(result, source, dim, weights)]
    return steps


def _spread_by_weights(sums: View, y: View, boxes: _Boxes) -> list[Step]:
    steps: list[Step] = []
    for piece in pieces(y.shape[:1], math.prod(sums.shape[1:])) if y.layout.size else ():
        terms = part(y, piece)
        rows = View.scratch(F32, (*terms.shape[:3], sums.shape[3]))
        planes = View.scratch(F32, (terms.shape[0], *sums.shape[1:]))
        for dim, result, source in ((1, rows, terms), (0, planes, rows)):
            (weights,), weighing = boxes.weights(dim, piece)
            steps += [weighing, _mixed(result, source, dim, [weights.transposed()])]
        table, images = boxes.by_image(sums, piece)
        steps.append(scatter(_returned, [table], planes, images, adds=True))
    return steps


def _mixed(out: View, x: View, dim: int, weights: list[View]) -> Step:
    """Weighs `x` along one dimension of the planes. The weights are (box, element of `out`, element of `x`)."""
    source = x.repeated(2 + dim, out.shape[2 + dim])
    spread = [each.repeated(1).repeated(2 if dim else 4) for each in weights]
    formula = _mean if len(weights) == 1 else _greatest
    return reduction(formula, out.repeated(3 + dim), (3 + dim,), source, *spread)


def _mean(x: Value, weight: Value) -> Value:
    return total(weighted(x, weight))


def _greatest(x: Value, least: Value, most: Value) -> Value:
    return greatest(where(least == UNTOUCHED, -math.inf, maximum(weighted(x, least), weighted(x, most))))


def _chosen(x: Table, image: Value) -> Value:
    return x[_whole(image)]


def _returned(term: Value, image: Value) -> Store:
    return Store(term, where=term != 0, at=_whole(image))
