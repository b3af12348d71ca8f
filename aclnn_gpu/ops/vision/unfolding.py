"""Between images and the columns of their windows."""

import math
from collections.abc import Sequence

from ...core.dtypes import C128, F32
from ...core.layout import Shape
from ...steps import Step, View, copy
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank
from ..declaration import operator
from ..support import A2_ON, ALL, FLOATS
from .images import clear, require_images, require_shaped, require_sizes
from .windows import Slide, add_patches, at_both_ends, padded_scratch, patches_of, require_slides, windows_in

_FORWARD = ALL.without(C128).on(*A2_ON)
_BACKWARD = FLOATS.on(*A2_ON)
_WINDOW = (
    "const aclIntArray *kernelSize, const aclIntArray *dilation, const aclIntArray *padding, const aclIntArray *stride"
)


@operator("Im2col", f"const aclTensor *self, {_WINDOW}, const aclTensor *out", _FORWARD)
def im2col(
    self: TensorArgument,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
    out: TensorArgument,
) -> list[Step]:
    """A column for each window."""
    x = require_images(_FORWARD, self, 2)
    slides = _require_slides("self", x.shape, kernel, dilation, padding, stride)
    patches, steps = patches_of(x, slides)
    return [*steps, copy(_require_columns(out, patches.shape, self), patches)]


@operator(
    "Im2colBackward", f"const aclTensor *gradOutput, const aclIntArray *inputSize, {_WINDOW}, aclTensor *out", _BACKWARD
)
def im2col_backward(
    columns: TensorArgument,
    sizes: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
    out: TensorArgument,
) -> list[Step]:
    """Images in which each column is added to its window."""
    require_dtypes(_BACKWARD.here, columns)
    require_rank(columns, 2, 3)
    sizes = require_sizes("inputSize", sizes, 2)
    channels = columns.shape[-2] // math.prod(require_sizes("kernelSize", kernel, 2))
    leading = (*columns.shape[:-2], channels)
    slides = _require_slides("out", leading + sizes, kernel, dilation, padding, stride)
    sums, inside = padded_scratch(F32, leading, slides)
    windows = windows_in(sums, slides)
    adding = add_patches(windows, _require_columns(columns, windows.shape, columns))
    return [clear(sums), adding, copy(require_shaped(out, inside.shape, columns), inside)]


def _require_slides(
    name: str,
    shape: Shape,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> list[Slide]:
    named = {"kernelSize": kernel, "stride": stride, "dilation": dilation}
    kernel, stride, dilation = (require_sizes(label, values, 2) for label, values in named.items())
    return require_slides(
        name, shape, kernel, stride, dilation, at_both_ends(require_sizes("padding", padding, 2, least=0))
    )


def _require_columns(tensor: TensorArgument, patches: Shape, model: TensorArgument) -> View:
    """Checks a tensor of columns, and returns its view in the shape of the patches."""
    *batch, channels, height, width, down, across = patches
    columns, dim = require_shaped(tensor, (*batch, channels * height * width, down * across), model), len(batch)
    return columns.unflattened(dim + 1, (down, across)).unflattened(dim, (channels, height, width))
