"""Host values with a dtype, converted exactly as the kernels convert elements."""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from .dtypes import BF16, F16, F32, F64, I32, PART_OF, UNSIGNED_OF_SIZE, Category, DType

Number = bool | int | float | complex

_STRUCTS = {F16: struct.Struct("<e"), F32: struct.Struct("<f"), F64: struct.Struct("<d")}
_BF16_NAN = 0x7FC0


class Scalar(NamedTuple):
    """A number of some dtype. It is held as a bit pattern, so that -0.0 and NaN make sound cache keys."""

    dtype: DType
    bits: int

    @classmethod
    def of(cls, value: Number, dtype: DType) -> "Scalar":
        """`value` converted to `dtype`. This never fails: see "Conversion" in docs/operators.md."""
        return cls(dtype, writer(dtype)(value))

    @property
    def value(self) -> Number:
        value: Number = reader(self.dtype)(self.bits)
        return value

    def to(self, dtype: DType) -> "Scalar":
        return self if dtype is self.dtype else Scalar.of(self.value, dtype)

    def parts(self) -> tuple["Scalar", ...]:
        """The real and imaginary parts, or the scalar itself if it is real."""
        if part := PART_OF.get(self.dtype):
            return Scalar(part, self.bits % 2**part.bits), Scalar(part, self.bits >> part.bits)
        return (self,)

    def as_unsigned(self) -> "Scalar":
        """This scalar's bits, as an unsigned integer of its width."""
        return Scalar(UNSIGNED_OF_SIZE[self.dtype.itemsize], self.bits)


@functools.lru_cache(64)
def writer(dtype: DType) -> Callable[[Number], int]:
    """The function from any number to its bits in `dtype`."""
    if dtype.category is Category.FLOATING:
        return _float_writer(dtype)
    if dtype.category is Category.COMPLEX:
        write, width = writer(PART_OF[dtype]), PART_OF[dtype].bits
        return lambda value: write(value.real) | write(value.imag) << width
    if dtype.category is not Category.INTEGER:
        return lambda value: int(value != 0)
    (lowest, highest), modulus = (I32 if dtype.itemsize < 4 else dtype).limits, 1 << dtype.bits

    def write_integer(value: Number) -> int:
        if isinstance(real := value.real, int):
            return real % modulus
        return 0 if real != real else int(max(lowest, min(real, highest))) % modulus

    return write_integer


@functools.lru_cache(64)
def reader(dtype: DType) -> Callable[[int], Any]:
    """The function from bits to their number."""
    if dtype is BF16:
        return lambda bits: reader(F32)(bits << 16)
    if dtype.category is Category.FLOATING:
        unpack, size = _STRUCTS[dtype].unpack, dtype.itemsize
        return lambda bits: unpack(bits.to_bytes(size, "little"))[0]
    if dtype.category is Category.COMPLEX:
        read, width = reader(PART_OF[dtype]), PART_OF[dtype].bits
        return lambda bits: complex(read(bits % 2**width), read(bits >> width))
    if dtype.category is Category.BOOL:
        return bool
    sign = -dtype.limits[0] if dtype.category is Category.INTEGER else 0
    return lambda bits: (bits ^ sign) - sign


def _float_writer(dtype: DType) -> Callable[[Number], int]:
    if dtype is BF16:
        return lambda value: _BF16_NAN if value.real != value.real else _narrow_to_bf16(writer(F32)(value))
    pack = _STRUCTS[dtype].pack

    def write(value: Number) -> int:
        real = value.real
        if dtype is F16:
            real = reader(F32)(writer(F32)(real))
        elif dtype is F32 and isinstance(real, int) and abs(real) > 2**53:
            real = _rounded_to_odd(real)
        try:
            return int.from_bytes(pack(float(real)), "little")
        except OverflowError:
            return write(math.inf if real > 0 else -math.inf)

    return write


def _narrow_to_bf16(single: int) -> int:
    return (single + 0x7FFF + (single >> 16 & 1)) >> 16


def _rounded_to_odd(value: int) -> int:
    """`value` cut to 53 bits so that passing through f64 on the way to f32 rounds only once."""
    excess = max(value.bit_length() - 53, 0)
    kept, dropped = divmod(value, 1 << excess)
    return (kept | (dropped != 0)) << excess
