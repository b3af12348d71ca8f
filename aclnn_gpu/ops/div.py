"""Division."""

from typing import Any

import numpy as np

from ..core import dtypes
from ..core.division import multiplier_and_shift
from ..core.dtypes import F32, F64, I32, I64, PART_OF, UNSIGNED_OF_SIZE, Category, DType
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import invalid
from ..core.steps import Map, Step, View, fill
from .checks import (
    TensorArgument,
    broadcast_inputs,
    require_castable,
    require_dtype,
    require_dtypes,
    require_promotion,
    require_public_format,
    require_same_shape,
)
from .declaration import Support, operator

SUPPORT = Support(dtypes.STANDARD, (Product.A2, Product.A3, Product.TRAINING_910))
EVERYWHERE = Support(dtypes.STANDARD)

TRUE, TRUNC, FLOOR = range(3)
_FLOAT_FORMULAS = {TRUE: "divide", TRUNC: "trunc_divide", FLOOR: "floor_divide"}
_CONSTANT_FORMULAS = {TRUNC: "trunc_divide_by_constant", FLOOR: "floor_divide_by_constant"}
_FIXED_POINT_BITS = 20


@operator(
    "DivMods",
    "const aclTensor *self, const aclScalar *other, int mode, aclTensor *out",
    inplace="aclTensor *selfRef, const aclScalar *other, int mode",
    family="div",
    support=SUPPORT,
)
def div_mods(self: TensorArgument, other: Scalar, mode: int, out: TensorArgument) -> list[Step]:
    """Divides by a scalar, and leaves the quotient as it is (mode 0), truncates it (1) or floors it (2)."""
    return _by_scalar(SUPPORT, self, other, mode, out)


@operator(
    "Divs",
    "const aclTensor *self, const aclScalar *other, aclTensor *out",
    inplace="aclTensor *selfRef, const aclScalar *other",
    family="div",
    support=EVERYWHERE,
)
def divs(self: TensorArgument, other: Scalar, out: TensorArgument) -> list[Step]:
    """DivMods in mode 0."""
    return _by_scalar(EVERYWHERE, self, other, TRUE, out)


@operator(
    "DivMod",
    "const aclTensor *self, const aclTensor *other, int mode, aclTensor *out",
    inplace="aclTensor *selfRef, const aclTensor *other, int mode",
    family="div",
    support=EVERYWHERE,
)
def div_mod(self: TensorArgument, other: TensorArgument, mode: int, out: TensorArgument) -> list[Step]:
    """As DivMods, by a tensor."""
    require_public_format(self, other, out)
    require_dtypes(EVERYWHERE.here(), self, other, out)
    inputs, promoted = broadcast_inputs(out, self, other), require_promotion(self, "other", other.dtype)
    require_castable(f"the common type of {self.name} and other", promoted, out)
    _require_mode(mode, self, other.dtype, is_empty=not out.size)
    if promoted.category is Category.COMPLEX:
        return [Map(out.view, inputs, "divide_complex", (promoted, promoted))]
    if promoted.category <= Category.INTEGER and mode != TRUE:
        compute, zero = I64 if promoted is I64 else I32, Scalar.of(0, _holder_of_quotients(out.dtype))
        return [Map(out.view, inputs, f"{_FLOAT_FORMULAS[mode]}_integers", (compute, compute), (zero,))]
    return [Map(out.view, inputs, _FLOAT_FORMULAS[mode], (_float_type(promoted),) * 2)]


