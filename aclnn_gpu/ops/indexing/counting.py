"""Histograms."""

import math
from typing import Any

from ...core.dtypes import BF16, BOOL, F32, F64, I8, I16, I32, I64, U8, Category
from ...core.status import invalid
from ...formula import Value, fold, is_finite, maximum, minimum, where
from ...formula.complex import convert_real
from ...steps import LateScalar, Step, View, mapping, reduction
from ..arguments import TensorArgument
from ..checks import (
    require_dtypes,
    require_numeric,
    require_rank,
    require_rank_within_limit,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..support import BUT_310B, REAL, Support
from .places import Places, size
from .writing import add, tally

_OF_BINCOUNT = Support((U8, I8, I16, I32, I64), BUT_310B)
_OF_HISTC = REAL.without(BOOL, BF16, F64).on(*BUT_310B)


@operator(
    "Bincount",
    "const aclTensor *self, const aclTensor *weights, int64_t minlength, aclTensor *out",
    _OF_BINCOUNT,
    optional="weights",
)
def bincount(self: TensorArgument, weights: TensorArgument | None, least: int, out: TensorArgument) -> list[Step]:
    """How often each number occurs, or the sum of its weights. The output's size must exceed the greatest."""
    require_dtypes(_OF_BINCOUNT.here, self)
    require_dtypes((I32, I64, F32, F64), out)
    require_rank(self, 1)
    require_rank(out, 1)
    if not 0 <= least <= out.size:
        raise invalid(f"minlength is {least}; it must be from 0 to the size of out, {out.size}")
    if weights:
        require_dtypes(REAL.here, weights)
        require_same_shape(weights, self)
    places = Places.of_slices(out.shape, {0: self.view}, "self")
    return add(places, out.view, weights.view, None) if weights else tally(places, out.view)


@operator(
    "Histc",
    "const aclTensor *self, int64_t bins, const aclScalar *min, const aclScalar *max, aclTensor *out",
    _OF_HISTC,
)
def histc(self: TensorArgument, bins: int, low: LateScalar, high: LateScalar, out: TensorArgument) -> list[Step]:
    """How many elements are in each of equal bins from min to max, or over all the data if those are equal."""
    require_dtypes(_OF_HISTC.here, self, out)
    require_rank_within_limit(self)
    require_numeric("min", low)
    require_numeric("max", high)
    if bins <= 0:
        raise invalid(f"bins is {bins}; it must be positive")
    require_shape(out, (bins,))
    dtype = F32 if self.dtype.category is Category.FLOATING else F64
    low, high, x = low.to(dtype), high.to(dtype), self.view.broadcast_to(self.shape or (1,))
    steps: list[Step] = []
    bounds: list[Any] = [low, high]
    if low.decide(_are_left_to_the_data, high):
        bounds = [View.scratch(dtype, (1,) * len(x.shape)) for _ in range(2)]
        steps.append(reduction(_extremes, bounds, range(len(x.shape)), x, compute=dtype))
    numbers, is_inside = View.scratch(I64, x.shape), View.scratch(BOOL, x.shape)
    steps.append(mapping(_bin, [numbers, is_inside], x, *bounds, size(bins), compute=dtype))
    places = Places.of_slices((bins,), {0: numbers})._replace(chosen=is_inside)
    return steps + tally(places, out.view.broadcast_to((bins,)))


def _are_left_to_the_data(low: float, high: float) -> bool:
    if low != high and not -math.inf < low < high < math.inf:
        raise invalid(f"min is {low} and max is {high}; they must be equal, or finite and in order")
    return low == high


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
