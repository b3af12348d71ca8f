"""Sorting along a dimension, wholly or as far as the first few."""

from ...core.dtypes import BOOL, F64, I64
from ...core.status import invalid
from ...steps import MOST_SORTED, Step, View, sort
from ..arguments import TensorArgument
from ..checks import (
    require_dimension,
    require_dtypes,
    require_exact_dtype,
    require_result,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..support import BUT_310B, REAL

_OF_SORT, _OF_TOPK = REAL.without(F64).on(*BUT_310B), REAL.without(BOOL).on(*BUT_310B)
_OF_ARGSORT = _OF_SORT.without(BOOL)


@operator(
    "Sort",
    "const aclTensor *self, bool stable, int64_t dim, bool descending, aclTensor *valuesOut, aclTensor *indicesOut",
    _OF_SORT,
)
def sort_along(
    self: TensorArgument, _: bool, dim: int, descending: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The elements in order along a dimension, and where each was."""
    require_dtypes(_OF_SORT.here, self)
    require_dtypes(REAL.here, values)
    require_exact_dtype(I64, indices)
    require_same_shape(values, self, any_rank=True)
    require_same_shape(indices, self, any_rank=True)
    dim = require_dimension("dim", dim, self)
    return sort_rows(*(as_rows(tensor.view, dim) for tensor in (self, values, indices)), descending=descending)


@operator("Argsort", "const aclTensor *self, int64_t dim, bool descending, aclTensor *out", _OF_ARGSORT)
def argsort(self: TensorArgument, dim: int, descending: bool, out: TensorArgument) -> list[Step]:
    """The positions that put the elements in order along a dimension."""
    require_dtypes(_OF_ARGSORT.here, self)
    require_exact_dtype(I64, out)
    require_same_shape(out, self)
    x = as_rows(self.view, dim := require_dimension("dim", dim, self))
    return sort_rows(x, None, as_rows(out.view, dim), descending=descending)


@operator(
    "Topk",
    "const aclTensor *self, int64_t k, int64_t dim, bool largest, bool sorted, aclTensor *valuesOut, "
    "aclTensor *indicesOut",
    _OF_TOPK,
)
def topk(
    self: TensorArgument, k: int, dim: int, largest: bool, _: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The k greatest or least elements along a dimension, in order, and where each was."""
    require_dtypes(_OF_TOPK.here, self)
    dim, shape = require_dimension("dim", dim, self), self.shape or (1,)
    if not 0 <= k <= shape[dim]:
        raise invalid(
            f"k is {k}; for dimension {dim} of self, of shape {list(self.shape)}, it must be from 0 to {shape[dim]}"
        )
    shape = (*shape[:dim], k, *shape[dim + 1 :])
    outs = (require_result(values, self, shape), require_positions(indices, shape))
    return sort_rows(*(as_rows(view, dim) for view in (self.view, *outs)), descending=largest)


def require_positions(out: TensorArgument, shape: tuple[int, ...]) -> View:
    require_exact_dtype(I64, out)
    require_shape(out, shape)
    return out.view if out.shape == shape else out.view.reshaped(*shape)


def as_rows(view: View, dim: int) -> View:
    return view.broadcast_to(view.shape or (1,)).moved_last(dim)


def sort_rows(
    x: View, values: View | None, origins: View, *, descending: bool = False, rank: int | View = 0
) -> list[Step]:
    """The steps of `sort`, for rows that come from the argument self."""
    if x.shape[-1] > MOST_SORTED:
        raise invalid(f"self has {x.shape[-1]} elements to be sorted together; it may have at most 2^30")
    return sort(x, values, origins, descending=descending, rank=rank)
