"""Casts, copies and fills."""

from ...core import dtypes
from ...core.scalars import Scalar
from ...steps import LateScalar, Step, copy, fill
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into, require_promotion
from ..declaration import operator


@operator("Cast", "const aclTensor *self, const aclDataType dtype, aclTensor *out")
def cast(self: TensorArgument, dtype_code: int, out: TensorArgument) -> list[Step]:
    """Converts to another dtype.

    Any dtype that the contract allows can be converted to any other, and no value makes that fail. Between equal dtypes
    the bits are copied. docs/operators.md has the rules, under "Conversion".
    """
    out.suggest(dtypes.from_code(dtype_code), self.shape)
    return [copy(out.view, self.view)]


@operator("InplaceCopy", "aclTensor *selfRef, const aclTensor *src", family="copy", overwrites=True)
def inplace_copy(self: TensorArgument, source: TensorArgument) -> list[Step]:
    """Copies, broadcasting and converting.

    Values are converted to the dtype of `selfRef` as in aclnnCast.
    """
    require_broadcasts_into(source, self)
    return [copy(self.view, source.view)]


@operator(
    "InplaceFillScalar",
    "aclTensor *selfRef, const aclScalar *value",
    family="fill_scalar",
    overwrites=True,
)
def fill_scalar(self: TensorArgument, value: LateScalar) -> list[Step]:
    """Stores a scalar in every element.

    Values are converted to the dtype of `selfRef` as in aclnnCast.
    """
    require_promotion(self, "value", value.dtype)
    return [fill(self.view, value)]


@operator(
    "InplaceFillTensor",
    "aclTensor *selfRef, const aclTensor *value",
    family="fill_tensor",
    overwrites=True,
)
def fill_tensor(self: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a tensor's one value in every element.

    Values are converted to the dtype of `selfRef` as in aclnnCast.
    """
    return [copy(self.view, value.view.permuted([]))]


@operator("InplaceZero", "aclTensor *selfRef", family="zero", overwrites=True)
def zero(self: TensorArgument) -> list[Step]:
    """Stores 0 in every element."""
    return [fill(self.view, Scalar.of(0, dtypes.U8))]


@operator("InplaceOne", "const aclTensor *selfRef", family="ones", overwrites=True)
def one(self: TensorArgument) -> list[Step]:
    """Stores 1 in every element."""
    return [fill(self.view, Scalar.of(1, dtypes.U8))]
