"""Statuses and roundings of pointwise, foreach, reducing and random operators, as CANN 9.1.0's source has them."""

import numpy as np
import pytest
from harness import assert_same, dtypes, from_torch, raises, to_torch

import aclnn_gpu as ag

torch = pytest.importorskip("torch")

INVALID, INNER_NULLPTR, TILING = 161002, 561103, 561002


def x(dtype="f4", *shape):
    return np.ones(shape or (2, 4), dtypes(dtype)[0])


@pytest.mark.parametrize(
    ("name", "good", "bad", "status", "phrase"),
    [
        ("Expm1", [x()], [x("f8")], INVALID, "self has dtype ACL_DOUBLE"),
        ("Atan", [x("f8")], [x("c8")], INVALID, "input has dtype ACL_COMPLEX64"),
        ("NanToNum", [x(), 0, 1, -1], [x("f8"), 0, 1, -1], INVALID, "self has dtype ACL_DOUBLE"),
        ("Lerp", [x("f2")] * 3, [x("f2"), x(), x("f2")], INVALID, "it must be that of self"),
        ("RemainderTensorTensor", [x("u1"), x("i4")], [x("u1")] * 2, INVALID, "self together with other"),
        ("RemainderTensorScalar", [x("i1"), 2.5], [x("i1"), 2], INVALID, "ACL_INT8"),
        ("Gcd", [x("i2")] * 2, [x("i1")] * 2, INVALID, "ACL_INT8"),
        ("SiluBackward", [x(), x()], [x("f4", 4), x()], INVALID, "it must be that of gradOutput"),
        ("Silu", [x("f4", *[1] * 9)], [x("f8")], INVALID, "ACL_DOUBLE"),
        ("AddN", [[x(), x()]], [[x(), x("f4", 4)]], INVALID, "tensors[1] has shape [4]"),
        ("GeluMul", [x("f4", 2, 1024), None], [x("f4", 2, 1026), None], TILING, "from 2 to 1024"),
        ("Clamp", [x(), 0, None], [x(), None, None], 161001, "clipValueMax is NULL"),
        ("VarMean", [x("f2"), (0,), 1, False], [x("bf16"), (0,), 1, False], INVALID, "ACL_BF16"),
        ("Cdist", [x(), x(), 1.0, 0], [x(), x(), 2.0, 0], INVALID, "compute_mode is 0; it must be 2 where p is 2"),
        ("Norm", [x("f8"), 2.0, (), False], [x("c8"), 2.0, (), False], INVALID, "drops the imaginary parts"),
        ("InplaceNormal", [x("i4"), 0.0, 1.0, 1, 0], [x(), 0.0, -1.0, 1, 0], 161001, "std is -1.0"),
        (
            "ScaledMaskedSoftmax",
            [x("f2", 1, 1, 1, 4096), x("?", 1, 1, 1, 4096), 1.0, False],
            [x("f2", 1, 1, 1, 4128), x("?", 1, 1, 1, 4128), 1.0, False],
            INVALID,
            "from 1 to 4096",
        ),
    ],
)
def test_a_call_is_refused_just_past_what_a_card_takes(name, good, bad, status, phrase):
    ag.call(name, *good)
    with raises(status, phrase):
        ag.call(name, *bad)


@pytest.mark.parametrize("name", ["Square", "MaskedScale"])
def test_operators_of_the_950_alone(name):
    with raises(INVALID, "only the Ascend 950 does"):
        ag.call(name, *([x()] if name == "Square" else [x(), x(), 2.0]))


def test_a_foreach_list_may_have_fifty_tensors():
    def roots(count):
        outs = [ag.zeros(1) for _ in range(count)]
        return [out.tolist() for out in ag.call("ForeachSqrt", [9 * x("f4", 1)] * count, out=outs)]

    assert roots(50) == [[3]] * 50
    with raises(INVALID, "x has 51 members", "A card reports nothing, and skips the tensors after the 50th"):
        roots(51)


SCALAR = 41.7022


@pytest.mark.parametrize(
    ("name", "arguments", "function", "rounding_dtypes"),
    [
        ("Adds", [SCALAR, 1], torch.add, "f2 bf16"),
        ("Subs", [SCALAR, 1], torch.sub, "f2 bf16"),
        ("Rsubs", [SCALAR, 1], lambda a, b: b - a, "f2 bf16"),
        ("Muls", [SCALAR], torch.mul, "f2"),
        ("Divs", [SCALAR], torch.div, "f2"),
        ("DivMods", [SCALAR, 0], torch.div, ""),
        ("RemainderTensorScalar", [SCALAR], torch.remainder, "f2 bf16"),
        ("LeakyRelu", [SCALAR], lambda a, b: torch.where(a > 0, a, a * b), ""),
    ],
)
@pytest.mark.parametrize("dtype", dtypes("f2 bf16"), ids=str)
def test_scalars_are_rounded_where_an_a2_makes_tensors_of_them(name, arguments, function, rounding_dtypes, dtype):
    values = to_torch(np.linspace(-50, 90, 64).astype(dtype))
    rounded, exact = (torch.tensor(SCALAR, dtype=each).float() for each in (values.dtype, torch.float32))
    as_rounded, as_exact = (from_torch(function(values.float(), y).to(values.dtype)) for y in (rounded, exact))
    assert (as_rounded != as_exact).any()
    expected = as_rounded if dtype in dtypes(rounding_dtypes) else as_exact
    assert_same(np.asarray(ag.call(name, from_torch(values), *arguments)), expected)


def test_results_that_a_card_lets_narrow():
    whole = np.zeros(3, "i4")
    ag.call("Clamp", np.int32([-5, 2, 9]), -1.5, 7.5, out=whole)
    assert whole.tolist() == [-1, 2, 7]
    ag.call("FmodTensor", np.float32([7.5, -7.5, 1]), np.float32(2 * np.ones(3)), out=whole)
    assert whole.tolist() == [1, -1, 1]


def test_a_slope_for_each_channel_in_any_shape_and_dtype():
    slopes = np.float16([[0.5, 2], [4, 8]]).T
    assert ag.call("Prelu", -x("f4", 1, 4), slopes).tolist() == [[-0.5, -4, -2, -8]]


def test_products_in_one_dtype_may_be_stored_in_another():
    stored = np.zeros(3, "f4")
    ag.call("Cumprod", np.int32([100, 2, 2]), 0, "u1", out=stored)
    assert stored.tolist() == [100, 200, 400 % 256]


def test_array_functions_store_in_dtypes_that_their_operators_refuse():
    assert ag.lt(np.float32([1, 3]), 2, out=np.zeros(2, "c8")).tolist() == [1, 0]
    flags = np.array([True, False])
    assert ag.where(flags, flags, flags, out=np.zeros(2, "f4")).tolist() == [1, 0]
