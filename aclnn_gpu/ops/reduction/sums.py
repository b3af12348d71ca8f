"""Sums, products and means, and logarithms of sums."""

from collections.abc import Callable, Sequence
from typing import Any

from ...core import dtypes
from ...core.dtypes import BOOL, F32, F64, PART_OF, U8, Category, DType, widened
from ...core.scalars import Scalar
from ...formula import Value, exp, is_infinite, is_nan, log, total, where
from ...formula.complex import convert_real
from ...formula.folds import greatest, product
from ...steps import Step, copy, fill
from ..arguments import TensorArgument
from ..checks import require_castable, require_dtype, require_dtypes, require_same_dtype
from ..declaration import operator
from ..formulas import mean_of
from ..slices import Slices
from ..support import A2_AND_310P, BUT_310B, FLOATS, REAL, STANDARD, Support

_OF_MEAN = STANDARD.without(BOOL)
_OF_MEAN_V2 = _OF_MEAN.on(*BUT_310B)
_OF_PRODUCT = STANDARD.on(*BUT_310B)
_OF_NANSUM = REAL.without(F64).on(*A2_AND_310P)
_OF_LOG_SUM = FLOATS.on(*A2_AND_310P)
_OF_LOG_SUM_EXP = REAL.without(F64).on(*BUT_310B)


@operator(
    "ReduceSum",
    "const aclTensor *self, const aclIntArray *dims, bool keepDims, aclDataType dtype, aclTensor *out",
    STANDARD,
)
def reduce_sum(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The sum over some dimensions; over all, if none is named."""
    _require_dtype_of_out(STANDARD, self, code, out)
    return _sum(total, Slices.over(self, "dims", dims, keeps), out, compute=out.dtype)


@operator(
    "ReduceNansum",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclDataType dtype, aclTensor *out",
    _OF_NANSUM,
)
def nansum(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The sum over some dimensions, with NaN taken as 0."""
    _require_dtype_of_out(_OF_NANSUM, self, code, out)
    return _sum(_total_of_numbers, Slices.over(self, "dim", dims, keeps), out, out.dtype)


def _total_of_numbers(x: Value, dtype: DType) -> Value:
    return total(convert_real(convert_real(where(is_nan(x), 0, x), dtype), widened(dtype)))


def _require_dtype_of_out(support: Support, self: TensorArgument, code: int, out: TensorArgument) -> None:
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(support.here, self, out)
    require_dtype("dtype", dtype, [out.dtype])


def _sum(
    function: Callable[..., Any], slices: Slices, out: TensorArgument, *arguments: DType, compute: DType | None = None
) -> list[Step]:
    sums = slices.results(out)
    return (
        slices.reduce(function, [sums], *arguments, compute=compute) if slices.length else [fill(sums, Scalar(U8, 0))]
    )


@operator("Prod", "const aclTensor *self, const aclDataType dtype, aclTensor *out", _OF_PRODUCT)
def prod(self: TensorArgument, code: int, out: TensorArgument) -> list[Step]:
    """The product of all elements."""
    return _product(Slices.whole(self), self, code, out)


@operator(
    "ProdDim",
    "const aclTensor *self, int64_t dim, bool keepDim, const aclDataType dtype, aclTensor *out",
    _OF_PRODUCT,
    family="prod",
)
def prod_dim(self: TensorArgument, dim: int, keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The product along a dimension."""
    return _product(Slices.along(self, dim, keeps), self, code, out)


def _product(slices: Slices, self: TensorArgument, code: int, out: TensorArgument) -> list[Step]:
    _require_dtype_of_out(_OF_PRODUCT, self, code, out)
    require_castable("self", self.dtype, out)
    return slices.reduce(product, [slices.results(out)], compute=out.dtype)


@operator(
    "Mean", "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclDataType dtype, aclTensor *out", _OF_MEAN
)
def mean(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The mean over some dimensions; over all, if none is named."""
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(_OF_MEAN.here, self, out)
    require_dtype("dtype", dtype, [other for other in _OF_MEAN.here if dtypes.can_cast(self.dtype, other)])
    require_castable("dtype", dtype, out)
    return _means(Slices.over(self, "dim", dims, keeps), dtype, out)


@operator(
    "MeanV2",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, bool noopWithEmptyAxes, aclTensor *out",
    _OF_MEAN_V2,
    family="mean",
)
def mean_v2(self: TensorArgument, dims: Sequence[int], keeps: bool, is_noop: bool, out: TensorArgument) -> list[Step]:
    """The mean over some dimensions; over all or none, if none is named."""
    require_dtypes(_OF_MEAN_V2.here, self)
    require_same_dtype(out, self)
    slices = Slices.over(self, "dim", dims, keeps, is_noop)
    return _means(slices, self.dtype, out) if slices.dims else [copy(slices.results(out), self.view)]


def _means(slices: Slices, dtype: DType, out: TensorArgument) -> list[Step]:
    compute = dtype if dtype.category >= Category.FLOATING else F64
    count = Scalar.of(slices.length, PART_OF.get(compute) or widened(compute))
    return slices.reduce(mean_of, [slices.results(out)], count, compute=compute)


@operator(
    "ReduceLogSum",
    "const aclTensor *data, const aclIntArray *axes, bool keepDims, bool noopWithEmptyAxes, aclTensor *reduce",
    _OF_LOG_SUM,
    writes="reduce",
)
def log_sum(data: TensorArgument, dims: Sequence[int], keeps: bool, is_noop: bool, out: TensorArgument) -> list[Step]:
    """The logarithm of the sum over some dimensions; or data itself, if none is named and the flag is set."""
    require_dtypes(_OF_LOG_SUM.here, data)
    require_same_dtype(out, data)
    slices = Slices.over(data, "axes", dims, keeps, is_noop)
    results = slices.results(out)
    return [copy(results, data.view)] if is_noop and not dims else slices.reduce(_log_sum, [results])


def _log_sum(x: Value) -> Value:
    return log(total(x))


@operator(
    "LogSumExp",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclTensor *out",
    _OF_LOG_SUM_EXP,
    family="logsumexp",
)
def log_sum_exp(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The logarithm of the sum of exponentials over some dimensions."""
    out.suggest(self.dtype if self.dtype in FLOATS.dtypes else F32)
    require_dtypes(_OF_LOG_SUM_EXP.here, self)
    require_dtypes(FLOATS.here, out)
    slices = Slices.over(self, "dim", dims, keeps)
    return slices.reduce(_log_sum_exp, [slices.results(out)], compute=F32)


def _log_sum_exp(x: Value) -> Value:
    peak = greatest(x)
    shift = where(is_infinite(peak), 0, peak)
    return _log_sum(exp(x - shift)) + shift
