"""The step that repeats others."""

import numpy as np
import pytest
from custom import declare, queue, run
from harness import assert_same, refused

from aclnn_gpu import acl
from aclnn_gpu.core.descriptors import TensorType
from aclnn_gpu.core.dtypes import F32, I64
from aclnn_gpu.core.layout import Layout
from aclnn_gpu.core.scalars import Scalar
from aclnn_gpu.diagnostics.needs import Need
from aclnn_gpu.diagnostics.uses import uses_of
from aclnn_gpu.formula import Store, Value
from aclnn_gpu.runtime.programs import program_for
from aclnn_gpu.steps import Indexed, View, copy, fill, loop, mapping, per_iteration, scatter
from aclnn_gpu.steps.ordering import deterministic

UNARY = "const aclTensor *x, aclTensor *out"
SHARED = 50_000  # elements in a row, for threads to share each launch of a body


def backwards(view):
    return view.sliced(0, slice(None, None, -1))


def running_sums(x, out):
    """From the last row to the first. `ones` is read before `doubled` is written, so they must not share room."""
    total, ones, doubled = (View.scratch(F32, x.shape[1:]) for _ in range(3))
    body = [
        mapping(add_product, total, total, per_iteration(backwards(x.view)), ones),
        mapping(Value.__add__, doubled, total, total),
        copy(per_iteration(backwards(out.view)), doubled),
    ]
    return [fill(total, Scalar(F32, 0)), fill(ones, Scalar.of(1, F32)), loop(x.shape[0], body)]


def add_product(total, a, b):
    return total + a * b


def rows(count, width):
    return np.random.default_rng(0).integers(-9, 9, (count, width)).astype("f4")


def doubled_sums(values):
    return 2 * values[::-1].cumsum(0)[::-1]


def plan_of(planner, *shape):
    return declare(UNARY, planner).plan([TensorType(Layout.row_major(F32, shape), 2, 0)] * 2)


@pytest.mark.parametrize("shape", [(0, 8), (1, 8), (5, 8), (5, 7), (5, 2049), (5, 0), (3, SHARED + 1)], ids=str)
def test_each_iteration_sees_the_one_before(program, shape):
    """Of five rows of odd length, the one that is visited first is aligned for whole vectors and the next is not."""
    values, out = rows(*shape), program.output(shape, "f4")
    run(program, declare(UNARY, running_sums), program.tensor(values), out)
    assert_same(out.read(), doubled_sums(values))


def test_an_input_that_an_earlier_iteration_overwrites_is_copied(program):
    both = program.tensor(values := rows(6, 8))
    later, earlier = both.alias((5, 8), [8, 1], 8), both.alias((5, 8), [8, 1], 0)
    run(program, declare(UNARY, running_sums), later, earlier)
    assert_same(earlier.read(), doubled_sums(values[1:]))


@pytest.mark.backend("cpu")
def test_a_small_body_is_one_launch_and_a_large_one_is_left_for_threads_to_share():
    def launches(count, width):
        return program_for(plan_of(running_sums, count, width), [1 << 40, 2 << 40]).launches

    assert [x.kernel for x in launches(2, 8)] == [x.kernel for x in launches(5000, 8)]
    assert len(launches(10, SHARED)) == 2 + 3 * 10


def histogram(x, out):
    body = [scatter(one_at, [Indexed(out.view, ("x",))], per_iteration(x.view), adds=True)]
    return [fill(out.view, Scalar(F32, 0)), loop(x.shape[0], body)]


def one_at(index):
    return Store(index.cast(F32).like(1), at=index)


@pytest.mark.aclnn_unchecked
def test_a_bad_index_in_a_body_is_reported(program):
    operator, out = declare(UNARY, histogram), program.output(3, "f4")
    run(program, operator, program.tensor(np.int64([[0, 2], [2, 2]])), out)
    assert out.read().tolist() == [1, 0, 3]
    queue(program, operator, program.tensor(np.int64([[0, 2], [7, 2]])), out)
    refused(acl.aclrtSynchronizeStream(program.stream), acl.ACL_ERROR_RT_AICPU_EXCEPTION, "x holds 7")


def test_determinism_reaches_a_body():
    types = [TensorType(Layout.row_major(*each), 2, 0) for each in ((I64, (2, 2)), (F32, (3,)))]
    assert deterministic(declare(UNARY, histogram).plan(types).steps[-1]).body[0].is_ordered


def test_the_checker_follows_a_value_from_one_iteration_to_later_ones():
    def delayed(x, out):
        old, new = (View.scratch(F32, x.shape[1:]) for _ in range(2))
        body = [copy(per_iteration(out.view), old), copy(old, new), mapping(abs, new, per_iteration(x.view))]
        return [fill(old, Scalar(F32, 0)), fill(new, Scalar(F32, 0)), loop(x.shape[0], body)]

    (_, read), (_, written) = uses_of(plan_of(delayed, 9, 4), lambda _: False, False).accesses
    assert (read.name, read.size, read.need) == ("x", 9 * 4 * 4, Need.ALL)
    assert (written.name, written.size, written.is_sure) == ("out", 9 * 4 * 4, True)
