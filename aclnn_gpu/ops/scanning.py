"""Running sums."""

from ..core import dtypes
from ..core.dtypes import BOOL, C128, F64, Category, DType
from ..formula import Element, convert, total
from ..steps import Step, scan
from .arguments import TensorArgument
from .checks import (
    require_dimension,
    require_dtype,
    require_dtypes,
    require_same_shape,
)
from .declaration import operator
from .support import ALL, STANDARD

_OF_CUMSUM = STANDARD.without(BOOL)
_SUMMED_IN = {Category.FLOATING: F64, Category.COMPLEX: C128}  # or a long sum would stall


@operator("Cumsum", "const aclTensor *self, int64_t dim, aclDataType dtype, aclTensor *out", _OF_CUMSUM)
def cumsum(self: TensorArgument, dim: int, code: int, out: TensorArgument) -> list[Step]:
    """The sums up to each element, along a dimension."""
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(ALL.here, self)
    require_dtypes(_OF_CUMSUM.here, out)
    require_dtype("dtype", dtype, [out.dtype])
    require_same_shape(out, self)
    dim = require_dimension("dim", dim, self)
    return [scan(_running_sum, out.view, dim, self.view, _SUMMED_IN.get(dtype.category, dtype), compute=dtype)]


def _running_sum(x: Element, dtype: DType) -> Element:
    return total(convert(x, dtype))  # type: ignore[type-var]
