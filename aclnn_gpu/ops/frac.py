"""aclnnFrac."""

from ..core.dtypes import BF16, F16, F32, I8, I16, I32, I64, U8, Category
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.steps import Map, Step, fill
from .checks import TensorArgument, require_dtypes, require_same_dtype, require_same_shape
from .declaration import Support, operator

SUPPORT = Support((U8, I8, I16, I32, I64, F16, BF16, F32), (Product.A2, Product.A3, Product.TRAINING_910))


@operator(
    "Frac", "const aclTensor *input, aclTensor *out", inplace="aclTensor *inputRef", family="frac", support=SUPPORT
)
def frac(input: TensorArgument, out: TensorArgument) -> list[Step]:
    """The fractional part, x - trunc(x)."""
    require_dtypes(SUPPORT.here(), input)
    require_same_dtype(out, input)
    require_same_shape(out, input)
    if input.dtype.category is Category.INTEGER:
        return [fill(out.view, Scalar.of(0, out.dtype))]
    return [Map(out.view, (input.view,), "frac", (F32,))]
