"""PyTorch as a second reference, where the contract agrees with it."""

import numpy as np
import pytest
from harness import assert_same, dtypes, from_torch, to_torch
from inputs import sample

torch = pytest.importorskip("torch")

MODES = [None, "trunc", "floor"]


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype) if dtype.itemsize == 2 else sample(5000, dtype)


@pytest.mark.parametrize("dtype", dtypes("f2 bf16 f4"), ids=str)
def test_frac(program, dtype):
    x = every_value(dtype)
    tensor = program.tensor(x)
    program.run("InplaceFrac", tensor)
    assert_same(tensor.read(), from_torch(torch.frac(to_torch(x))))


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [(dtype, mode) for dtype in dtypes("f2 bf16 f4 f8") for mode in (0, 1)]
    + [(dtype, mode) for dtype in dtypes("u1 i1 i2 i4 i8") for mode in (1, 2)],
    ids=str,
)
def test_div(program, dtype, mode):
    x = every_value(dtype)
    tensor = program.tensor(x)
    program.run("InplaceDivMods", tensor, np.int64(3), mode)
    assert_same(tensor.read(), from_torch(torch.div(to_torch(x), 3, rounding_mode=MODES[mode])))


@pytest.mark.parametrize("mask_shape", [(), (1,), (32,), (6, 1), (5, 1, 32), (5, 6, 32)], ids=str)
def test_masked_fill_broadcasts(program, mask_shape):
    x, mask = sample((5, 6, 32), np.float32), np.asarray(np.random.default_rng(3).random(mask_shape) < 0.5)
    tensor = program.tensor(x)
    program.run("InplaceMaskedFillScalar", tensor, program.tensor(mask), np.float32(-np.inf))
    assert_same(tensor.read(), from_torch(to_torch(x).masked_fill(to_torch(mask), -np.inf)))
