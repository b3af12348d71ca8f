"""Operators on bits and on truth values. For bools those are the same."""

from operator import and_, invert, or_, xor

from ...core.dtypes import BOOL, I8, I16, I32, I64, U8, U16, WIDE_UNSIGNED, DType
from ...formula import Value, where
from ...steps import Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..elementwise import BINARY, CONST_IN_PLACE, IN_PLACE, UNARY, WITH_SCALAR, elementwise, with_scalars
from ..promotion import Types, promoted_map, promoting
from ..support import REAL, STANDARD, Support

NOT = Support((BOOL, U8, I8, I16, I32, I64))
AND = Support((*NOT.dtypes, U16))
OR = Support((*NOT.dtypes, *WIDE_UNSIGNED))
_SHIFTED = OR.without(BOOL)
_TWIN = "aclTensor *selfRef, const aclTensor *other"


@operator("BitwiseAndTensor", BINARY, AND, inplace=f"const {_TWIN}", family="bitwise_and_tensor")
def bitwise_and(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in both."""
    return promoted_map(and_, AND, out, {"self": self, "other": other})


@operator("BitwiseOrTensor", BINARY, OR, inplace=_TWIN, family="bitwise_or_tensor")
def bitwise_or(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in either."""
    return promoted_map(or_, OR, out, {"self": self, "other": other})


@operator("BitwiseXorTensor", BINARY, OR, inplace=_TWIN)
def bitwise_xor(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in just one."""
    return promoted_map(xor, OR, out, {"self": self, "other": other})


@elementwise("BitwiseNot", UNARY, NOT)
def bitwise_not(x: Value) -> Value:
    """Every bit inverted."""
    return ~x


def _truth_values(_: DType) -> Types:
    return Types(BOOL, BOOL)


for _name, _formula, _where, _support, _bitwise_twin, _logical_twin in (
    ("And", and_, "both", AND, CONST_IN_PLACE, IN_PLACE),
    ("Or", or_, "either", OR, IN_PLACE, IN_PLACE),
    ("Xor", xor, "just one", OR, IN_PLACE, None),
):
    _summary = f"The bits that are set in {_where}."
    promoting(f"Bitwise{_name}Scalar", WITH_SCALAR, _support, inplace=_bitwise_twin, summary=_summary)(_formula)
    _summary = f"1 where there is something other than 0 in {_where}, else 0."
    promoting(f"Logical{_name}", BINARY, STANDARD, _truth_values, inplace=_logical_twin, summary=_summary)(_formula)

promoting("LogicalNot", UNARY, REAL, _truth_values, inplace=IN_PLACE, summary="1 where self is 0, else 0.")(invert)


def _is_within_width(count: Value) -> Value:
    return (count >= 0) & (count < count.dtype.bits)


@promoting("LeftShift", "const aclTensor *self, const aclTensor *shiftBits, aclTensor *out", _SHIFTED)
@promoting("LeftShifts", with_scalars("shiftBits"), _SHIFTED, family="left_shift")
def shift_left(x: Value, count: Value) -> Value:
    """The bits moved up. A count outside the width gives 0."""
    return where(_is_within_width(count), x << (count & x.dtype.bits - 1), 0)


@promoting("RightShift", "const aclTensor *input, const aclTensor *shiftBits, aclTensor *out", _SHIFTED)
def shift_right(x: Value, count: Value) -> Value:
    """The bits moved down, keeping the sign. A count outside the width leaves only that."""
    return where(_is_within_width(count), x >> (count & x.dtype.bits - 1), x >> x.dtype.bits - 1 >> 1)
