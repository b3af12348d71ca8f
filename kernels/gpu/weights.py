"""Reading the weights of a multinomial, whatever their scale."""

import triton
import triton.language as tl


@triton.jit
def load_weights(weights: tl.tuple, row: tl.tensor, column: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Loads weights as f32 or f64, with +0.0 for -0.0 and outside.

    `weights` is (pointer, row stride, column stride).
    """
    value = tl.load(weights[0] + row * weights[1] + column.to(tl.int64) * weights[2], inside, other=0.0)
    return (value if value.dtype == tl.float64 else value.to(tl.float32)) + 0.0


@triton.jit
def is_valid(weight: tl.tensor) -> tl.tensor:
    return (weight >= 0) & (weight < float("inf"))


@triton.jit
def heaviest(weight: tl.tensor) -> tl.tensor:
    """The largest of each row, or an invalid one if there is any: as unsigned bits, those are larger."""
    BITS: tl.constexpr = tl.uint64 if weight.dtype == tl.float64 else tl.uint32
    return tl.max(weight.to(BITS, bitcast=True), 1, keep_dims=True).to(weight.dtype, bitcast=True)


@triton.jit
def heavier(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The larger of two weights, or an invalid one if either is."""
    return tl.where(is_valid(a) & ~(is_valid(b) & (b <= a)), b, a)


@triton.jit
def exponent_of(weight: tl.tensor) -> tl.tensor:
    """floor(log2(weight)), subnormals included."""
    is_small = weight < 1.0
    normal = tl.where(is_small, weight * 2.0**64, weight)
    if weight.dtype == tl.float64:
        exponent = (normal.to(tl.int64, bitcast=True) >> 52).to(tl.int32) - 1023
    else:
        exponent = (normal.to(tl.int32, bitcast=True) >> 23) - 127
    return exponent - tl.where(is_small, 64, 0)


@triton.jit
def scaled(weight: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """weight * 2**exponent, in two steps because the factor alone may overflow."""
    half = exponent >> 1
    return weight * _power_of_two(half, weight.dtype) * _power_of_two(exponent - half, weight.dtype)


@triton.jit
def _power_of_two(exponent: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    bits = (exponent + 1023).to(tl.int64) << 52 if tl.float64 == DTYPE else (exponent + 127) << 23
    return bits.to(DTYPE, bitcast=True)
