"""The accuracy of the functions that formulas share, over the whole range of their dtypes."""

import numpy as np
import pytest
from custom import declare, run
from harness import assert_same, dtypes
from inputs import sample
from scipy import special

from aclnn_gpu import formula
from aclnn_gpu.formula import derived, elementary
from aclnn_gpu.steps import mapping

EDGES = [0, 0.5, 1, 2, 3, 10, 88.72, 88.73, 1e-45, 3e38, np.inf, np.nan]
FUNCTIONS = {  # the reference, and ulps
    "cos": (np.cos, 2),
    "erf": (special.erf, 2),
    "erfc": (special.erfc, 4),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1),
    "log1p": (np.log1p, 2),
    "logistic": (special.expit, 2),
    "nearest": (np.rint, 0),
    "sin": (np.sin, 2),
    "tan": (np.tan, 1),
    "tanh": (np.tanh, 3),
}


def numbers(dtype):
    sizes = np.concatenate([EDGES, np.linspace(0, 12, 1500), np.arange(200) * np.pi / 2])
    return np.concatenate([sizes.astype(dtype), -sizes.astype(dtype), sample((2000,), dtype)])


@np.errstate(all="ignore")
def check(program, function, reference, ulps, *inputs):
    parameters = "".join(f"const aclTensor *x{k}, " for k in range(len(inputs))) + "aclTensor *out"
    operator = declare(parameters, lambda *given: [mapping(function, given[-1].view, *(x.view for x in given[:-1]))])
    run(program, operator, *map(program.tensor, inputs), out := program.output(inputs[0].shape, inputs[0].dtype))
    actual, expected = out.read(), reference(*(x.astype("f8") for x in inputs)).astype(inputs[0].dtype)
    is_ordinary = np.isfinite(expected) & ((expected != 0) | (actual != 0))
    np.testing.assert_array_max_ulp(actual[is_ordinary], expected[is_ordinary], ulps)
    assert_same(actual[~is_ordinary], expected[~is_ordinary])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_f32(program, name):
    check(program, getattr(formula, name), *FUNCTIONS[name], numbers(np.dtype("f4")))


@pytest.mark.parametrize("name", ["erf", "log1p", "nearest", "sin"])
def test_on_f64(program, name):
    check(program, getattr(formula, name), FUNCTIONS[name][0], 3, numbers(np.dtype("f8")))


@pytest.mark.parametrize("dtype", dtypes("f4 f8"), ids=str)
def test_power(program, dtype):
    values = np.concatenate([EDGES, np.geomspace(0.01, 100, 20), 1 + np.geomspace(1e-7, 0.1, 4), [1e4, 1e8]])
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    check(program, formula.power, np.float_power, 1, x, y)


def test_powers_that_can_be_exact_are(program):
    x, y = (grid.ravel().astype("f4") for grid in np.meshgrid(np.arange(-16, 17), np.arange(7)))
    check(program, formula.power, np.power, 0, x, y)


@pytest.mark.parametrize("name", ["log2", "log10", "sinh", "cosh", "atanh", "atan", "asin", "acos"])
def test_the_derived_ones_on_f32(program, name):
    x = np.concatenate([numbers(np.dtype("f4")), np.linspace(-1, 1, 4001, dtype="f4"), np.float32([89.4, 89.5])])
    check(program, getattr(derived, name), getattr(np, name), 3, x)


def test_powers_of_two(program):
    x = np.concatenate([numbers(np.dtype("f4")), np.linspace(-152, 130, 4001, dtype="f4")])
    check(program, elementary.exp2, np.exp2, 1, x)
    check(program, elementary.exp2, np.exp2, 0, np.arange(-152, 130, dtype="f4"))


def test_whole_logarithms(program):
    check(program, derived.log10, np.log10, 0, np.float32(10.0 ** np.arange(11)))
    check(program, derived.log2, np.log2, 0, np.float32(2.0 ** np.arange(-149, 128)))


def test_atan2(program):
    values = np.concatenate([EDGES, np.geomspace(0.01, 100, 20)])
    y, x = (grid.ravel().astype("f4") for grid in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    check(program, derived.atan2, np.arctan2, 3, y, x)
