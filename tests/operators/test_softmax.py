"""Softmax and LogSoftmax: long and odd slices, extreme scores and views."""

import numpy as np
import pytest
import reference
from harness import dtypes
from numerics import EPS, assert_close, call_on_arrays, output_of


def assert_softmax(actual, x, dim):
    expected, limits = reference.softmax(x, dim), reference.ml_dtypes.finfo(actual.dtype)
    precision = max(limits.eps, np.finfo(np.float64 if x.dtype == "f8" else np.float32).eps)
    ulps = 4 if actual.itemsize > 2 else 0.51
    smallest = max(float(limits.smallest_subnormal), 0 if x.dtype == "f8" else 1.5e-45)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=ulps * float(precision), atol=smallest)
    assert (actual[(x == -np.inf) & ~np.isnan(expected)] == 0).all()


def logits(shape, dtype):
    x = np.random.default_rng(0).normal(0, 8, shape)
    return np.where(np.random.default_rng(1).random(shape) < 0.1, -np.inf, x).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((300, 5), -1),
        ((20, 128), 1),
        ((3, 4001), 1),
        ((2, 20_003), -1),
        ((3, 300, 40), 1),
        ((700, 3), 0),
        ((150, 3, 2), 1),
        ((70, 21, 40), 1),
        ((2, 1100), 0),
        ((9, 513), 1),
        ((9, 8193), 1),
        ((4500, 32), 0),
        ((2, 23_001, 3), 1),
    ],
)
@pytest.mark.parametrize("names", ["f4 f4", "bf16 bf16", "f8 f8", "f2 f4"])
def test_softmax(program, names, shape, dim):
    dtype, out = dtypes(names)
    x = logits(shape, dtype)
    assert_softmax(output_of(program, "Softmax", shape, out, x, dim), x, dim)


@pytest.mark.parametrize(("length", "dim"), [(5, 1), (601, 1), (20_003, 1), (300, 0), (20_003, 0)])
def test_softmax_of_extreme_slices_in_place(program, length, dim):
    x = logits((7, length), np.float32)
    x[0], x[1, -1], x[2, 1], x[3, 2], x[4, :-1] = -np.inf, np.inf, np.nan, -np.nan, -np.inf
    x[4, -1], x[5], x[6] = -3e38, np.linspace(-120, 0, length), -1e30
    x = x if dim else x.T.copy()
    tensor = program.tensor(x)
    program.run("Softmax", tensor, dim, tensor)
    assert_softmax(tensor.read(), x, dim)


def test_softmax_of_one_very_long_row(program):
    x = logits((2**20 + 4099,), np.float32)
    assert_softmax(output_of(program, "Softmax", x.shape, np.float32, x, 0), x, 0)


def test_softmax_of_views(program):
    x, out = logits((20, 128), np.float32), program.output((20, 128), np.float32, [300, 2], 1)
    program.run("Softmax", program.tensor(x, [1, 20]), 1, out)
    assert_softmax(out.read(), x, 1)
    assert output_of(program, "Softmax", (), np.float32, np.array(3, np.float32), -1) == 1


def test_log_softmax_of_masked_and_huge_scores(program):
    x = np.array([[3e38, -np.inf, 3e38], [-1000, 0, -np.inf]], "f4")
    assert_close(call_on_arrays("LogSoftmax", x, 1), [[-np.log(2), -np.inf, -np.log(2)], [-1000, 0, -np.inf]], EPS)
