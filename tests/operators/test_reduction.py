import numpy as np
import pytest
from harness import DTYPE_CODES, assert_same, dtypes, refused
from inputs import sample
from numerics import (
    FLOATS,
    INTEGERS,
    INVALID,
    LAYOUTS,
    assert_close,
    assert_refusals,
    blank,
    call_on_arrays,
    epsilon,
    maker,
    noise,
    nulls,
    overlapping,
    place,
    whole_numbers,
    wide,
)
from reference import category, convert

from aclnn_gpu import acl

SEARCHES = {"ArgMax": np.argmax, "ArgMin": np.argmin}
NAN, INF = np.nan, np.inf


def check_totals(program, x, dims, keeps_dims=False, dtype=None, layout="dense"):
    given = x.read()
    dtype = np.dtype(dtype or given.dtype)
    terms = wide(convert(given, dtype))
    for name, function in (("ReduceSum", np.sum), ("Mean", np.mean)):
        exact, magnitude = (function(v, dims or None, keepdims=keeps_dims) for v in (terms, abs(terms)))
        out = blank(program, exact.shape, dtype, layout)
        program.run(name, x, dims, keeps_dims, DTYPE_CODES[dtype], out)
        assert_close(out.read(), exact, 4 * epsilon(dtype) * magnitude)


def check_searches(program, x, dim, keeps_dim=False, dtype="i8", layout="dense"):
    for name, function in SEARCHES.items():
        expected = np.asarray(function(wide(x.read()), dim, keepdims=keeps_dim), dtype)
        out = blank(program, expected.shape, dtype, layout)
        program.run(name, x, dim, keeps_dim, out)
        assert_same(out.read(), expected)


@pytest.mark.parametrize("dtype", dtypes("f2 bf16 f4 f8 c8 c16"), ids=str)
def test_totals_of_floating_dtypes(program, dtype):
    check_totals(program, place(program, noise((7, 130), dtype, centre=1)), (1,))


@pytest.mark.parametrize("names", ["i1 f4", "f2 f4", "f4 f2", "f4 c8"])
def test_totals_convert_first(program, names):
    given, dtype = dtypes(names)
    check_totals(program, place(program, noise((7, 130), given)), (1,), dtype=dtype)


def test_a_mean_is_converted_to_its_output(program):
    x, out = noise((7, 130), "f2"), program.output(7, "f8")
    program.run("Mean", program.tensor(x), (1,), False, acl.ACL_FLOAT, out)
    assert_close(out.read(), wide(x).mean(1), 4 * epsilon("f4") * abs(wide(x)).mean(1))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_mean_of_integers_is_truncated(program, dtype):
    x, out = whole_numbers((20, 7), dtype, low=0 if dtype.kind == "u" else -18, high=18), program.output(20, dtype)
    program.run("Mean", program.tensor(x), (1,), False, DTYPE_CODES[dtype], out)
    assert_same(out.read(), np.trunc(x.mean(1)).astype(dtype))


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((70_000,), ()),
        ((3, 70_001), (-1,)),
        ((70_000, 3), (0,)),
        ((300, 2, 257), (2, 0)),
        ((1025, 2), (1,)),
        ((3, 17, 1030), (1,)),
        ((5, 1, 33), (1,)),
        ((2, 3, 2, 3, 2, 3, 2, 3), (0, 2, -3, 7)),
    ],
    ids=str,
)
def test_totals_over_shapes(program, shape, dims):
    check_totals(program, place(program, noise(shape, centre=3)), dims, keeps_dims=len(shape) == 3)


@pytest.mark.parametrize("layouts", LAYOUTS, ids="-".join)
def test_totals_over_layouts(program, layouts):
    x = place(program, noise((5, 18, 33), centre=1), layouts[0])
    for dims in [(0,), (2,), (0, 2), ()]:
        check_totals(program, x, dims, layout=layouts[1])


@pytest.mark.parametrize("layout", ["dense", "stepped"])
def test_a_long_sum_of_integers_wraps(program, layout):
    x, out = sample((2, 70_000), "i8"), program.output(2, "i8")
    program.run("ReduceSum", place(program, x, layout), (1,), False, acl.ACL_INT64, out)
    assert_same(out.read(), x.sum(1))


