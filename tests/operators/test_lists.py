"""A GPU launches the steps for a list's tensors together. The results must be those of one launch after another."""

import numpy as np
import pytest
from harness import assert_same, ok, to_torch

from aclnn_gpu import acl
from aclnn_gpu.backends.cuda.compiler import HIDDEN_PARAMETERS
from aclnn_gpu.backends.cuda.lowering import lower
from aclnn_gpu.core.descriptors import TensorType
from aclnn_gpu.core.dtypes import F32
from aclnn_gpu.core.layout import Layout
from aclnn_gpu.core.scalars import Scalar
from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.ops.declaration import TensorTypes
from aclnn_gpu.steps import Buffer, View, copy
from aclnn_gpu.steps.grouping import StepGroup, grouped
from bench.compiled import inspect

torch = pytest.importorskip("torch")

TWO = Scalar.of(2, F32)
ADAM = (1e-3, 0.9, 0.99, 0.1, 1e-8, False, False)


def tensor(*shape):
    return TensorType(Layout.row_major(F32, shape), format=2, offset=0)


def calls(count):
    """The arguments of operators on so many tensors, whose sizes differ."""
    xs, numbers = TensorTypes(tensor(4096 + 100 * k) for k in range(count)), TensorTypes([tensor()] * count)
    short = TensorTypes(xs[:50])  # as many as a foreach operator takes
    widths = [4 + 4 * k for k in range(count)]
    parts, whole = TensorTypes(tensor(8, width) for width in widths), tensor(8, sum(widths))
    return {
        "ForeachMulScalarV2": (short, TWO, short),
        "ForeachAddcmulScalarList": (short, short, short, tensor(len(short)), short),
        "ForeachNorm": (TensorTypes(xs[:256]), TWO, TensorTypes(numbers[:256])),
        "ForeachNonFiniteCheckAndUnscale": (TensorTypes(xs[:256]), tensor(), tensor()),
        "FusedAdamw": (xs, xs, xs, xs, None, numbers, None, tensor(), *ADAM),
        "FusedSgd": (xs, xs, xs, None, 0.1, 0.9, 0.1, 0.0, False, False, False),
        "Cat": (parts, 1, whole),
        "Stack": (TensorTypes([tensor(8, 4)] * count), 2, tensor(8, 4, count)),
        "SplitWithSize": (whole, tuple(widths), 1, parts),
        "ChunkCat": (TensorTypes([tensor(7, 4)] * count), 0, 4, tensor(4, 8 * count)),
    }


def launches_of(operator, count):
    plan = OPERATORS[f"aclnn{operator}"].plan(list(calls(count)[operator]))
    return [launch for step in grouped(plan.steps) for launch in lower(step, frozenset())]


@pytest.mark.backend("cpu")  # this depends on no back end, so once is enough
@pytest.mark.parametrize(
    ("operator", "of_few", "of_many"),
    [
        ("ForeachMulScalarV2", 1, 1),
        ("ForeachAddcmulScalarList", 1, 1),
        ("ForeachNorm", 1, 6),
        ("ForeachNonFiniteCheckAndUnscale", 3, 6),
        ("FusedAdamw", 2, 14),
        ("FusedSgd", 1, 3),
        ("Cat", 1, 7),
        ("Stack", 1, 4),
        ("SplitWithSize", 1, 7),
        ("ChunkCat", 3, 12),
    ],
)
def test_a_list_takes_few_launches_of_at_most_4_kib(operator, of_few, of_many):
    few, many = launches_of(operator, 3), launches_of(operator, 300)
    assert (len(few), len(many)) == (of_few, of_many)
    assert all(8 * (len(launch.arguments) + HIDDEN_PARAMETERS) <= 4096 for launch in many)


@pytest.mark.backend("cpu")
def test_kernels_do_not_multiply_with_the_number_of_tensors():
    counts = (2, 3, 4, 5, 17, 32, 33, 127, 128, 129, 500)
    assert len({launch.kernel for count in counts for launch in launches_of("FusedSgd", count)}) == 3


@pytest.mark.slow
@pytest.mark.backend("cpu")
@pytest.mark.parametrize(("operator", "most_registers"), [("FusedAdamw", 80), ("Cat", 40), ("ForeachNorm", 48)])
def test_the_longest_table_stays_out_of_registers_and_local_memory(operator, most_registers):
    found = inspect(launches_of(operator, 40 if operator == "FusedAdamw" else 100)[-1].kernel)
    assert found.stack_bytes == 0
    assert found.registers <= most_registers
    assert found.access_bits[0] == 128


def test_only_steps_that_cannot_meet_are_grouped():
    def is_grouped(*pairs):
        return isinstance(next(grouped(copy(*pair) for pair in pairs)), StepGroup)

    x, y, z = (View(Buffer(), Layout.row_major(F32, (6, 8))) for _ in range(3))
    left, middle, right, wrapping = (
        *(x.narrowed(1, start, 4) for start in (0, 3, 4)),
        View(x.buffer + 4 * 6, Layout(F32, (6, 4), (8, 1))),
    )
    source = y.narrowed(1, 0, 4)
    assert is_grouped((x, y), (z, y))
    assert is_grouped((left, source), (right, source))
    assert not is_grouped((left, source), (middle, source))
    assert not is_grouped((left, source), (wrapping, source))
    assert not is_grouped((x, y), (z, x))
    assert not is_grouped((x, y), (y, z))
    assert not is_grouped((x, y), (x, z))


