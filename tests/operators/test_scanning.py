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
