"""Division."""

import functools
from collections.abc import Callable

from ...core import dtypes
from ...core.division import multiplier_and_shift
from ...core.dtypes import BF16, F16, F32, F64, I32, I64, PART_OF, UNSIGNED_OF_SIZE, Category, DType
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Numeric, Value, floor, high_half, trunc, where
from ...steps import LateScalar, Map, Step, View, fill, mapping
from ..arguments import TensorArgument
from ..checks import (
    broadcast_inputs,
    require_castable,
    require_promotion,
    require_same_shape,
)
from ..declaration import operator
from ..elementwise import BINARY, IN_PLACE, WITH_SCALAR, twin_parameters
from ..promotion import rounded_for
from .reciprocals import split_reciprocal

TRUE, TRUNC, FLOOR = range(3)
_ROUNDINGS: dict[int, Callable[[Value], Value]] = {TRUE: lambda x: x, TRUNC: trunc, FLOOR: floor}
_UNROUNDED_DIVISORS = {F16: (F32, BF16), BF16: (F16, F32, F64)}  # an A2 has kernels for these pairs
_FIXED_POINT_BITS = 20
_ONE = 1 << _FIXED_POINT_BITS


@operator(
    "DivMods",
    "const aclTensor *self, const aclScalar *other, int mode, aclTensor *out",
    inplace="aclTensor *selfRef, const aclScalar *other, int mode",
    family="div",
)
def div_mods(self: TensorArgument, other: LateScalar, mode: int, out: TensorArgument) -> list[Step]:
    """Divides by a scalar, and leaves the quotient as it is (mode 0), truncates it (1) or floors it (2).

    For f16, bf16 and f32 the quotient is computed in f32, and the divisor is never rounded to 16 bits. For f64 it is
    computed in f64. Integers and bools are divided in f32 in mode 0, and exactly in modes 1 and 2, where a divisor of 0
    gives 0. Complex numbers are divided by Smith's method, which does not overflow on the way, and only in mode 0.

    The quotient is converted once, to the dtype of `out`. The dtype of `self` must be castable to that.
    """
    return _by_scalar(self, other, mode, out)


@operator(
    "Divs",
    "const aclTensor *self, const aclScalar *other, aclTensor *out",
    inplace="aclTensor *selfRef, const aclScalar *other",
    family="div",
)
def divs(self: TensorArgument, other: LateScalar, out: TensorArgument) -> list[Step]:
    """DivMods in mode 0, but that a 16-bit float's divisor may first be rounded to its dtype.

    If `self` is f16 or bf16, `other` is rounded to that dtype first, as on an A2. It is not rounded if it is an f32 or
    the other 16-bit float, or an f64 beside a bf16 tensor.
    """
    if other.dtype.category < Category.COMPLEX and other.dtype not in _UNROUNDED_DIVISORS.get(self.dtype, ()):
        other = rounded_for(self.dtype, other)
    return _by_scalar(self, other, TRUE, out)


@operator(
    "DivMod",
    "const aclTensor *self, const aclTensor *other, int mode, aclTensor *out",
    inplace="aclTensor *selfRef, const aclTensor *other, int mode",
    family="div",
)
def div_mod(self: TensorArgument, other: TensorArgument, mode: int, out: TensorArgument) -> list[Step]:
    """As DivMods, by a tensor.

    The quotient is computed as in aclnnDivMods. Here it is the promoted type of `self` and `other` that must be
    castable to the dtype of `out`.
    """
    require_castable(f"the common type of {self.name} and other", _suggested(self, other, mode, out), out)
    return _by_tensor(self, other, mode, out)


def _suggested(self: TensorArgument, other: TensorArgument, mode: int, out: TensorArgument) -> DType:
    out.suggest(_natural_type(promoted := require_promotion(self, "other", other.dtype), mode))
    return promoted


def _by_tensor(self: TensorArgument, other: TensorArgument, mode: int, out: TensorArgument) -> list[Step]:
    promoted, inputs = _suggested(self, other, mode, out), broadcast_inputs(out, self, other)
    _require_real_if_rounded(mode, self, other.dtype, is_empty=not out.size)
    if not out.size:
        return []
    if promoted.category <= Category.INTEGER and mode != TRUE:
        compute, holder = I64 if promoted is I64 else I32, _holder_of_quotients(out.dtype)
        return [mapping(_divide_integers, out.view, *inputs, mode, holder, compute=compute)]
    return [mapping(_divide, out.view, *inputs, mode, compute=_compute_type(promoted))]


