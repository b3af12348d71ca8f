"""Reading the weights of a multinomial, whatever their scale."""

from typing import Any

import numpy as np

from aclnn_gpu.core.dtypes import DType

from .elements import float_type, loader
from .primitives import bits_of, float_of, inlined, like, select


def weight_reader(dtype: DType) -> Any:
    """A function that copies `count` weights, `stride` elements apart, as f32 or f64 and with +0.0 for -0.0."""

    load, zero = loader(dtype), float_type(dtype)(0)

    @inlined
    def read(target: Any, address: int, first: int, stride: int, count: int) -> None:
        if stride == 1:  # spelled out so that it is vectorised
            for k in range(count):
                target[k] = load(address, first + k) + zero
        else:
            for k in range(count):
                target[k] = load(address, first + k * stride) + zero

    return read


@inlined
def is_valid(weight: float) -> Any:
    return (weight >= 0) & (weight < like(np.inf, weight))


@inlined
def heaviest(weights: Any, count: int) -> Any:
    """The largest weight, or an invalid one if there is any: as unsigned bits, those are larger."""
    top = bits_of(weights[0])
    for k in range(count):
        top = max(top, bits_of(weights[k]))
    return float_of(top)


@inlined
def _format_of(weight: float) -> Any:
    """The number of fraction bits and the exponent's bias, which fold to constants."""
    return (23, 127) if isinstance(weight, np.float32) else (52, 1023)


@inlined
def exponent_of(weight: float) -> Any:
    """floor(log2(weight)), subnormals included."""
    fraction_bits, bias = _format_of(weight)
    is_small = weight < like(1, weight)
    bits = bits_of(select(is_small, weight * like(2.0**64, weight), weight))
    return np.int32(np.int64(bits >> like(fraction_bits, bits)) - bias - 64 * is_small)


@inlined
def scaled(weight: float, exponent: int) -> Any:
    """weight * 2**exponent, in two steps because the factor alone may overflow."""
    half = exponent >> 1
    return weight * _power_of_two(half, weight) * _power_of_two(exponent - half, weight)


@inlined
def _power_of_two(exponent: int, model: float) -> Any:
    fraction_bits, bias = _format_of(model)
    return float_of(like(exponent + bias << fraction_bits, bits_of(model)))
