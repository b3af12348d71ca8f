"""Reading the weights of a multinomial, whatever their scale."""

import math

from aclnn_gpu.core.dtypes import F32, I32, I64, DType, widened
from aclnn_gpu.formula import Value, where

from .code import Code
from .memory import Lanes, Pointer


class Matrix:
    def __init__(self, code: Code, dtype: DType, is_dense: bool = False) -> None:
        """Reads four arguments: its address, the strides of its rows and columns, and the length of a row."""
        self._first, (self._pitch, stride, self.length) = code.pointer(dtype), code.integers(3)
        self._stride = 1 if is_dense else stride

    def row(self, row: Value, first: Value | int = 0) -> Pointer:
        return (self._first + row * self._pitch + first * self._stride).by(self._stride)


def read(weights: Pointer, lanes: Lanes) -> Value:
    """Loads weights as f32 or f64, with +0.0 for -0.0."""
    return weights[lanes].cast(widened(weights.dtype)) + 0  # type: ignore[no-any-return]


def is_valid(weight: Value) -> Value:
    return (weight >= 0) & (weight < math.inf)


def _format_of(weight: Value) -> tuple[DType, int, int]:
    """A float's format: the integer of its width, the number of fraction bits and the exponent's bias."""
    return (I32, 23, 127) if weight.dtype is F32 else (I64, 52, 1023)


def exponent_of(weight: Value) -> Value:
    """floor(log2(weight)) as an i32, subnormals included."""
    integer, fraction_bits, bias = _format_of(weight)
    is_small = weight < 1
    biased = (where(is_small, weight * 2.0**64, weight).view(integer) >> fraction_bits).cast(I32)
    return biased - where(is_small, biased.like(bias + 64), bias)


def scaled(weight: Value, exponent: Value) -> Value:
    """weight * 2**exponent, in two steps because the factor alone may overflow."""
    integer, fraction_bits, bias = _format_of(weight)
    for part in (exponent >> 1, exponent - (exponent >> 1)):
        weight *= (part.cast(integer) + bias << fraction_bits).view(weight.dtype)
    return weight
