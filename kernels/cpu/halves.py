"""Conversions between f32 and 16-bit floats, in integer arithmetic."""

from aclnn_gpu.core.dtypes import BF16, F32, U16, U32, DType
from aclnn_gpu.formula import Value, is_nan, where


def widen(x: Value) -> Value:
    word = x.view(U16).cast(U32)
    if x.dtype is BF16:
        return (word << 16).view(F32)
    magnitude = (word & 0x7FFF) << 13
    finite = (magnitude.view(F32) * 2.0**112).view(U32)
    return (where(magnitude < 0x7C00 << 13, finite, magnitude | 0x7F800000) | (word & 0x8000) << 16).view(F32)


def narrow(x: Value, dtype: DType) -> Value:
    word = x.view(U32)
    if dtype is BF16:
        return (where(is_nan(x), 0x7FC00000, word + 0x7FFF + (word >> 16 & 1)) >> 16).cast(U16).view(dtype)
    magnitude = word & 0x7FFFFFFF
    subnormal = (magnitude.view(F32) + 0.5).view(U32) - (126 << 23)  # the sum leaves it, rounded, in the low bits
    normal = magnitude + (0xFFF - (112 << 23)) + (magnitude >> 13 & 1) >> 13
    result = where(magnitude < 113 << 23, subnormal, where(magnitude < 143 << 23, normal, 0x7C00))
    return (where(is_nan(x), 0x7E00, result) | word >> 16 & 0x8000).cast(U16).view(dtype)
