"""Masked fills."""

from dataclasses import replace

from ..core.dtypes import BF16, BOOL, F16, F32, I8, I32, I64
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import invalid
from ..core.steps import Step, copy, fill
from .checks import TensorArgument, require_broadcasts_into, require_dtypes, require_numeric
from .declaration import Support, operator

SUPPORT = Support(
    (BOOL, I8, I32, I64, F16, BF16, F32), (Product.A2, Product.A3, Product.TRAINING_910, Product.INFERENCE_310P)
)


@operator(
    "InplaceMaskedFillScalar",
    "aclTensor *selfRef, const aclTensor *mask, const aclScalar *value",
    family="masked_fill_scalar",
    support=SUPPORT,
)
def masked_fill_scalar(self: TensorArgument, mask: TensorArgument, value: Scalar) -> list[Step]:
    """Stores a scalar wherever a broadcast mask is true."""
    require_dtypes(SUPPORT.here(), self)
    require_dtypes([BOOL], mask)
    require_numeric("value", value)
    require_broadcasts_into(mask, self)
    return [fill(self.view, value, mask.view)]


TENSOR_SUPPORT = Support(SUPPORT.dtypes)


@operator(
    "InplaceMaskedFillTensor",
    "aclTensor *selfRef, const aclTensor *mask, const aclTensor *value",
    family="masked_fill_tensor",
    support=TENSOR_SUPPORT,
)
def masked_fill_tensor(self: TensorArgument, mask: TensorArgument, value: TensorArgument) -> list[Step]:
    """Stores a 0-dim tensor's value wherever a broadcast mask is true."""
    require_dtypes(TENSOR_SUPPORT.here(), self, value)
    require_dtypes([BOOL], mask)
    if value.shape:
        raise invalid(f"value has shape {list(value.shape)}; it must have shape []")
    require_broadcasts_into(mask, self)
    step = copy(self.view, value.view.broadcast_to(self.shape))
    return [replace(step, inputs=(*step.inputs, mask.view.broadcast_to(self.shape)), is_masked=True)]
