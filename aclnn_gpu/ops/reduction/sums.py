"""Sums, products and means, and logarithms of sums."""

from collections.abc import Callable, Sequence
from typing import Any

from ...core import dtypes
from ...core.dtypes import BF16, F16, F32, F64, PART_OF, U8, Category, DType, widened
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, exp, is_infinite, is_nan, log, total, where
from ...formula.complex import convert_real
from ...formula.folds import greatest, product
from ...steps import Step, copy, fill
from ..arguments import TensorArgument
from ..checks import require_castable
from ..declaration import operator
from ..formulas import mean_of
from ..slices import Slices


@operator(
    "ReduceSum",
    "const aclTensor *self, const aclIntArray *dims, bool keepDims, aclDataType dtype, aclTensor *out",
)
def reduce_sum(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The sum over some dimensions; over all, if none is named.

    Each element is first converted to `dtype`, which must be the dtype of `out`. The elements are then added in a tree.
    The sum is kept in f32 for f16 and bf16, and wraps around for integers. The sum of no elements is 0.
    """
    out.suggest(dtypes.from_code(code))
    return _sum(total, Slices.over(self, "dims", dims, keeps), out, compute=out.dtype)


@operator(
    "ReduceNansum",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclDataType dtype, aclTensor *out",
)
def nansum(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The sum over some dimensions, with NaN taken as 0.

    See aclnnReduceSum.
    """
    out.suggest(dtypes.from_code(code))
    return _sum(_total_of_numbers, Slices.over(self, "dim", dims, keeps), out, out.dtype)


def _total_of_numbers(x: Value, dtype: DType) -> Value:
    return total(convert_real(convert_real(where(is_nan(x), 0, x), dtype), widened(dtype)))


def _sum(
    function: Callable[..., Any], slices: Slices, out: TensorArgument, *arguments: DType, compute: DType | None = None
) -> list[Step]:
    sums = slices.results(out)
    return (
        slices.reduce(function, [sums], *arguments, compute=compute) if slices.length else [fill(sums, Scalar(U8, 0))]
    )


@operator("Prod", "const aclTensor *self, const aclDataType dtype, aclTensor *out")
def prod(self: TensorArgument, code: int, out: TensorArgument) -> list[Step]:
    """The product of all elements.

    Each element is first converted to `dtype`. The product is kept in f32 for f16 and bf16, and wraps around for
    integers. The product of no elements is 1.
    """
    return _product(Slices.whole(self), code, out)


@operator(
    "ProdDim",
    "const aclTensor *self, int64_t dim, bool keepDim, const aclDataType dtype, aclTensor *out",
    family="prod",
)
def prod_dim(self: TensorArgument, dim: int, keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The product along a dimension.

    Each element is first converted to `dtype`. The product is kept in f32 for f16 and bf16, and wraps around for
    integers. The product of no elements is 1.
    """
    return _product(Slices.along(self, dim, keeps), code, out)


def _product(slices: Slices, code: int, out: TensorArgument) -> list[Step]:
    out.suggest(dtypes.from_code(code))
    return slices.reduce(product, [slices.results(out)], compute=out.dtype)


@operator("Mean", "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclDataType dtype, aclTensor *out")
def mean(self: TensorArgument, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument) -> list[Step]:
    """The mean over some dimensions; over all, if none is named."""
    out.suggest(dtype := dtypes.from_code(code))
    if not dtypes.can_cast(self.dtype, dtype):
        raise invalid(f"dtype is {dtype}; it must be one to which self, of {self.dtype}, can be cast")
    require_castable("dtype", dtype, out)
    return _means(Slices.over(self, "dim", dims, keeps), dtype, out)


@operator(
    "MeanV2",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, bool noopWithEmptyAxes, aclTensor *out",
    family="mean",
)
def mean_v2(self: TensorArgument, dims: Sequence[int], keeps: bool, is_noop: bool, out: TensorArgument) -> list[Step]:
    """The mean over some dimensions; over all or none, if none is named."""
    slices = Slices.over(self, "dim", dims, keeps, is_noop)
    return _means(slices, self.dtype, out) if slices.dims else [copy(slices.results(out), self.view)]


def _means(slices: Slices, dtype: DType, out: TensorArgument) -> list[Step]:
    compute = dtype if dtype.category >= Category.FLOATING else F64
    count = Scalar.of(slices.length, PART_OF.get(compute) or widened(compute))
    return slices.reduce(mean_of, [slices.results(out)], count, compute=compute)


@operator(
    "ReduceLogSum",
    "const aclTensor *data, const aclIntArray *axes, bool keepDims, bool noopWithEmptyAxes, aclTensor *reduce",
    writes="reduce",
)
def log_sum(data: TensorArgument, dims: Sequence[int], keeps: bool, is_noop: bool, out: TensorArgument) -> list[Step]:
    """The logarithm of the sum over some dimensions; or data itself, if none is named and the flag is set."""
    slices = Slices.over(data, "axes", dims, keeps, is_noop)
    results = slices.results(out)
    return [copy(results, data.view)] if is_noop and not dims else slices.reduce(_log_sum, [results])


def _log_sum(x: Value) -> Value:
    return log(total(x))


@operator(
    "LogSumExp",
    "const aclTensor *self, const aclIntArray *dim, bool keepDim, aclTensor *out",
    family="logsumexp",
)
def log_sum_exp(self: TensorArgument, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The logarithm of the sum of exponentials over some dimensions."""
    out.suggest(self.dtype if self.dtype in (F16, BF16) else F32)
    slices = Slices.over(self, "dim", dims, keeps)
    return slices.reduce(_log_sum_exp, [slices.results(out, exactly=True)], compute=F32)


def _log_sum_exp(x: Value) -> Value:
    peak = greatest(x)
    shift = where(is_infinite(peak), 0, peak)
    return _log_sum(exp(x - shift)) + shift
