"""Activation functions that are made of straight pieces, and their gradients."""

from ...core.dtypes import BOOL, I32
from ...core.status import invalid
from ...formula import Value, clamp, total, where
from ...steps import LateScalar, Step, View, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_dtypes, require_like, require_not_negative, require_same_dtype
from ..declaration import operator
from ..elementwise import IN_PLACE, UNARY, backward, elementwise, with_scalars
from ..promotion import in_floats, promoting
from ..support import A2_ON, ALL_FLOATS, FLOATS, REAL, Support

_NUMBERS = REAL.without(BOOL)
_CONST_SELF = "const aclTensor *self"


@elementwise("Relu", "const aclTensor *self, const aclTensor *out", _NUMBERS, inplace=IN_PLACE)
def relu(x: Value) -> Value:
    """self where it is positive or NaN, else 0."""
    return where(x <= 0, 0, x)


@elementwise("SquaredRelu", "const aclTensor *input, const aclTensor *out", FLOATS.on(*A2_ON))
def squared_relu(x: Value) -> Value:
    """The square of Relu."""
    return relu(x) * relu(x)


@promoting(
    "AddRelu",
    "const aclTensor *self, const aclTensor *other, aclScalar *alpha, aclTensor *out",
    _NUMBERS,
    inplace=IN_PLACE,
)
def add_relu(a: Value, b: Value, alpha: Value) -> Value:
    """Relu of self + alpha * other."""
    return relu(a + alpha * b)


@promoting("Threshold", with_scalars("threshold", "value"), _NUMBERS, settings=2, inplace=IN_PLACE)
def threshold(x: Value, limit: Value, value: Value) -> Value:
    """`value` where self is at most the threshold, else self."""
    return where(x <= limit, value, x)


@promoting("ThresholdBackward", backward("threshold", out="out"), _NUMBERS, settings=1)
def threshold_backward(gradient: Value, x: Value, limit: Value) -> Value:
    """The gradient of Threshold, and of Relu."""
    return where(x <= limit, 0, gradient)


@promoting("HardtanhBackward", backward("min", "max", out="out"), FLOATS)
def hardtanh_backward(gradient: Value, x: Value, low: Value, high: Value) -> Value:
    """The gradient of Hardtanh, which is 0 at the bounds too."""
    return where((x <= low) | (x >= high), 0, gradient)


@elementwise("LeakyRelu", with_scalars("negativeSlope"), ALL_FLOATS, inplace=IN_PLACE)
def leaky_relu(x: Value, slope: Value) -> Value:
    """x where it is positive, else x times a slope."""
    return where(x > 0, x, x * slope)


def _require_known_sign(_: TensorArgument, __: TensorArgument, slope: LateScalar, is_result: bool) -> None:
    if is_result:
        require_not_negative("negativeSlope", slope, "if selfIsResult is true, ")


@promoting(
    "LeakyReluBackward",
    "const aclTensor *gradOutput, const aclTensor *self, const aclScalar *negativeSlope, bool selfIsResult, "
    "aclTensor *out",
    ALL_FLOATS,
    check=_require_known_sign,
)
def leaky_relu_backward(gradient: Value, x: Value, slope: Value, is_result: bool = False) -> Value:
    """The gradient of LeakyRelu."""
    return where(x > 0, gradient, gradient * slope)


@operator("Prelu", "const aclTensor *self, const aclTensor *weight, aclTensor *out", FLOATS)
def prelu(self: TensorArgument, weight: TensorArgument, out: TensorArgument) -> list[Step]:
    """LeakyRelu with one slope, or one for each index of dimension 1."""
    require_dtypes(FLOATS.here, self)
    require_like(self, out)
    return [mapping(leaky_relu, out.view, self.view, _by_channel(weight, self))]


