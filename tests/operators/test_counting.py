"""Histograms and distinct values, whose number the data decide."""

import numpy as np
import pytest
from harness import assert_same
from numerics import blank, place

import aclnn_gpu as ag
from aclnn_gpu import acl


@pytest.mark.backend("cpu")
def test_counting_in_f32_does_not_stall(program):
    zeros, out = program.tensor(np.int8([0])).alias((2**24 + 2,), [0], 0), program.output(1, "f4")
    program.run("Bincount", zeros, None, 0, out)
    assert out.read() == 2**24 + 2


@pytest.mark.parametrize(
    ("x", "expected"),
    [([-3e38, -1e38, 1e38, 3e38], [1, 1, 0, 1, 1]), ([0, 1e38, 2e38], [1, 0, 1, 0, 1]), ([1e10] * 2, [0, 0, 2, 0, 0])],
)
def test_histograms_of_huge_numbers(program, x, expected):
    assert ag.call("Histc", ag.asarray(np.float32(x)), 5, 0, 0).numpy().tolist() == expected


@pytest.mark.parametrize("layout", ["dense", "stepped"])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_distinct_slices_are_those_of_numpy(program, layout, dim):
    rng = np.random.default_rng(dim)
    x = rng.integers(-1, 1, (5, 5, 5)).astype("f4").take(rng.integers(0, 5, 11), dim)
    outs = [blank(program, x.shape, "f4", layout), *(blank(program, (11,), "i8", layout) for _ in range(2))]
    program.run("UniqueDim", place(program, x, layout), True, True, dim, *outs)
    for out, expected in zip(outs, np.unique(x, return_inverse=True, return_counts=True, axis=dim), strict=True):
        assert_same(shortened(program, out), expected)


def test_arrays_get_the_sizes_that_the_data_decide():
    x = np.float32([[3, 3, 0], [-0.0, np.nan, 3]])
    assert_same(np.asarray(ag.call("NonzeroV2", x)), np.stack(x.nonzero()))
    values, inverse, counts = map(np.asarray, ag.call("Unique2", x, True, True, True))
    assert_same(values, np.float32([0, 3, np.nan]))
    assert (inverse.tolist(), counts.tolist()) == ([[1, 1, 0], [0, 2, 1]], [2, 3, 1])
    assert np.asarray(ag.call("UniqueConsecutive", x, True, True, 1000)[2]).tolist() == [2, 2, 1, 1]


def shortened(program, tensor):
    """The elements of an output that the call has given a new shape."""
    (shape, _), (strides, _) = acl.aclGetViewShape(tensor.handle), acl.aclGetViewStrides(tensor.handle)
    tensor.read()
    return tensor.alias(tuple(shape), strides, tensor.geometry[2]).read()
