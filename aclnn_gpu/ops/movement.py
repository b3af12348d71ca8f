"""Casts, copies and fills."""

from ..core import dtypes
from ..core.scalars import Scalar
from ..core.status import AclError, Status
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