@operator(
    "Div",
    "const aclTensor *self, const aclTensor *other, aclTensor *out",
    inplace="aclTensor *selfRef, const aclTensor *other",
    family="div",
)
def div(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """DivMod in mode 0."""
    return div_mod(self, other, TRUE, out)


@operator("FloorDivide", BINARY, inplace=twin_parameters(BINARY, IN_PLACE))
def floor_divide(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """DivMod in mode 2."""
    return _by_tensor(self, other, FLOOR, out)


@operator("FloorDivides", WITH_SCALAR, inplace=twin_parameters(WITH_SCALAR, IN_PLACE), family="floor_divide")
def floor_divides(self: TensorArgument, other: LateScalar, out: TensorArgument) -> list[Step]:
    """DivMods in mode 2."""
    return _by_scalar(self, other, FLOOR, out, narrows=True)


def _by_scalar(
    self: TensorArgument, other: LateScalar, mode: int, out: TensorArgument, narrows: bool = False
) -> list[Step]:
    require_same_shape(out, self)
    promoted = dtypes.promote_with_scalar(self.dtype, other.dtype)
    out.suggest(_natural_type(promoted, mode))
    if not narrows:
        require_castable(self.name, self.dtype, out)
    _require_real_if_rounded(mode, self, other.dtype, is_empty=not out.size)
    if not out.size:
        return []
    if promoted.category <= Category.INTEGER and mode != TRUE:
        return [_by_integer(self.view, other, mode, out.view)]
    divisor = other.to(_compute_type(promoted))
    if parts := split_reciprocal(self.view, divisor, mode, out.dtype):
        return [mapping(_multiply_by_parts, out.view, self.view, *parts, mode)]
    return [mapping(_divide, out.view, self.view, divisor, mode, compute=divisor.dtype)]


def _require_real_if_rounded(mode: int, self: TensorArgument, other: DType, is_empty: bool) -> None:
    for name, dtype in ((self.name, self.dtype), ("other", other)):
        if dtype.category is Category.COMPLEX and mode != TRUE and not is_empty:
            raise invalid(f"mode is {mode}, but {name} has dtype {dtype}; complex division needs mode 0")


def _natural_type(promoted: DType, mode: int) -> DType:
    return F32 if promoted.category <= Category.INTEGER and mode == TRUE else promoted


def _compute_type(promoted: DType) -> DType:
    return promoted if promoted is F64 or promoted in PART_OF else F32


def _holder_of_quotients(out: DType) -> DType:
    """The dtype that holds the quotients. The minimum over -1 fits no i64, but it does fit a floating output."""
    return _compute_type(PART_OF.get(out, out)) if out.category >= Category.FLOATING else I64


def _divide(a: Numeric, b: Numeric, mode: int) -> Numeric:
    return _ROUNDINGS[mode](a / b)  # type: ignore[arg-type, return-value]


def _multiply_by_parts(a: Value, high: Value, low: Value, mode: int) -> Value:
    return _ROUNDINGS[mode](a * high + a * low)


def _divide_integers(a: Value, b: Value, mode: int, holder: DType) -> Value:
    divisor = where((b == 0) | (b == -1), 1, b)
    whole = a.quotient(divisor)
    if mode == FLOOR:
        whole -= ((whole * divisor != a) & (a ^ b < 0)).cast(a.dtype)
    return where(b == 0, 0, where(b == -1, _negate(a.cast(holder)), whole.cast(holder)))


def _negate(a: Value) -> Value:
    return 0 - a  # which leaves 0 positive


def _by_integer(dividend: View, divisor: LateScalar, mode: int, out: View) -> Map:
    special, is_short = divisor.decide(lambda d: (d if d in (0, -1) else None, abs(d) <= 2**31))
    if special == 0:
        return fill(out, Scalar.of(0, I32))
    if special == -1:
        return mapping(_negate, out, dividend, compute=_holder_of_quotients(out.dtype))
    if dividend.dtype.itemsize == 1:
        terms = (divisor.derive(functools.partial(_fixed_point_term, k), I32) for k in range(2))
        return mapping(_scale_in_fixed_point, out, dividend, *terms, mode, compute=I32)
    compute = I32 if dividend.dtype.itemsize <= 4 and is_short else I64
    bits, unsigned = compute.bits, UNSIGNED_OF_SIZE[compute.itemsize]
    multiplier = divisor.derive(lambda d: multiplier_and_shift(abs(d), bits)[0], unsigned)
    shift = divisor.derive(lambda d: multiplier_and_shift(abs(d), bits)[1], unsigned)
    sign = divisor.derive(lambda d: -(d < 0), compute)
    return mapping(_divide_by_constant, out, dividend, multiplier, shift, sign, mode, compute=compute)


def _divide_by_constant(a: Value, multiplier: Value, shift: Value, sign: Value, mode: int) -> Value:
    """Divides integers by a multiplication and a shift. `sign` is -1 for a negative divisor, else 0."""

    def quotient(n: Value) -> Value:
        unsigned = n.view(multiplier.dtype)
        return (high_half(unsigned, multiplier) + unsigned >> shift).view(n.dtype)

    if mode == TRUNC:
        flip = (a ^ sign) >> a.dtype.bits - 1
        return (quotient(abs(a)) ^ flip) - flip
    flip = where(a == 0, 0, (a ^ sign) >> a.dtype.bits - 1)  # for n < 0 < d, n // d == ~(~n // d)
    return quotient((a ^ sign) - sign ^ flip) ^ flip


def _fixed_point_term(which: int, divisor: int) -> int:
    """The reciprocal, or the nudge: a quotient is a multiple of 1 / divisor, so half that outweighs the error."""
    divisor = max(-256, min(divisor, 256))  # larger ones give the same quotients
    return _ONE // (2 * abs(divisor)) if which else round(_ONE / divisor)


def _scale_in_fixed_point(a: Value, reciprocal: Value, nudge: Value, mode: int) -> Value:
    """Divides bytes in fixed point, since for them the general method cannot keep up with a GPU's memory."""
    product = a * reciprocal
    return product + where(product < 0, _ONE - nudge if mode == TRUNC else nudge, nudge) >> _FIXED_POINT_BITS
