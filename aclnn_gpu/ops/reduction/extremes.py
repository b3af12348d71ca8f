"""The least and greatest elements, and their positions."""

from collections.abc import Callable, Sequence
from typing import Any

from ...core.dtypes import I64, DType
from ...core.status import invalid
from ...formula import Value
from ...formula.folds import best, greatest, least
from ...steps import Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..slices import Slices

_WHOLE = "const aclTensor *self, aclTensor *out"
_OVER = "const aclTensor *self, const aclIntArray *dim, bool keepDim"
_RANGE = "aclTensor *minOut, aclTensor *maxOut"
_SEARCH = "const aclTensor *self, int64_t dim, bool keepdim, aclTensor *out"


@operator("Min", _WHOLE)
def min_of_all(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The least element.

    If any element is NaN, so is the result. `out` has the shape [] or [1].
    """
    return _of_whole(least, self, out)


@operator("Max", _WHOLE)
def max_of_all(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The greatest element.

    If any element is NaN, so is the result. `out` has the shape [] or [1].
    """
    return _of_whole(greatest, self, out)


def _of_whole(function: Callable[[Value], Value], self: TensorArgument, out: TensorArgument) -> list[Step]:
    slices = Slices.whole(self)
    return slices.reduce(function, [slices.results(out)]) if self.size else []


@operator("Amin", f"{_OVER}, aclTensor *out")
def amin(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The least element over some dimensions; over all, if none is named.

    See aclnnAmax.
    """
    return _of_slices(least, Slices.over(self, "dim", dims, keeps), out)


@operator("Amax", f"{_OVER}, aclTensor *out")
def amax(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The greatest element over some dimensions; over all, if none is named.

    If any element of a slice is NaN, so is its result. An empty slice has no extreme, so the call is refused, unless
    the contract says that nothing is done for an empty `self`.
    """
    return _of_slices(greatest, Slices.over(self, "dim", dims, keeps), out, exactly=True)


@operator(
    "MaxV2",
    "const aclTensor *self, const aclIntArray *dims, bool keepDims, bool noopWithEmptyDims, aclTensor *out",
)
def max_v2(self: TensorArgument, dims: Sequence[int], keeps: bool, is_noop: bool, out: TensorArgument) -> list[Step]:
    """The greatest element over some dimensions; over all or none, if none is named.

    See aclnnAmax.
    """
    return _of_slices(greatest, Slices.over(self, "dims", dims, keeps, is_noop), out)


@operator("Aminmax", f"{_OVER}, {_RANGE}")
def aminmax(
    self: TensorArgument, dims: Sequence[int], keeps: bool, low: TensorArgument, high: TensorArgument
) -> list[Step]:
    """The least and the greatest element over some dimensions; over all, if none is named.

    See aclnnAmax.
    """
    return _of_slices(_range, Slices.over(self, "dim", dims, keeps), low, high)


@operator("AminmaxDim", f"const aclTensor *self, const int64_t dim, bool keepDim, {_RANGE}")
def aminmax_dim(self: TensorArgument, dim: int, keeps: bool, low: TensorArgument, high: TensorArgument) -> list[Step]:
    """The least and the greatest element along a dimension.

    See aclnnAmax.
    """
    return _of_slices(_range, Slices.along(self, dim, keeps), low, high)


@operator("AminmaxAll", f"const aclTensor *self, {_RANGE}")
def aminmax_all(self: TensorArgument, low: TensorArgument, high: TensorArgument) -> list[Step]:
    """The least and the greatest element.

    See aclnnAmax.
    """
    return _of_slices(_range, Slices.whole(self), low, high)


def _range(x: Value) -> list[Value]:
    return [least(x), greatest(x)]


def _of_slices(
    function: Callable[..., Any], slices: Slices, *outs: TensorArgument, exactly: bool = False
) -> list[Step]:
    _require_elements(slices)
    return slices.reduce(function, [slices.results(out, exactly) for out in outs])


def _require_elements(slices: Slices) -> None:
    if not slices.length:
        empty = next(dim for dim in slices.dims if not slices.x.shape[dim])
        raise invalid(f"self has shape {list(slices.x.shape)}; dimension {empty} must not be empty")


@operator("ArgMax", _SEARCH, family="argmax")
def arg_max(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument) -> list[Step]:
    """The first position of the greatest element along a dimension.

    NaN beats every number.
    """
    return _search(self, dim, keeps, out, finds_least=False)


@operator("ArgMin", _SEARCH, family="argmin")
def arg_min(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument) -> list[Step]:
    """The first position of the least element along a dimension.

    NaN beats every number.
    """
    return _search(self, dim, keeps, out, finds_least=True)


def _search(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument, finds_least: bool) -> list[Step]:
    out.suggest(I64)
    slices = Slices.along(self, dim, keeps)
    results = slices.results(out)
    if finds_least:  # CANN lets ArgMax pass
        _require_elements(slices)
    return slices.reduce(_position_of_best, [results], *slices.positions, finds_least) if self.size else []


def _position_of_best(x: Value, position: Value, index: DType, finds_least: bool) -> list[Value]:
    return best(x, position.cast(index), finds_least=finds_least)


@operator("MaxDim", f"{_SEARCH}, aclTensor *indices", writes="indices")
def max_dim(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument, indices: TensorArgument) -> list[Step]:
    """The greatest element along a dimension, and its first position.

    NaN beats every number. An empty slice has no extreme, so the call is refused, unless the contract says that nothing
    is done for an empty `self`.
    """
    return _with_positions(Slices.along(self, dim, keeps), out, indices, finds_least=False)


@operator("MinDim", f"{_SEARCH}, aclTensor *indices", writes="indices")
def min_dim(self: TensorArgument, dim: int, keeps: bool, out: TensorArgument, indices: TensorArgument) -> list[Step]:
    """The least element along a dimension, and its first position.

    NaN beats every number. An empty slice has no extreme, so the call is refused, unless the contract says that nothing
    is done for an empty `self`.
    """
    return _with_positions(Slices.along(self, dim, keeps), out, indices, finds_least=True)


def _with_positions(slices: Slices, out: TensorArgument, indices: TensorArgument, finds_least: bool) -> list[Step]:
    indices.suggest(I64)
    _require_elements(slices)
    return slices.reduce(_best, [slices.results(indices), slices.results(out)], *slices.positions, finds_least)


def _best(x: Value, position: Value, index: DType, finds_least: bool) -> list[Value]:
    return best(x, position.cast(index), x, finds_least=finds_least)
