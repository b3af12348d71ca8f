import numpy as np
import pytest
from harness import assert_same, dtypes
from inputs import sample
from numerics import (
    FLOATS,
    INTEGERS,
    INVALID,
    LAYOUTS,
    assert_refusals,
    blank,
    maker,
    noise,
    nulls,
    overlapping,
    place,
    whole_numbers,
    wide,
)
from reference import convert


def stable_order(x, dim, descending):
    """NumPy too puts NaN last and takes the zeros as equal."""
    if not descending:
        return np.argsort(wide(x), dim, kind="stable")
    return x.shape[dim] - 1 - np.flip(np.argsort(np.flip(wide(x), dim), dim, kind="stable"), dim)


def check_sort(program, x, dim, descending, values=None, indices=None, layout="dense", stable=True):
    given = x.read()
    values = values or blank(program, given.shape, given.dtype, layout)
    indices = indices or blank(program, given.shape, "i8", layout)
    program.run("Sort", x, stable, dim, descending, values, indices)
    order = stable_order(given, dim, descending)
    assert_same(indices.read(), order)
    assert_same(values.read(), convert(np.take_along_axis(given, order, dim), values.storage.dtype))


@pytest.mark.parametrize("dtype", dtypes("?") + INTEGERS + FLOATS, ids=str)
def test_dtypes(program, dtype):
    x = place(program, np.tile(sample((2, 50), dtype), 2))
    for descending in (False, True):
        check_sort(program, x, 1, descending)


@pytest.mark.parametrize(
    ("descending", "order"), [(False, [6, 1, 3, 5, 7, 2, 0, 4, 8]), (True, [0, 4, 8, 2, 7, 1, 3, 5, 6])]
)
def test_nans_are_greatest_and_zeros_are_equal(program, descending, order):
    x = np.float32([np.nan, 0, np.inf, -0.0, -np.nan, 0, -np.inf, 1e-45, np.nan])
    x.view("u4")[0] |= 5
    values, indices = program.output(9, "f4"), program.output(9, "i8")
    program.run("Sort", program.tensor(x), False, 0, descending, values, indices)
    assert indices.read().tolist() == order
    assert_same(values.read(), x[order])


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((3, 0), 1), ((0, 3), 1), ((40, 1), 1), ((70, 2), -1), ((2, 33, 5), 1), ((2, 1024), 1), ((2, 4097), 1)],
    ids=str,
)
def test_shapes(program, shape, dim):
    check_sort(program, place(program, whole_numbers(shape)), dim, descending=shape[0] == 2, stable=False)


@pytest.mark.parametrize(("dtype", "shape", "descending"), [("f4", (70_000,), True), ("i8", (9001, 2), False)])
def test_long_sorts(program, dtype, shape, descending):
    x = sample(shape, dtype)
    x[5000::3] = whole_numbers(x[5000::3].shape, dtype)
    check_sort(program, place(program, x), 0, descending)


def test_one_element(program):
    values, indices = program.output((), "f4"), program.output((), "i8")
    program.run("Sort", program.tensor(np.float32(2.5)), True, -1, False, values, indices)
    assert (values.read(), indices.read()) == (2.5, 0)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_values_are_converted_after_sorting(program, dtype):
    x = place(program, 1000 + noise((2, 100)))
    check_sort(program, x, 1, False, values=blank(program, (2, 100), dtype))


@pytest.mark.parametrize("layouts", LAYOUTS, ids="-".join)
def test_layouts(program, layouts):
    x = place(program, whole_numbers((5, 3, 33)), layouts[0])
    for dim in (0, 2):
        check_sort(program, x, dim, False, layout=layouts[1])


@pytest.mark.parametrize(("output", "shift"), [("values", 0), ("values", 150), ("indices", 0), ("indices", -1)])
def test_an_output_over_the_input(program, output, shift):
    x, out = overlapping(program, whole_numbers((20, 100), "i8"), shift)
    check_sort(program, x, 1, False, **{output: out})


def test_refusals(program):
    tensor = maker(program)
    valid = {"self": tensor(2, 3), "stable": True, "dim": 1, "descending": False}
    valid |= {"valuesOut": tensor(2, 3), "indicesOut": tensor(2, 3, dtype="i8")}
    table = [
        *nulls("self", "valuesOut", "indicesOut"),
        ({"self": tensor(2, 3, dtype="c8")}, INVALID, "self", "ACL_COMPLEX64"),
        ({"self": tensor(2, 3, dtype="f8")}, INVALID, "self", "ACL_DOUBLE"),
        ({"valuesOut": tensor(2, 3, dtype="u4")}, INVALID, "valuesOut", "ACL_UINT32"),
        ({"indicesOut": tensor(2, 3, dtype="i4")}, INVALID, "indicesOut", "ACL_INT32"),
        ({"dim": 2}, INVALID, "dim is 2", "from -2 to 1"),
        ({"valuesOut": tensor(3, 2)}, INVALID, "valuesOut", "[3, 2]"),
        ({"indicesOut": tensor(6, dtype="i8")}, INVALID, "indicesOut", "[6]"),
    ]
    assert_refusals(program, "Sort", valid, table)
