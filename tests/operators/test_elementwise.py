"""The examples in cases/elementwise.py, on longer tensors and in more layouts, bit for bit."""

import numpy as np
import pytest
import reference
from cases.elementwise import EXAMPLES
from example import Draw
from harness import Program, assert_same, row_major
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import sample

from aclnn_gpu.ops import OPERATORS, full_name

ROWS = {example.id: example for example in EXAMPLES}

# The shape, then strides and offset for the first input, for the other inputs and for the output.
DENSE = (None, 0)
LAYOUTS = {
    "rank 0": ((), DENSE, DENSE, DENSE),
    "empty": ((3, 0, 2), DENSE, DENSE, DENSE),
    "one element": ((1, 1, 1), ([7, 5, 3], 2), DENSE, ([2, 9, 4], 1)),
    "misaligned": ((1500,), (None, 1), (None, 3), (None, 5)),
    "row-strided": ((37, 48), ([64, 1], 16), ([80, 1], 0), ([96, 1], 32)),
    "ragged rows": ((37, 45), ([47, 1], 0), DENSE, ([50, 1], 0)),
    "odd rows": ((3, 5, 131), ([1000, 147, 1], 0), ([0, 0, 1], 0), DENSE),
    "odd rows out of step": ((9, 257), ([260, 1], 1), ([1, 0], 0), ([262, 1], 0)),
    "stepped": ((700,), ([3], 0), ([2], 0), ([2], 1)),
    "transposed": ((80, 144), ([1, 80], 0), DENSE, DENSE),
    "ragged transposed": ((3, 67, 35), ([2400, 1, 67], 0), DENSE, DENSE),
    "all transposed": ((20, 30), ([1, 20], 0), ([1, 20], 0), ([1, 20], 0)),
    "rank 8": ((2, 3, 2, 2, 3, 2, 2, 3), ([1, 2, 7, 15, 31, 95, 200, 401], 0), DENSE, DENSE),
    "repeated rows": ((3, 21, 32), DENSE, ([0, 32, 1], 0), DENSE),
    "repeated columns": ((50, 32), DENSE, ([1, 0], 0), DENSE),
    "one value": ((1100,), DENSE, ([0], 0), DENSE),
}
# One dtype of each width and each kind of storage meets every layout.
LAYOUT_CASES = [("Frac", "f2"), ("DivMods, mode 2", "i4"), ("DivMods", "c16"), ("InplaceMaskedFillScalar", "f4")]
LAYOUT_CASES += [("InplaceMaskedFillScalar", "i1"), ("SWhere", "f4")]


def with_repeats(values, strides):
    """`values`, made constant along the dimensions whose stride is 0."""
    index = tuple(slice(None) if stride else slice(1) for stride in strides or row_major(values.shape))
    return np.broadcast_to(values[index], values.shape) if values.size else values


def check(program, example, dtype, shape, first=DENSE, others=DENSE, output=DENSE, seed=0):
    """With other tensors in place of the example's own, in the plain form and in place."""
    given, placements = example.arguments(Draw(dtype)), [first, others, others]
    count = sum(isinstance(argument, np.ndarray) for argument in given)
    arrays = [with_repeats(sample(shape, given[k].dtype, seed + k), placements[k][0]) for k in range(count)]
    inputs = [program.tensor(array, *placement) for array, placement in zip(arrays, placements, strict=False)]
    extra = given[count:]
    expected = np.asarray(example.expected(*arrays, *extra))

    if not example.operator.startswith("Inplace"):
        is_lower = reference.category(expected.dtype) < reference.category(dtype)  # a comparison, or a modulus
        out_dtype = expected.dtype if is_lower else dtype
        out = program.output(shape, out_dtype, *output)
        assert program.run(example.operator, *inputs, *extra, out) == 0, "no workspace is needed"
        assert_same(out.read(), reference.convert(expected, out_dtype))
        for tensor, array in zip(inputs, arrays, strict=True):
            assert_same(tensor.read(), array)
    in_place = "Inplace" + example.operator.removeprefix("Inplace")
    if full_name(in_place) in OPERATORS and 0 not in (first[0] or ()):
        assert program.run(in_place, *inputs, *extra) == 0
        assert_same(inputs[0].read(), reference.convert(expected, dtype))


@pytest.mark.parametrize(
    ("row", "dtype"),
    [pytest.param(row, dtype, id=f"{row.id}-{dtype}") for row in EXAMPLES for dtype in row.dtypes],
)
def test_every_dtype(program, row, dtype):
    check(program, row, dtype, (3, 1409))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "dtype"), LAYOUT_CASES)
def test_every_layout(program, name, dtype, layout):
    check(program, ROWS[name], np.dtype(dtype), *LAYOUTS[layout])


@pytest.mark.parametrize("strides", [[0, 1], [1, 0], [0, 0]])
def test_broadcast_input(program, strides):
    check(program, ROWS["DivMods, mode 1"], np.dtype("f4"), (40, 64), first=(strides, 0))


@pytest.mark.parametrize("shape", [(1_000_003,), (700, 1024)])
def test_large_enough_to_be_split_between_threads(program, shape):
    first = ([1, 700], 0) if len(shape) == 2 else DENSE
    check(program, ROWS["Frac"], np.dtype("f4"), shape, first)


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("output", [DENSE, (None, 1)])
def test_large_enough_to_bypass_the_cache(program, output):
    check(program, ROWS["DivMods, mode 2"], np.dtype("f4"), (2**22 + 77,), output=output)


@st.composite
def placements(draw, shape):
    """Strides in any order, with gaps, under which no two elements coincide."""
    strides, step = [0] * len(shape), draw(st.sampled_from([1, 1, 2]))
    for dim in draw(st.permutations(range(len(shape)))):
        strides[dim] = step
        step = step * shape[dim] + draw(st.sampled_from([0, 0, 1, 4]))
    return strides, draw(st.sampled_from([0, 0, 1, 4]))


@given(data=st.data(), name=st.sampled_from(["DivMods, mode 2", "InplaceMaskedFillScalar"]))
@settings(max_examples=30)
def test_arbitrary_views(data, name):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 16, 20]), max_size=6).filter(lambda s: np.prod(s) < 9000))
    with Program() as program:
        check(
            program,
            ROWS[name],
            np.dtype("f4"),
            tuple(shape),
            *(data.draw(placements(shape)) for _ in range(3)),
        )
