"""One row per elementwise form. The generic tests cross it with dtypes and layouts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import reference
from harness import dtypes
from reference import category

STANDARD = dtypes("? u1 i1 i2 i4 i8 f2 bf16 f4 f8 c8 c16")
REAL = STANDARD[:-2]


WIDE_UNSIGNED = dtypes("u2 u4 u8")
BOOL = np.dtype(bool)


class Row(NamedTuple):
    operator: str
    dtypes: list
    expected: Callable  # of the arrays and the extra arguments; it is then converted to the output's dtype
    extra: Callable = lambda dtype: ()  # the arguments after the input tensors
    input_dtypes: Callable = lambda dtype: [dtype]
    out_dtype: Callable = lambda dtype: dtype
    forms: tuple = ("", "Inplace")
    label: str = ""

    @property
    def id(self):
        return self.operator + self.label


def scalar_for(dtype):
    if dtype in WIDE_UNSIGNED:
        return dtype.type(7)
    return [np.True_, np.int64(-7), np.float64(0.3), np.complex128(2 - 3j)][category(dtype)]


def _scalars(count, *more):
    return lambda dtype: (*[scalar_for(dtype)] * count, *more)


def _pair(dtype):
    return [dtype, dtype]


def _div_mods(x, scalar, mode=0):
    return reference.div_mods(x, scalar, mode, x.dtype)


def _div_mod(x, other, mode=0):
    return reference.div_mod(x, other, mode, x.dtype)


def _sub(x, other, alpha):
    return reference.add(x, other, alpha, sign=-1)


@np.errstate(all="ignore")
def _leaky_relu(x, slope):
    return np.where(x > 0, x, reference.convert(reference.mul(x, slope), x.dtype))


def _comparison(name, function, dtypes):
    return Row(name, dtypes, partial(reference.compare, function), _scalars(1), out_dtype=lambda dtype: BOOL)


def _relation(name, function, dtypes):
    return Row(name, dtypes, np.errstate(all="ignore")(function), input_dtypes=_pair, out_dtype=lambda dtype: BOOL)


FILLABLE, PLAIN, INPLACE = dtypes("? i1 i4 i8 f2 bf16 f4"), ("",), ("Inplace",)
TABLE = [
    Row("Frac", dtypes("u1 i1 i2 i4 i8 f2 bf16 f4"), reference.frac),
    *(Row("DivMods", REAL if m else STANDARD, _div_mods, _scalars(1, m), label=str(m)) for m in range(3)),
    Row(
        "MaskedFillScalar",
        FILLABLE,
        reference.masked_fill,
        lambda _: (np.float64(-2.7),),
        lambda t: [t, BOOL],
        forms=INPLACE,
    ),
    Row("Divs", dtypes("i4 bf16 c8"), _div_mods, _scalars(1)),
    Row("Div", STANDARD, _div_mod, input_dtypes=_pair),
    *(Row("DivMod", REAL, _div_mod, _scalars(0, m), _pair, label=str(m)) for m in (1, 2)),
    Row("Add", STANDARD, reference.add, _scalars(1), _pair),
    Row("Adds", STANDARD, reference.add, _scalars(2)),
    Row("Sub", STANDARD, _sub, lambda dtype: (np.int8(1),), _pair),
    Row("Subs", dtypes("? u1 i8 f2 c16"), _sub, _scalars(2)),
    Row("Mul", STANDARD, reference.mul, input_dtypes=_pair),
    Row("Muls", STANDARD, reference.mul, _scalars(1)),
    Row("Trunc", dtypes("f2 bf16 f4"), partial(reference.unary, np.trunc)),
    Row("Floor", REAL[1:] + WIDE_UNSIGNED, partial(reference.unary, np.floor)),
    Row("Ceil", dtypes("f2 bf16 f4 f8"), partial(reference.unary, np.ceil)),
    Row("Abs", STANDARD[:-1], reference.absolute, out_dtype=lambda t: np.float32 if t == "c8" else t, forms=PLAIN),
    Row("Neg", dtypes("i1 i4 i8 f2 bf16 f4 f8 c8 c16"), partial(reference.unary, np.negative)),
    Row("Sign", dtypes("? i4 i8 f2 bf16 f4 f8 c8 c16"), reference.sign, forms=PLAIN),
    _comparison("LtScalar", np.less, REAL + WIDE_UNSIGNED),
    _comparison("GtScalar", np.greater, dtypes("? i1 u8 i8 bf16 f4")),
    _comparison("EqScalar", np.equal, dtypes("? u1 i4 f2 f8 c8 c16")),
    _comparison("LeScalar", np.less_equal, dtypes("? i1 u2 f2")),
    _comparison("GeScalar", np.greater_equal, dtypes("u1 u8 bf16 f8")),
    _comparison("NeScalar", np.not_equal, dtypes("? u1 f4 c8")),
    _relation("LtTensor", np.less, dtypes("? u8 f2")),
    _relation("LeTensor", np.less_equal, dtypes("i1 f4")),
    _relation("GtTensor", np.greater, dtypes("i8 bf16")),
    _relation("GeTensor", np.greater_equal, dtypes("u4 f8")),
    _relation("EqTensor", np.equal, dtypes("? f2 c8")),
    _relation("NeTensor", np.not_equal, dtypes("u1 f4 c16")),
    Row("IsFinite", dtypes("? i4 f2 bf16 f4 f8"), np.isfinite, out_dtype=lambda dtype: BOOL, forms=PLAIN),
    Row("BitwiseAndTensor", dtypes("? i1 u2 i8"), np.bitwise_and, input_dtypes=_pair),
    Row("BitwiseOrTensor", dtypes("? u1 i4 u8"), np.bitwise_or, input_dtypes=_pair),
    Row("BitwiseNot", dtypes("? u1 i1 i8"), np.invert, forms=PLAIN),
    Row("LeakyRelu", dtypes("f2 bf16 f4 f8"), _leaky_relu, _scalars(1)),
    Row("Zero", dtypes("? u2 f4 c16"), np.zeros_like, forms=INPLACE),
    Row("One", dtypes("? i1 bf16 f8"), np.ones_like, forms=INPLACE),
    Row("SWhere", STANDARD + WIDE_UNSIGNED, reference.where, input_dtypes=lambda t: [BOOL, t, t], forms=PLAIN),
    Row("Copy", STANDARD + WIDE_UNSIGNED, lambda x, source: source, input_dtypes=_pair, forms=INPLACE),
    Row("FillScalar", STANDARD + WIDE_UNSIGNED, lambda x, s: np.full(x.shape, s), _scalars(1), forms=INPLACE),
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
