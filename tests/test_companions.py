"""What the table of elementwise operators does not cover: mixed dtypes, statuses, softmax and dropout."""

import itertools

import numpy as np
import pytest
import reference
from harness import DTYPE_CODES, assert_same, dtypes, ok, refused
from inputs import STANDARD, WIDE_UNSIGNED, sample
from reference import convert

from aclnn_gpu import acl

ALL = STANDARD + WIDE_UNSIGNED
ONE = np.int64(1)


def result(program, operator, shape, dtype, *arguments):
    out = program.output(shape, dtype)
    program.run(operator, *(program.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments), out)
    return out.read()


# Every dtype is a source and a target, and each way of converting is met.
CASTS = [(ALL[k], ALL[(k + step) % len(ALL)]) for step in (1, 4, 9) for k in range(len(ALL))]
CASTS += list(itertools.product(dtypes("f4 f8"), dtypes("? u1 u4 u8 i8 f2 bf16")))


@pytest.mark.parametrize(("source", "target"), sorted(set(CASTS), key=str), ids=str)
def test_cast(program, source, target):
    x = sample(600, source)
    assert_same(result(program, "Cast", 600, target, x, DTYPE_CODES[target]), convert(x, target))


@pytest.mark.parametrize("names", ["i1 u1 i8", "i8 f2 f8", "f2 bf16 f2", "f8 c8 c16", "? i2 f4", "i4 i8 i1"])
def test_mixed_dtypes_with_broadcasting(program, names):
    first, second, out = dtypes(names)
    a, b, condition = sample((5, 1, 24), first), sample((7, 1), second, 1), sample(24, np.uint8) % 3
    for operator, arguments, expected in [
        ("Add", (a, b, np.int8(3)), reference.add(a, b, np.int8(3))),
        ("DivMod", (a, b, 2 * (out != "c16")), reference.div_mod(a, b, 2 * (out != "c16"), out)),
        ("SWhere", (condition, a, b), reference.where(condition, a, b)),
    ]:
        assert_same(result(program, operator, (5, 7, 24), out, *arguments), convert(expected, out))


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("names", ["i4 i4", "i4 i8", "i8 i8", "i8 f4"])
def test_integer_division_at_the_edges(program, names, mode):
    dtype, out = dtypes(names)
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.max], dtype)
    expected = reference.div_mod(edges[:, None], edges, mode, out)
    assert_same(result(program, "DivMod", (10, 10), out, edges[:, None], edges, mode), expected)


@pytest.mark.parametrize(
    ("operator", "x", "scalar", "expected"),
    [
        ("LtScalar", np.int8([44, -128]), np.int64(300), [1, 1]),
        ("EqScalar", np.int8([44, 0]), np.int64(300), [0, 0]),
        ("GtScalar", np.uint8([0, 255]), np.int8(-1), [1, 1]),
        ("LtScalar", np.array([False, True]), np.int64(2), [1, 1]),
        ("EqScalar", np.float16([0.1, np.nan]), np.float64(0.1), [1, 0]),
        ("EqScalar", np.int64([2**62, 2**62 + 1]), np.int64(2**62 + 1), [0, 1]),
        ("LtScalar", np.int32([1, 2]), np.float64(1.5), [1, 0]),
        ("LtScalar", np.float32([1, 2]), np.uint32(2), [1, 0]),
        ("EqScalar", np.float32([1, 2]), np.complex64(2), [0, 1]),
    ],
)
def test_comparisons_are_exact(program, operator, x, scalar, expected):
    assert result(program, operator, 2, bool, x, scalar).tolist() == expected


def test_muls_alone_may_truncate(program):
    assert result(program, "Muls", 2, np.int32, np.int32([5, -5]), np.float64(0.5)).tolist() == [2, -2]


def test_sign_has_no_rank_limit(program):
    x = sample((2,) * 10, np.float32)
    out = program.output(x.shape, np.float32)
    program.run("Sign", program.tensor(x, [2**k for k in range(10)]), out)
    assert_same(out.read(), reference.sign(x))


@pytest.mark.parametrize("names", ["f4 f4", "bf16 i8", "? f2", "i1 f4"])
def test_masked_fill_with_a_tensor(program, names):
    dtype, value_dtype = dtypes(names)
    x, mask, value = sample((9, 320), dtype), sample(320, bool), np.array(-300.5).astype(value_dtype)
    tensor = program.tensor(x)
    program.run("InplaceMaskedFillTensor", tensor, program.tensor(mask), program.tensor(value))
    assert_same(tensor.read(), reference.masked_fill(x, mask, value))


