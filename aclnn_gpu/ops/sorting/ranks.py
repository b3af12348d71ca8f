"""The element of a given rank, such as the median."""

import math

from ...core.dtypes import F64, I32, I64, Category
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import Status, declined, invalid
from ...formula import Value, is_nan, maximum, total, where
from ...steps import Step, View, dense_input, fill, reduction
from ..arguments import TensorArgument
from ..checks import require_dimension, require_exact_shape, require_result
from ..declaration import operator
from ..indexing.places import size
from ..results import require_converted_result, require_copied_into
from .order import as_rows, require_several_if_bf16, sort_rows

_ALONG = "const aclTensor *self, int64_t dim, bool keepDim, aclTensor *valuesOut, aclTensor *indicesOut"


@operator(
    "Kthvalue",
    "const aclTensor *self, int64_t k, int64_t dim, bool keepdim, aclTensor *valuesOut, aclTensor *indicesOut",
)
def kthvalue(
    self: TensorArgument, k: int, dim: int, keeps: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The kth least element along a dimension, and where it was.

    {on_nan}Of equal elements the earlier comes first, and NaN counts as greater than every number.
    """
    x, outs = _rows_and_results(self, dim, keeps, values, indices)
    if not 1 <= k <= x.shape[-1]:
        raise invalid(
            f"k is {k}; for dimension {dim} of self, of shape {list(self.shape)}, it must be from 1 to {x.shape[-1]}"
        )
    return sort_rows(x, *outs, rank=k - 1)


def _declare(name: str, output: str, skips_nan: bool) -> None:
    def of_all(self: TensorArgument, out: TensorArgument) -> list[Step]:
        out.suggest(self.dtype, ())
        if not self.size:
            is_least = self.dtype in (I32, I64) and not skips_nan
            return [fill(out.view, size(self.dtype.limits[0]) if is_least else Scalar.of(math.nan, F64))]
        if not (out.size or skips_nan):
            return []
        target = require_copied_into(out, self.dtype, (), Status.ACLNN_ERR_PARAM_NULLPTR).repeated(0)
        dense, steps = dense_input(self.view)
        return steps + _median(dense.reshaped(self.size), [target, View.scratch(I64, (1,))], skips_nan)

    def along(
        self: TensorArgument, dim: int, keeps: bool, values: TensorArgument, indices: TensorArgument
    ) -> list[Step]:
        require_several_if_bf16(self, dim := require_dimension("dim", dim, self))
        if self.shape[dim : dim + 1] == (0,):
            message = f"self has shape {list(self.shape)}; dimension {dim} must not be empty"
            raise invalid(message) if skips_nan else declined(f"{message}. A card leaves the outputs unwritten")
        for out in (values, indices):
            require_exact_shape(out, _reduced(self, dim, keeps))
        return _median(*_rows_and_results(self, dim, keeps, values, indices), skips_nan)

    what = "The lower median" + " of what is not NaN" * skips_nan
    on_nan = "" if skips_nan else "If any of the elements is NaN, so is the median. "
    of_all.__doc__ = f"{what}.\n\n{on_nan}For bf16, the last dimension of `self` must not have size 1."
    along.__doc__ = f"""{what} along a dimension, and where it was.

    Of equal elements the earlier counts as the lesser. For bf16, the dimension must not have size 1.
    """
    operator(name, f"const aclTensor *self, aclTensor *{output}", family="median")(of_all)
    operator(f"{name}Dim", _ALONG, family="median")(along)


_declare("Median", "valuesOut", skips_nan=False)
_declare("NanMedian", "out", skips_nan=True)


def _rows_and_results(
    self: TensorArgument, dim: int, keeps: bool, values: TensorArgument, indices: TensorArgument
) -> tuple[View, list[View]]:
    """The views of self and of the two outputs, each with `dim` last."""
    x = as_rows(self.view, dim := require_dimension("dim", dim, self))
    shape = _reduced(self, dim, keeps)
    outs = (require_result(values, self, shape), require_converted_result(indices, I64, shape))
    return x, [as_rows(out if keeps else out.repeated(dim), dim) for out in outs]


def _reduced(self: TensorArgument, dim: int, keeps: bool) -> Shape:
    return (*self.shape[:dim], *[1] * (keeps and bool(self.shape)), *self.shape[dim + 1 :])


def _median(x: View, outs: list[View], skips_nan: bool) -> list[Step]:
    length, ranks = x.shape[-1], View.scratch(I64, outs[0].shape)
    if x.dtype.category is not Category.FLOATING:
        return sort_rows(x, *outs, rank=(length - 1) // 2)
    return [reduction(_middle, ranks, [len(x.shape) - 1], x, size(length), skips_nan), *sort_rows(x, *outs, rank=ranks)]


def _middle(x: Value, length: Value, skips_nan: bool) -> Value:
    """The position of the median in a sorted row, where NaN sorts last."""
    numbers = total((~is_nan(x)).cast(I64))
    middle = maximum(numbers - 1, 0) >> 1
    return middle if skips_nan else where(numbers < length, numbers, middle)
