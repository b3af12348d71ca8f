"""Softmax."""

import math

from ..steps import Softmax, Step, dense_input, dense_output
from .arguments import TensorArgument
from .checks import require_dimension, require_dtypes, require_same_shape
from .declaration import operator
from .support import ALL_FLOATS


@operator("Softmax", "const aclTensor *self, int64_t dim, aclTensor *out", ALL_FLOATS)
def softmax(self: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """exp(x - max) over its sum, along one dimension."""
    out.suggest(shape=self.shape)
    if not self.size:
        return []
    require_dtypes(ALL_FLOATS.here, self, out)
    shape = self.shape or (1,)
    dim = require_dimension("dim", dim, self)
    require_same_shape(out, self)

    folded = (math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    (source, before), (target, afterwards) = dense_input(self.view), dense_output(out.view)
    return [*before, Softmax((target.reshaped(*folded),), (source.reshaped(*folded),)), *afterwards]
