"""Divides 16-bit floats by a scalar with two products and a sum, since exact division lags a GPU's memory.

The reciprocal is split in two, with a first part so short that its product is exact. That nearly always gives
division's bits. There are only 65,536 dividends, so all are tried, and a divisor that fails keeps the division.
"""

import functools

import numpy as np

from ...core.dtypes import BF16, F16, F32, DType
from ...steps import LateScalar, View

_ROUNDINGS = (np.positive, np.trunc, np.floor)  # by mode
_LEAST_ELEMENTS = 2**16  # a smaller kernel is all latency, and not worth the trial
_DROPPED_BITS = 11  # of the first part: as many as an f16 has


def split_reciprocal(dividend: View, divisor: LateScalar, mode: int, target: DType) -> list[LateScalar] | None:
    source = dividend.dtype
    if source not in (F16, BF16) or target not in (F16, BF16, F32) or divisor.dtype is not F32:
        return None
    find = functools.partial(_exact_parts, mode, source, target)
    if dividend.layout.size < _LEAST_ELEMENTS or not divisor.decide(lambda value: bool(find(value))):
        return None
    return [divisor.derive(lambda value: find(value)[0], F32), divisor.derive(lambda value: find(value)[1], F32)]


@functools.lru_cache(1024)
def _exact_parts(mode: int, source: DType, target: DType, divisor: float) -> tuple[float, ...]:
    if not 0 < abs(divisor) < np.inf:
        return ()
    dividends, exact = _all_values(source), np.float32(divisor)
    with np.errstate(all="ignore"):
        reciprocal = 1 / np.float64(exact)
        # Strictly nearer to zero, so that the parts have one sign and an infinite dividend makes no NaN.
        below = np.nextafter(np.float32(reciprocal), np.float32(0))
        high = (below.view(np.uint32) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
        low = np.float32(reciprocal - high)
        cheap, divided = map(_ROUNDINGS[mode], (dividends * high + dividends * low, dividends / exact))
        differing = cheap.view(np.uint32) != divided.view(np.uint32)
        stored = [_stored(values[differing], target).tobytes() for values in (cheap, divided)]
    return (float(high), float(low)) if stored[0] == stored[1] else ()


def _stored(values: np.ndarray, dtype: DType) -> np.ndarray:
    """f32 values rounded to `dtype`, as it stores them.

    It does without ml_dtypes, whose import would be most of a C program's start.
    """
    if dtype is not BF16:
        return values.astype(f"f{dtype.itemsize}")
    bits = values.view(np.uint32)
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@functools.cache
def _all_values(dtype: DType) -> np.ndarray:
    """Every value of a 16-bit float but the NaNs, as f32."""
    bits = np.arange(2**16, dtype=np.uint32)
    values = (bits << 16).view(np.float32) if dtype is BF16 else bits.astype(np.uint16).view("f2").astype(np.float32)
    return np.extract(~np.isnan(values), values)