@operator(
    "Div",
    "const aclTensor *self, const aclTensor *other, aclTensor *out",
    inplace="aclTensor *selfRef, const aclTensor *other",
    family="div",
    support=EVERYWHERE,
)
def div(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """DivMod in mode 0."""
    return div_mod(self, other, TRUE, out)


def _by_scalar(support: Support, self: TensorArgument, other: Scalar, mode: int, out: TensorArgument) -> list[Step]:
    require_public_format(self, out)
    require_dtype("other", other.dtype, support.here())
    require_dtypes(support.here(), self, out)
    require_same_shape(out, self)
    require_castable(self.name, self.dtype, out)
    _require_mode(mode, self, other.dtype, is_empty=not out.size)

    promoted = dtypes.promote_with_scalar(self.dtype, other.dtype)
    if promoted.category is Category.COMPLEX:
        return [_divide_complex(self.view, other.to(promoted), out.view)]
    if promoted.category <= Category.INTEGER and mode != TRUE:
        return [_divide_integers(self.view, int(other.value.real), mode, out.view)]
    compute = _float_type(promoted)
    return [Map(out.view, (self.view,), _FLOAT_FORMULAS[mode], (compute,), (other.to(compute),))]


def _require_mode(mode: int, self: TensorArgument, other: DType, is_empty: bool) -> None:
    if mode not in _FLOAT_FORMULAS:
        raise invalid(f"mode is {mode}; it must be 0 (no rounding), 1 (trunc) or 2 (floor)")
    for name, dtype in ((self.name, self.dtype), ("other", other)):
        if dtype.category is Category.COMPLEX and mode != TRUE and not is_empty:
            raise invalid(f"mode is {mode}, but {name} has dtype {dtype}; complex division needs mode 0")


def _float_type(promoted: DType) -> DType:
    return F64 if promoted is F64 else F32


def _holder_of_quotients(out: DType) -> DType:
    """The minimum over -1 fits no i64, but it does fit a floating output."""
    return _float_type(PART_OF.get(out, out)) if out.category >= Category.FLOATING else I64


def _divide_integers(dividend: View, divisor: int, mode: int, out: View) -> Map:
    if divisor == 0:
        return fill(out, Scalar.of(0, I32))
    if divisor == -1:
        zero = Scalar.of(0, _holder_of_quotients(out.layout.dtype))
        return Map(out, (dividend,), "subtract_from", (zero.dtype,), (zero,))
    if dividend.layout.dtype.itemsize == 1:
        return _divide_bytes(dividend, divisor, mode, out)
    fits_32_bits = dividend.layout.dtype.itemsize <= 4 and abs(divisor) <= 2**31
    compute = I32 if fits_32_bits else I64
    unsigned = UNSIGNED_OF_SIZE[compute.itemsize]
    multiplier, shift = multiplier_and_shift(abs(divisor), compute.bits)
    scalars = (Scalar(unsigned, multiplier), Scalar(unsigned, shift), Scalar.of(-(divisor < 0), compute))
    return Map(out, (dividend,), _CONSTANT_FORMULAS[mode], (compute,), scalars)


def _divide_bytes(dividend: View, divisor: int, mode: int, out: View) -> Map:
    """In fixed point: on a GPU, the general method cannot keep up with memory at one byte an element.

    A quotient is a multiple of 1 / divisor, so a nudge of half that outweighs the reciprocal's error.
    """
    divisor = max(-256, min(divisor, 256))  # larger ones give the same quotients
    one = 2**_FIXED_POINT_BITS
    nudge = one // (2 * abs(divisor))
    terms = (round(one / divisor), nudge, one - nudge if mode == TRUNC else nudge, _FIXED_POINT_BITS)
    return Map(out, (dividend,), "scale_in_fixed_point", (I32,), tuple(Scalar.of(term, I32) for term in terms))


def _divide_complex(dividend: View, divisor: Scalar, out: View) -> Map:
    part = PART_OF[divisor.dtype]
    if divisor.value == 0:
        return Map(out, (dividend,), "divide_parts", (divisor.dtype,), (Scalar.of(0, part),))
    scalars = tuple(Scalar.of(term, part) for term in _smith_terms(complex(divisor.value), part))
    return Map(out, (dividend,), "divide_by_smith_terms", (divisor.dtype,), scalars)


def _smith_terms(divisor: complex, part: DType) -> list[float]:
    """(p, q, d) with z / divisor == z * (p - qi) / d, and neither p nor q above 1: Smith's method."""
    real: type[np.floating[Any]] = np.float32 if part is F32 else np.float64
    re, im = real(divisor.real), real(divisor.imag)
    with np.errstate(all="ignore"):
        p, q = (real(1), im / re) if abs(re) >= abs(im) else (re / im, real(1))
        if np.isfinite([re, im]).all() and np.isinf(re * p + im * q):
            p, q = p / real(2), q / real(2)
        return [float(p), float(q), float(re * p + im * q)]