@pytest.mark.parametrize(
    ("values", "mean"), [([49152, 32768], 40960), ([1] * 70_000, 1), ([1, INF], INF), ([INF, -INF], NAN), (2.5, 2.5)]
)
def test_means_in_f16(program, values, mean):
    out = program.output((), "f2")
    program.run("Mean", program.tensor(np.float16(values)), (0,), False, acl.ACL_FLOAT16, out)
    assert_same(out.read(), np.float16(mean))


@pytest.mark.parametrize(("shape", "dims", "kept"), [((3, 0), (1,), (3,)), ((0, 3), (1,), (0,)), ((0,), (), ())])
def test_a_mean_of_nothing_is_nan(program, shape, dims, kept):
    out = program.output(kept, "f4")
    program.run("Mean", program.output(shape, "f4"), dims, False, acl.ACL_FLOAT, out)
    assert_same(out.read(), np.full(kept, NAN, "f4"))


@pytest.mark.parametrize(("dim", "shift"), [(0, 0), (0, 2000), (1, 4000)])
def test_a_reduction_over_its_input(program, dim, shift):
    values = whole_numbers((64, 64))
    for name, function in (("ReduceSum", np.sum), ("Mean", np.mean)):
        x, out = overlapping(program, values, shift, (64,))
        program.run(name, x, (dim,), False, acl.ACL_FLOAT, out)
        assert_same(out.read(), function(values, dim))
    x, out = overlapping(program, values.astype("i8"), shift, (64,))
    program.run("ArgMax", x, dim, False, out)
    assert_same(out.read(), values.argmax(dim))


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS + dtypes("f8"), ids=str)
def test_searches_of_every_dtype(program, dtype):
    x = sample((9, 70), dtype).copy()
    x[3] = whole_numbers((70,), dtype, high=3)
    if category(dtype) == 1:  # neighbours that no float tells apart
        x[4] = np.iinfo(dtype).max - whole_numbers((70,), dtype, low=0)
        x[5], x[6] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        x[4] = convert(1 + whole_numbers((70,), "f8") * epsilon(dtype), dtype)
    check_searches(program, place(program, x), 1, dtype="i4" if dtype.itemsize == 2 else "i8")


@pytest.mark.parametrize(
    ("values", "index"),
    [
        ([2, 7, 7, 1], 1),
        ([NAN, INF, 3], 0),
        ([INF, NAN, -NAN], 1),
        ([-INF] * 3, 0),
        ([NAN] * 5, 0),
        ([-1, -0.0, 0], 1),
        (5, 0),
    ],
    ids=str,
)
def test_the_first_tie_or_nan_wins(program, values, index):
    for name, x in (("ArgMax", np.float32(values)), ("ArgMin", -np.float32(values))):
        out = program.output((), "i8")
        program.run(name, program.tensor(x), -1, False, out)
        assert out.read() == index


@pytest.mark.parametrize(("shape", "dim"), [((40, 1), 1), ((3, 33, 65), -2), ((3, 1025), 1), ((0, 3), 1)], ids=str)
def test_searches_over_shapes(program, shape, dim):
    check_searches(program, place(program, whole_numbers(shape)), dim, keeps_dim=len(shape) == 3)


@pytest.mark.parametrize("dim", [0, 1])
def test_long_searches(program, dim):
    x = noise((4, 70_000))
    x[0, [30_000, 30_001, 69_000]], x[0, [40_001, 65_536]] = 99, -99
    x[1, -2:] = 99, -99
    x[2, [5, 6, 50_001, 60_000]] = INF, -INF, NAN, NAN
    x[3] = -INF
    check_searches(program, place(program, x if dim else x.T), dim)


@pytest.mark.parametrize("layouts", LAYOUTS, ids="-".join)
def test_searches_over_layouts(program, layouts):
    x = place(program, whole_numbers((5, 18, 33)), layouts[0])
    for dim in (0, 2):
        check_searches(program, x, dim, layout=layouts[1])


