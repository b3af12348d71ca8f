"""Where an output overlaps an input, the result is as if all inputs had been read first."""

import numpy as np
import pytest
import reference
from harness import Tensor, assert_same, view_of
from inputs import sample
from numerics import overlapping

from aclnn_gpu import acl

N = 5000


@pytest.mark.parametrize(
    ("source", "target", "needs_workspace"),
    [
        (([N], [1], 0), ([N], [1], 0), False),
        (([N], [1], 0), ([N], [1], 1), True),
        (([N], [1], 7), ([N], [1], 0), True),
        (([70, 70], [1, 70], 0), ([70, 70], [70, 1], 0), True),
        (([50, 100], [0, 1], 0), ([50, 100], [100, 1], 0), True),
        (([N], [2], 0), ([N], [2], 1), False),
        (([N], [1], 0), ([N], [1], N), False),
    ],
    ids=["same", "shifted up", "shifted down", "transposed", "broadcast", "interleaved", "adjacent"],
)
def test_elementwise(program, source, target, needs_workspace):
    whole = program.tensor(sample(2 * N, np.float32))
    expected = reference.div_mods(view_of(whole.storage, *source), np.float32(3), 0, np.float32)
    out = whole.alias(*target)
    assert bool(program.run("DivMods", whole.alias(*source), np.float32(3), 0, out)) == needs_workspace
    assert_same(out.read(), expected)


def reinterpreted(tensor, dtype, count):
    return Tensor(tensor.program, tensor.storage.view(dtype), tensor.address, [count], [1], 0)


@pytest.mark.parametrize("out_dtype", [np.float32, np.float64])
def test_the_same_address_with_another_dtype(program, out_dtype):
    whole = program.tensor(sample(N, np.int64))
    source, out = reinterpreted(whole, np.int32, N), reinterpreted(whole, out_dtype, N)
    expected = reference.div_mods(source.storage[:N], np.int32(3), 2, out_dtype)
    program.run("DivMods", source, np.int32(3), 2, out)
    assert_same(out.read(), expected)


def test_in_place_at_every_short_length(program):
    """The CPU kernels tell LLVM that stores never feed loads, which exact overlap must not break."""
    x = sample(200, np.float32)
    whole = program.tensor(x)
    for length in range(1, 200):
        whole.write(x)
        part = whole.alias([length], [1], 0)
        program.run("InplaceDivMods", part, np.float32(3), 0)
        assert_same(part.read(), reference.div_mods(x[:length], np.float32(3), 0, np.float32))


def test_a_mask_inside_the_tensor_that_it_fills(program):
    flags = sample(N + 1, bool)
    whole = program.tensor(flags)
    out = whole.alias([N], [1], 1)
    program.run("InplaceMaskedFillScalar", out, whole.alias([N], [1], 0), np.True_)
    assert_same(out.read(), flags[1:] | flags[:-1])


def test_a_seed_inside_the_mask(program):
    whole = program.tensor(np.full(2000, 7, np.int64))
    seed, out = whole.alias([1], [1], 0), reinterpreted(whole, np.uint8, 16000)
    program.run("DropoutGenMaskV2Tensor", (128_000,), 0.5, seed, seed, 0, acl.ACL_FLOAT, out)
    assert_same(out.read(), reference.dropout_mask(128_000, 0.5, 7, 7))


@pytest.mark.parametrize("replacement", [True, False])
def test_samples_written_over_their_weights(program, replacement):
    weights = np.arange(600, dtype=np.float64)
    whole = program.tensor(weights)
    out = reinterpreted(whole, np.int64, 8)
    program.run("MultinomialTensor", whole, 8, replacement, *program.random_state(1), 0, out)
    assert_same(out.read(), reference.multinomial(weights, 8, replacement, 1, 0))


@pytest.mark.aclnn_unchecked
def test_outputs_of_sums_and_products_may_overlap_themselves(program):
    x, sums, products = program.tensor(np.ones((20, 20), "f4")), *(program.output(20, "f4") for _ in range(2))
    program.run("ReduceSum", x, (0,), False, 0, sums.alias([20], [0], 0))
    program.run("Mm", x, x, products.alias([20, 20], [1, 0], 0), 0)
    assert sums.read().tolist() == [20] + [77] * 19 and products.read().tolist() == [20] * 20


@pytest.mark.aclnn_unchecked
def test_a_view_that_overlaps_itself_stays_within_its_storage(program):
    tensor = program.tensor(np.float32([0, 1])).alias([2, 4], [1, 0], 0)
    program.run("InplaceMaskedFillScalar", tensor, program.tensor(np.arange(8).reshape(2, 4) == 1), np.float32(3))
    first, second = tensor.read()[:, 0]
    assert first in (0, 3)
    assert second == 1


@pytest.mark.parametrize("shift", [-2, 1])
def test_a_bias_beside_an_empty_product(program, shift):
    bias, out = overlapping(program, np.float32([[1, 2, 3], [4, 5, 6]]), shift)
    a, b = (program.tensor(np.zeros(shape, np.float32)) for shape in ((2, 0), (0, 3)))
    program.run("Addmm", bias, a, b, np.float32(2), np.float32(1), out, 0)
    assert_same(out.read(), np.float32([[2, 4, 6], [8, 10, 12]]))
