"""Convolutions in one to three dimensions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.status import invalid
from ...steps import Step, View, dense_input, reduction
from ...steps.convolving import Spacing, convolved, weight_gradient
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from ..formulas import sum_of, with_bias
from ..math_types import allows_hf32, factor_dtype
from ..optional import asked_for
from .images import channels_first, require_shaped, require_sizes
from .windows import at_both_ends, counts, require_slides

_LONGEST_CUBE_STRIDE = 63
_MOST_TRANSPOSED_REACH = 255  # of a dilated kernel, past the padding
_STEPS = "const aclIntArray *stride, const aclIntArray *padding, const aclIntArray *dilation"
_GRADIENTS = "int8_t cubeMathType, aclTensor *gradInput, aclTensor *gradWeight, aclTensor *gradBias"


class _ConvolutionOptions(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    is_transposed: bool = False
    output_padding: Sequence[int] | None = None
    groups: int = 1


class _Products(NamedTuple):
    """Makes the steps of a checked convolution. The windows slide over `x`, and `y` has an element for each."""

    spacings: Sequence[Spacing]
    groups: int
    allows_hf32: bool = False

    def forward(self, y: View, x: View, weight: View, bias: View | None) -> Step:
        views = self._grouped(y, 1), self._grouped(x, 1), self._grouped(weight, 0)
        return convolved(
            with_bias, *views, self.spacings, bias and self._grouped(bias, 0), allows_hf32=self.allows_hf32
        )

    def transposed(self, x: View, y: View, weight: View, bias: View | None) -> Step:
        swapped = self._grouped(weight, 0).permuted([0, 2, 1, *range(3, len(weight.shape) + 1)])
        views = self._grouped(x, 1), self._grouped(y, 1), swapped
        return convolved(
            with_bias,
            *views,
            self.spacings,
            bias and self._grouped(bias, 0),
            is_transposed=True,
            allows_hf32=self.allows_hf32,
        )

    def of_weight(self, weight: View, x: View, y: View) -> Step:
        return weight_gradient(
            self._grouped(weight, 0), self._grouped(x, 1), self._grouped(y, 1), self.spacings, self.allows_hf32
        )

    def in_one_dtype(self, math_type: int, *views: View) -> tuple["_Products", list[View], list[Step]]:
        """These products at the precision that `math_type` asks for, their factors, and steps to convert those."""
        common = factor_dtype(math_type, views[0].dtype if len({view.dtype for view in views}) == 1 else F32)
        converted = [(view, []) if view.dtype is common else dense_input(view, common) for view in views]
        products = self._replace(allows_hf32=allows_hf32(math_type, common))
        return products, [view for view, _ in converted], [step for _, steps in converted for step in steps]

    def _grouped(self, view: View, dim: int) -> View:
        return view.split(dim, self.groups, view.shape[dim] // self.groups)


@operator(
    "Convolution",
    f"const aclTensor *input, const aclTensor *weight, const aclTensor *bias, {_STEPS}, bool transposed, "
    "const aclIntArray *outputPadding, const int64_t groups, aclTensor *output, int8_t cubeMathType",
    writes="output",
    optional="bias outputPadding",
)
def convolution(
    x: TensorArgument,
    weight: TensorArgument,
    bias: TensorArgument | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int] | None,
    groups: int,
    out: TensorArgument,
    math_type: int,
) -> list[Step]:
    """The correlation of input with each filter of weight, or its transpose, plus bias.

    CANN's limits on kernels, strides and padding are enforced. The vendor's page also limits the padding and the sizes
    of a plain convolution in one or two dimensions. Those limits are not enforced, because the vendor's source has a
    path for larger ones.

    The workspace holds copies of the operands that a kernel cannot read as they lie, and the partial sums of a weight's
    gradient. A transposed convolution, and the gradient of an input, multiply the zeros past the edge just as they do
    padding. So a weight that is not finite gives NaN there.

    On the CPU, a 3 x 3 convolution and its gradients use Winograd's F(2 x 2, 3 x 3) if the stride and the dilation are
    1, a group has at least 16 channels and 16 filters, and there are at least 192 windows. Each result still depends
    only on its own window, and infinities and NaN come out as from a plain sum. If a tensor's greatest value is over
    about 2,000 times its typical one, the plain sum is used, since it loses no precision beside such an outlier.
    """
    options = _ConvolutionOptions(stride, padding, dilation, is_transposed, output_padding, groups)
    products, shape = _require_convolution(x, channels_first(x), channels_first(weight), options)
    if all(shape) and not (x.size and weight.size):
        raise invalid(f"{x.name} or weight is empty; then the result must be too, but it has shape {list(shape)}")
    if is_transposed and all(shape):
        _require_transposed_reach(channels_first(weight).shape[2:], dilation, padding)
    products, (a, b), steps = products.in_one_dtype(math_type, channels_first(x), channels_first(weight))
    if _cuts_a_signal(x.shape, weight.shape, options):
        products = products._replace(allows_hf32=False)
    run = products.transposed if options.is_transposed else products.forward
    return [*steps, run(require_shaped(out, shape), a, b, _require_bias(bias, shape[1]) if bias else None)]


@operator(
    "ConvolutionBackward",
    "const aclTensor *gradOutput, const aclTensor *input, const aclTensor *weight, const aclIntArray *biasSizes, "
    f"{_STEPS}, bool transposed, const aclIntArray *outputPadding, int groups, const aclBoolArray *outputMask, "
    + _GRADIENTS,
    writes="gradInput gradWeight gradBias",
    optional="biasSizes gradInput gradWeight gradBias",
)
def convolution_backward(
    gradient: TensorArgument,
    x: TensorArgument,
    weight: TensorArgument,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int] | None,
    groups: int,
    mask: Sequence[bool],
    math_type: int,
    of_x: TensorArgument | None,
    of_weight: TensorArgument | None,
    of_bias: TensorArgument | None,
) -> list[Step]:
    """Those gradients of a convolution that outputMask asks for.

    See aclnnConvolution.
    """
    options = _ConvolutionOptions(stride, padding, dilation, is_transposed, output_padding, groups)
    outs = asked_for(mask, gradInput=of_x, gradWeight=of_weight, gradBias=of_bias)
    if is_transposed and len(stride) == 3 and any(map(int.__ge__, output_padding or (), stride)):
        raise invalid(f"outputPadding is {list(output_padding or ())}; in three dimensions it must be below stride")
    views = channels_first(x), channels_first(weight)
    products, shape = _require_convolution(x, *views, options)
    if not x.size and mask[2] and tuple(bias_sizes or ()) != shape[1:2]:
        raise invalid(f"biasSizes is {list(bias_sizes or ())}; for an empty input it must be [{shape[1]}]")
    if not x.size and mask[0] and 0 not in x.shape[:2]:
        raise invalid(f"input has shape {list(x.shape)}; if it is empty, it must have no images or no channels")
    shapes = (*(view.shape for view in views), shape[1:2])
    targets = [require_shaped(out, shape) if out else None for out, shape in zip(outs, shapes, strict=True)]
    products, inputs, steps = products.in_one_dtype(math_type, require_shaped(gradient, shape), *views)
    return steps + _gradients(products, options.is_transposed, inputs, targets)


@operator(
    "ConvDepthwise2d",
    "const aclTensor *self, const aclTensor *weight, const aclIntArray *kernelSize, const aclTensor *bias, "
    f"{_STEPS}, aclTensor *out, int8_t cubeMathType",
    family="convolution",
    optional="bias",
)
def conv_depthwise2d(
    x: TensorArgument,
    weight: TensorArgument,
    kernel: Sequence[int],
    bias: TensorArgument | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    out: TensorArgument,
    math_type: int,
) -> list[Step]:
    """A convolution in which each channel is a group.

    See aclnnConvolution.
    """
    if tuple(kernel) != channels_first(weight).shape[2:]:
        raise invalid(f"kernelSize is {list(kernel)}; it must be the end of the shape of weight, {list(weight.shape)}")
    groups = max(x.shape[1], 1)
    return convolution(x, weight, bias, stride, padding, dilation, False, None, groups, out, math_type)


@operator(
    "ConvTbc",
    "const aclTensor *self, const aclTensor *weight, const aclTensor *bias, const int64_t pad, aclTensor *output, "
    "int8_t cubeMathType",
    family="convolution",
    writes="output",
)
def conv_tbc(
    x: TensorArgument, weight: TensorArgument, bias: TensorArgument, pad: int, out: TensorArgument, math_type: int
) -> list[Step]:
    """A convolution of (time, batch, channels) by (kernel, channels, filters)."""
    products, views = _require_tbc(x, weight, bias, pad, out)
    products, (a, b), steps = products.in_one_dtype(math_type, *views[1:])
    return [*steps, products.forward(views[0], a, b, _require_bias(bias, b.shape[0]))]


@operator(
    "ConvTbcBackward",
    "const aclTensor *self, const aclTensor *input, const aclTensor *weight, const aclTensor *bias, int64_t pad, "
    + _GRADIENTS,
    family="convolution_backward",
    writes="gradInput gradWeight gradBias",
)
def conv_tbc_backward(
    gradient: TensorArgument,
    x: TensorArgument,
    weight: TensorArgument,
    bias: TensorArgument,
    pad: int,
    math_type: int,
    of_x: TensorArgument,
    of_weight: TensorArgument,
    of_bias: TensorArgument,
) -> list[Step]:
    """The gradients of aclnnConvTbc."""
    outs = (of_x, of_weight, of_bias)
    products, views = _require_tbc(x, weight, bias, pad, gradient)
    for out, model in zip(outs, (x, weight, bias), strict=True):
        require_shape(out, model.shape)
    targets = (of_x.view.moved_last(0), of_weight.view.permuted([2, 1, 0]), _require_bias(of_bias, bias.size))
    products, inputs, steps = products.in_one_dtype(math_type, *views)
    return steps + _gradients(products, False, inputs, targets)


def _require_bias(bias: TensorArgument, channels: int) -> View:
    if bias.shape != (channels,):
        raise invalid(f"{bias.name} has shape {list(bias.shape)}; it must be [{channels}], one for each output channel")
    return bias.view


def _require_convolution(
    tensor: TensorArgument, x: View, weight: View, options: _ConvolutionOptions
) -> tuple[_Products, Shape]:
    """Checks a convolution. Returns it, and the shape of its result."""
    rank, groups, kernel = len(x.shape) - 2, options.groups, weight.shape[2:]
    if 0 in kernel:
        raise invalid(f"weight has shape {list(weight.shape)}; it must end with a kernel of {rank} positive sizes")
    stride, dilation = require_sizes("stride", options.stride), require_sizes("dilation", options.dilation)
    ends = require_sizes("padding", options.padding)
    padding = at_both_ends(ends) if len(ends) == rank else list(zip(ends[::2], ends[1::2], strict=True))
    if weight.shape[0] % groups:
        raise invalid(f"groups is {groups}; it must divide the first size of weight, {weight.shape[0]}")
    sides = (weight.shape[1] * groups, weight.shape[0])
    taken, given = reversed(sides) if options.is_transposed else sides
    if x.shape[1] != taken:
        raise invalid(
            f"{tensor.name} has {x.shape[1]} channels; for weight of shape {list(weight.shape)} and {groups} groups "
            f"it must have {taken}"
        )
    products = _Products(list(map(Spacing, stride, dilation, (before for before, _ in padding))), groups)
    if not options.is_transposed:
        slides = require_slides(tensor.name, x.shape, kernel, stride, dilation, padding, may_give_none=not tensor.size)
        return products, (x.shape[0], given, *counts(slides))

    extras = require_sizes("outputPadding", options.output_padding or ())[:rank]
    if any(extra >= max(steps) for extra, *steps in zip(extras, stride, dilation, strict=True)):
        raise invalid(f"outputPadding is {list(extras)}; it must be below stride or dilation")
    columns = zip(x.shape[2:], kernel, stride, dilation, extras, padding, strict=True)
    sizes = [(n - 1) * step + (k - 1) * gap + 1 + extra - sum(pad) for n, k, step, gap, extra, pad in columns]
    if min(sizes) < 1:
        raise invalid(f"padding is {list(ends)}, which gives planes of {sizes}; they must not be empty")
    require_slides("the result", shape := (x.shape[0], given, *sizes), kernel, stride, dilation, padding)
    return products, shape


def _cuts_a_signal(x: Shape, weight: Shape, options: _ConvolutionOptions) -> bool:
    """Whether one channel is cut into long frames side by side. A card runs that as a product, and never in HF32."""
    is_plain = not (options.is_transposed or any(options.padding)) and tuple(options.dilation) == (1,)
    return is_plain and x[1] == 1 and weight[2] == options.stride[0] > _LONGEST_CUBE_STRIDE


def _require_transposed_reach(kernel: Shape, dilation: Sequence[int], padding: Sequence[int]) -> None:
    """A card runs a transposed convolution as a plain one, whose padding its cube unit limits."""
    least = 0 if len(kernel) == 3 else -math.inf
    reaches = [(k - 1) * gap - before for k, gap, before in zip(kernel, dilation, padding, strict=False)][-2:]
    if not all(least <= reach <= _MOST_TRANSPOSED_REACH for reach in reaches):
        raise invalid(
            f"the kernel is {list(kernel)}, dilation is {list(dilation)} and padding is {list(padding)}; "
            f"(kernel - 1) * dilation - padding must be {'from 0 to' if least == 0 else 'at most'} "
            f"{_MOST_TRANSPOSED_REACH} along the height and the width, and is {reaches}"
        )


def _require_tbc(
    x: TensorArgument, weight: TensorArgument, bias: TensorArgument, pad: int, y: TensorArgument
) -> tuple[_Products, list[View]]:
    """Checks a ConvTbc. Returns the convolution, and the views of y, x and weight in the usual order of dimensions."""
    views = [x.view.moved_last(0), weight.view.permuted([2, 1, 0])]
    options = _ConvolutionOptions([1], [pad], [1])
    products, (batch, channels, length) = _require_convolution(x, views[0], views[1], options)
    require_shape(bias, (channels,))
    require_shape(y, (length, batch, channels))
    return products, [y.view.moved_last(0), *views]


def _gradients(
    products: _Products, is_transposed: bool, inputs: Sequence[View], outs: Sequence[View | None]
) -> list[Step]:
    (gradient, x, weight), (of_x, of_weight, of_bias) = inputs, outs
    steps = [_bias_gradient(of_bias, gradient)] if of_bias else []
    if of_weight:
        steps.append(products.of_weight(of_weight, *((gradient, x) if is_transposed else (x, gradient))))
    if of_x:
        steps.append((products.forward if is_transposed else products.transposed)(of_x, gradient, weight, None))
    return steps


def _bias_gradient(bias: View, gradient: View) -> Step:
    by_channel = gradient.moved_last(1)
    others = range(len(by_channel.shape) - 1)
    return reduction(sum_of, bias.broadcast_to((*(1 for _ in others), *bias.shape)), others, by_channel)
