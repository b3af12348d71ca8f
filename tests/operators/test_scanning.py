import numpy as np
import pytest
from harness import DTYPE_CODES, assert_same, dtypes
from inputs import sample
from numerics import (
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


@np.errstate(all="ignore")
def check_cumsum(program, x, dim, out, is_exact=False):
    dtype = out.storage.dtype
    terms = wide(convert(x.read(), dtype))
    program.run("Cumsum", x, dim, DTYPE_CODES[dtype], out)
    exact = np.cumsum(terms, dim).reshape(terms.shape)
    if is_exact or category(dtype) == 1:
        assert_same(out.read(), convert(exact, dtype))
    else:
        assert_close(out.read(), exact, 4 * epsilon(dtype) * np.cumsum(abs(terms), dim).reshape(terms.shape))


@pytest.mark.parametrize("dtype", INTEGERS + dtypes("f2 bf16 f4 f8 c8 c16"), ids=str)
def test_dtypes(program, dtype):
    x = (sample if category(dtype) == 1 else noise)((3, 130), dtype)
    check_cumsum(program, place(program, x), 1, blank(program, x.shape, dtype))


@pytest.mark.parametrize("names", ["? i8", "f4 f2", "f4 i4"])
def test_terms_are_converted_first(program, names):
    given, dtype = dtypes(names)
    x = (sample if given.kind == "b" else noise)((3, 130), given)
    check_cumsum(program, place(program, x), 1, blank(program, x.shape, dtype))


@pytest.mark.parametrize(
    ("names", "values"), [("f2 f2", [1] * 3000), ("bf16 bf16", [1] * 1000), ("i1 i4", [120, 10, -3])]
)
def test_a_running_sum_neither_stalls_nor_wraps(program, names, values):
    given, dtype = dtypes(names)
    x = program.tensor(convert(values, given))
    check_cumsum(program, x, 0, program.output(len(values), dtype), is_exact=True)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((), -1),
        ((3, 0), 1),
        ((0, 3), 1),
        ((40, 1), 1),
        ((3, 1024), 1),
        ((2, 4097), -1),
        ((2, 17, 257), 1),
        ((2, 70_000), 1),
        ((70_001, 3), 0),
    ],
    ids=str,
)
def test_shapes(program, shape, dim):
    x = place(program, whole_numbers(shape, low=-3))
    check_cumsum(program, x, dim, blank(program, shape, "f4"), is_exact=True)


@pytest.mark.parametrize("dtype", dtypes("f2 i8"), ids=str)
def test_the_carry_between_tiles_keeps_its_bits(program, dtype):
    x = (sample if dtype.kind == "i" else whole_numbers)((70_000,), dtype)
    check_cumsum(program, place(program, x), 0, blank(program, x.shape, dtype), is_exact=True)


def test_infinities_and_nans_reach_only_later_sums(program):
    x = noise((2, 5000))
    x[0, [70, 4200]], x[1, 1030] = (np.inf, -np.inf), np.nan
    check_cumsum(program, place(program, x), 1, blank(program, x.shape, "f4"))


@pytest.mark.parametrize("layouts", LAYOUTS, ids="-".join)
def test_layouts(program, layouts):
    x = place(program, noise((5, 6, 33)), layouts[0])
    for dim in (0, 2):
        check_cumsum(program, x, dim, blank(program, (5, 6, 33), "f4", layouts[1]))


@pytest.mark.parametrize(
    ("shape", "dim", "shift"), [((70_000,), 0, 0), ((5000,), 0, 1), ((40, 33), 0, 0), ((40, 33), 0, -5)], ids=str
)
def test_an_output_over_the_input(program, shape, dim, shift):
    x, out = overlapping(program, whole_numbers(shape), shift)
    check_cumsum(program, x, dim, out, is_exact=True)


def test_refusals(program):
    tensor = maker(program)
    table = [
        *nulls("self", "out"),
        ({"dtype": acl.ACL_BOOL, "out": tensor(2, 3, dtype="?")}, INVALID, "out", "ACL_BOOL"),
        ({"dtype": acl.ACL_INT32}, INVALID, "dtype", "ACL_INT32"),
        ({"out": tensor(3, 2)}, INVALID, "out", "[3, 2]"),
        ({"dim": 2}, INVALID, "dim is 2", "from -2 to 1"),
        ({"self": tensor(), "out": tensor()}, INVALID, "dim is 1", "from -1 to 0"),
        ({"self": tensor(*[1] * 9), "out": tensor(*[1] * 9)}, INVALID, "self", "at most 8"),
    ]
    valid = {"self": tensor(2, 3), "dim": 1, "dtype": acl.ACL_FLOAT, "out": tensor(2, 3)}
    assert_refusals(program, "Cumsum", valid, table)


def test_long_slices_keep_their_positions(program):
    torch = pytest.importorskip("torch")
    x = np.zeros(40_000, "f4")
    x[[17_000, 39_000]] = 1
    assert [int(result) for result in call_on_arrays("MaxDim", x, 0, False)] == [1, 17_000]
    assert (call_on_arrays("Cummax", x, 0)[1] == torch.tensor(x).cummax(0).indices.numpy()).all()
    assert (call_on_arrays("CumsumV2", x, 0, True, True) == x[::-1].cumsum()[::-1] - x).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8"])
def test_running_extremes_keep_the_last_of_ties_across_vectors(program, dtype):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    for length in (15, 16, 17, 48, 131):
        x = rng.integers(-1, 2, (6, length)).cumsum(1).astype(dtype)
        if x.dtype.kind == "f":
            x[0], x[1, [8, -2]], x[2, :9] = rng.choice([0.0, -0.0], length), np.nan, -np.inf
        else:
            x[0], x[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
        for name, reference in (("Cummax", torch.cummax), ("Cummin", torch.cummin)):
            for ours, theirs in zip(call_on_arrays(name, x, 1), reference(torch.tensor(x), 1), strict=True):
                assert_same(ours, theirs.numpy())
