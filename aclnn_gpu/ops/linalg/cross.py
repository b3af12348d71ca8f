"""The cross product."""

from ...core.dtypes import BOOL
from ...core.status import invalid
from ...formula import Numeric
from ...steps import Step, mapping
from ..arguments import TensorArgument
from ..checks import broadcast_inputs, require_dimension, require_dtypes, require_same_dtype
from ..declaration import operator
from ..support import STANDARD

_OF_CROSS = STANDARD.without(BOOL)


@operator("LinalgCross", "const aclTensor *self, const aclTensor *other, int64_t dim, aclTensor *out", _OF_CROSS)
def cross(self: TensorArgument, other: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """The cross product of vectors that lie along a dimension."""
    require_dtypes(_OF_CROSS.here, self)
    require_same_dtype(other, self)
    require_same_dtype(out, self)
    views = [view.broadcast_to(out.shape) for view in broadcast_inputs(out, self, other)]
    dim = require_dimension("dim", dim, out)
    if out.shape[dim : dim + 1] != (3,):
        raise invalid(f"self and other broadcast to shape {list(out.shape)}; dimension {dim} must have size 3")
    outs, a, b = ([view.selected(dim, k) for k in range(3)] for view in (out.view, *views))
    return [mapping(_cross, outs, *a, *b)]


def _cross(a0: Numeric, a1: Numeric, a2: Numeric, b0: Numeric, b1: Numeric, b2: Numeric) -> list[Numeric]:
    return [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
