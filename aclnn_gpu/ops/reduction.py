"""Sums, minima and maxima."""

import math
from collections.abc import Sequence

from ..core import dtypes
from ..core.division import ceil_div
from ..core.dtypes import BF16, BOOL, F16, PART_OF, U8, DType, widened
from ..core.layout import Layout
from ..core.scalars import Scalar
from ..core.status import invalid
from ..core.steps import FOLD_TERMS, Fold, Step, View, dense_input, dense_output, fill
from .checks import (
    TensorArgument,
    require_dimension,
    require_dtype,
    require_dtypes,
    require_rank_within_limit,
    require_shape,
)
from .declaration import Support, operator

SUM = Support(dtypes.STANDARD)
EXTREME = Support(dtypes.STANDARD_REAL)


@operator(
    "ReduceSum",
    "const aclTensor *self, const aclIntArray *dims, bool keepDims, aclDataType dtype, aclTensor *out",
    family="reduce_sum",
    support=SUM,
    takes_empty=True,
)
def reduce_sum(
    self: TensorArgument, dims: Sequence[int], keeps_dims: bool, dtype_code: int, out: TensorArgument
) -> list[Step]:
    """The sum over some dimensions; over all, if none is named."""
    require_dtypes(SUM.here(), self, out)
    require_dtype("dtype", dtype := dtypes.from_code(dtype_code), [out.dtype])
    require_rank_within_limit(self)
    rank = len(self.shape)
    named = {require_dimension(f"dims[{k}]", dim, self, max(rank, 1)) for k, dim in enumerate(dims)}
    if len(named) < len(dims):
        raise invalid(f"dims is {list(dims)}; it must not name a dimension twice")
    summed = [dim for dim in range(rank) if dim in named or not named]
    sizes = (1 if dim in summed else size for dim, size in enumerate(self.shape) if keeps_dims or dim not in summed)
    require_shape(out, tuple(sizes))
    if not self.size:
        return [fill(out.view, Scalar.of(0, U8))]
    return _reduce("maximum" if dtype is BOOL else "add", self.view, summed, dtype, out.view)


@operator("Min", "const aclTensor *self, aclTensor *out", family="min", support=EXTREME)
def minimum(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The least element."""
    return _extreme("minimum", self, out)


@operator("Max", "const aclTensor *self, aclTensor *out", family="max", support=EXTREME)
def maximum(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The greatest element."""
    return _extreme("maximum", self, out)


def _extreme(formula: str, self: TensorArgument, out: TensorArgument) -> list[Step]:
    require_dtypes(EXTREME.here(), self, out)
    require_rank_within_limit(self, out)
    if not (self.size and out.size):
        return []
    require_shape(out, ())
    return _reduce(formula, self.view, range(len(self.shape)), self.dtype, out.view)


def _reduce(formula: str, view: View, dims: Sequence[int], dtype: DType, out: View) -> list[Step]:
    """Converts the elements to `dtype`, then folds them along the ascending `dims`."""
    given, shape, strides = view.layout
    first = dims[0] if dims else 0
    order = [*range(first), *dims, *(dim for dim in range(first, len(shape)) if dim not in dims)]
    together = View(view.buffer, Layout(given, tuple(shape[d] for d in order), tuple(strides[d] for d in order)))
    kernel_converts = dtype not in (BOOL, F16, BF16) and not PART_OF.keys() & {dtype, given}
    source, steps = dense_input(together, given if kernel_converts else dtype)
    target, afterwards = dense_output(out)

    outer, length = math.prod(shape[:first]), math.prod(shape[dim] for dim in dims)
    inner, compute = view.layout.size // (outer * length), U8 if dtype is BOOL else widened(dtype)
    if compute in PART_OF:  # whose parts are summed apart
        inner, compute = 2 * inner, PART_OF[compute]
        source, target = (View(v.buffer, v.layout._replace(dtype=compute)) for v in (source, target))
    source = source.reshaped(outer, length * inner)
    while (length := ceil_div(length, FOLD_TERMS)) > 1:
        steps.append(Fold(shorter := View.scratch(compute, (outer, length * inner)), (source,), formula, compute))
        source = shorter
    return [*steps, Fold(target.reshaped(outer, inner), (source,), formula, compute), *afterwards]
