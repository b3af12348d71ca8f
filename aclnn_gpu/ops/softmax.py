"""Softmax."""

import math

from ..core.dtypes import BF16, F16, F32, F64
from ..core.steps import Softmax, Step, dense_input, dense_output
from .checks import TensorArgument, require_dimension, require_dtypes, require_same_shape
from .declaration import Support, operator

SUPPORT = Support((F16, BF16, F32, F64))


@operator("Softmax", "const aclTensor *self, int64_t dim, aclTensor *out", family="softmax", support=SUPPORT)
def softmax(self: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """exp(x - max) over its sum, along one dimension."""
    if not self.size:
        return []
    require_dtypes(SUPPORT.here(), self, out)
    shape = self.shape or (1,)
    dim = require_dimension("dim", dim, self, len(shape))
    require_same_shape(out, self)

    folded = (math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    (source, before), (target, afterwards) = dense_input(self.view), dense_output(out.view)
    return [*before, Softmax(target.reshaped(*folded), (source.reshaped(*folded),)), *afterwards]
