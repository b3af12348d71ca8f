"""Activation functions."""

import math

from ..formula import Value, exp, where
from .elementwise import IN_PLACE, UNARY, elementwise
from .support import ALL_FLOATS, BUT_310B, FLOATS

_SLOPE = "const aclScalar *negativeSlope"


@elementwise("Gelu", UNARY, FLOATS.on(*BUT_310B))
def gelu(x: Value) -> Value:
    """GELU in its tanh form."""
    u = 2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)
    # (1 + tanh(u / 2)) / 2 is the logistic function of u, which in this form neither cancels nor overflows.
    power = exp(-abs(u), is_at_most_zero=True)
    return where(x < 0, x * power, x) / (1 + power)


@elementwise(
    "LeakyRelu", f"const aclTensor *self, {_SLOPE}, aclTensor *out", ALL_FLOATS, inplace=f"{IN_PLACE}, {_SLOPE}"
)
def leaky_relu(x: Value, slope: Value) -> Value:
    """x where it is positive, else x times a slope."""
    return where(x > 0, x, x * slope)
