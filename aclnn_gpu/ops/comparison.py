"""Comparison and selection."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne

from ..core import dtypes
from ..core.dtypes import BOOL, PART_OF, U8, U32, U64, Category
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.steps import Map, Step, fill
from .checks import (
    TensorArgument,
    broadcast_inputs,
    require_dtype,
    require_dtypes,
    require_promotion,
    require_same_shape,
)
from .declaration import Support, operator, product

ALL = Support(dtypes.ALL)
REAL = Support(tuple(dtype for dtype in dtypes.ALL if dtype not in PART_OF))
STANDARD = Support(dtypes.STANDARD)
_OF_LE = Support(tuple(dtype for dtype in REAL.dtypes if dtype not in (U32, U64)))
_EQ_ON_910 = Support((*dtypes.STANDARD, U32, U64))
_RELATIONS: dict[str, tuple[str, str, Callable[[float, float], bool]]] = {
    "Lt": ("<", "less", lt),
    "Le": ("<=", "less_or_equal", le),
    "Gt": (">", "greater", gt),
    "Ge": (">=", "greater_or_equal", ge),
    "Eq": ("==", "equal", eq),
    "Ne": ("!=", "unequal", ne),
}
_WITH_CONST_SELF_REF = ("LtScalar", "LtTensor", "GtTensor", "EqScalar", "EqTensor")


def _declare(relation: str, kind: str, support: Support, out_support: Support) -> None:
    def compare(self: TensorArgument, other: TensorArgument | Scalar, out: TensorArgument) -> list[Step]:
        is_wider = relation == "Eq" and product() is Product.TRAINING_910
        inputs, outputs = (_EQ_ON_910, _EQ_ON_910) if is_wider else (support, out_support)
        require_dtypes(inputs.here(), self)
        require_dtype("other", other.dtype, inputs.here())
        require_dtypes(outputs.here(), out)
        if isinstance(other, Scalar):
            return _with_scalar(relation, self, other, out)
        promoted = require_promotion(self, "other", other.dtype)
        formula = _RELATIONS[relation][1] + "_complex" * (promoted in PART_OF)
        return [Map(out.view, broadcast_inputs(out, self, other), formula, (U8 if promoted is BOOL else promoted,) * 2)]

    name, other = relation + kind, f"const acl{kind} *other"
    compare.__doc__ = f"1 where self {_RELATIONS[relation][0]} other, else 0."
    operator(
        name,
        f"const aclTensor *self, {other}, aclTensor *out",
        inplace=f"{'const ' * (name in _WITH_CONST_SELF_REF)}aclTensor *selfRef, {other}",
        family=f"{relation}_{kind}".lower(),
        support=support,
    )(compare)


for _kind in ("Scalar", "Tensor"):
    _declare("Lt", _kind, REAL, ALL)
    _declare("Le", _kind, _OF_LE, ALL)
    _declare("Gt", _kind, REAL, ALL)
    _declare("Ge", _kind, REAL, ALL)
    _declare("Eq", _kind, STANDARD, STANDARD)
    _declare("Ne", _kind, STANDARD, STANDARD)


def _with_scalar(relation: str, self: TensorArgument, other: Scalar, out: TensorArgument) -> list[Step]:
    _, formula, on_host = _RELATIONS[relation]
    if relation != "Lt" or self.dtype.category is not Category.FLOATING:  # which takes even u16, u32 and u64 scalars
        require_promotion(self, "other", other.dtype)
    require_same_shape(out, self)

    promoted = dtypes.promote_with_scalar(self.dtype, other.dtype)
    if promoted.category <= Category.INTEGER:
        promoted = U8 if self.dtype is BOOL else self.dtype
        if other.to(promoted).value != other.value:  # beyond every element, so 0 stands for them all
            return [fill(out.view, Scalar.of(on_host(0, other.value.real), BOOL))]
    compute = dtypes.widened(promoted)
    formula += "_complex" * (compute in PART_OF)
    return [Map(out.view, (self.view,), formula, (compute,), (other.to(promoted).to(compute),))]


_OF_IS_FINITE = Support(dtypes.STANDARD_REAL)


@operator("IsFinite", "const aclTensor *self, aclTensor *out", family="isfinite", support=_OF_IS_FINITE)
def is_finite(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """True where self is neither infinite nor NaN."""
    require_dtypes(_OF_IS_FINITE.here(), self)
    require_dtypes([BOOL], out)
    require_same_shape(out, self)
    if self.dtype.category is not Category.FLOATING:
        return [fill(out.view, Scalar.of(True, BOOL))]
    return [Map(out.view, (self.view,), "is_finite", (dtypes.widened(self.dtype),))]


@operator(
    "SWhere",
    "const aclTensor *condition, const aclTensor *self, const aclTensor *other, aclTensor *out",
    family="s_where",
    support=ALL,
)
def s_where(condition: TensorArgument, self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """self where the condition is non-zero, else other."""
    require_dtypes([BOOL, U8], condition)
    require_dtypes(ALL.here(), self, other, out)
    inputs, promoted = broadcast_inputs(out, condition, self, other), require_promotion(self, "other", other.dtype)
    if self.dtype is other.dtype is out.dtype:
        target, inputs = out.view.as_unsigned(), (inputs[0], *(view.as_unsigned() for view in inputs[1:]))
        promoted = target.layout.dtype
    else:
        target = out.view
    return [Map(target, inputs, "choose_complex" if promoted in PART_OF else "choose", (BOOL, promoted, promoted))]
