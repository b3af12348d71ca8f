"""MaskedFillScalar and MaskedFillTensor."""

import numpy as np
import pytest
import reference
from harness import assert_same, dtypes, from_torch, to_torch
from inputs import sample
from numerics import updated
from numpy import inf, nan
from reference import BF16


@pytest.mark.parametrize("names", ["f4 f4", "bf16 i8", "? f2", "i1 f4"])
def test_the_value_may_be_a_tensor(program, names):
    dtype, value_dtype = dtypes(names)
    x, mask, value = sample((9, 320), dtype), sample(320, bool), np.array(-300.5).astype(value_dtype)
    tensor = program.tensor(x)
    program.run("InplaceMaskedFillTensor", tensor, program.tensor(mask), program.tensor(value))
    assert_same(tensor.read(), reference.masked_fill(x, mask, value))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        *[("f2", -inf, -inf), ("f2", -65504.0, -65504), ("f2", -1e9, -inf), (BF16, -1e9, -998244352)],
        *[("i4", -2.7, -2), ("i1", 300, 44), ("i4", nan, 0), ("i8", 1e30, 2**63 - 1), ("i1", 1e30, -1)],
        *[("?", 1e-20, True), ("?", nan, True), ("?", 1j, True), ("f4", 2 + 3j, 2), ("f4", -0.0, -0.0)],
    ],
)
def test_a_fill_value_is_converted_with_no_range_check(program, dtype, value, expected):
    mask = program.tensor(np.array([True, False]))
    actual = updated(program, "MaskedFillScalar", np.zeros(2, dtype), mask, np.array(value)[()])
    assert_same(actual, np.array([expected, 0], dtype))


def test_any_nonzero_mask_byte_is_true_and_other_elements_keep_their_bits(program):
    payloads = np.arange(0x7F800001, 0x7F800001 + 4096, dtype=np.uint32)
    mask = (np.arange(4096) % 5 * 2).astype(np.uint8)
    actual = updated(
        program, "MaskedFillScalar", payloads.view(np.float32), program.tensor(mask.view(bool)), np.int8(0)
    )
    assert_same(actual.view(np.uint32), np.where(mask, 0, payloads))


@pytest.mark.parametrize("mask_shape", [(), (1,), (32,), (6, 1), (5, 1, 32), (5, 6, 32)], ids=str)
def test_the_mask_broadcasts_as_in_pytorch(program, mask_shape):
    pytest.importorskip("torch")
    x, mask = sample((5, 6, 32), np.float32), np.asarray(np.random.default_rng(3).random(mask_shape) < 0.5)
    tensor = program.tensor(x)
    program.run("InplaceMaskedFillScalar", tensor, program.tensor(mask), np.float32(-np.inf))
    assert_same(tensor.read(), from_torch(to_torch(x).masked_fill(to_torch(mask), -np.inf)))
