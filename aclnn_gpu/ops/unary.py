"""Rounding, magnitude, negation and sign."""

from collections.abc import Callable

from ..core import dtypes
from ..core.dtypes import BF16, BOOL, C64, C128, F16, F32, F64, I8, I16, I32, I64, PART_OF, U8, Category, widened
from ..core.scalars import Scalar
from ..core.status import invalid
from ..core.steps import Map, Step, copy
from .checks import (
    TensorArgument,
    require_castable,
    require_dtypes,
    require_public_format,
    require_same_dtype,
    require_same_shape,
)
from .declaration import P, Support, operator, product

_FLOATS = (F16, BF16, F32, F64)
TRUNC = Support(_FLOATS[:-1])
CEIL = Support(_FLOATS)
FLOOR = Support((U8, I8, I16, I32, I64, *dtypes.WIDE_UNSIGNED, *_FLOATS))
ABS = Support(dtypes.STANDARD[:-1])
NEG = Support((I8, I32, I64, *_FLOATS, C64, C128))
SIGN = Support((BOOL, I32, I64, *_FLOATS, C64, C128))


def _unary(name: str, support: Support, has_twin: bool = True, out: str = "out") -> Callable[[P], P]:
    inplace = "aclTensor *selfRef" if has_twin else None
    return operator(
        name, f"const aclTensor *self, aclTensor *{out}", inplace=inplace, family=name.lower(), support=support
    )


def _round(formula: str, support: Support, self: TensorArgument, out: TensorArgument) -> list[Step]:
    require_dtypes(support.here(), self)
    require_same_dtype(out, self)
    require_same_shape(out, self)
    if self.dtype.category is Category.INTEGER:
        return [copy(out.view, self.view)]
    return [Map(out.view, (self.view,), formula, (widened(self.dtype),))]


@_unary("Trunc", TRUNC)
def trunc(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """Rounds toward zero."""
    return _round("trunc", TRUNC, self, out)


@_unary("Floor", FLOOR)
def floor(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """Rounds toward -inf."""
    require_public_format(self, out)
    return _round("floor", FLOOR, self, out)


@_unary("Ceil", CEIL)
def ceil(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """Rounds toward +inf."""
    return _round("ceil", CEIL, self, out)


@_unary("Abs", ABS, has_twin=False)
def absolute(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The magnitude; f32 for c64."""
    require_dtypes([dtype for dtype in ABS.here() if product().is_a2_or_later or dtype is not C64], self)
    require_dtypes([PART_OF.get(self.dtype, self.dtype)], out)
    require_public_format(self, out)
    if out.format != self.format:
        raise invalid(f"out has format {out.format}; it must be that of self, {self.format}")
    require_same_shape(out, self)
    if self.dtype in (BOOL, U8):
        return [copy(out.view, self.view)]
    formula, compute = ("magnitude", C128) if self.dtype is C64 else ("absolute", widened(self.dtype))
    return [Map(out.view, (self.view,), formula, (compute,))]


@_unary("Neg", NEG)
def neg(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The negation."""
    require_dtypes(NEG.here(), self)
    require_dtypes(Support(dtypes.ALL).here(), out)
    require_castable(self.name, self.dtype, out)
    require_same_shape(out, self)
    compute = widened(self.dtype)
    formula = "multiply_parts" if compute in PART_OF else "multiply"
    return [Map(out.view, (self.view,), formula, (compute,), (Scalar.of(-1, PART_OF.get(compute, compute)),))]


@_unary("Sign", SIGN, has_twin=False, out="result")
def sign(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """-1, 0 or 1; for a complex number, its direction."""
    require_dtypes(SIGN.here(), self)
    require_same_dtype(out, self)
    require_same_shape(out, self, any_rank=True)
    if self.dtype is BOOL:
        return [copy(out.view, self.view)]
    formula, compute = ("direction", C128) if self.dtype in PART_OF else ("sign", widened(self.dtype))
    return [Map(out.view, (self.view,), formula, (compute,))]
