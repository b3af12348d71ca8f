"""Sums, means, extremes and their positions."""

import math
from collections.abc import Callable, Sequence

from ..core import dtypes
from ..core.dtypes import BOOL, I64, PART_OF, U8, Category, widened
from ..core.scalars import Scalar
from ..core.status import invalid
from ..formula import Element, Numeric, Value, fold, maximum, minimum, total, where
from ..formula.ordering import rank
from ..steps import Step, View, fill, reduction
from .arguments import TensorArgument, with_unit_dimensions
from .checks import (
    require_castable,
    require_dimension,
    require_dtype,
    require_dtypes,
    require_rank_within_limit,
    require_shape,
)
from .declaration import operator
from .support import BUT_310B, INDICES, REAL, STANDARD

_OF_MEAN = STANDARD.without(BOOL)
_OF_SEARCH = REAL.without(BOOL).on(*BUT_310B)
_WHOLE = "const aclTensor *self, aclTensor *out"
_SEARCH = "const aclTensor *self, int64_t dim, bool keepdim, aclTensor *out"


@operator(
    "ReduceSum",
    "const aclTensor *self, const aclIntArray *dims, bool keepDims, aclDataType dtype, aclTensor *out",
    STANDARD,
)
def reduce_sum(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The sum over some dimensions; over all, if none is named."""
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(STANDARD.here, self, out)
    require_dtype("dtype", dtype, [out.dtype])
    summed, sums = _summed(self, "dims", dims, keeps, out)
    return [
        reduction(total, sums, summed, self.view, compute=out.dtype) if self.size else fill(out.view, Scalar(U8, 0))
    ]


@operator(
    "Mean", "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclDataType dtype, aclTensor *out", _OF_MEAN
)
def mean(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The mean over some dimensions; over all, if none is named."""
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(_OF_MEAN.here, self, out)
    require_dtype("dtype", dtype, [other for other in _OF_MEAN.here if dtypes.can_cast(self.dtype, other)])
    require_castable("dtype", dtype, out)
    summed, means = _summed(self, "dim", dims, keeps, out)
    compute = dtype if dtype.category >= Category.FLOATING else dtypes.F64
    count = Scalar.of(math.prod(self.shape[dim] for dim in summed), PART_OF.get(compute) or widened(compute))
    return [reduction(_mean, means, summed, self.view, count, compute=compute)]


def _mean(x: Numeric, count: Value) -> Numeric:
    return total(x) / count


def _summed(
    self: TensorArgument, name: str, dims: Sequence[int], keeps: bool, out: TensorArgument
) -> tuple[list[int], View]:
    require_rank_within_limit(self)
    named = {require_dimension(f"{name}[{k}]", dim, self) for k, dim in enumerate(dims)}
    if len(named) < len(dims):
        raise invalid(f"{name} is {list(dims)}; it must not name a dimension twice")
    summed = [dim for dim in range(len(self.shape)) if dim in named or not named]
    return summed, _results(self, summed, keeps, out)


def _results(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> View:
    """`out`, with size 1 along `dims` whether or not the caller keeps them."""
    kept = tuple(1 if dim in dims else size for dim, size in enumerate(self.shape))
    require_shape(out, kept if keeps else tuple(size for dim, size in enumerate(kept) if dim not in dims))
    return with_unit_dimensions(out.view, kept)


@operator("Min", _WHOLE, REAL)
def least(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The least element."""
    return _of_whole(minimum, self, out)


@operator("Max", _WHOLE, REAL)
def greatest(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The greatest element."""
    return _of_whole(maximum, self, out)


def _of_whole(combine: Callable[..., Value], self: TensorArgument, out: TensorArgument) -> list[Step]:
    require_dtypes(REAL.here, self, out)
    require_rank_within_limit(self, out)
    if not (self.size and out.size):
        return []
    dims = range(len(self.shape))
    return [reduction(_extreme, _results(self, dims, False, out), dims, self.view, combine)]


def _extreme(x: Value, combine: Callable[..., Value]) -> Element:
    low, high = (-math.inf, math.inf) if x.is_floating else x.dtype.limits
    return fold(combine, [low if combine is maximum else high], x)[0]


@operator("ArgMax", _SEARCH, _OF_SEARCH, family="argmax")
def arg_max(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument) -> list[Step]:
    """The first position of the greatest element along a dimension."""
    return _search(self, dim, keeps, out, finds_least=False)


@operator("ArgMin", _SEARCH, _OF_SEARCH, family="argmin")
def arg_min(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument) -> list[Step]:
    """The first position of the least element along a dimension."""
    return _search(self, dim, keeps, out, finds_least=True)


def _search(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument, finds_least: bool) -> list[Step]:
    out.suggest(I64)
    require_dtypes(_OF_SEARCH.here, self)
    require_dtypes(INDICES, out)
    require_rank_within_limit(self)
    dim = require_dimension("dim", dim, self)
    results = _results(self, [dim], keeps, out)
    if not self.size:
        if finds_least and not self.shape[dim]:  # CANN lets ArgMax pass
            raise invalid(f"self has shape {list(self.shape)}; dimension {dim} must not be empty")
        return []
    positions, index = View.positions(self.shape, dim), dtypes.I32 if self.size < 2**31 else I64
    return [reduction(_position_of_best, results, [dim], self.view, positions, index, finds_least)]


def _position_of_best(x: Value, position: Value, index: dtypes.DType, finds_least: bool) -> Value:
    score = rank((-x if x.is_floating else ~x) if finds_least else x)  # so that NaN wins either way
    return fold(_better, [score.dtype.limits[0], index.limits[1]], score, position.cast(index))[1]


def _better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
    wins = (a > b) | (a == b) & (i < j)
    return [where(wins, a, b), where(wins, i, j)]
