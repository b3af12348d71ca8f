"""The order in which searches and sorts put numbers."""

from ..core.dtypes import F32, I32, I64
from .functions import is_nan
from .value import Value, select


def rank(x: Value) -> Value:
    """An integer that orders as `x` does, with NaN last and -0.0 level with 0.0."""
    if not x.is_floating:
        return x
    integer = I32 if x.dtype is F32 else I64
    bits, greatest = (x + 0).view(integer), integer.limits[1]
    return select(is_nan(x), greatest, bits ^ (bits >> integer.bits - 1) & greatest)
