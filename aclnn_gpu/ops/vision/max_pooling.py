"""The greatest elements of windows, and the way back to their places."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.division import ceil_div
from ...core.dtypes import I8, I32, I64
from ...core.layout import Layout, Shape
from ...core.status import invalid
from ...formula import Store, Value, folds
from ...steps import Step, View, copy, reduction, scatter
from ..arguments import TensorArgument
from ..declaration import operator
from .images import by_place, channels_first, ignore_formats, require_images, require_shaped, require_sizes, sums_for
from .pooling_taps import adaptive, sliding
from .taps import Taps, greatest, resample_backward, resampled_shape
from .windows import require_pooling, require_slides

_INDEX_DTYPES = {2: I64, 3: I32}  # that the pools of each rank all take
_WINDOW = (
    "const aclIntArray *kernelSize, const aclIntArray *stride, const aclIntArray *padding, "
    "const aclIntArray *dilation, bool ceilMode"
)
_FORWARD = f"const aclTensor *self, {_WINDOW}, aclTensor *out, aclTensor *indices"
_SAVED = "const aclTensor *gradOutput, const aclTensor *self, const aclTensor *indices"
_BACKWARD = f"{_SAVED}, {_WINDOW}, aclTensor *gradInput"


class _MaxWindow(NamedTuple):
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    rounds_up: bool


def _declare_sliding(name: str, rank: int) -> None:
    @operator(name, _FORWARD, writes="indices")
    def forward(
        self: TensorArgument,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        rounds_up: bool,
        out: TensorArgument,
        indices: TensorArgument,
    ) -> list[Step]:
        """The greatest element of each window, and its place in its plane.

        NaN and -inf are treated as in PyTorch, although the vendor's pages rule them out. As on a card, the dilation
        must be 1.
        """
        window = _MaxWindow(kernel, stride, padding, dilation, rounds_up)
        ignore_formats(self, out, indices)
        indices.suggest(_INDEX_DTYPES[rank])
        return _with_indices(out, indices, self, _require_taps(self, rank, window))

    @operator(f"{name}Backward", _BACKWARD, writes="gradInput")
    def backward(
        gradient: TensorArgument,
        self: TensorArgument,
        indices: TensorArgument,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        rounds_up: bool,
        out: TensorArgument,
    ) -> list[Step]:
        """The gradient of a max pool."""
        window = _MaxWindow(kernel, stride, padding, dilation, rounds_up)
        ignore_formats(gradient, self, indices, out)
        return _backward(out, gradient, self, indices, _require_taps(self, rank, window))


def _declare_adaptive(rank: int) -> None:
    name = f"AdaptiveMaxPool{rank}d"

    @operator(
        name,
        "const aclTensor *self, const aclIntArray *outputSize, aclTensor *outputOut, aclTensor *indicesOut",
    )
    def forward(
        self: TensorArgument, lengths: Sequence[int], out: TensorArgument, indices: TensorArgument
    ) -> list[Step]:
        """The greatest elements of outputSize windows that cover each plane, and their places in it.

        NaN and -inf are treated as in PyTorch.
        """
        indices.suggest(_INDEX_DTYPES[rank])
        sizes = require_images(self, rank).shape[-rank:]
        axes = adaptive(sizes, require_sizes("outputSize", lengths), divides=False)
        return _with_indices(out, indices, self, axes)

    @operator(f"{name}Backward", f"{_SAVED}, aclTensor *gradInput", writes="gradInput")
    def backward(
        gradient: TensorArgument, self: TensorArgument, indices: TensorArgument, out: TensorArgument
    ) -> list[Step]:
        """The gradient of an adaptive max pool."""
        ignore_formats(gradient, self, indices, out)
        sizes, lengths = require_images(self, rank).shape[-rank:], gradient.shape[-rank:]
        return _backward(out, gradient, self, indices, adaptive(sizes, lengths, divides=False))


_declare_sliding("MaxPool2dWithIndices", 2)
_declare_sliding("MaxPool3dWithArgmax", 3)
_declare_adaptive(2)
_declare_adaptive(3)


@operator("MaxPool2dWithMask", _FORWARD, family="max_pool2d_with_indices", writes="indices")
def max_pool2d_with_mask(
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    rounds_up: bool,
    out: TensorArgument,
    mask: TensorArgument,
) -> list[Step]:
    """The greatest element of each window, and a mask that only the backward operator can read.

    The mask has CANN's shape, but its contents are our own. As on a card, torch_npu returns it for
    `return_indices=True` in one and two dimensions. With TORCH_NPU_USE_COMPATIBLE_IMPL=1, torch_npu returns int32
    indices instead.

    See aclnnMaxPool2dWithIndices for NaN and the dilation.
    """
    window = _MaxWindow(kernel, stride, padding, dilation, rounds_up)
    ignore_formats(self, out, mask)
    axes, x = _require_taps(self, 2, window), channels_first(self)
    y = require_shaped(out, resampled_shape(x, axes))
    mask.suggest(I8)
    places, kept = View.scratch(I32, y.shape), _require_mask(mask, y.shape, axes)
    return greatest(y, places, x, axes) + ([copy(kept, _as_bytes(places, kept.shape))] if kept else [])


@operator(
    "MaxPool2dWithMaskBackward",
    _BACKWARD,
    family="max_pool2d_with_indices_backward",
    writes="gradInput",
)
def max_pool2d_with_mask_backward(
    gradient: TensorArgument,
    self: TensorArgument,
    mask: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    rounds_up: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of aclnnMaxPool2dWithMask."""
    window = _MaxWindow(kernel, stride, padding, dilation, rounds_up)
    ignore_formats(gradient, self, mask, out)
    axes, x = _require_taps(self, 2, window), channels_first(self)
    y, target = require_shaped(gradient, resampled_shape(x, axes)), require_shaped(out, x.shape)
    if not (kept := _require_mask(mask, y.shape, axes)):
        return resample_backward(target, y, axes)
    places = View.scratch(I32, y.shape)
    return [copy(_as_bytes(places, kept.shape), kept), *_added_at(target, y, places, 2)]


