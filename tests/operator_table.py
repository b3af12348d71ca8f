"""One row per elementwise form. The generic tests cross it with dtypes and layouts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import reference
from harness import dtypes
from reference import category

STANDARD = dtypes("? u1 i1 i2 i4 i8 f2 bf16 f4 f8 c8 c16")
REAL = STANDARD[:-2]


class Row(NamedTuple):
    operator: str
    dtypes: list  # of the first tensor
    expected: Callable  # of the arrays and the extra arguments
    extra: Callable = lambda dtype: ()  # the arguments after the input tensors
    input_dtypes: Callable = lambda dtype: [dtype]
    has_plain_form: bool = True
    has_inplace_form: bool = True
    label: str = ""

    @property
    def id(self):
        return self.operator + self.label


def _div_mods(mode, dtypes):
    def extra(dtype):
        return [np.True_, np.int64(-7), np.float64(0.3), np.complex128(2 - 3j)][category(dtype)], mode

    return Row("DivMods", dtypes, lambda x, s, m: reference.div_mods(x, s, m, x.dtype), extra, label=str(mode))


TABLE = [
    Row("Frac", dtypes("u1 i1 i2 i4 i8 f2 bf16 f4"), reference.frac),
    _div_mods(0, STANDARD),
    _div_mods(1, REAL),
    _div_mods(2, REAL),
    Row(
        "MaskedFillScalar",
        dtypes("? i1 i4 i8 f2 bf16 f4"),
        reference.masked_fill,
        lambda dtype: (np.float64(-2.7),),
        lambda dtype: [dtype, np.dtype(bool)],
        has_plain_form=False,
    ),
]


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
