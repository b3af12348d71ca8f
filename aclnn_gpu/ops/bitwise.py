"""And, or and not: of bits for integers, and logical for bools."""

from collections.abc import Callable
from operator import and_, or_

from ..core.dtypes import BOOL, I8, I16, I32, I64, U8, U16, WIDE_UNSIGNED
from ..formula import Value
from ..steps import Step, mapping
from .arguments import TensorArgument
from .checks import (
    broadcast_inputs,
    require_castable,
    require_dtypes,
    require_promotion,
    require_public_format,
)
from .declaration import operator
from .elementwise import UNARY, elementwise
from .support import ALL, Support

NOT = Support((BOOL, U8, I8, I16, I32, I64))
AND = Support((*NOT.dtypes, U16))
OR = Support((*NOT.dtypes, *WIDE_UNSIGNED))
_BINARY = "const aclTensor *self, const aclTensor *other, aclTensor *out"
_TWIN = "aclTensor *selfRef, const aclTensor *other"


@operator("BitwiseAndTensor", _BINARY, AND, inplace=f"const {_TWIN}", family="bitwise_and_tensor")
def bitwise_and(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in both."""
    require_public_format(self, other, out)
    return _combine(and_, AND, self, other, out)


@operator("BitwiseOrTensor", _BINARY, OR, inplace=_TWIN, family="bitwise_or_tensor")
def bitwise_or(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in either."""
    return _combine(or_, OR, self, other, out)


def _combine(
    formula: Callable[..., Value], support: Support, self: TensorArgument, other: TensorArgument, out: TensorArgument
) -> list[Step]:
    require_dtypes(support.here, self, other)
    out.suggest(promoted := require_promotion(self, "other", other.dtype))
    require_castable(f"the common type of {self.name} and other", promoted, out)
    require_dtypes(ALL.here, out)
    inputs = broadcast_inputs(out, self, other)
    return [mapping(formula, out.view, *inputs, compute=promoted)]


@elementwise("BitwiseNot", UNARY, NOT)
def bitwise_not(x: Value) -> Value:
    """Every bit inverted."""
    return ~x
