"""Sorting along a dimension, wholly or as far as the first few."""

from ...core.dtypes import BF16, I64
from ...core.status import AclError, Status, declined, invalid
from ...steps import MOST_SORTED, Step, View, sort
from ..arguments import TensorArgument
from ..checks import require_dimension
from ..declaration import operator
from ..results import is_left_alone, require_converted_result


@operator(
    "Sort",
    "const aclTensor *self, bool stable, int64_t dim, bool descending, aclTensor *valuesOut, aclTensor *indicesOut",
)
def sort_along(
    self: TensorArgument, _: bool, dim: int, descending: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The elements in order along a dimension, and where each was.

    The sort is always stable, whatever `stable` says. NaN counts as greater than every number. The dimension may have
    at most 2^30 elements.
    """
    values.suggest(self.dtype, self.shape)
    indices.suggest(I64, self.shape)
    dim = require_dimension("dim", dim, self)
    if self.size and self.shape[dim : dim + 1] == (1,) and values.dtype is not self.dtype:
        raise AclError(
            Status.ACLNN_ERR_PARAM_NULLPTR,
            f"{values.name} has dtype {values.dtype}; along a dimension of size 1 it must be {self.dtype}",
        )
    return sort_rows(*(as_rows(tensor.view, dim) for tensor in (self, values, indices)), descending=descending)


@operator("Argsort", "const aclTensor *self, int64_t dim, bool descending, aclTensor *out")
def argsort(self: TensorArgument, dim: int, descending: bool, out: TensorArgument) -> list[Step]:
    """The positions that put the elements in order along a dimension.

    Of equal elements the earlier comes first, and NaN counts as greater than every number. For bf16, the dimension must
    not have size 1.
    """
    out.suggest(I64, self.shape)
    x = as_rows(self.view, dim := require_dimension("dim", dim, self))
    require_several_if_bf16(self, dim)
    return sort_rows(x, None, as_rows(out.view, dim), descending=descending)


@operator(
    "Topk",
    "const aclTensor *self, int64_t k, int64_t dim, bool largest, bool sorted, aclTensor *valuesOut, "
    "aclTensor *indicesOut",
)
def topk(
    self: TensorArgument, k: int, dim: int, largest: bool, _: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The k greatest or least elements along a dimension, in order, and where each was.

    The elements always come in order, whatever `sorted` says. Of equal elements the earlier comes first, and NaN counts
    as greater than every number.
    """
    dim, shape = require_dimension("dim", dim, self), self.shape or (1,)
    if not 0 <= k <= shape[dim]:
        raise invalid(
            f"k is {k}; for dimension {dim} of self, of shape {list(self.shape)}, it must be from 0 to {shape[dim]}"
        )
    shape = (*shape[:dim], k, *shape[dim + 1 :])
    indices.suggest(I64, shape)
    if is_left_alone(shape, values) and not (self.size and values.size and indices.size):
        return []
    outs = (require_converted_result(values, self.dtype, shape), require_converted_result(indices, I64, shape))
    return sort_rows(*(as_rows(view, dim) for view in (self.view, *outs)), descending=largest)


def require_several_if_bf16(self: TensorArgument, dim: int) -> None:
    if self.dtype is BF16 and self.shape[dim : dim + 1] == (1,):
        raise invalid(f"self has shape {list(self.shape)}; for {self.dtype}, dimension {dim} must not have size 1")


def as_rows(view: View, dim: int) -> View:
    return view.broadcast_to(view.shape or (1,)).moved_last(dim)


def sort_rows(
    x: View, values: View | None, origins: View, *, descending: bool = False, rank: int | View = 0
) -> list[Step]:
    """The steps of `sort`, for rows that come from the argument self."""
    if x.shape[-1] > MOST_SORTED:
        raise declined(f"self has {x.shape[-1]} elements to be sorted together; we take at most 2^30")
    return sort(x, values, origins, descending=descending, rank=rank)
