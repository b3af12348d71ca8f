"""aclnnInplaceMaskedFillScalar."""

from ..core.dtypes import BF16, BOOL, F16, F32, I8, I32, I64, Category
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import invalid
from ..core.steps import Step, fill
from .checks import TensorArgument, require_broadcasts_into, require_dtypes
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
    if value.dtype.category is Category.OPAQUE:
        raise invalid(f"value has dtype {value.dtype}; it must be a bool, integer, floating or complex type")
    require_broadcasts_into(mask, self)
    return [fill(self.view, value, mask.view)] if self.size else []