def values(*shape, seed=0):
    return np.random.default_rng((*shape, seed)).standard_normal(shape, np.float32)


def test_the_longest_list_with_a_scalar_each(program):
    arrays = [values(2100 if k % 20 < 2 else k % 9, seed=k) for k in range(50)]
    xs = [program.tensor(array, offset=k % 2) for k, array in enumerate(arrays)]
    program.run("ForeachMulScalarList", xs, tuple(np.arange(50, dtype="f4")), xs)
    for k, x in enumerate(xs):
        assert_same(x.read(), arrays[k] * np.float32(k))


@pytest.mark.parametrize("widths", [(8, 4, 12), (5, 1, 7)], ids=["vectors", "odd"])
def test_parts_of_rows_are_joined_and_split(program, widths):
    arrays = [values(40, 3, width) for width in widths]
    parts = [program.tensor(x, (x.shape[2], 40 * x.shape[2], 1) if k else None) for k, x in enumerate(arrays)]
    whole, outs = program.output((40, 3, sum(widths)), "f4"), [program.output(x.shape, "f4") for x in arrays]
    program.run("Cat", parts, 2, whole)
    program.run("SplitWithSize", whole, widths, 2, outs)
    assert_same(whole.read(), np.concatenate(arrays, 2))
    for out, array in zip(outs, arrays, strict=True):
        assert_same(out.read(), array)


def test_norms_of_short_and_long_tensors(program):
    arrays = [values(size) for size in (5, 700, 20_000, 17_003, 0, 1, 24_576)]
    outs = [program.output((), "f4") for _ in arrays]
    program.run("ForeachNorm", [*map(program.tensor, arrays)], np.float32(2), outs)
    expected = [np.linalg.norm(x.astype("f8")) for x in arrays]
    np.testing.assert_allclose([out.read() for out in outs], expected, 1e-6)


@pytest.mark.parametrize("bad", [None, 8191, 8200])
def test_unscaling_finds_an_infinity_in_any_row(program, bad):
    arrays = [values(4096), values(3), values(8192 + 9)]
    if bad:
        arrays[2][bad] = np.inf
    gradients, flag = [*map(program.tensor, arrays)], program.tensor(np.float32([0]))
    program.run("ForeachNonFiniteCheckAndUnscale", gradients, flag, program.tensor(np.float32([0.25])))
    assert flag.read() == bool(bad)
    for gradient, array in zip(gradients, arrays, strict=True):
        assert_same(gradient.read(), array / 4)


def test_each_parameter_takes_the_rates_of_its_own_step(program):
    states = [[values(size, seed=k) for size in (1030, 7, 2)] for k in range(3)]
    states.append([x * x for x in states[2]])
    counts, lists = (0, 5, 90), [[*map(program.tensor, state)] for state in states]
    program.run("FusedAdamw", *lists, None, [program.tensor(np.float32([n])) for n in counts], None, None, *ADAM)
    exact = [[to_torch(x).double() for x in state] for state in states]
    options = dict(zip(("lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize"), ADAM, strict=True))
    torch._fused_adamw_(*exact, [], [torch.tensor(n + 1.0) for n in counts], **options)
    for x, expected in zip(lists[0], exact[0], strict=True):
        np.testing.assert_allclose(x.read(), expected, 1e-6, 1e-7)


SIZE = 8192  # several programs, which a simulator runs out of order


def storage_after(program, starts):
    """Doubles parts of one storage into others. `starts` has those of the inputs, and then those of the outputs."""
    storage = program.tensor(np.arange(4 * SIZE, dtype="f4"))
    xs, outs = ([storage.alias((SIZE,), (1,), start) for start in side] for side in starts)
    program.run("ForeachMulScalarV2", xs, np.float32(2), outs)
    return storage.read()


@pytest.mark.parametrize(
    "starts",
    [
        ((0, SIZE), (2 * SIZE, 2 * SIZE)),
        ((0, SIZE), (2 * SIZE, 2 * SIZE + 2048)),
        ((0, SIZE), (2 * SIZE, 0)),
        ((0, SIZE), (SIZE, 2 * SIZE)),
        ((0, 0), (0, 0)),
    ],
    ids=["one output twice", "outputs overlap", "overwrites an earlier input", "and a later one", "in place twice"],
)
def test_overlapping_tensors_are_read_first_and_written_in_order(program, starts):
    before = np.arange(4 * SIZE, dtype="f4")
    expected = before.copy()
    for source, target in zip(*starts, strict=True):
        expected[target : target + SIZE] = 2 * before[source : source + SIZE]
    assert_same(storage_after(program, starts), expected)


def test_outputs_that_come_to_overlap_after_the_first_phase_are_written_in_order(program):
    xs = [program.tensor(np.full(SIZE, k, "f4")) for k in (1, 2)]
    outs = [program.output((SIZE,), "f4") for _ in xs]
    listed = acl.aclCreateTensorList(members := [out.new_handle() for out in outs])
    program.callback(acl.aclDestroyTensorList, listed)
    _, executor = ok(program.prepare("ForeachMulScalarV2", xs, np.float32(2), listed))
    ok(acl.aclSetAclOpExecutorRepeatable(executor))
    program.callback(acl.aclDestroyAclOpExecutor, executor)
    ok(acl.aclSetOutputTensorAddr(executor, 1, members[1], outs[0].address))
    ok(acl.aclnnForeachMulScalarV2(None, 0, executor, program.stream))
    program.wait()
    assert (outs[0].read() == 4).all()
