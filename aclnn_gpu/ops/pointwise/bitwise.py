"""Operators on bits and on truth values. For bools those are the same."""

from operator import and_, invert, or_, xor

from ...core.dtypes import BOOL, DType
from ...formula import Value, where
from ...steps import Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..elementwise import BINARY, CONST_IN_PLACE, IN_PLACE, UNARY, WITH_SCALAR, elementwise, with_scalars
from ..promotion import Types, promoted_map, promoting

_TWIN = "aclTensor *selfRef, const aclTensor *other"


@operator("BitwiseAndTensor", BINARY, inplace=f"const {_TWIN}", family="bitwise_and_tensor")
def bitwise_and(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in both.

    On bools this is the logical operation. The promoted type of `self` and `other` must be castable to the dtype of
    `out`.
    """
    return promoted_map(and_, out, {"self": self, "other": other})


@operator("BitwiseOrTensor", BINARY, inplace=_TWIN, family="bitwise_or_tensor")
def bitwise_or(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in either.

    On bools this is the logical operation. The promoted type of `self` and `other` must be castable to the dtype of
    `out`.
    """
    return promoted_map(or_, out, {"self": self, "other": other})


@operator("BitwiseXorTensor", BINARY, inplace=_TWIN)
def bitwise_xor(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The bits that are set in just one.

    On bools this is the logical operation. The promoted type of `self` and `other` must be castable to the dtype of
    `out`.
    """
    return promoted_map(xor, out, {"self": self, "other": other})


@elementwise("BitwiseNot", UNARY)
def bitwise_not(x: Value) -> Value:
    """Every bit inverted.

    On bools this is logical not.
    """
    return ~x


def _truth_values(_: DType) -> Types:
    return Types(BOOL, BOOL)


for _name, _formula, _where, _bitwise_twin, _logical_twin in (
    ("And", and_, "both", CONST_IN_PLACE, IN_PLACE),
    ("Or", or_, "either", IN_PLACE, IN_PLACE),
    ("Xor", xor, "just one", IN_PLACE, None),
):
    _summary = f"The bits that are set in {_where}."
    promoting(f"Bitwise{_name}Scalar", WITH_SCALAR, inplace=_bitwise_twin, doc=_summary)(_formula)
    _summary = f"1 where there is something other than 0 in {_where}, else 0."
    promoting(f"Logical{_name}", BINARY, _truth_values, inplace=_logical_twin, doc=_summary)(_formula)

promoting("LogicalNot", UNARY, _truth_values, inplace=IN_PLACE, doc="1 where self is 0, else 0.")(invert)


def _is_within_width(count: Value) -> Value:
    return (count >= 0) & (count < count.dtype.bits)


@promoting("LeftShift", "const aclTensor *self, const aclTensor *shiftBits, aclTensor *out")
@promoting("LeftShifts", with_scalars("shiftBits"), family="left_shift")
def shift_left(x: Value, count: Value) -> Value:
    """The bits moved up. A count outside the width gives 0.

    A count is outside the width if it is negative, or at least the number of bits in the dtype.
    """
    return where(_is_within_width(count), x << (count & x.dtype.bits - 1), 0)


@promoting("RightShift", "const aclTensor *input, const aclTensor *shiftBits, aclTensor *out")
def shift_right(x: Value, count: Value) -> Value:
    """The bits moved down, keeping the sign. A count outside the width leaves only that.

    A count is outside the width if it is negative, or at least the number of bits in the dtype.
    """
    return where(_is_within_width(count), x >> (count & x.dtype.bits - 1), x >> x.dtype.bits - 1 >> 1)
