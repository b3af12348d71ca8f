"""Each of the CPU's kernels for products and transposed copies, at the edges of its tiles and blocks."""

import numpy as np
import pytest
import reference
from harness import assert_same, run_python
from numerics import whole_numbers
from reference import convert

from aclnn_gpu.backends.cpu.compiler import host
from aclnn_gpu.backends.cpu.lowering import lower
from aclnn_gpu.core.dtypes import BF16, F32
from aclnn_gpu.steps import View, copy, matmul
from aclnn_gpu.steps.building import identity

pytestmark = pytest.mark.backend("cpu")

# The rows, the depth, the columns, and whether the right matrix is dense in depth.
SIZES = {
    "multiply": [(m, 530, 83, is_turned) for m in (37, 38, 40, 41) for is_turned in (False, True)]
    + [(517, 513, 65, False), (7, 5, 3, False)],
    "multiply_by_dots": [(m, 528, n, True) for m, n in ((2, 2), (5, 49), (10, 100), (32, 51))],
    "multiply_unpacked": [(m, k, n, False) for m, k, n in ((2, 1, 64), (7, 17, 576), (11, 16, 64), (24, 50, 1088))],
    "multiply_few_rows": [(2, 529, 49, True), (3, 37, 97, True)],
}
CASES = [(kernel, *sizes) for kernel, rows in SIZES.items() for sizes in rows]


def kernels_of(step):
    return [launch.kernel.function.__name__ for launch in lower(step)]


def among_nans(program, values, is_turned=False):
    """A batch of matrices with a border of NaNs, and the tensor that holds both."""
    border = [(0, 0), (1, 1), (1, 2)]
    stored = np.pad(values.swapaxes(1, 2) if is_turned else values, border, constant_values=np.nan)
    whole, (_, rows, pitch) = program.tensor(stored), stored.shape
    return whole.alias(values.shape, [rows * pitch, *([1, pitch] if is_turned else [pitch, 1])], pitch + 1), whole


@pytest.mark.parametrize(("kernel", "m", "k", "n", "is_turned"), CASES)
def test_products_of_whole_numbers_are_exact(program, kernel, m, k, n, is_turned):
    right = View.scratch(F32, (n, k)).transposed() if is_turned else View.scratch(F32, (k, n))
    assert kernels_of(matmul(identity, View.scratch(F32, (m, n)), View.scratch(F32, (m, k)), right)) == [kernel]
    a, b = whole_numbers((2, m, k), seed=1), whole_numbers((2, k, n), seed=2)
    out, whole = among_nans(program, np.zeros((2, m, n), "f4"))
    program.run("BatchMatMul", among_nans(program, a)[0], among_nans(program, b, is_turned)[0], out, 0)
    assert np.array_equal(out.read(), a.astype("i8") @ b.astype("i8"))
    assert np.isnan(whole.read()).sum() == whole.read().size - 2 * m * n


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(5, 32, 5), (16, 96, 49), (17, 64, 100), (33, 160, 47), (49, 32, 97), (64, 2048, 64), (9, 8192, 13)],
)
def test_a_batch_of_rows_in_bf16(program, m, k, n):
    """The sums are small enough for bf16 to hold."""
    factors = View.scratch(BF16, (m, k)), View.scratch(BF16, (n, k)).transposed()
    if host().processor.has_bf16_pairs:
        assert kernels_of(matmul(identity, View.scratch(BF16, (m, n)), *factors)) == ["multiply_row_lanes"]
    rng = np.random.default_rng(0)
    a, b = rng.integers(-1, 2, (3, m, k)), rng.integers(-1, 2, (3, k, n)) * (rng.random((3, k, n)) < 0.25)
    out, whole = among_nans(program, np.zeros((3, m, n), reference.BF16))
    left, right = (among_nans(program, x.astype(reference.BF16), is_turned=x is b)[0] for x in (a, b))
    program.run("BatchMatMul", left, right, out, 0)
    assert np.array_equal(out.read(), a @ b)
    assert np.isnan(whole.read()).sum() == whole.read().size - 3 * m * n


@pytest.mark.parametrize("columns", [200, 202])
def test_one_row_is_added_in_place_once(program, columns):
    """Three columns go together, and where they run out the last is read again."""
    x, weights, bias = whole_numbers((1, 700), seed=1), whole_numbers((700, columns)), whole_numbers((1, columns))
    one, out = np.int64(1), program.tensor(bias)
    program.run("InplaceAddmm", out, program.tensor(x), program.tensor(weights, [1, 700]), one, one, 0)
    assert np.array_equal(out.read(), bias + x.astype("i8") @ weights.astype("i8"))


@pytest.mark.parametrize(("source", "target"), [("f4", "f4"), ("f2", "f4"), ("f2", "f2")])
@pytest.mark.parametrize("shape", [(16, 16), (17, 259), (257, 35)], ids=str)
def test_transposed_copies(program, shape, source, target):
    assert kernels_of(copy(View.scratch(F32, shape), View.scratch(F32, shape[::-1]).transposed())) == [
        "apply_transposed"
    ]
    values = whole_numbers((2, *shape), source, low=-2000, high=2000)
    out, whole = among_nans(program, np.zeros(values.shape, target))
    program.run("InplaceCopy", out, among_nans(program, values, is_turned=True)[0])
    assert_same(out.read(), convert(values, target))
    assert np.isnan(whole.read()).sum() == whole.read().size - values.size


def test_a_norm_of_a_transposed_input(program):
    x = np.random.default_rng(0).standard_normal((2, 19, 40), "f4")
    out, whole = program.output(x.shape, "f4"), x.astype("f8")
    program.run("LayerNorm", among_nans(program, x, is_turned=True)[0], (40,), None, None, 0.0, out, None, None)
    expected = (whole - whole.mean(-1, keepdims=True)) / whole.std(-1, keepdims=True)
    np.testing.assert_allclose(out.read(), expected, atol=2e-6)


def test_sums_do_not_depend_on_the_number_of_threads():
    """Units of work do, since they are cut so that each thread has as much."""
    code = """
        import hashlib
        program, rng = Program(), np.random.default_rng(0)
        for m, k, n in ((200, 600, 64), (9, 600, 448)):
            a, b = (program.tensor(rng.standard_normal(shape, "f4")) for shape in ((m, k), (k, n)))
            program.run("Mm", a, b, out := program.output((m, n), "f4"), 0)
            print(hashlib.sha256(out.read().tobytes()).hexdigest())
    """
    assert run_python(code, ACLNN_GPU_THREADS="1").stdout == run_python(code, ACLNN_GPU_THREADS="3").stdout
