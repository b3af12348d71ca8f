"""Variances of numbers that are far from 0, and their corrections."""

import numpy as np
from numerics import call_on_arrays


def test_variances_are_taken_about_the_mean(program):
    x = np.array([30000, 30002, 30004, 30006], "f4")
    assert call_on_arrays("Var", x, (), False, False) == 5
    assert call_on_arrays("BatchNorm", x[:, None], None, None, None, None, True, 0.1, 0.0)[-1] == 5
    assert call_on_arrays("GroupNorm", x[None], None, None, 1, 4, 1, 1, 11.0)[-1] == 0.25


def test_the_rounding_of_the_mean_adds_no_variance(program):
    rows = np.repeat(np.float32([[0.1], [1234.5678], [3e20]]), 1000, 1)
    assert not call_on_arrays("Std", rows, (1,), 1, False).any()
    assert call_on_arrays("Var", np.float32([2**24, 2**24 + 2]), (), False, False) == 1
    assert call_on_arrays("Var", np.float32([3e38, -1e38]), (), False, False) == np.inf


def test_a_correction_needs_no_plan_of_its_own(program):
    x = np.array([0, 0, 6], "f4")
    assert [call_on_arrays("VarCorrection", x, (), correction, False) for correction in (0, 1, 2, 9)] == [
        8,
        12,
        24,
        np.inf,
    ]