def test_only_arg_min_refuses_an_empty_dimension(program):
    x, out = program.output((3, 0), "f4"), program.output(3, "i8")
    program.run("ArgMax", x, 1, False, out)
    assert out.read().tolist() == [77] * 3
    refused(program.prepare("ArgMin", x, 1, False, out), INVALID, "self", "[3, 0]")


def test_mean_refusals(program):
    tensor = maker(program)
    valid = {"self": tensor(2, 3), "dim": (1,), "keepDim": False, "dtype": acl.ACL_FLOAT, "out": tensor(2)}
    table = [
        *nulls("self", "dim", "out"),
        ({"self": tensor(2, 3, dtype="?")}, INVALID, "self", "ACL_BOOL"),
        ({"dtype": acl.ACL_UINT32}, INVALID, "dtype", "ACL_UINT32"),
        ({"dtype": acl.ACL_INT32}, INVALID, "dtype", "ACL_INT32"),
        ({"out": tensor(2, dtype="i4")}, INVALID, "out", "ACL_INT32"),
        ({"dim": (2,)}, INVALID, "dim[0] is 2", "from -2 to 1"),
        ({"dim": (1, -1)}, INVALID, "dim is [1, -1]", "twice"),
        ({"keepDim": True}, INVALID, "out", "[2, 1]"),
        ({"self": tensor(*[1] * 9)}, INVALID, "self", "at most 8"),
    ]
    assert_refusals(program, "Mean", valid, table)


@pytest.mark.parametrize("name", SEARCHES)
def test_search_refusals(program, name):
    tensor = maker(program)
    table = [
        *nulls("self", "out"),
        ({"self": tensor(2, 3, dtype="?")}, INVALID, "self", "ACL_BOOL"),
        ({"self": tensor(2, 3, dtype="c8")}, INVALID, "self", "ACL_COMPLEX64"),
        ({"dim": -3}, INVALID, "dim is -3", "from -2 to 1"),
        ({"keepdim": True}, INVALID, "out", "[2, 1]"),
        ({"self": tensor(*[1] * 9)}, INVALID, "self", "at most 8"),
        *[({"out": tensor(2)}, INVALID, "out", "ACL_FLOAT")] * (name == "ArgMin"),
    ]
    assert_refusals(
        program, name, {"self": tensor(2, 3), "dim": 1, "keepdim": False, "out": tensor(2, dtype="i8")}, table
    )


@pytest.mark.parametrize("dtype", dtypes("? u1 i8 bf16 f4"))
@pytest.mark.parametrize(("name", "function"), [("Min", np.min), ("Max", np.max)])
def test_extremes(program, name, function, dtype):
    x, out = sample((41, 29), dtype), program.output((), dtype)
    with np.errstate(invalid="ignore"):
        for values in (x, np.where(np.isfinite(x), x, dtype.type(1)), x[:1, :1]):
            program.run(name, program.tensor(values, [1, 50]), out)
            assert_same(out.read(), function(values))


def test_max_refusals(program):
    tensor = maker(program)
    x = tensor(2, 3)
    for arguments, status, *phrases in [
        (("Max", x, tensor(2)), INVALID, "out has shape [2]"),
    ]:
        refused(program.prepare(*arguments), status, *phrases)


def test_halves_are_folded_in_f32(program):
    assert call_on_arrays("Norm", np.array([300, -400], "f2"), 2, (), False) == 500
    assert call_on_arrays("LogSumExp", np.array([60000, 0], "f2"), (), False) == 60000
    assert call_on_arrays("Prod", np.array([1024, 1024, 2**-10], "f2"), "f2") == 1024


@pytest.mark.parametrize(
    ("first", "second"),
    [((5, 3), (33, 3)), ((33, 3), (5, 3)), ((2, 1, 40, 32), (3, 7, 32)), ((4, 3), (40, 3)), ((6, 33), (2, 35, 33))],
    ids=str,
)
def test_distances_whichever_matrix_has_more_rows(program, first, second):
    a, b = (
        np.random.default_rng(seed).integers(-9, 9, shape).astype("f4") for seed, shape in enumerate((first, second))
    )
    assert_same(call_on_arrays("Cdist", a, b, 1.0, 2), abs(a[..., None, :] - b[..., None, :, :]).sum(-1))
