"""Running sums, products and extremes."""

from collections.abc import Callable

from ...core import dtypes
from ...core.dtypes import C128, F64, I64, U8, Category, DType
from ...core.enums import aclDataType
from ...core.scalars import Scalar
from ...formula import Element, Value, convert, total
from ...formula.folds import best, product
from ...steps import LateScalar, Step, View, copy, fill, scan
from ..arguments import TensorArgument
from ..checks import require_dimension, require_same_shape
from ..declaration import operator
from ..slices import Slices

_EXTREME = "const aclTensor *self, int64_t dim, aclTensor *valuesOut, aclTensor *indicesOut"
_CARRIED_IN = {Category.FLOATING: F64, Category.COMPLEX: C128}  # or a long sum would stall


@operator("Cumsum", "const aclTensor *self, int64_t dim, aclDataType dtype, aclTensor *out")
def cumsum(self: TensorArgument, dim: int, code: int, out: TensorArgument) -> list[Step]:
    """The sums up to each element, along a dimension.

    For floating dtypes, the running value is kept in f64.
    """
    out.suggest(dtypes.from_code(code))
    require_same_shape(out, self)
    return [_running(total, out.view, require_dimension("dim", dim, self), self.view)]


@operator(
    "CumsumV2",
    "const aclTensor *self, int64_t dim, bool exclusive, bool reverse, aclTensor *out",
    family="cumsum",
)
def cumsum_v2(self: TensorArgument, dim: int, is_exclusive: bool, is_reversed: bool, out: TensorArgument) -> list[Step]:
    """The sums up to each element or just short of it, from either end of a dimension.

    For floating dtypes, the running value is kept in f64.
    """
    require_same_shape(out, self)
    dim, order = require_dimension("dim", dim, self), slice(None, None, -1 if is_reversed else 1)
    x, sums = (tensor.view.broadcast_to(self.shape or (1,)).sliced(dim, order) for tensor in (self, out))
    if not is_exclusive:
        return [_running(total, sums, dim, x)]
    first, later = sums.sliced(dim, slice(1)), sums.sliced(dim, slice(1, None))
    return [_running(total, later, dim, x.sliced(dim, slice(-1))), fill(first, Scalar(U8, 0))]


@operator("Cumprod", "const aclTensor *input, const aclScalar *dim, const aclDataType dtype, aclTensor *out")
def cumprod(x: TensorArgument, dim: LateScalar, code: int, out: TensorArgument) -> list[Step]:
    """The products up to each element, along a dimension.

    For floating dtypes, the running value is kept in f64.
    """
    out.suggest(dtype := x.dtype if code == aclDataType.ACL_DT_UNDEFINED else dtypes.from_code(code))
    require_same_shape(out, x)
    products = out.view if out.dtype is dtype else View.scratch(dtype, x.shape)
    running = _running(product, products, dim.decide(lambda value: require_dimension("dim", value, x)), x.view)
    return [running] if products is out.view else [running, copy(out.view, products)]


@operator("InplaceCumprod", "aclTensor *input, const aclScalar *dim", family="cumprod", updates="input")
def cumprod_in_place(x: TensorArgument, dim: LateScalar) -> list[Step]:
    """Replaces each element with the product up to it, along a dimension.

    For floating dtypes, the running value is kept in f64.
    """
    return cumprod(x, dim, x.dtype.code, x)


def _running(function: Callable[..., Element], out: View, dim: int, x: View) -> Step:
    return scan(_carried, out, dim, x, function, _CARRIED_IN.get(out.dtype.category, out.dtype), compute=out.dtype)


def _carried(x: Element, function: Callable[[Element], Element], dtype: DType) -> Element:
    return function(convert(x, dtype))


@operator("Cummax", _EXTREME)
def cummax(self: TensorArgument, dim: int, values: TensorArgument, indices: TensorArgument) -> list[Step]:
    """The greatest element up to each, along a dimension, and its last position.

    NaN beats every number.
    """
    return _extremes(self, dim, values, indices, finds_least=False)


@operator("Cummin", _EXTREME)
def cummin(self: TensorArgument, dim: int, values: TensorArgument, indices: TensorArgument) -> list[Step]:
    """The least element up to each, along a dimension, and its last position.

    NaN beats every number.
    """
    return _extremes(self, dim, values, indices, finds_least=True)


def _extremes(
    self: TensorArgument, dim: int, values: TensorArgument, indices: TensorArgument, finds_least: bool
) -> list[Step]:
    indices.suggest(I64)
    require_same_shape(values, self)
    require_same_shape(indices, self)
    slices = Slices.along(self, dim)
    return [scan(_last_best, [values.view, indices.view], slices.dims[0], self.view, *slices.positions, finds_least)]


def _last_best(x: Value, position: Value, index: DType, finds_least: bool) -> list[Value]:
    backwards, value = best(x, -position.cast(index), x, finds_least=finds_least)
    return [value, -backwards]
