"""Softmax."""

import math

from ..core.dtypes import BF16, F16, F32, F64
from ..core.layout import Layout
from ..core.status import invalid
from ..core.steps import Softmax, Step, View, dense_input, dense_output
from .checks import TensorArgument, require_dtypes, require_same_shape
from .declaration import Support, operator

SUPPORT = Support((F16, BF16, F32, F64))


@operator("Softmax", "const aclTensor *self, int64_t dim, aclTensor *out", family="softmax", support=SUPPORT)
def softmax(self: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """exp(x - max) over its sum, along one dimension."""
    if not self.size:
        return []
    require_dtypes(SUPPORT.here(), self, out)
    shape = self.shape or (1,)
    if not -len(shape) <= dim < len(shape):
        raise invalid(
            f"dim is {dim}; for self of shape {list(self.shape)} it must be from {-len(shape)} to {len(shape) - 1}"
        )
    require_same_shape(out, self)

    dim %= len(shape)
    folded = (math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    (source, before), (target, afterwards) = dense_input(self.view), dense_output(out.view)
    target, source = (View(view.buffer, Layout.row_major(view.layout.dtype, folded)) for view in (target, source))
    return [*before, Softmax(target, (source,)), *afterwards]
