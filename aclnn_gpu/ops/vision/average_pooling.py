"""Means over windows."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import widened
from ...core.scalars import Scalar
from ...steps import LateScalar, Step, View, reduction
from ..arguments import TensorArgument
from ..checks import require_rank
from ..declaration import operator
from ..formulas import mean_of
from ..math_types import require_math_type
from ..support import A2_AND_310P, A2_ON, ALL_FLOATS, BUT_310B, FLOATS, Support
from .images import channels_first, require_images, require_shaped, require_sizes
from .pooling_taps import adaptive, averaging, dividing, shares_of_adaptive, sliding
from .taps import Taps, resample, resample_backward, resampled_shape
from .windows import require_pooling

_WIDELY = FLOATS.on(*BUT_310B)
_IN_3D = FLOATS.on(*A2_AND_310P)
_ON_A2 = FLOATS.on(*A2_ON)
_OF_GLOBAL = ALL_FLOATS.on(*BUT_310B)
_BOTH = "const aclTensor *gradOutput, const aclTensor *self"
_WINDOW = (
    "const aclIntArray *kernelSize, const aclIntArray *stride, const aclIntArray *padding, bool ceilMode, "
    "bool countIncludePad, int64_t divisorOverride"
)


class _MeanWindow(NamedTuple):
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    rounds_up: bool
    counts_padding: bool
    divisor: LateScalar  # 0 for the number of elements


@operator(
    "AvgPool2d",
    "const aclTensor *self, const aclIntArray *kernelSize, const aclIntArray *strides, const aclIntArray *paddings, "
    "const bool ceilMode, const bool countIncludePad, const int64_t divisorOverride, const int8_t cubeMathType, "
    "aclTensor *out",
    _WIDELY,
    family="avgpool2d",
    varying="divisorOverride",
)
def avg_pool2d(
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: LateScalar,
    math_type: int,
    out: TensorArgument,
) -> list[Step]:
    """The mean of each window."""
    window = _MeanWindow(kernel, stride, padding, rounds_up, counts_padding, divisor)
    x = require_images(_WIDELY, self, 2)
    require_math_type(math_type, x.dtype)
    return _forward(out, self, _require_taps(x, 2, window, ("strides", "paddings")))


@operator(
    "AvgPool3d",
    f"const aclTensor *self, {_WINDOW}, aclTensor *out",
    _IN_3D,
    family="avgpool3d",
    varying="divisorOverride",
)
def avg_pool3d(
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The mean of each window."""
    window = _MeanWindow(kernel, stride, padding, rounds_up, counts_padding, divisor)
    return _forward(out, self, _require_taps(require_images(_IN_3D, self, 3), 3, window))


@operator(
    "AvgPool2dBackward",
    f"{_BOTH}, {_WINDOW}, int8_t cubeMathType, aclTensor *gradInput",
    _WIDELY,
    family="avgpool2d_backward",
    writes="gradInput",
    varying="divisorOverride",
)
def avg_pool2d_backward(
    gradient: TensorArgument,
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: LateScalar,
    math_type: int,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of aclnnAvgPool2d."""
    window = _MeanWindow(kernel, stride, padding, rounds_up, counts_padding, divisor)
    x = require_images(_WIDELY, self, 2)
    require_math_type(math_type, x.dtype)
    return _backward(out, gradient, self, _require_taps(x, 2, window))


@operator(
    "AvgPool3dBackward",
    f"{_BOTH}, {_WINDOW}, aclTensor *output",
    _ON_A2,
    family="avgpool3d_backward",
    writes="output",
    varying="divisorOverride",
)
def avg_pool3d_backward(
    gradient: TensorArgument,
    self: TensorArgument,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of aclnnAvgPool3d."""
    window = _MeanWindow(kernel, stride, padding, rounds_up, counts_padding, divisor)
    return _backward(out, gradient, self, _require_taps(require_images(_ON_A2, self, 3), 3, window))


def _declare_adaptive(rank: int, support: Support) -> None:
    name = f"AdaptiveAvgPool{rank}d"

    @operator(name, "const aclTensor *self, const aclIntArray *outputSize, aclTensor *out", support)
    def forward(self: TensorArgument, lengths: Sequence[int], out: TensorArgument) -> list[Step]:
        """The means of outputSize windows that cover each plane."""
        sizes = require_images(support, self, rank).shape[-rank:]
        return _forward(out, self, adaptive(sizes, require_sizes("outputSize", lengths, rank, least=0), divides=True))

    @operator(f"{name}Backward", f"{_BOTH}, aclTensor *out", _WIDELY)
    def backward(gradient: TensorArgument, self: TensorArgument, out: TensorArgument) -> list[Step]:
        """The gradient of an adaptive mean."""
        sizes, lengths = (require_images(_WIDELY, tensor, rank).shape[-rank:] for tensor in (self, gradient))
        axes = adaptive(sizes, lengths, divides=True)
        is_gathered = all(lengths) and not all(taps.tiles for taps in axes)
        return _backward(out, gradient, self, axes, shares_of_adaptive(sizes, lengths) if is_gathered else None)


_declare_adaptive(2, _WIDELY)
_declare_adaptive(3, _IN_3D)


@operator("GlobalAveragePool", "const aclTensor *self, aclTensor *out", _OF_GLOBAL)
def global_average_pool(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The mean of each plane."""
    require_rank(self, *range(4, 9))
    sizes = require_images(_OF_GLOBAL, self, len(self.shape) - 2).shape[2:]
    return _forward(out, self, adaptive(sizes, [1] * len(sizes), divides=True))


def _require_taps(
    x: View, rank: int, window: _MeanWindow, names: tuple[str, str] = ("stride", "padding")
) -> list[Taps]:
    slides = require_pooling(x.shape, rank, window.kernel, window.stride, window.padding, [1], window.rounds_up, names)
    if window.divisor.decide(bool):
        return [dividing(slides[0], window.divisor), *map(sliding, slides[1:])]
    return [averaging(slide, bool(window.counts_padding)) for slide in slides]


def _forward(out: TensorArgument, self: TensorArgument, axes: Sequence[Taps]) -> list[Step]:
    x = channels_first(self)
    y = require_shaped(out, resampled_shape(x, axes), self)
    if x.layout.size and all(taps.length == 1 and taps.tiles and taps.divides for taps in axes):  # of whole planes
        count = Scalar.of(x.layout.size // y.layout.size, widened(x.dtype))
        return [reduction(mean_of, y, range(len(x.shape))[-len(axes) :], x, count)]
    return resample(y, x, axes)


def _backward(
    out: TensorArgument,
    gradient: TensorArgument,
    self: TensorArgument,
    axes: Sequence[Taps],
    transposed: Sequence[Taps] | None = None,
) -> list[Step]:
    """Plans a mean pool's gradient. With the `transposed` taps it gathers, which is faster than a scattered sum."""
    x = channels_first(self)
    y = require_shaped(gradient, resampled_shape(x, axes), self)
    target = require_shaped(out, x.shape, self)
    return resample(target, y, transposed) if transposed else resample_backward(target, y, axes)
