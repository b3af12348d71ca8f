"""Addition, subtraction, multiplication, and what combines them."""

from collections.abc import Callable
from operator import mul

from ...core import dtypes
from ...core.dtypes import BF16, BOOL, F16, I64, DType
from ...core.status import invalid
from ...formula import Complex, Element, Numeric, Value, multiply_add, where
from ...steps import LateScalar, Step, mapping
from ..arguments import TensorArgument
from ..checks import broadcast_inputs, require_castable, require_promotion
from ..declaration import operator
from ..elementwise import CONST_IN_PLACE, IN_PLACE, with_scalars
from ..promotion import in_floats, promoting, rounded_for

Other = TensorArgument | LateScalar

_OF_THREE = "const aclTensor *self, const aclTensor *tensor1, const aclTensor *tensor2, const aclScalar *value, "
_LERP = "const aclTensor *self, const aclTensor *end, const {} *weight, aclTensor *out"


def _both_forms(name: str, extra: str, self_ref: str) -> Callable[[Callable[..., list[Step]]], object]:
    """Declares `name` for a tensor `other`, and `name`s for a scalar."""

    def declare(planner: Callable[..., list[Step]]) -> object:
        for suffix, kind in (("", "aclTensor"), ("s", "aclScalar")):
            rest = f"const {kind} *other{extra}"
            operator(
                name + suffix,
                f"const aclTensor *self, {rest}, aclTensor *out",
                inplace=f"{self_ref}, {rest}",
                family=name.lower(),
            )(planner)
        return planner

    return declare


@_both_forms("Add", ", const aclScalar *alpha", "const aclTensor *selfRef")
def add(self: TensorArgument, other: Other, alpha: LateScalar, out: TensorArgument) -> list[Step]:
    """self + alpha * other.

    Integers wrap around, and on bools this is logical or. `alpha` must be castable to the promoted type of `self` and
    `other`, and that type to the dtype of `out`.

    As on an A2, a scalar `other` is first rounded to a promoted type of f16 or bf16, and `alpha` to one of bf16.
    """
    return _combine(self, other, out, plus_scaled, alpha)


@_both_forms("Sub", ", const aclScalar *alpha", "aclTensor *selfRef")
def sub(self: TensorArgument, other: Other, alpha: LateScalar, out: TensorArgument) -> list[Step]:
    """self - alpha * other.

    On bools this is exclusive or. See aclnnAdd for the rules on dtypes and scalars.
    """
    return _combine(self, other, out, less_scaled, alpha)


@_both_forms("Mul", "", "aclTensor *selfRef")
def multiply(self: TensorArgument, other: Other, out: TensorArgument) -> list[Step]:
    """self * other.

    Integers wrap around, and on bools this is logical and. For aclnnMul the promoted type of `self` and `other` must be
    castable to the dtype of `out`. As in CANN, aclnnMuls does not check that.

    As on an A2, a scalar `other` is first rounded to a promoted type of f16, but not to one of bf16.
    """
    return _combine(self, other, out, mul)


@operator("Rsub", "const aclTensor *self, const aclTensor *other, const aclScalar *alpha, aclTensor *out")
@operator("Rsubs", with_scalars("other", "alpha"), family="rsub")
def rsub(self: TensorArgument, other: Other, alpha: LateScalar, out: TensorArgument) -> list[Step]:
    """other - alpha * self."""
    return _combine(self, other, out, _subtract_from, alpha)


@promoting(
    "AddV3",
    "const aclScalar *self, const aclTensor *other, const aclScalar *alpha, aclTensor *out",
    rounds_scalars=True,
)
def plus_scaled(a: Numeric, b: Numeric, alpha: Numeric) -> Numeric:
    """self + alpha * other, for a scalar self."""
    return a + _scaled(b, alpha)


@promoting("Addcmul", _OF_THREE + "aclTensor *out", settings=1, rounds_scalars=True, inplace=CONST_IN_PLACE)
def add_product(x: Value, a: Value, b: Value, value: Value) -> Value:
    """self + value * tensor1 * tensor2."""
    return x + value * a * b


@promoting(
    "Addcdiv", _OF_THREE + "const aclTensor *out", in_floats, settings=1, rounds_scalars=True, inplace=CONST_IN_PLACE
)
def add_quotient(x: Value, a: Value, b: Value, value: Value) -> Value:
    """self + value * tensor1 / tensor2."""
    return x + value * a / b


@promoting("Lerp", _LERP.format("aclTensor"), inplace=IN_PLACE, family="lerp_tensor")
@promoting("Lerps", _LERP.format("aclScalar"), inplace=IN_PLACE, rounds_scalars=True, family="lerp_scalar", settings=1)
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """self + weight * (end - self), which is exact at both ends."""
    is_near_start = abs(weight) < 0.5
    return multiply_add(where(is_near_start, weight, weight - 1), end - start, where(is_near_start, start, end))


def _combine(
    self: TensorArgument,
    other: Other,
    out: TensorArgument,
    formula: Callable[..., Element],
    alpha: LateScalar | None = None,
) -> list[Step]:
    tensors = [self] if isinstance(other, LateScalar) else [self, other]
    inputs, promoted = broadcast_inputs(out, *tensors), _promoted(self, other)
    out.suggest(promoted)
    # CANN does not make this check for Muls.
    if alpha is not None or not isinstance(other, LateScalar):
        require_castable(f"the common type of {self.name} and other", promoted, out)
    if alpha is not None and not dtypes.can_cast(alpha.dtype, I64 if promoted is BOOL else promoted):
        raise invalid(f"alpha has dtype {alpha.dtype}; it must be castable to the operands' type, {promoted}")

    # An A2 has kernels that take a scalar in f32: for a product in bf16, and for the alpha of a sum in f16.
    scalars = []
    if isinstance(other, LateScalar):
        scalars.append(other if formula is mul and promoted is BF16 else rounded_for(promoted, other))
    if alpha is not None:
        scalars.append(alpha if formula is not _subtract_from and promoted is F16 else rounded_for(promoted, alpha))
    compute = dtypes.widened(promoted)
    return [mapping(formula, out.view, *inputs, *[scalar.to(compute) for scalar in scalars], compute=compute)]


def less_scaled(a: Numeric, b: Numeric, alpha: Numeric) -> Numeric:
    return a - _scaled(b, alpha)


def _subtract_from(a: Numeric, b: Numeric, alpha: Numeric) -> Numeric:
    return less_scaled(b, a, alpha)


def _scaled(x: Numeric, alpha: Numeric) -> Numeric:
    """A real `alpha` scales each part alone, so that an infinity in one makes no NaN in the other."""
    return where(alpha.imag == 0, x * alpha.real, x * alpha) if isinstance(alpha, Complex) else alpha * x


def _promoted(self: TensorArgument, other: Other) -> DType:
    if isinstance(other, LateScalar) and (self.dtype is not BOOL or other.dtype not in dtypes.WIDE_UNSIGNED):
        return dtypes.promote_with_scalar(self.dtype, other.dtype)
    return require_promotion(self, "other", other.dtype)
