"""Divides 16-bit floats by a scalar with two products and a sum, since exact division cannot keep up with memory.

The reciprocal is split in two, with a first part so short that its product is exact. That nearly always gives
division's bits. There are only 65,536 dividends, so all are tried, and a divisor that fails keeps the division.
"""

import functools
from dataclasses import replace

import ml_dtypes
import numpy as np

from ...core.dtypes import BF16, F16, F32, DType
from ...core.scalars import Scalar
from ...core.steps import Map

_ROUNDINGS = {"divide": np.positive, "trunc_divide": np.trunc, "floor_divide": np.floor}
_FLOATS = {F16: np.float16, BF16: ml_dtypes.bfloat16, F32: np.float32}
_LEAST_ELEMENTS = 4096  # a smaller kernel is all latency, and not worth the trial
_DROPPED_BITS = 11  # of the first part: as many as an f16 has


def with_cheap_division(step: Map) -> Map:
    if step.formula not in _ROUNDINGS or not step.scalars or step.out.layout.size < _LEAST_ELEMENTS:
        return step
    source, target = step.inputs[0].layout.dtype, step.out.layout.dtype
    if source not in (F16, BF16) or target not in _FLOATS or step.compute != (F32,):
        return step
    parts = _exact_parts(step.formula, source, target, step.scalars[0])
    return replace(step, formula=f"{step.formula}_by_reciprocal", scalars=parts) if parts else step


@functools.lru_cache(1024)
def _exact_parts(formula: str, source: DType, target: DType, divisor: Scalar) -> tuple[Scalar, Scalar] | None:
    dividends, exact = _all_values(source), np.float32(divisor.value.real)
    with np.errstate(all="ignore"):
        reciprocal = 1 / np.float64(exact)
        # Strictly nearer to zero, so that the parts have one sign and an infinite dividend makes no NaN.
        below = np.nextafter(np.float32(reciprocal), np.float32(0))
        high = (below.view(np.uint32) >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
        low = np.float32(reciprocal - high)
        cheap, divided = map(_ROUNDINGS[formula], (dividends * high + dividends * low, dividends / exact))
        differing = cheap.view(np.uint32) != divided.view(np.uint32)
        stored = [values[differing].astype(_FLOATS[target]).tobytes() for values in (cheap, divided)]
    return (Scalar.of(float(high), F32), Scalar.of(float(low), F32)) if stored[0] == stored[1] else None


@functools.cache
def _all_values(dtype: DType) -> np.ndarray:
    """As f32, without the NaNs."""
    values = np.arange(2**16, dtype=np.uint16).view(_FLOATS[dtype]).astype(np.float32)
    return np.extract(~np.isnan(values), values)
