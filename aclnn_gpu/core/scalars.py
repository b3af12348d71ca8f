"""Host values with a dtype, converted exactly as the kernels convert elements."""

import math
import struct
from typing import NamedTuple

from .dtypes import BF16, F16, F32, F64, I32, PART_OF, UNSIGNED_OF_SIZE, Category, DType

Number = bool | int | float | complex

_STRUCT_FORMATS = {F16: "<e", F32: "<f", F64: "<d"}
_BF16_NAN = 0x7FC0


class Scalar(NamedTuple):
    """Held as a bit pattern, so that -0.0 and NaN make sound cache keys."""

    dtype: DType
    bits: int

    @classmethod
    def of(cls, value: Number, dtype: DType) -> "Scalar":
        """`value` converted to `dtype`. This never fails: see "Conversion" in docs/operators.md."""
        if dtype.category is Category.FLOATING:
            return cls(dtype, _float_bits(value.real, dtype))
        if dtype.category is Category.INTEGER:
            return cls(dtype, _whole(value.real, dtype) % 2**dtype.bits)
        if dtype.category is Category.COMPLEX:
            part = PART_OF[dtype]
            return cls(dtype, _float_bits(value.real, part) | _float_bits(value.imag, part) << part.bits)
        return cls(dtype, int(value != 0))

    @property
    def value(self) -> Number:
        dtype, bits = self
        if dtype.category is Category.FLOATING:
            return _float_value(bits, dtype)
        if dtype.category is Category.COMPLEX:
            return complex(*(part.value for part in self.parts()))
        if dtype.category is Category.BOOL:
            return bits != 0
        return bits - 2**dtype.bits if dtype.is_signed and bits >> (dtype.bits - 1) else bits

    def to(self, dtype: DType) -> "Scalar":
        return self if dtype is self.dtype else Scalar.of(self.value, dtype)

    def parts(self) -> tuple["Scalar", ...]:
        """The real and imaginary parts, or the scalar itself if it is real."""
        if part := PART_OF.get(self.dtype):
            return Scalar(part, self.bits % 2**part.bits), Scalar(part, self.bits >> part.bits)
        return (self,)

    def as_unsigned(self) -> "Scalar":
        """The same bits, as an integer of the same width."""
        return Scalar(UNSIGNED_OF_SIZE[self.dtype.itemsize], self.bits)


def _whole(value: float, dtype: DType) -> int:
    if isinstance(value, int):
        return value
    if math.isnan(value):
        return 0
    limits = I32 if dtype.itemsize < 4 else dtype
    lowest = -(2 ** (limits.bits - 1)) if limits.is_signed else 0
    return int(max(lowest, min(value, lowest + 2**limits.bits - 1)))


def _float_bits(value: float, dtype: DType) -> int:
    if dtype is BF16:
        single = _float_bits(value, F32)
        return _BF16_NAN if value != value else (single + 0x7FFF + (single >> 16 & 1)) >> 16
    if dtype is F16:
        value = _float_value(_float_bits(value, F32), F32)
    elif dtype is F32 and isinstance(value, int):
        value = _rounded_to_odd(value)
    try:
        packed = struct.pack(_STRUCT_FORMATS[dtype], float(value))
    except OverflowError:
        packed = struct.pack(_STRUCT_FORMATS[dtype], math.inf if value > 0 else -math.inf)
    return int.from_bytes(packed, "little")


def _rounded_to_odd(value: int) -> int:
    """`value` cut to 53 bits so that passing through f64 on the way to f32 rounds only once."""
    excess = max(value.bit_length() - 53, 0)
    kept, dropped = divmod(value, 1 << excess)
    return (kept | (dropped != 0)) << excess


def _float_value(bits: int, dtype: DType) -> float:
    if dtype is BF16:
        return _float_value(bits << 16, F32)
    value: float = struct.unpack(_STRUCT_FORMATS[dtype], bits.to_bytes(dtype.itemsize, "little"))[0]
    return value