def t(dtype="f4", shape=(2, 3), format=acl.ACL_FORMAT_ND):
    return acl.aclCreateTensor(shape, DTYPE_CODES[np.dtype(dtype)], None, 0, format, shape, None)


@pytest.mark.parametrize(
    ("operator", "arguments", "status", "phrase"),
    [
        ("Add", (t(), t(shape=[2]), ONE, t()), 161002, "must broadcast together"),
        ("Add", (t(), t(), ONE, t(shape=[1, 2, 3])), 161002, "out must have shape [2, 3]"),
        ("InplaceAdd", (t(shape=[3]), t(), ONE), 161002, "selfRef must have shape [2, 3]"),
        ("Add", (t("i4"), t("i4"), np.float32(1), t("i4")), 161002, "alpha has dtype ACL_FLOAT"),
        ("Add", (t("?"), t("?"), ONE, t("?")), 0, ""),
        ("Add", (t(), t(), None, t("u2")), 161001, "alpha is NULL"),
        ("Adds", (t("i4"), np.float32(1), ONE, t("i4")), 161002, "cannot be cast"),
        ("Adds", (t("?"), np.uint16(1), ONE, t("i4")), 161002, "mix with no other"),
        ("Mul", (t("u4"), t("u4"), t("u4")), 161002, "ACL_UINT32"),
        ("Div", (t("i4"), t(), t("i4")), 161002, "common type"),
        ("Div", (t(), t(format=acl.ACL_FORMAT_FRACTAL_NZ), t()), 161002, "other has the private format"),
        ("DivMod", (t(), t("c8"), 1, t("c8")), 161002, "complex division needs mode 0"),
        ("DivMod", (t(shape=[0]), t("c8", [1]), 1, t("c8", [0])), 0, ""),
        ("Trunc", (t("f8"), t("f8")), 161002, "ACL_DOUBLE"),
        ("Floor", (t(format=acl.ACL_FORMAT_NC1HWC0), t()), 161002, "private"),
        ("Abs", (t(format=acl.ACL_FORMAT_NCHW), t()), 161002, "format"),
        ("Abs", (t("c8"), t("c8")), 161002, "must be ACL_FLOAT"),
        ("Neg", (t(), t("i4")), 161002, "cannot be cast"),
        ("GtScalar", (t(), np.uint32(1), t("?")), 161002, "mix with no other"),
        ("LtScalar", (t(), ONE, t("c8")), 0, ""),
        ("EqScalar", (t(), ONE, t("u2")), 161002, "out has dtype"),
        ("LeTensor", (t("u4"), t("u4"), t("?")), 161002, "self has dtype"),
        ("NeTensor", (t(), t(shape=[2]), t("?")), 161002, "must broadcast together"),
        ("BitwiseAndTensor", (t("i4"), t("i4"), t("?")), 161002, "cannot be cast"),
        ("IsFinite", (t(), t()), 161002, "must be ACL_BOOL"),
        ("SWhere", (t("i1"), t(), t(), t()), 161002, "condition has dtype"),
        ("SWhere", (t("?"), t("u2"), t("i4"), t()), 161002, "mix with no other"),
        ("Cast", (t(), acl.ACL_INT32, t("i8")), 561103, "ACL_INT32"),
        ("Cast", (t(shape=[0]), acl.ACL_INT32, t("i8", [0])), 0, ""),
        ("InplaceCopy", (t(shape=[3]), t()), 161002, "src has shape"),
        ("InplaceFillScalar", (t("u2"), ONE), 161002, "value has ACL_INT64"),
        ("InplaceMaskedFillTensor", (t(), t("?"), t(shape=[1])), 161002, "value has shape [1]"),
        ("Softmax", (t(), 2, t()), 161002, "from -2 to 1"),
        ("Softmax", (t("i4", [0]), 99, t()), 0, ""),
        ("DropoutDoMask", (t(), t("u1", [15]), 0.5, t()), 161002, "needs 16"),
        ("DropoutDoMask", (t(), t("u1", [16]), 1.5, t()), 161002, "prob is 1.5"),
        ("DropoutDoMask", (t(), t("f4", [0]), 1.5, t()), 0, ""),
        ("DropoutGenMaskV2", ((4,), 0.5, 1, 2, acl.ACL_INT8, t("u1", [16])), 561103, "probDataType"),
        ("Multinomial", (t(), 0, False, 1, 2, t("i8", [2, 0])), 0, ""),
    ],
)
def test_statuses(program, operator, arguments, status, phrase):
    outcome = program.prepare(operator, *arguments)
    if status:
        refused(outcome, status, f"aclnn{operator}", phrase)
    else:
        ok(acl.aclDestroyAclOpExecutor(ok(outcome)[1]))


