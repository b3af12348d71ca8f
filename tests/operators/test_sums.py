"""ReduceSum, on numbers whose sums are known exactly."""

import math

import numpy as np
import pytest
import reference
from harness import DTYPE_CODES, assert_same, dtypes, refused
from numerics import INVALID, maker

from aclnn_gpu import acl


def whole_numbers(shape, dtype):
    """Small enough that sums are exact in f32, in any order."""
    values = np.random.default_rng(1).integers(-9, 10, (2, *shape))
    return reference.convert(values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0], dtype)


def summed(program, x, dims, keeps_dims, dtype, strides=None):
    shape = np.zeros(x.shape).sum(dims or None, keepdims=keeps_dims).shape
    out = program.output(shape, dtype, [2 * n for n in np.empty(shape, "u1").strides] if strides else None)
    program.run("ReduceSum", program.tensor(x, strides), dims, keeps_dims, DTYPE_CODES[np.dtype(dtype)], out)
    return out.read()


@pytest.mark.parametrize("dims", [(), (0,), (-1,), (1,), (2, 0), (1, 2)])
@pytest.mark.parametrize("strides", [None, [1, 5, 200]])
def test_sums_over_any_dimensions(program, dims, strides):
    x = whole_numbers((5, 37, 290), "f4")
    for keeps_dims in (False, True):
        assert_same(summed(program, x, dims, keeps_dims, "f4", strides), x.sum(dims or None, keepdims=keeps_dims))


@pytest.mark.parametrize(
    ("given", "dtype"), [dtypes(pair) for pair in ("? i8", "i1 i1", "f2 f2", "f4 bf16", "i2 ?", "c8 c8", "f8 c16")]
)
def test_a_sum_converts_first_and_rounds_once(program, given, dtype):
    x = whole_numbers((3, 5000), given)
    x[1] = 0
    wide = reference.convert(x, dtype).astype("c16" if dtype.kind == "c" else "f8").sum(1)
    assert_same(summed(program, x, (1,), False, dtype), reference.convert(wide, dtype))


def test_a_long_sum_stays_accurate(program):
    x = np.random.default_rng(0).random(300_007, np.float32)
    assert summed(program, x, (), False, "f4") == pytest.approx(math.fsum(x), rel=3e-7)


@pytest.mark.parametrize(("shape", "dims"), [((), ()), ((3, 0), (1,)), ((0, 3), (1,)), ((0,), ())])
def test_sums_of_one_element_or_none(program, shape, dims):
    x = np.full(shape, 2.5, "f4")
    assert_same(summed(program, x, dims, False, "f4"), x.sum(dims or None))


def test_refusals(program):
    tensor = maker(program)
    x = tensor(2, 3)
    for arguments, status, *phrases in [
        (("ReduceSum", x, (2,), False, acl.ACL_FLOAT, tensor(2)), INVALID, "dims[0] is 2", "from -2 to 1"),
        (("ReduceSum", x, (1, -1), False, acl.ACL_FLOAT, tensor(2)), INVALID, "[1, -1]", "twice"),
        (("ReduceSum", x, (1,), True, acl.ACL_FLOAT, tensor(2)), INVALID, "out has shape [2]", "[2, 1]"),
        (("ReduceSum", x, (1,), False, acl.ACL_INT32, tensor(2)), INVALID, "ACL_INT32", "ACL_FLOAT"),
    ]:
        refused(program.prepare(*arguments), status, *phrases)
