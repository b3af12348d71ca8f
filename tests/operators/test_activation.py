import numpy as np
import pytest
from harness import assert_same, dtypes
from numerics import (
    EPS,
    FLOATS,
    INVALID,
    LAYOUTS,
    assert_close,
    assert_refusals,
    blank,
    maker,
    noise,
    nulls,
    overlapping,
    place,
    wide,
)

from aclnn_gpu import acl


@np.errstate(all="ignore")
def check_gelu(program, x, out):
    """The bound scales with x, since 1 + tanh cancels in the negative tail."""
    given = wide(x.read())
    program.run("Gelu", x, out)
    exact = given / (1 + np.exp(-np.sqrt(8 / np.pi) * (given + 0.044715 * given**3)))
    assert_close(out.read(), exact, 3 * EPS * abs(given))


@pytest.mark.parametrize("dtype", dtypes("f2 bf16"), ids=str)
def test_gelu_of_every_16_bit_number(program, dtype):
    x = np.arange(2**16).astype("u2").view(dtype)
    x = x[wide(x) != -np.inf]
    check_gelu(program, place(program, x), blank(program, x.shape, dtype))


def test_gelu_over_the_range_of_f32(program):
    magnitudes = np.geomspace(1e-44, 3e38, 2000)
    x = np.float32([*np.linspace(-12, 12, 6001), *magnitudes, *-magnitudes, np.inf, np.nan])
    check_gelu(program, place(program, x), blank(program, x.shape, "f4"))


def test_gelu_does_not_overflow_on_the_way(program):
    out = program.output(7, "f4")
    program.run("Gelu", program.tensor(np.float32([12, 50, -14, 1e20, -1e20, 0, -0.0])), out)
    assert_same(out.read(), np.float32([12, 50, -0.0, 1e20, -0.0, 0, -0.0]))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (15,), (17,), (1025,), (2, 1, 2, 1, 2, 1, 2, 3)], ids=str)
def test_gelu_shapes(program, shape):
    check_gelu(program, place(program, noise(shape)), blank(program, shape, "f4"))


@pytest.mark.parametrize(("layouts", "dtype"), list(zip(LAYOUTS, FLOATS * 2, strict=False)), ids=str)
def test_gelu_layouts(program, layouts, dtype):
    x = noise((5, 3, 37), dtype)
    check_gelu(program, place(program, x, layouts[0]), blank(program, x.shape, dtype, layouts[1]))


@pytest.mark.parametrize("shift", [0, 1, -7])
def test_gelu_over_its_input(program, shift):
    check_gelu(program, *overlapping(program, noise((5000,)), shift))


def test_gelu_refusals(program):
    tensor = maker(program)
    table = [
        *nulls("self", "out"),
        ({"self": tensor(2, 3, dtype="f8"), "out": tensor(2, 3, dtype="f8")}, INVALID, "self", "ACL_DOUBLE"),
        ({"self": tensor(2, 3, dtype="i4")}, INVALID, "self", "ACL_INT32"),
        ({"out": tensor(2, 3, dtype="f2")}, INVALID, "out", "ACL_FLOAT16"),
        ({"out": tensor(3, 2)}, INVALID, "out", "[3, 2]"),
        ({"self": tensor(*[1] * 9), "out": tensor(*[1] * 9)}, INVALID, "self", "at most 8"),
    ]
    assert_refusals(program, "Gelu", {"self": tensor(2, 3), "out": tensor(2, 3)}, table)


def test_an_unused_buffer_may_have_a_dtype_with_no_size(program):
    x, out = program.tensor(np.zeros(3, "f4")), program.output((3,), "f4")
    buffer = acl.aclCreateTensor([3], acl.ACL_DT_UNDEFINED, [1], 0, acl.ACL_FORMAT_ND, [3], x.address)
    program.callback(acl.aclDestroyTensor, buffer)
    program.run("LogSigmoidForward", x, out, buffer)
    np.testing.assert_allclose(out.read(), -np.log(2), 1e-6)
