"""Convolution of quantised volumes."""

from collections.abc import Sequence

from ...core.dtypes import BF16, F16
from ...formula import Value
from ...steps import Step, dense_input
from ...steps.convolving import Spacing, convolved
from ..arguments import TensorArgument
from ..checks import require_exact_shape
from ..declaration import operator
from ..optional import MaybeTensor
from .windows import at_both_ends, counts, require_slides


@operator(
    "QuantConvolution",
    "const aclTensor *input, const aclTensor *weight, const aclTensor *bias, const aclTensor *scale, "
    "const aclTensor *offset, const aclIntArray *stride, const aclIntArray *padding, const aclIntArray *dilation, "
    "bool transposed, const aclIntArray *outputPadding, int64_t groups, int32_t offsetx, const char *roundMode, "
    "aclTensor *output",
    writes="output",
    optional="offset outputPadding roundMode",
)
def quant_convolution(
    x: TensorArgument,
    weight: TensorArgument,
    bias: TensorArgument,
    scale: TensorArgument,
    _offset: MaybeTensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    _is_transposed: bool,
    _output_padding: Sequence[int] | None,
    _groups: int,
    _input_offset: int,
    _rounding: str | None,
    out: TensorArgument,
) -> list[Step]:
    """Convolution of i8 in three dimensions, times a scale for each filter, plus bias.

    As on an A2, it is only for three dimensions. The sums are kept in f32, so they are exact only up to 2^24.
    """
    filters, _, *kernel = weight.shape
    require_exact_shape(weight, (filters, x.shape[1], *kernel))
    slides = require_slides(x.name, x.shape, tuple(kernel), tuple(stride), tuple(dilation), at_both_ends(padding))
    out.suggest(BF16 if bias.dtype is BF16 else F16)
    target = require_exact_shape(out, (x.shape[0], filters, *counts(slides)))
    terms = [require_exact_shape(tensor, (filters,)).repeated(0) for tensor in (scale, bias)]
    (image, first), (kernels, second) = dense_input(x.view, F16), dense_input(weight.view, F16)  # which is exact
    views = (target.repeated(1), image.repeated(1), kernels.repeated(0))
    return [*first, *second, convolved(_scaled, *views, list(map(Spacing, stride, dilation, padding)), *terms)]


def _scaled(sums: Value, scale: Value, bias: Value) -> Value:
    return sums * scale + bias