def assert_softmax(actual, x, dim):
    expected, limits = reference.softmax(x, dim), reference.ml_dtypes.finfo(actual.dtype)
    precision = max(limits.eps, np.finfo(np.float64 if x.dtype == "f8" else np.float32).eps)
    ulps = 4 if actual.itemsize > 2 else 0.51
    smallest = max(float(limits.smallest_subnormal), 0 if x.dtype == "f8" else 1.5e-45)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=ulps * float(precision), atol=smallest)
    assert (actual[(x == -np.inf) & ~np.isnan(expected)] == 0).all()


def logits(shape, dtype):
    x = np.random.default_rng(0).normal(0, 8, shape)
    return np.where(np.random.default_rng(1).random(shape) < 0.1, -np.inf, x).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((300, 5), -1),
        ((20, 128), 1),
        ((3, 4001), 1),
        ((2, 20_003), -1),
        ((3, 300, 40), 1),
        ((700, 3), 0),
        ((150, 3, 2), 1),
        ((70, 21, 40), 1),
        ((2, 1100), 0),
        ((9, 513), 1),
        ((9, 8193), 1),
        ((4500, 32), 0),
        ((2, 23_001, 3), 1),
    ],
)
@pytest.mark.parametrize("names", ["f4 f4", "bf16 bf16", "f8 f8", "f2 f4"])
def test_softmax(program, names, shape, dim):
    dtype, out = dtypes(names)
    x = logits(shape, dtype)
    assert_softmax(result(program, "Softmax", shape, out, x, dim), x, dim)


@pytest.mark.parametrize(("length", "dim"), [(5, 1), (601, 1), (20_003, 1), (300, 0), (20_003, 0)])
def test_softmax_of_extreme_slices_in_place(program, length, dim):
    x = logits((7, length), np.float32)
    x[0], x[1, -1], x[2, 1], x[3, 2], x[4, :-1] = -np.inf, np.inf, np.nan, -np.nan, -np.inf
    x[4, -1], x[5], x[6] = -3e38, np.linspace(-120, 0, length), -1e30
    x = x if dim else x.T.copy()
    tensor = program.tensor(x)
    program.run("Softmax", tensor, dim, tensor)
    assert_softmax(tensor.read(), x, dim)


def test_softmax_of_one_very_long_row(program):
    x = logits((2**20 + 4099,), np.float32)
    assert_softmax(result(program, "Softmax", x.shape, np.float32, x, 0), x, 0)


def test_softmax_of_views(program):
    x, out = logits((20, 128), np.float32), program.output((20, 128), np.float32, [300, 2], 1)
    program.run("Softmax", program.tensor(x, [1, 20]), 1, out)
    assert_softmax(out.read(), x, 1)
    assert result(program, "Softmax", (), np.float32, np.array(3, np.float32), -1) == 1


@pytest.mark.parametrize(
    ("names", "strides", "mask_strides"),
    [("f4 f4", None, None), ("f2 f2", [1, 37], [2]), ("bf16 f4", [50, 1], None), ("f4 f2", None, None)],
)
def test_applying_a_mask(program, names, strides, mask_strides):
    dtype, out_dtype = dtypes(names)
    x, mask = sample((37, 45), dtype), reference.dropout_mask(2000, 0.3, 1, 0)
    tensors = (program.tensor(x, strides), program.tensor(mask, mask_strides))
    for prob, expected in [(0.3, reference.dropout_do_mask(x, mask, 0.3)), (0, x), (1, np.zeros_like(x))]:
        assert_same(result(program, "DropoutDoMask", x.shape, out_dtype, *tensors, prob), convert(expected, out_dtype))


def test_seeds_as_numbers(program):
    assert_same(
        result(program, "DropoutGenMask", 128, np.uint8, (1000,), 0.1, -5, 9), reference.dropout_mask(1000, 0.1, -5, 9)
    )
    mask = result(program, "DropoutGenMaskV2", 128, np.uint8, (1000,), 0.1, 3, -1, acl.ACL_BF16)
    assert_same(mask, reference.dropout_mask(1000, 0.1, 3, -1, reference.BF16))
    weights = np.arange(900, dtype=np.float32)
    for replacement in (True, False):
        drawn = result(program, "Multinomial", 50, np.int64, weights, 50, replacement, 6, 7)
        assert_same(drawn, reference.multinomial(weights, 50, replacement, 6, 7))
