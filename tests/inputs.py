"""Groups of dtypes, and seeded values that reach the edges of each."""

import numpy as np
import reference
from harness import dtypes
from reference import category

STANDARD = dtypes("? u1 i1 i2 i4 i8 f2 bf16 f4 f8 c8 c16")
REAL = STANDARD[:-2]
WIDE_UNSIGNED = dtypes("u2 u4 u8")


@np.errstate(all="ignore")
def sample(shape, dtype, seed=0):
    """Edge values first, then a mix of ordinary values and arbitrary bits."""
    dtype, rng, size = np.dtype(dtype), np.random.default_rng(seed), int(np.prod(shape))
    if category(dtype) == 0:
        return rng.random(shape) < np.resize(np.repeat([0.5, 0, 1], 37), shape)
    if category(dtype) == 3:
        values = np.empty(size, dtype)
        parts = [sample(size, values.real.dtype, seed + k) for k in range(2)]
        values.real, values.imag = (np.where(abs(part) > 1e30, part * np.inf, part) for part in parts)
        return values.reshape(shape)
    values = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    values[::2] = reference.convert(rng.normal(0, 60, size)[::2], dtype)
    if category(dtype) == 1:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.max, limits.min + 1, 0, 1, 7], dtype)
    else:
        edges = reference.convert([0, -0.0, np.inf, -np.inf, np.nan, -2.5, 3, -1e-40, 6e-8, 3e9, 5e-324], dtype)
    values[: len(edges)] = rng.permutation(edges)[:size]
    return values.reshape(shape)


def every_value(dtype):
    """Or a sample, for more than 16 bits."""
    return np.arange(2**16, dtype=np.uint16).view(dtype) if dtype.itemsize == 2 else sample(5000, dtype)
