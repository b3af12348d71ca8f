"""Casts, copies and fills."""

from ..core import dtypes
from ..core.scalars import Scalar
from ..core.status import AclError, Status, invalid
from ..core.steps import Step, copy, fill
from .checks import (
    TensorArgument,
    require_broadcasts_into,
    require_dtype,
    require_dtypes,
    require_numeric,
    require_promotion,
    require_rank_within_limit,
    require_same_shape,
)
from .declaration import Support, operator, product

SUPPORT = Support(dtypes.ALL)


@operator("Cast", "const aclTensor *self, const aclDataType dtype, aclTensor *out", family="cast", support=SUPPORT)
def cast(self: TensorArgument, dtype_code: int, out: TensorArgument) -> list[Step]:
    """Converts to another dtype."""
    dtype = dtypes.from_code(dtype_code)
    require_dtypes(SUPPORT.here(), self)
    require_dtype("dtype", dtype, SUPPORT.here())
    require_same_shape(out, self)
    if out.size and out.dtype is not dtype:
        raise AclError(Status.ACLNN_ERR_INNER_NULLPTR, f"out has dtype {out.dtype}; it must be `dtype`, {dtype}")
    return [copy(out.view, self.view)]


@operator("InplaceCopy", "aclTensor *selfRef, const aclTensor *src", family="copy", support=SUPPORT, overwrites=True)
def inplace_copy(self: TensorArgument, source: TensorArgument) -> list[Step]:
    """Copies, broadcasting and converting."""
    require_dtypes(SUPPORT.here(), self, source)
    require_broadcasts_into(source, self)
    return [copy(self.view, source.view.broadcast_to(self.shape))]


@operator(
    "InplaceFillScalar",
    "aclTensor *selfRef, const aclScalar *value",
    family="fill_scalar",
    support=SUPPORT,
    overwrites=True,
)
def fill_scalar(self: TensorArgument, value: Scalar) -> list[Step]:
    """Stores a scalar in every element."""
    require_dtypes((SUPPORT if product().is_a2_or_later else Support(dtypes.STANDARD)).here(), self)
    require_numeric("value", value)
    require_promotion(self, "value", value.dtype)
    require_rank_within_limit(self)
    return [fill(self.view, value)]


_OF_FILL_TENSOR = Support(dtypes.STANDARD)
_OF_ZERO = Support((*dtypes.STANDARD, dtypes.U16))
_OF_ONE = Support(dtypes.STANDARD_REAL)


@operator(
    "InplaceFillTensor",
    "aclTensor *selfRef, const aclTensor *value",
    family="fill_tensor",
    support=_OF_FILL_TENSOR,
    overwrites=True,
)
def fill_tensor(self: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a tensor's one value in every element."""
    require_dtypes(_OF_FILL_TENSOR.here(), self)
    require_dtypes(SUPPORT.here(), value)
    require_rank_within_limit(self)
    if value.shape not in ((), (1,)):
        raise invalid(f"value has shape {list(value.shape)}; it must have shape [] or [1]")
    return [copy(self.view, value.view.reshaped().broadcast_to(self.shape))]


@operator("InplaceZero", "aclTensor *selfRef", family="zero", support=_OF_ZERO, overwrites=True)
def zero(self: TensorArgument) -> list[Step]:
    """Stores 0 in every element."""
    require_dtypes(_OF_ZERO.here(), self)
    return [fill(self.view, Scalar.of(0, dtypes.U8))]


@operator("InplaceOne", "const aclTensor *selfRef", family="ones", support=_OF_ONE, overwrites=True)
def one(self: TensorArgument) -> list[Step]:
    """Stores 1 in every element."""
    require_dtypes(_OF_ONE.here(), self)
    require_rank_within_limit(self)
    return [fill(self.view, Scalar.of(1, dtypes.U8))]
