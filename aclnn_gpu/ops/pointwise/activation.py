"""Curved activation functions, and their gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...formula import Complex, Numeric, Value, analytic, erfc, exp, expm1, log1p, logistic, minimum, where
from ...steps import Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..elementwise import IN_PLACE, UNARY, backward, elementwise, with_scalars
from ..promotion import in_floats, promoted_map, promoting

_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_FAST_GELU_SCALE = 1.702
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_OF_OUTPUT = backward(of="output")


def _gated(x: Value, u: Value) -> Value:
    """x * logistic(u), in a form that neither cancels nor overflows."""
    decay = exp(-abs(u), is_at_most_zero=True)
    return where(u < 0, x * decay, x) / (1 + decay)


def _gated_slope(u: Value, growth: Value) -> Value:
    """The derivative of x * logistic(u). `growth` is x times the derivative of u."""
    decay = exp(-abs(u), is_at_most_zero=True)
    share = 1 / (1 + decay)
    return (where(u < 0, decay, 1) + where(decay == 0, 0, growth * decay * share)) * share


def _gelu_argument(x: Value) -> Value:
    """The u for which GELU's tanh form is x * logistic(u), since (1 + tanh(u / 2)) / 2 is logistic(u)."""
    return _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)


@elementwise("Gelu", UNARY)
def gelu(x: Value) -> Value:
    """GELU in its tanh form.

    CANN's kernel has this form too. torch_npu calls it for `F.gelu(x)` by default, so that result is up to 5e-4 from
    PyTorch's exact one. aclnnGeluV2 has the exact form.
    """
    return _gated(x, _gelu_argument(x))


