"""And, or and not: of bits for integers, and logical for bools."""

from ..core.dtypes import ALL, BOOL, I8, I16, I32, I64, U8, U16, WIDE_UNSIGNED
from ..core.scalars import Scalar
from ..core.steps import Map, Step
from .checks import (
    TensorArgument,
    broadcast_inputs,
    require_castable,
    require_dtypes,
    require_promotion,
    require_public_format,
    require_same_dtype,
    require_same_shape,
)
from .declaration import Support, operator

NOT = Support((BOOL, U8, I8, I16, I32, I64))
AND = Support((*NOT.dtypes, U16))
OR = Support((*NOT.dtypes, *WIDE_UNSIGNED))
_BINARY = "const aclTensor *self, const aclTensor *other, aclTensor *out"
_TWIN = "aclTensor *selfRef, const aclTensor *other"


@operator("BitwiseAndTensor", _BINARY, inplace=f"const {_TWIN}", family="bitwise_and_tensor", support=AND)
def bitwise_and(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in both."""
    require_public_format(self, other, out)
    return _combine("bitwise_and", AND, self, other, out)


@operator("BitwiseOrTensor", _BINARY, inplace=_TWIN, family="bitwise_or_tensor", support=OR)
def bitwise_or(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in either."""
    return _combine("bitwise_or", OR, self, other, out)


def _combine(
    formula: str, support: Support, self: TensorArgument, other: TensorArgument, out: TensorArgument
) -> list[Step]:
    require_dtypes(support.here(), self, other)
    promoted = require_promotion(self, "other", other.dtype)
    require_castable(f"the common type of {self.name} and other", promoted, out)
    require_dtypes(Support(ALL).here(), out)
    return [Map(out.view, broadcast_inputs(out, self, other), formula, (promoted, promoted))]


@operator("BitwiseNot", "const aclTensor *self, aclTensor *out", family="bitwise_not", support=NOT)
def bitwise_not(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """Every bit inverted."""
    require_dtypes(NOT.here(), self)
    require_same_dtype(out, self)
    require_public_format(self, out)
    require_same_shape(out, self)
    if self.dtype is BOOL:
        return [Map(out.view, (self.view,), "equal", (U8,), (Scalar.of(0, U8),))]
    return [Map(out.view, (self.view,), "bitwise_xor", (self.dtype,), (Scalar.of(-1, I64).to(self.dtype),))]
