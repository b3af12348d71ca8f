"""Formulas, their library, and the tables that they index."""

import numpy as np
import pytest
from custom import declare, queue, run
from harness import DTYPE_CODES, assert_same, dtypes, refused
from inputs import STANDARD, WIDE_UNSIGNED, sample

from aclnn_gpu import acl
from aclnn_gpu.core.dtypes import F16, F32, I32, from_code
from aclnn_gpu.core.scalars import Scalar
from aclnn_gpu.formula import Store, exp, high_half
from aclnn_gpu.formula.tracing import trace
from aclnn_gpu.steps import Indexed, mapping, scatter

UNARY = "const aclTensor *x, aclTensor *out"
INDEXED = "const aclTensor *x, const aclTensor *rows, const aclTensor *columns, aclTensor *out"


def applied(program, formula, values):
    operator = declare(UNARY, lambda x, out: [mapping(formula, out.view, x.view)])
    run(program, operator, program.tensor(values), out := program.output(values.shape, values.dtype))
    return out.read()


@pytest.mark.parametrize("dtype", dtypes("f4 f8"))
def test_exp_is_within_an_ulp(program, dtype):
    x = np.concatenate([np.linspace(-110, 95, 20_001), [0, -0.0, 88.72, 88.73, 1e30, -1e30, np.inf, -np.inf, np.nan]])
    x = x.astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(applied(program, exp, x), expected, 1)


@pytest.mark.parametrize("dtype", dtypes("u4 u8"))
def test_the_high_half_of_a_product(program, dtype):
    x = sample((99,), dtype)
    assert applied(program, lambda a: high_half(a, ~a), x).tolist() == [
        int(a) * int(~a) >> 8 * dtype.itemsize for a in x
    ]


@pytest.mark.parametrize(
    ("formula", "given", "message"),
    [
        (lambda a, b: a + b, (F32, I32), "mixes ACL_FLOAT and ACL_INT32"),
        (lambda a: a if a > 0 else -a, (F32,), "cannot branch"),
        (lambda a: a + a, (F16,), "convert it to f32"),
    ],
)
def test_a_mistake_in_a_formula_is_named(formula, given, message):
    with pytest.raises(TypeError, match=message):
        trace(formula, *given)


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("source", STANDARD + WIDE_UNSIGNED)
def test_the_host_converts_as_the_kernels_do(program, source):
    values = sample((60,), source)
    for target in STANDARD + WIDE_UNSIGNED:
        program.run("Cast", program.tensor(values), DTYPE_CODES[target], out := program.output(60, target))
        bits = (Scalar.of(value.item(), from_code(DTYPE_CODES[target])).bits for value in values)
        assert_same(out.read(), np.frombuffer(b"".join(b.to_bytes(target.itemsize, "little") for b in bits), target))


def gather(x, rows, columns, out):
    table = Indexed(x.view, ("rows", "columns"))
    return [mapping(lambda table, i, j: table[i, j], out.view, table, rows.view, columns.view)]


def place(x, rows, columns, out):
    table = Indexed(out.view, ("rows", "columns"))
    return [scatter(lambda value, i, j: Store(value, at=(i, j)), [table], x.view, rows.view, columns.view)]


@pytest.mark.parametrize(
    ("row", "column", "message"),
    [(7, 0, "rows holds 7; it must be at least 0 and below 7"), (0, -1, "columns holds -1; it must be at least 0")],
)
@pytest.mark.parametrize("planner", [gather, place])
def test_each_of_two_indices_is_checked(program, planner, row, column, message):
    matrix = np.arange(70, dtype="f4").reshape(7, 10)
    rows, columns = np.divmod(np.arange(69) * 3 % 70, 10)
    sound = np.arange(69) != 40
    rows[40], columns[40] = row, column
    if planner is gather:
        x, expected = matrix, np.where(sound, matrix[rows % 7, columns], 77).astype("f4")
    else:
        x, expected = np.arange(69, dtype="f4"), np.full_like(matrix, 77)
        expected[rows[sound], columns[sound]] = x[sound]
    out = program.output(expected.shape, "f4")
    queue(program, declare(INDEXED, planner), *map(program.tensor, (x, rows, columns)), out)
    refused(acl.aclrtSynchronizeStream(program.stream), 507018, "aclnnCustom", message)
    assert_same(out.read(), expected)