@promoting("GeluBackward", backward(out_kind="const aclTensor"), narrows=True)
def gelu_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Gelu.

    It is the gradient of the tanh form, as in CANN's kernel. aclnnGeluBackwardV2 has the exact form.
    """
    return gradient * _gated_slope(_gelu_argument(x), _GELU_SCALE * x * (1 + 3 * _GELU_CUBIC * x * x))


def _normal_distribution(x: Value) -> Value:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def exact_gelu(x: Value) -> Value:
    return x * _normal_distribution(x)


def exact_gelu_backward(gradient: Value, x: Value) -> Value:
    density = exp(-0.5 * x * x, is_at_most_zero=True) * (1 / math.sqrt(2 * math.pi))
    return gradient * (_normal_distribution(x) + x * density)


class Activation(NamedTuple):
    forward: Callable[[Value], Value]
    backward: Callable[[Value, Value], Value]  # of the gradient and the input


GELUS = {"none": Activation(exact_gelu, exact_gelu_backward), "tanh": Activation(gelu, gelu_backward)}


def gelu_numbered(approximate: int) -> Activation:
    return GELUS["tanh" if approximate else "none"]


@operator("GeluV2", "const aclTensor *x, int64_t approximate, aclTensor *y", writes="y")
def gelu_v2(x: TensorArgument, approximate: int, y: TensorArgument) -> list[Step]:
    """GELU, exactly (0) or in its tanh form (1)."""
    return promoted_map(gelu_numbered(approximate).forward, y, {"x": x})


@operator(
    "GeluBackwardV2",
    "const aclTensor *gradOutput, const aclTensor *self, char *approximate, aclTensor *gradInput",
    writes="gradInput",
)
def gelu_backward_v2(
    gradient: TensorArgument, self: TensorArgument, approximate: str, out: TensorArgument
) -> list[Step]:
    """The gradient of GeluV2, whose form is here "none" or "tanh"."""
    return promoted_map(GELUS[approximate].backward, out, {"gradOutput": gradient, "self": self})


@elementwise("FastGelu", UNARY)
def fast_gelu(x: Value) -> Value:
    """Swish with a beta of 1.702, which is near GELU."""
    return swish(x, x.like(_FAST_GELU_SCALE))


@promoting("FastGeluBackward", backward())
def fast_gelu_backward(gradient: Value, x: Value) -> Value:
    """The gradient of FastGelu."""
    return swish_backward(gradient, x, x.like(_FAST_GELU_SCALE))


@elementwise("Silu", UNARY)
@promoting("Swish", with_scalars("betaOptional"))
def swish(x: Value, beta: Value | None = None) -> Value:
    """self * sigmoid(beta * self), where beta is 1 unless it is given."""
    return _gated(x, x if beta is None else beta * x)


@promoting("SiluBackward", backward())
@promoting("SwishBackward", backward("betaOptional"))
def swish_backward(gradient: Value, x: Value, beta: Value | None = None) -> Value:
    """The gradient of Silu and Swish."""
    u = x if beta is None else beta * x
    return gradient * _gated_slope(u, u)


@promoting("SigmoidBackward", _OF_OUTPUT)
def sigmoid_backward(gradient: Numeric, y: Numeric) -> Numeric:
    """The gradient of Sigmoid, from its result."""
    if isinstance(y, Complex):
        conjugate = Complex(y.real, -y.imag)
        return gradient * (analytic.real(1, y) - conjugate) * conjugate
    return gradient * (1 - y) * y


@promoting("TanhBackward", _OF_OUTPUT)
def tanh_backward(gradient: Value, y: Value) -> Value:
    """The gradient of Tanh, from its result."""
    return gradient * (1 - y * y)


@elementwise("LogSigmoid", UNARY, family="logsigmoid")
def log_sigmoid(x: Value) -> Value:
    """The logarithm of Sigmoid."""
    return minimum(x, 0) - log1p(exp(-abs(x), is_at_most_zero=True))


@operator("LogSigmoidForward", f"{UNARY}, aclTensor *buffer", family="logsigmoid")
def log_sigmoid_forward(self: TensorArgument, out: TensorArgument, buffer: TensorArgument) -> list[Step]:
    """The logarithm of Sigmoid.

    `buffer` is neither read nor written.
    """
    return promoted_map(log_sigmoid, out, {"self": self})


@operator(
    "LogSigmoidBackward",
    "const aclTensor *gradOutput, const aclTensor *self, const aclTensor *buffer, aclTensor *gradInput",
    family="logsigmoid_backward",
    writes="gradInput",
)
def log_sigmoid_gradient(
    gradient: TensorArgument, self: TensorArgument, buffer: TensorArgument, out: TensorArgument
) -> list[Step]:
    """The gradient of LogSigmoid.

    `buffer` is neither read nor written.
    """
    return promoted_map(_log_sigmoid_backward, out, {"gradOutput": gradient, "self": self})


def _log_sigmoid_backward(gradient: Value, x: Value) -> Value:
    return gradient * logistic(-x)


@promoting("Softplus", with_scalars("beta", "threshold"))
def softplus(x: Value, beta: Value, limit: Value) -> Value:
    """log(1 + exp(beta * self)) / beta, or self where beta * self is above the threshold."""
    return where(x * beta > limit, x, -log_sigmoid(-x * beta) / beta)


@promoting("SoftplusBackward", backward("beta", "threshold"), settings=2)
def softplus_backward(gradient: Value, x: Value, beta: Value, limit: Value) -> Value:
    """The gradient of Softplus."""
    return where(x * beta > limit, gradient, gradient * logistic(x * beta))


def _mish_gate(x: Value) -> Value:
    """tanh(softplus(x)), with one exponential."""
    grown = exp(minimum(x, 20))
    return grown * (grown + 2) / (grown * (grown + 2) + 2)


@elementwise("Mish", UNARY, inplace=IN_PLACE)
def mish(x: Value) -> Value:
    """self * tanh(softplus(self))."""
    return x * _mish_gate(x)


@promoting("MishBackward", backward())
def mish_backward(gradient: Value, x: Value) -> Value:
    """The gradient of Mish."""
    gate = _mish_gate(x)
    return gradient * (gate + x * logistic(x) * (1 - gate * gate))


@promoting("Elu", with_scalars("alpha", "scale", "inputScale"), inplace=IN_PLACE)
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    """scale times self where that is positive, and else times alpha * expm1(inputScale * self)."""
    return scale * where(x > 0, x, alpha * expm1(x * input_scale))


@promoting(
    "EluBackward",
    "const aclTensor *gradOutput, const aclScalar *alpha, const aclScalar *scale, const aclScalar *inputScale, "
    "bool isResult, const aclTensor *selfOrResult, aclTensor *gradInput",
)
def elu_backward(gradient: Value, alpha: Value, scale: Value, input_scale: Value, is_result: bool, x: Value) -> Value:
    """The gradient of Elu, from its input or its result."""
    curve = x + alpha * scale if is_result else alpha * scale * exp(x * input_scale)
    return gradient * where(x > 0, scale, input_scale * curve)


@promoting("Celu", with_scalars("alpha"), inplace=IN_PLACE)
def celu(x: Value, alpha: Value) -> Value:
    """self where it is positive, else alpha * expm1(self / alpha)."""
    return elu(x, alpha, x.like(1), 1 / alpha)


@promoting("Selu", UNARY, in_floats, inplace=IN_PLACE, narrows=True)
def selu(x: Value) -> Value:
    """Elu with the constants that keep a mean of 0 and a variance of 1."""
    return elu(x, x.like(_SELU_ALPHA), x.like(_SELU_SCALE), x.like(1))


@promoting("SeluBackward", backward(of="result"), in_floats, narrows=True)
def selu_backward(gradient: Value, y: Value) -> Value:
    """The gradient of Selu, from its result."""
    return elu_backward(gradient, y.like(_SELU_ALPHA), y.like(_SELU_SCALE), y.like(1), True, y)