@operator(
    "MaxPool",
    "const aclTensor *self, const aclIntArray *kernelShape, const aclIntArray *strides, const int64_t autoPad, "
    "const aclIntArray *pads, const aclIntArray *dilations, const int64_t ceilMode, aclTensor *out",
)
def max_pool(
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    _auto_pad: int,
    pads: Sequence[int],
    _dilations: Sequence[int],
    rounds_up: int,
    out: TensorArgument,
) -> list[Step]:
    """The greatest element of each window, by ONNX's conventions.

    NaN and -inf are treated as in PyTorch, although the vendor's pages rule them out. As on a card, the dilation must
    be 1.
    """
    ignore_formats(self, out)
    x = require_images(self, 2)
    kernel, stride = require_sizes("kernelShape", kernel, 2), require_sizes("strides", stride, 2) or (1, 1)
    ends = require_sizes("pads", pads, 2) or (0, 0)
    padding = list(zip(ends[:2], ends[-2:], strict=True))
    if any(sum(pair) > size for pair, size in zip(padding, kernel, strict=True)):
        raise invalid(f"pads is {list(pads)}; both ends together must be at most kernelShape, {list(kernel)}")
    slides = require_slides("self", x.shape, kernel, stride, (1, 1), padding, bool(rounds_up))
    return _with_indices(out, None, self, list(map(sliding, slides)))


@operator("GlobalMaxPool", "const aclTensor *self, aclTensor *out")
def global_max_pool(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The greatest element of each plane."""
    rank = len(self.shape) - 2
    x = require_images(self, rank)
    y = require_shaped(out, (*x.shape[:2], *[1] * rank))
    return [reduction(folds.greatest, y, range(2, 2 + rank), x)]


def _require_taps(self: TensorArgument, rank: int, window: _MaxWindow) -> list[Taps]:
    return list(map(sliding, require_pooling(require_images(self, rank).shape, rank, *window)))


def _require_mask(mask: TensorArgument, shape: Shape, axes: Sequence[Taps]) -> View | None:
    """The part that holds the places as int32s: the start of two rows for each plane. A 1 x 1 kernel needs none."""
    rows, windows = math.prod(taps.width for taps in axes), math.prod(shape[-2:])
    view = require_shaped(mask, (*shape[:-2], rows, 32 * (ceil_div(windows, 16) + 1)))
    return view.narrowed(len(shape) - 2, 0, 2).narrowed(len(shape) - 1, 0, 2 * windows) if rows > 1 else None


def _as_bytes(dense: View, shape: Shape) -> View:
    return View(dense.buffer, Layout.row_major(I8, shape))


def _with_indices(
    out: TensorArgument, indices: TensorArgument | None, self: TensorArgument, axes: Sequence[Taps]
) -> list[Step]:
    x = channels_first(self)
    y = require_shaped(out, resampled_shape(x, axes))
    if not indices:
        return greatest(y, View.scratch(I32, y.shape), x, axes)
    return greatest(y, require_shaped(indices, y.shape), x, axes)


def _backward(
    out: TensorArgument, gradient: TensorArgument, self: TensorArgument, indices: TensorArgument, axes: Sequence[Taps]
) -> list[Step]:
    x = channels_first(self)
    y = require_shaped(gradient, resampled_shape(x, axes))
    return _added_at(require_shaped(out, x.shape), y, require_shaped(indices, y.shape), len(axes))


def _added_at(out: View, y: View, places: View, rank: int) -> list[Step]:
    sums, clearing, afterwards = sums_for(out)
    return [clearing, scatter(stored_at, [by_place(sums, rank, "indices")], y, places, adds=True), *afterwards]


def stored_at(y: Value, place: Value) -> Store:
    return Store(y, at=place)
