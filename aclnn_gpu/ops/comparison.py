"""Comparison with a scalar, and selection."""

from collections.abc import Callable
from operator import eq, gt, lt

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
from .declaration import P, Support, operator, product

ALL = Support(dtypes.ALL)
REAL = Support(tuple(dtype for dtype in dtypes.ALL if dtype not in PART_OF))
STANDARD = Support(dtypes.STANDARD)
_EQ_ON_910 = Support((*dtypes.STANDARD, U32, U64))


def _comparison(name: str, support: Support, self_ref: str) -> Callable[[P], P]:
    return operator(
        f"{name}Scalar",
        "const aclTensor *self, const aclScalar *other, aclTensor *out",
        inplace=f"{self_ref}, const aclScalar *other",
        family=f"{name.lower()}_scalar",
        support=support,
    )


@_comparison("Lt", REAL, "const aclTensor *selfRef")
def lt_scalar(self: TensorArgument, other: Scalar, out: TensorArgument) -> list[Step]:
    """1 where self < other, else 0."""
    return _compare("less", lt, (REAL, ALL), self, other, out, mixes=self.dtype.category is Category.FLOATING)


@_comparison("Gt", REAL, "aclTensor *selfRef")
def gt_scalar(self: TensorArgument, other: Scalar, out: TensorArgument) -> list[Step]:
    """1 where self > other, else 0."""
    return _compare("greater", gt, (REAL, ALL), self, other, out)


@_comparison("Eq", STANDARD, "const aclTensor *selfRef")
def eq_scalar(self: TensorArgument, other: Scalar, out: TensorArgument) -> list[Step]:
    """1 where self == other, else 0."""
    support = _EQ_ON_910 if product() is Product.TRAINING_910 else STANDARD
    return _compare("equal", eq, (support, support), self, other, out)


def _compare(
    formula: str,
    on_host: Callable[[float, float], bool],
    supports: tuple[Support, Support],
    self: TensorArgument,
    other: Scalar,
    out: TensorArgument,
    mixes: bool = False,
) -> list[Step]:
    """`supports` are for the operands and for `out`. With `mixes`, even u16, u32 and u64 scalars are taken."""
    require_dtypes(supports[0].here(), self)
    require_dtype("other", other.dtype, supports[0].here())
    require_dtypes(supports[1].here(), out)
    if not mixes:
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