@operator(
    "PreluBackward",
    "const aclTensor *gradOutput, const aclTensor *self, const aclTensor *weight, aclTensor *gradInput, "
    "aclTensor *gradWeight",
    FLOATS,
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
    require_dtypes(FLOATS.here, self)
    require_like(self, gradient, of_input)
    slopes = _by_channel(weight, self)
    require_like(weight, of_weight)
    x, sums = self.view.repeated(0), _by_channel(of_weight, self).repeated(0)  # so that there is a dimension to sum
    dims = [dim for dim, size in enumerate(sums.shape) if size == 1]
    return [
        reduction(_slope_gradient, sums, dims, x, gradient.view),
        mapping(leaky_relu_backward, of_input.view, gradient.view, self.view, slopes),
    ]


def _slope_gradient(x: Value, gradient: Value) -> Value:
    return total(where(x > 0, 0, x * gradient)) + 0  # +0.0 for no terms


def _by_channel(weight: TensorArgument, x: TensorArgument) -> View:
    require_same_dtype(weight, x)
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if [size for size in weight.shape if size != 1] not in ([], [channels]):
        raise invalid(
            f"{weight.name} has shape {list(weight.shape)}; it must be a line of one element, "
            f"or of one for each of the {channels} channels of {x.name}"
        )
    return with_unit_dimensions(weight.view, tuple(weight.size if dim == 1 else 1 for dim in range(len(x.shape))))


def _require_gap(_self: TensorArgument, gap: LateScalar, _bias: LateScalar | None = None) -> None:
    require_not_negative("lambd", gap)


@promoting("Shrink", with_scalars("lambd", "bias"), FLOATS, check=_require_gap)
def shrink(x: Value, gap: Value, bias: Value) -> Value:
    """0 within lambd of zero, and elsewhere self moved toward it by the bias."""
    return where(abs(x) <= gap, 0, where(x > 0, x - bias, x + bias))


@promoting("Softshrink", with_scalars("lambd"), FLOATS, check=_require_gap)
def softshrink(x: Value, gap: Value) -> Value:
    """self moved toward zero by lambd, and no further."""
    return shrink(x, gap, gap)


@promoting("Hardshrink", with_scalars("lambd"), FLOATS)
def hardshrink(x: Value, gap: Value) -> Value:
    """0 within lambd of zero, else self."""
    return where(abs(x) <= gap, 0, x)


@promoting("SoftshrinkBackward", backward("lambda"), FLOATS)
@promoting("HardshrinkBackward", backward("lambd"), FLOATS)
def shrink_backward(gradient: Value, x: Value, gap: Value) -> Value:
    """The gradient where self is beyond the gap about zero, else 0."""
    return where(abs(x) <= gap, 0, gradient)


@promoting("Hardsigmoid", UNARY, Support((I32, *FLOATS.dtypes)), in_floats, inplace=_CONST_SELF)
def hardsigmoid(x: Value) -> Value:
    """self / 6 + 1 / 2, kept between 0 and 1."""
    return clamp(x + 3, 0, 6) / 6


@promoting("HardsigmoidBackward", backward(out="out"), FLOATS)
def hardsigmoid_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Hardsigmoid."""
    return where(abs(x) < 3, gradient / 6, 0)


@elementwise("Hardswish", "const aclTensor *self, const aclTensor *out", FLOATS, inplace=_CONST_SELF)
def hardswish(x: Value) -> Value:
    """self times its Hardsigmoid."""
    return x * hardsigmoid(x)


@promoting("HardswishBackward", backward(out="out"), FLOATS)
def hardswish_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Hardswish. At -3 and 3 it is that of the middle piece."""
    return where(x < -3, 0, where(x > 3, gradient, gradient * (x / 3 + 0.5)))


@promoting("HardswishBackwardV2", backward(out="out"), FLOATS)
def hardswish_backward_v2(gradient: Value, x: Value) -> Value:
    """The gradient of Hardswish. At -3 and 3 it is that of the outer pieces."""
    return where(x <= -3, 0, where(x >= 3, gradient, gradient * (x / 3 + 0.5)))
