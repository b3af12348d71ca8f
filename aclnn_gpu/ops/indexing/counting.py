"""Histograms."""

import math
from typing import Any

from ...core.dtypes import BOOL, F32, F64, I64, Category, DType
from ...core.status import AclError, Status, declined, invalid
from ...formula import Value, fold, is_finite, maximum, minimum, where
from ...formula.complex import convert_real
from ...steps import LateScalar, Step, View, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from ..scalar_ranges import overflows
from .places import Places, size
from .writing import add, tally


@operator(
    "Bincount", "const aclTensor *self, const aclTensor *weights, int64_t minlength, aclTensor *out", optional="weights"
)
def bincount(self: TensorArgument, weights: TensorArgument | None, least: int, out: TensorArgument) -> list[Step]:
    """How often each number occurs, or the sum of its weights. The output's size must exceed the greatest.

    If `self` is empty, we still write the result, where a card may leave the output unwritten.
    """
    if not self.size:
        return [fill(out.view, size(0))]
    if least > out.size:
        message = f"minlength is {least}; it must be at most the size of out, {out.size}"
        raise AclError(Status.ACLNN_ERR_INNER_NULLPTR, message)
    places = Places.of_slices(out.shape, {0: self.view}, "self")
    return add(places, out.view, weights.view, None) if weights else tally(places, out.view)


@operator("Histc", "const aclTensor *self, int64_t bins, const aclScalar *min, const aclScalar *max, aclTensor *out")
def histc(self: TensorArgument, bins: int, low: LateScalar, high: LateScalar, out: TensorArgument) -> list[Step]:
    """How many elements are in each of equal bins from min to max, or over all the data if those are equal.

    As on a card, `min` and `max` are rounded to the dtype of `self`. If they overflow that dtype, we refuse the call.
    """
    require_shape(out, (bins,))
    dtype = F32 if self.dtype.category is Category.FLOATING else F64
    is_left_to_the_data = low.to(dtype).decide(lambda a, b: _are_left_to_the_data(a, b, self.dtype), high.to(dtype))
    low, high, x = (
        low.to(self.dtype).to(dtype),
        high.to(self.dtype).to(dtype),
        self.view.broadcast_to(self.shape or (1,)),
    )
    steps: list[Step] = []
    bounds: list[Any] = [low, high]
    if is_left_to_the_data:
        bounds = [View.scratch(dtype, (1,) * len(x.shape)) for _ in range(2)]
        steps.append(reduction(_extremes, bounds, range(len(x.shape)), x, compute=dtype))
    numbers, is_inside = View.scratch(I64, x.shape), View.scratch(BOOL, x.shape)
    steps.append(mapping(_bin, [numbers, is_inside], x, *bounds, size(bins), compute=dtype))
    places = Places.of_slices((bins,), {0: numbers})._replace(chosen=is_inside)
    return steps + tally(places, out.view.broadcast_to((bins,)))


def _are_left_to_the_data(low: float, high: float, dtype: DType) -> bool:
    if low != high and not -math.inf < low < high < math.inf:
        raise invalid(f"min is {low} and max is {high}; they must be equal, or finite and in order")
    if dtype.category is Category.INTEGER and math.isfinite(low):
        low, high = float(math.trunc(low)), float(math.trunc(high))
    if low == high or high - low < 1e-6:
        return True
    if overflows(low, dtype) or overflows(high, dtype):
        raise declined(f"min is {low} and max is {high}; they must fit in {dtype}. A card lets them overflow")
    return False


def _extremes(x: Value) -> list[Value]:
    low, high = fold(_wider, (math.inf, -math.inf), x, x)
    return [where(low == high, low - 1, low), where(low == high, high + 1, high)]


def _wider(low: Value, high: Value, other_low: Value, other_high: Value) -> list[Value]:
    return [minimum(low, other_low), maximum(high, other_high)]


def _bin(x: Value, low: Value, high: Value, bins: Value) -> list[Value]:
    count = bins.cast(x.dtype)
    scaled, span = (x - low) * count, high - low
    safely = (x * 0.5 - low * 0.5) / (high * 0.5 - low * 0.5) * count  # it rounds worse at the bins' edges
    place = where(is_finite(scaled) & is_finite(span), scaled / span, safely)
    place = where(span == 0, count * 0.5, place)  # equal numbers so large that 1 could not part the bounds
    return [minimum(convert_real(place, I64), bins - 1), (x >= low) & (x <= high)]
