"""Addition, subtraction and multiplication."""

from collections.abc import Callable

from ..core import dtypes
from ..core.dtypes import BOOL, I64, U8, Category, DType
from ..core.scalars import Scalar
from ..core.status import invalid
from ..core.steps import Map, Step
from .checks import (
    TensorArgument,
    broadcast_inputs,
    require_castable,
    require_dtypes,
    require_numeric,
    require_promotion,
)
from .declaration import Support, operator

SUPPORT = Support(dtypes.STANDARD)

Other = TensorArgument | Scalar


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
                support=SUPPORT,
            )(planner)
        return planner

    return declare


@_both_forms("Add", ", const aclScalar *alpha", "const aclTensor *selfRef")
def add(self: TensorArgument, other: Other, alpha: Scalar, out: TensorArgument) -> list[Step]:
    """self + alpha * other."""
    return _combine(self, other, out, ("or_scaled", "add_scaled", "add_scaled_complex"), alpha)


@_both_forms("Sub", ", const aclScalar *alpha", "aclTensor *selfRef")
def sub(self: TensorArgument, other: Other, alpha: Scalar, out: TensorArgument) -> list[Step]:
    """self - alpha * other."""
    return _combine(self, other, out, ("xor_scaled", "subtract_scaled", "subtract_scaled_complex"), alpha)


@_both_forms("Mul", "", "aclTensor *selfRef")
def mul(self: TensorArgument, other: Other, out: TensorArgument) -> list[Step]:
    """self * other."""
    return _combine(self, other, out, ("multiply", "multiply", "multiply_complex"))


def _combine(
    self: TensorArgument, other: Other, out: TensorArgument, formulas: tuple[str, str, str], alpha: Scalar | None = None
) -> list[Step]:
    """`formulas` are for bool, real and complex operands."""
    tensors = [self] if isinstance(other, Scalar) else [self, other]
    require_dtypes(SUPPORT.here(), *tensors, out)
    inputs, promoted = broadcast_inputs(out, *tensors), _promoted(self, other)
    # CANN does not make this check for Muls.
    if alpha is not None or not isinstance(other, Scalar):
        require_castable(f"the common type of {self.name} and other", promoted, out)
    scalars = [other] if isinstance(other, Scalar) else []
    if alpha is not None:
        require_numeric("alpha", alpha)
        if not dtypes.can_cast(alpha.dtype, I64 if promoted is BOOL else promoted):
            raise invalid(f"alpha has dtype {alpha.dtype}; it must be castable to the operands' type, {promoted}")
        scalars.append(alpha)

    compute = dtypes.widened(promoted)
    scalars = [scalar.to(compute) for scalar in scalars]
    if promoted is BOOL:
        return [Map(out.view, inputs, formulas[0], (U8,) * len(inputs), tuple(s.to(U8) for s in scalars))]
    formula = formulas[2 if promoted.category is Category.COMPLEX else 1]
    return [Map(out.view, inputs, formula, (compute,) * len(inputs), tuple(scalars))]


def _promoted(self: TensorArgument, other: Other) -> DType:
    if isinstance(other, Scalar):
        require_numeric("other", other)
        if self.dtype is not BOOL or other.dtype not in dtypes.WIDE_UNSIGNED:
            return dtypes.promote_with_scalar(self.dtype, other.dtype)
    return require_promotion(self, "other", other.dtype)
