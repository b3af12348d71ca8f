"""Frac, on huge numbers and on every 16-bit one."""

import numpy as np
import pytest
from harness import assert_same, dtypes, from_torch, to_torch
from inputs import every_value
from numerics import updated
from numpy import inf, nan


def test_frac_does_not_truncate_through_an_integer(program):
    x = np.float32([3e9, -3.4028235e38, 8388607.5, -1.5, inf, -inf, -0.0, -2])
    assert_same(updated(program, "Frac", x), np.float32([0, 0, 0.5, -0.5, nan, nan, 0, 0]))


@pytest.mark.parametrize("dtype", dtypes("f2 bf16 f4"), ids=str)
def test_against_pytorch(program, dtype):
    torch = pytest.importorskip("torch")
    x = every_value(dtype)
    tensor = program.tensor(x)
    program.run("InplaceFrac", tensor)
    assert_same(tensor.read(), from_torch(torch.frac(to_torch(x))))
