"""Writing at repeated, negative, bad and empty indices."""

import numpy as np
import pytest
from harness import DTYPE_CODES, assert_same, dtypes, refused
from numerics import TASK_FAILED, blank, place

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

ADDERS = {
    "ScatterAdd": lambda x, index, values: [x, 0, index, values, x],
    "IndexPutImpl": lambda x, index, values: [x, [index], values, True, False],
    "InplacePut": lambda x, index, values: [x, index, values, True],
}


@pytest.mark.parametrize("name", ADDERS)
@pytest.mark.parametrize(
    ("start", "index", "values", "expected"),
    [([100, 200, 300], [2, 0, 2, 2], [1, 2, 4, 8], [102, 200, 313]), ([0], [0] * 5000, [1] * 5000, [5000])],
    ids=["few", "many"],
)
def test_every_addition_at_a_repeated_index_counts(program, name, start, index, values, expected):
    x = program.tensor(np.float16(start))
    program.run(name, *ADDERS[name](x, program.tensor(np.int64(index)), program.tensor(np.float16(values))))
    assert_same(x.read(), np.float16(expected))


@pytest.mark.parametrize(("dtype", "in_place"), [("f2", True), ("f2", False), ("i1", True), ("?", False)])
def test_adding_to_a_few_of_many_narrow_rows(program, dtype, in_place):
    start, index = np.arange(200).reshape(40, 5) % 3, np.int64([7, 39, 7, 7, 0])
    values = np.repeat([[2048], [1], [1], [-2048], [0]], 5, 1).astype(dtype)  # f16 has no 2049
    expected, x = start.copy(), place(program, start.astype(dtype), "transposed")
    np.add.at(expected, index, values.astype(int))
    out = x if in_place else blank(program, start.shape, dtype, "rows")
    program.run("IndexAdd", x, 0, program.tensor(index), program.tensor(values), np.int64(1), out)
    assert_same(out.read(), expected.astype(dtype))


@pytest.mark.parametrize("dtype", dtypes("i1 f2 c16"), ids=str)
def test_one_value_wins_whole_at_a_repeated_index(program, dtype):
    index, values = np.arange(20_000) % 2 * 3 + 1, np.arange(20_000) % 97 + 1
    values = (values * (1 - 1j) if dtype.kind == "c" else values).astype(dtype)
    x = program.tensor(np.zeros(6, dtype))
    program.run("InplaceScatter", x, 0, program.tensor(index), program.tensor(values), 0)
    result = x.read()
    assert not result[[0, 2, 3, 5]].any() and np.isin(result[[1, 4]], values).all()
    if system().backend.name == "cpu":
        assert_same(result[[1, 4]], values[-2:])


@pytest.mark.parametrize(("code", "expected"), [(0, [5, 3, 5]), (1, [8, 3, 8]), (2, [15, 3, 15])])
@pytest.mark.parametrize("bad", [3, -1, -(2**63)])
def test_a_bad_index_is_reported_and_disturbs_nothing(program, code, expected, bad):
    x = program.tensor(np.float32([3, 3, 3]))
    program.queue("InplaceScatterValue", x, 0, program.tensor(np.int64([0, bad, 2])), np.float32(5), code)
    refused(acl.aclrtSynchronizeStream(program.stream), TASK_FAILED, "index holds")
    assert_same(x.read(), np.float32(expected))


def test_a_negative_index_wraps_only_once(program):
    x, index = program.tensor(np.float32([1, 2, 3])), program.tensor(np.int64([-3, -4]))
    program.queue("Index", x, [index], program.output(2, "f4"))
    refused(acl.aclrtSynchronizeStream(program.stream), TASK_FAILED, "indices holds -4")


@pytest.mark.parametrize("dtype", dtypes("f4 i8"), ids=str)
def test_an_empty_index_that_is_meant_as_one_stores_nothing(program, dtype):
    x, gap = program.tensor(np.ones((2, 3), dtype)), program.output(0, dtype)
    program.run("IndexPutImpl", x, [gap, program.output(0, "i8")], program.tensor(np.zeros((), dtype)), False, False)
    assert x.read().all()


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("dtype", dtypes("i4 i8"), ids=str)
def test_an_empty_index_of_the_tensors_dtype_is_told_from_a_gap_by_its_storage(program, dtype, adds):
    """The descriptors are those that torch_npu makes for `x[mask, [1]]`, `x[:, [1]]` and `x[[1], []]`."""
    x, one, seven = (program.tensor(np.array(values, dtype)) for values in (np.zeros((2, 3)), [1], 7))

    def indices(storage, order=1):
        empty = acl.aclCreateTensor([0], DTYPE_CODES[dtype], [1], 0, acl.ACL_FORMAT_ND, [storage], None)
        program.callback(acl.aclDestroyTensorList, both := acl.aclCreateTensorList([empty, one.new_handle()][::order]))
        return both

    for order in (1, -1):
        program.run("IndexPutImpl", x, indices(2, order), seven, adds, False)
    refused(program.prepare("IndexPutImpl", x, indices(0, -1), seven, adds, False), 161002, "indices[1] is empty")
    assert not x.read().any()
    program.run("IndexPutImpl", x, indices(0), seven, adds, False)
    assert x.read().tolist() == [[0, 7, 0]] * 2
