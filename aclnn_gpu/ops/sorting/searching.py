"""Looking for values in a sorted sequence."""

from ...core.dtypes import BOOL, F64, I32, I64, promote_with_scalar
from ...core.status import invalid
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..checks import (
    require_dtype,
    require_dtypes,
    require_exact_dtype,
    require_promotion,
    require_rank,
    require_rank_within_limit,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..indexing.bisection import search
from ..indexing.writing import scalar_view
from ..support import A2_ON, BUT_310, REAL

_OF_SEARCH = REAL.without(BOOL).on(*BUT_310)
_OF_BUCKETIZE = REAL.without(BOOL, F64).on(*A2_ON)


@operator(
    "SearchSorted",
    "const aclTensor *sortedSequence, const aclTensor *self, bool outInt32, bool right, const aclTensor *sorter, "
    "aclTensor *out",
    _OF_SEARCH,
    family="searchsorted",
    optional="sorter",
)
def search_sorted(
    sequence: TensorArgument,
    self: TensorArgument,
    is_narrow: bool,
    right: bool,
    sorter: TensorArgument | None,
    out: TensorArgument,
) -> list[Step]:
    """Where each element would go in a sorted sequence, or in the matching row of several."""
    _require_search(sequence, sorter, is_narrow, out)
    require_dtypes(_OF_SEARCH.here, self)
    require_same_shape(out, self)
    if not sequence.shape or (len(sequence.shape) > 1 and sequence.shape[:-1] != self.shape[:-1]):
        raise invalid(
            f"{sequence.name} has shape {list(sequence.shape)}; it must have one dimension, "
            f"or but for the last the shape of self, {list(self.shape)}"
        )
    common = require_promotion(self, sequence.name, sequence.dtype)
    return search(out.view, self.view, sequence.view, right, common, sorter.view if sorter else None)


@operator(
    "SearchSorteds",
    "const aclTensor *sortedSequence, const aclScalar *self, const bool outInt32, const bool right, "
    "const aclTensor *sorter, aclTensor *out",
    _OF_SEARCH,
    family="searchsorted",
    optional="sorter",
)
def search_sorteds(
    sequence: TensorArgument,
    value: LateScalar,
    is_narrow: bool,
    right: bool,
    sorter: TensorArgument | None,
    out: TensorArgument,
) -> list[Step]:
    """Where a scalar would go in a sorted sequence."""
    _require_search(sequence, sorter, is_narrow, out)
    require_dtype("self", value.dtype, REAL.dtypes)
    require_rank(sequence, 1)
    require_shape(out, ())
    x, steps = scalar_view(value, promote_with_scalar(sequence.dtype, value.dtype))
    return steps + search(out.view, x, sequence.view, right, x.dtype, sorter.view if sorter else None)


@operator(
    "Bucketize",
    "const aclTensor *self, const aclTensor *boundaries, const bool outInt32, const bool right, aclTensor *out",
    _OF_BUCKETIZE,
)
def bucketize(
    self: TensorArgument, boundaries: TensorArgument, is_narrow: bool, right: bool, out: TensorArgument
) -> list[Step]:
    """Between which of the sorted boundaries each element lies."""
    require_dtypes(_OF_BUCKETIZE.here, self, boundaries)
    require_rank(boundaries, 1)
    return search_sorted(boundaries, self, is_narrow, right, None, out)


def _require_search(
    sequence: TensorArgument, sorter: TensorArgument | None, is_narrow: bool, out: TensorArgument
) -> None:
    require_dtypes(_OF_SEARCH.here, sequence)
    require_exact_dtype(I32 if is_narrow else I64, out)
    require_rank_within_limit(sequence)
    if sorter:
        require_dtypes([I64], sorter)
        require_same_shape(sorter, sequence)
