"""Casts, copies and fills."""

from ...core import dtypes
from ...core.scalars import Scalar
from ...core.status import AclError, Status, invalid
from ...steps import LateScalar, Step, copy, fill
from ..arguments import TensorArgument
from ..checks import (
    require_broadcasts_into,
    require_dtype,
    require_dtypes,
    require_numeric,
    require_promotion,
    require_rank_within_limit,
    require_same_shape,
)
from ..declaration import operator
from ..support import ALL, REAL, STANDARD, Support, product


@operator("Cast", "const aclTensor *self, const aclDataType dtype, aclTensor *out", ALL)
def cast(self: TensorArgument, dtype_code: int, out: TensorArgument) -> list[Step]:
    """Converts to another dtype."""
    out.suggest(dtype := dtypes.from_code(dtype_code))
    require_dtypes(ALL.here, self)
    require_dtype("dtype", dtype, ALL.here)
    require_same_shape(out, self)
    if out.size and out.dtype is not dtype:
        raise AclError(Status.ACLNN_ERR_INNER_NULLPTR, f"out has dtype {out.dtype}; it must be `dtype`, {dtype}")
    return [copy(out.view, self.view)]


@operator("InplaceCopy", "aclTensor *selfRef, const aclTensor *src", ALL, family="copy", overwrites=True)
def inplace_copy(self: TensorArgument, source: TensorArgument) -> list[Step]:
    """Copies, broadcasting and converting."""
    require_dtypes(ALL.here, self, source)
    require_broadcasts_into(source, self)
    return [copy(self.view, source.view)]


@operator(
    "InplaceFillScalar",
    "aclTensor *selfRef, const aclScalar *value",
    ALL,
    family="fill_scalar",
    overwrites=True,
)
def fill_scalar(self: TensorArgument, value: LateScalar) -> list[Step]:
    """Stores a scalar in every element."""
    require_dtypes((ALL if product().is_a2_or_later else STANDARD).here, self)
    require_numeric("value", value)
    require_promotion(self, "value", value.dtype)
    require_rank_within_limit(self)
    return [fill(self.view, value)]


_OF_ZERO = Support((*dtypes.STANDARD, dtypes.U16))


@operator(
    "InplaceFillTensor",
    "aclTensor *selfRef, const aclTensor *value",
    STANDARD,
    family="fill_tensor",
    overwrites=True,
)
def fill_tensor(self: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a tensor's one value in every element."""
    require_dtypes(STANDARD.here, self)
    require_dtypes(ALL.here, value)
    require_rank_within_limit(self)
    if value.shape not in ((), (1,)):
        raise invalid(f"value has shape {list(value.shape)}; it must have shape [] or [1]")
    return [copy(self.view, value.view.reshaped())]


@operator("InplaceZero", "aclTensor *selfRef", _OF_ZERO, family="zero", overwrites=True)
def zero(self: TensorArgument) -> list[Step]:
    """Stores 0 in every element."""
    require_dtypes(_OF_ZERO.here, self)
    return [fill(self.view, Scalar.of(0, dtypes.U8))]


@operator("InplaceOne", "const aclTensor *selfRef", REAL, family="ones", overwrites=True)
def one(self: TensorArgument) -> list[Step]:
    """Stores 1 in every element."""
    require_dtypes(REAL.here, self)
    require_rank_within_limit(self)
    return [fill(self.view, Scalar.of(1, dtypes.U8))]
