"""Whether any or all elements are true, or equal."""

from collections.abc import Callable, Sequence

from ...core.dtypes import BOOL, U8, WIDE_UNSIGNED
from ...core.scalars import Scalar
from ...formula import Value
from ...formula.folds import greatest, least
from ...steps import Step, fill
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_promotion, require_rank_within_limit, require_shape
from ..declaration import operator
from ..slices import Slices
from ..support import BUT_310B, REAL, Support

_OF_EQUAL = Support((*REAL.dtypes, *WIDE_UNSIGNED), BUT_310B)
_LOGICAL = "const aclTensor *self, const aclIntArray *dim, bool keepdim, aclTensor *out"


@operator("Any", _LOGICAL, REAL)
def any_of(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """Whether any element is non-zero, over some dimensions."""
    return _logical(greatest, self, dims, keeps, out)


@operator("All", _LOGICAL, REAL)
def all_of(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """Whether all elements are non-zero, over some dimensions."""
    return _logical(least, self, dims, keeps, out)


def _logical(
    function: Callable[[Value], Value], self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument
) -> list[Step]:
    out.suggest(BOOL)
    require_dtypes(REAL.here, self)
    require_dtypes([BOOL, U8], out)
    slices = Slices.over(self, "dim", dims, keeps)
    return slices.reduce(function, [slices.results(out)], compute=BOOL)


@operator("Equal", "const aclTensor *self, const aclTensor *other, aclTensor *out", _OF_EQUAL)
def equal(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """Whether two tensors have the same shape and equal elements."""
    require_dtypes(_OF_EQUAL.here, self, other)
    require_exact_dtype(BOOL, out)
    common = require_promotion(self, "other", other.dtype)
    require_rank_within_limit(other)
    require_shape(out, (1,))
    slices, verdict = Slices.whole(self), out.view.reshaped()
    if self.shape != other.shape:
        return [fill(verdict, Scalar(BOOL, 0))]
    return slices.reduce(_all_equal, [verdict], other.view, compute=common)


def _all_equal(a: Value, b: Value) -> Value:
    return least(a == b)
