"""Activation functions that are made of straight pieces, and their gradients."""

from ...core.status import invalid
from ...formula import Value, clamp, total, where
from ...steps import Step, View, dense_input, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_broadcasts_into, require_same_shape, require_shape
from ..declaration import operator
from ..elementwise import IN_PLACE, UNARY, backward, elementwise, with_scalars
from ..promotion import in_floats, promoting

_CONST_SELF = "const aclTensor *self"


@elementwise("Relu", "const aclTensor *self, const aclTensor *out", inplace=IN_PLACE)
def relu(x: Value) -> Value:
    """self where it is positive or NaN, else 0."""
    return where(x <= 0, 0, x)


@elementwise("SquaredRelu", "const aclTensor *input, const aclTensor *out")
def squared_relu(x: Value) -> Value:
    """The square of Relu."""
    return relu(x) * relu(x)


@promoting(
    "AddRelu",
    "const aclTensor *self, const aclTensor *other, aclScalar *alpha, aclTensor *out",
    inplace=IN_PLACE,
)
def add_relu(a: Value, b: Value, alpha: Value) -> Value:
    """Relu of self + alpha * other."""
    return relu(a + alpha * b)


@promoting("Threshold", with_scalars("threshold", "value"), settings=2, inplace=IN_PLACE)
def threshold(x: Value, limit: Value, value: Value) -> Value:
    """`value` where self is at most the threshold, else self."""
    return where(x <= limit, value, x)


@promoting("ThresholdBackward", backward("threshold", out="out"), settings=1)
def threshold_backward(gradient: Value, x: Value, limit: Value) -> Value:
    """The gradient of Threshold, and of Relu."""
    return where(x <= limit, 0, gradient)


@promoting("HardtanhBackward", backward("min", "max", out="out"), settings=2)
def hardtanh_backward(gradient: Value, x: Value, low: Value, high: Value) -> Value:
    """The gradient of Hardtanh, which is 0 at the bounds too.

    That follows CANN's kernel. The vendor's page says otherwise.
    """
    return where((x <= low) | (x >= high), 0, gradient)


@promoting("LeakyRelu", with_scalars("negativeSlope"), inplace=IN_PLACE, settings=1)
def leaky_relu(x: Value, slope: Value) -> Value:
    """x where it is positive, else x times a slope."""
    return where(x > 0, x, x * slope)


@promoting(
    "LeakyReluBackward",
    "const aclTensor *gradOutput, const aclTensor *self, const aclScalar *negativeSlope, bool selfIsResult, "
    "aclTensor *out",
)
def leaky_relu_backward(gradient: Value, x: Value, slope: Value, is_result: bool = False) -> Value:
    """The gradient of LeakyRelu."""
    return where(x > 0, gradient, gradient * slope)


@operator("Prelu", "const aclTensor *self, const aclTensor *weight, aclTensor *out")
def prelu(self: TensorArgument, weight: TensorArgument, out: TensorArgument) -> list[Step]:
    """LeakyRelu with one slope, or one for each index of dimension 1."""
    require_same_shape(out, self)
    slopes, before = _by_channel(weight, self)
    return [*before, mapping(leaky_relu, out.view, self.view, slopes)]


@operator(
    "PreluBackward",
    "const aclTensor *gradOutput, const aclTensor *self, const aclTensor *weight, aclTensor *gradInput, "
    "aclTensor *gradWeight",
    writes="gradInput gradWeight",
)
def prelu_backward(
    gradient: TensorArgument,
    self: TensorArgument,
    weight: TensorArgument,
    of_input: TensorArgument,
    of_weight: TensorArgument,
) -> list[Step]:
    """The gradients of Prelu."""
    require_same_shape(of_input, self)
    require_broadcasts_into(gradient, self)
    slopes, before = _by_channel(weight, self)
    require_shape(of_weight, weight.shape if weight.size == 1 else (weight.size,))
    x, sums = self.view.repeated(0), _by_channel(of_weight, self)[0].repeated(0)  # so that there is a dimension to sum
    dims = [dim for dim, size in enumerate(sums.shape) if size == 1]
    return [
        *before,
        reduction(_slope_gradient, sums, dims, x, gradient.view),
        mapping(leaky_relu_backward, of_input.view, gradient.view, self.view, slopes),
    ]


def _slope_gradient(x: Value, gradient: Value) -> Value:
    return total(where(x > 0, 0, x * gradient)) + 0  # +0.0 for no terms


def _by_channel(weight: TensorArgument, x: TensorArgument) -> tuple[View, list[Step]]:
    """The weight's elements along dimension 1 of `x`, and the steps that must come first."""
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if weight.size not in (1, channels):
        raise invalid(
            f"{weight.name} has shape {list(weight.shape)}; it must have one element, "
            f"or one for each of the {channels} channels of {x.name}"
        )
    shape = tuple(weight.size if dim == 1 else 1 for dim in range(len(x.shape)))
    if weight.size in (1, *weight.shape):
        return with_unit_dimensions(weight.view, shape), []
    dense, copying = dense_input(weight.view)
    return dense.reshaped(*shape), list(copying)


@promoting("Shrink", with_scalars("lambd", "bias"), settings=2)
def shrink(x: Value, gap: Value, bias: Value) -> Value:
    """0 within lambd of zero, and elsewhere self moved toward it by the bias."""
    return where(abs(x) <= gap, 0, where(x > 0, x - bias, x + bias))


@promoting("Softshrink", with_scalars("lambd"), settings=1)
def softshrink(x: Value, gap: Value) -> Value:
    """self moved toward zero by lambd, and no further."""
    return shrink(x, gap, gap)


@promoting("Hardshrink", with_scalars("lambd"), settings=1)
def hardshrink(x: Value, gap: Value) -> Value:
    """0 within lambd of zero, else self."""
    return where(abs(x) <= gap, 0, x)


@promoting("SoftshrinkBackward", backward("lambda"), settings=1)
@promoting("HardshrinkBackward", backward("lambd"), settings=1)
def shrink_backward(gradient: Value, x: Value, gap: Value) -> Value:
    """The gradient where self is beyond the gap about zero, else 0."""
    return where(abs(x) <= gap, 0, gradient)


@promoting("Hardsigmoid", UNARY, in_floats, inplace=_CONST_SELF)
def hardsigmoid(x: Value) -> Value:
    """self / 6 + 1 / 2, kept between 0 and 1."""
    return clamp(x + 3, 0, 6) / 6


@promoting("HardsigmoidBackward", backward(out="out"))
def hardsigmoid_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Hardsigmoid."""
    return where(abs(x) < 3, gradient / 6, 0)


@promoting("Hardswish", "const aclTensor *self, const aclTensor *out", inplace=_CONST_SELF)
def hardswish(x: Value) -> Value:
    """self times its Hardsigmoid."""
    return x * hardsigmoid(x)


@promoting("HardswishBackward", backward(out="out"))
def hardswish_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Hardswish. At -3 and 3 it is that of the middle piece."""
    return where(x < -3, 0, where(x > 3, gradient, gradient * (x / 3 + 0.5)))


@promoting("HardswishBackwardV2", backward(out="out"))
def hardswish_backward_v2(gradient: Value, x: Value) -> Value:
    """The gradient of Hardswish. At -3 and 3 it is that of the outer pieces."""
    return where(x <= -3, 0, where(x >= 3, gradient, gradient * (x / 3 + 0.5)))
