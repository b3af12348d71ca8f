"""Complex numbers as pairs of values, and the functions that take either kind."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias, TypeVar, overload

from ..core.dtypes import BF16, BOOL, C64, C128, F16, F32, I32, PART_OF, Category, DType
from .functions import is_finite, is_infinite
from .value import Operand, Value, select


@dataclass(eq=False)
class Complex:
    real: Value
    imag: Value

    @property
    def dtype(self) -> DType:
        return C64 if self.real.dtype is F32 else C128

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return self * -1

    def __mul__(self, other: Complex | Operand) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Complex | Operand) -> Complex:
        return _smith(self, other) if isinstance(other, Complex) else Complex(self.real / other, self.imag / other)

    def __eq__(self, other: Complex) -> Value:  # type: ignore[override]
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Complex) -> Value:  # type: ignore[override]
        return ~(self == other)

    def is_zero(self) -> Value:
        return (self.real == 0) & (self.imag == 0)


Element: TypeAlias = Value | Complex
Numeric = TypeVar("Numeric", Value, Complex)


def parts(x: Element) -> tuple[Value, ...]:
    return (x.real, x.imag) if isinstance(x, Complex) else (x,)


def joined(*values: Value) -> Element:
    return Complex(*values) if len(values) == 2 else values[0]


def conjugate(x: Numeric) -> Numeric:
    return Complex(x.real, -x.imag) if isinstance(x, Complex) else x


@overload
def where(condition: Value, a: Operand, b: Operand) -> Value: ...
@overload
def where(condition: Value, a: Complex, b: Complex) -> Complex: ...
def where(condition: Value, a: Operand | Complex, b: Operand | Complex) -> Element:
    if isinstance(a, Complex) or isinstance(b, Complex):
        assert isinstance(a, Complex) and isinstance(b, Complex)
        return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    return select(condition, a, b)


def _smith(z: Complex, w: Complex) -> Complex:
    """z / w as z * (p - qi) / d, with neither p nor q above 1, so that nothing overflows on the way."""
    is_wide = abs(w.real) >= abs(w.imag)
    larger = where(is_wide, w.real, w.imag)
    ratio = where(is_wide, w.imag, w.real) / larger
    p, q = where(is_wide, 1, ratio), where(is_wide, ratio, 1)
    shrink = where(is_finite(larger) & is_infinite(w.real * p + w.imag * q), 0.5, ratio.like(1))
    p, q = p * shrink, q * shrink
    d = w.real * p + w.imag * q
    result = Complex(_sum_over(z.real * p, z.imag * q, d), _sum_over(z.imag * p, -(z.real * q), d))
    return where(w.is_zero(), z * float("inf"), result)


def _sum_over(a: Value, b: Value, divisor: Value) -> Value:
    overflows = is_infinite(a + b)
    result = where(overflows, a * 0.5 + b * 0.5, a + b) / divisor
    return where(overflows, result + result, result)


def convert(x: Element, dtype: DType) -> Element:
    """The conversion that docs/operators.md defines. core/scalars.py does the same on the host."""
    if x.dtype is dtype:
        return x
    if part := PART_OF.get(dtype):
        real, *imag = (convert_real(value, part) for value in parts(x))
        return Complex(real, imag[0] if imag else real.like(0))
    if isinstance(x, Complex):
        return ~x.is_zero() if dtype is BOOL else convert_real(x.real, dtype)
    return convert_real(x, dtype)


def convert_real(x: Value, dtype: DType) -> Value:
    if x.dtype is dtype:
        return x
    if x.dtype in (F16, BF16) or dtype in (F16, BF16):
        x = x.cast(F32)
    if dtype is BOOL:
        return x != 0
    if x.is_floating and dtype.category is Category.INTEGER:
        x = _saturate(x, dtype if dtype.itemsize >= 4 else I32)
    return x.cast(dtype)


def _saturate(x: Value, dtype: DType) -> Value:
    low, high = dtype.limits
    whole = where((x >= low) & (x < high + 1), x, 0).cast(dtype)
    return where(x >= high + 1, high, where(x < low, low, whole))
