"""Masked fills."""

from ...core.dtypes import BF16, BOOL, F16, F32, I8, I32, I64
from ...core.status import invalid
from ...steps import LateScalar, Step, copy, fill
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into, require_dtypes, require_numeric
from ..declaration import operator
from ..support import BUT_310B, Support

SUPPORT = Support((BOOL, I8, I32, I64, F16, BF16, F32), BUT_310B)


@operator(
    "InplaceMaskedFillScalar",
    "aclTensor *selfRef, const aclTensor *mask, const aclScalar *value",
    SUPPORT,
    family="masked_fill_scalar",
    takes_any_format=True,
)
def masked_fill_scalar(self: TensorArgument, mask: TensorArgument, value: LateScalar) -> list[Step]:
    """Stores a scalar wherever a broadcast mask is true."""
    require_dtypes(SUPPORT.here, self)
    require_dtypes([BOOL], mask)
    require_numeric("value", value)
    require_broadcasts_into(mask, self)
    return [fill(self.view, value, mask.view)]


TENSOR_SUPPORT = Support(SUPPORT.dtypes)


@operator(
    "InplaceMaskedFillTensor",
    "aclTensor *selfRef, const aclTensor *mask, const aclTensor *value",
    TENSOR_SUPPORT,
    family="masked_fill_tensor",
)
def masked_fill_tensor(self: TensorArgument, mask: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a 0-dim tensor's value wherever a broadcast mask is true."""
    require_dtypes(TENSOR_SUPPORT.here, self, value)
    require_dtypes([BOOL], mask)
    if value.shape:
        raise invalid(f"value has shape {list(value.shape)}; it must have shape []")
    require_broadcasts_into(mask, self)
    return [copy(self.view, value.view, mask.view)]
