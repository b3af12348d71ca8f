"""Descriptors and executors."""

import numpy as np
import pytest
import reference
from harness import assert_same, ok, refused
from inputs import sample

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system


def repeatable(program, operator, *arguments):
    size, executor = ok(program.prepare(operator, *arguments))
    ok(acl.aclSetAclOpExecutorRepeatable(executor))
    program.callback(acl.aclDestroyAclOpExecutor, executor)
    return size, executor


def test_a_tensor_tells_what_it_was_given():
    tensor = acl.aclCreateTensor(np.array([2, 3]), acl.ACL_BF16, None, 5, acl.ACL_FORMAT_NCHW, [64], 4096)
    getters = [
        "ViewShape",
        "ViewStrides",
        "ViewOffset",
        "StorageShape",
        "Format",
        "DataType",
        "RawTensorAddr",
    ]
    assert [ok(getattr(acl, f"aclGet{name}")(tensor)) for name in getters] == [
        [2, 3],
        [3, 1],
        5,
        [64],
        0,
        27,
        4096,
    ]
    ok(acl.aclSetRawTensorAddr(tensor, 8192))
    assert ok(acl.aclGetRawTensorAddr(tensor)) == 8192
    assert acl.aclGetViewShape(None) == ([], 161001)
    assert acl.aclCreateTensor([2, 3], acl.ACL_FLOAT, [1], 0, acl.ACL_FORMAT_ND, None, None) is None
    assert "strides is [1]" in acl.aclGetRecentErrMsg()
    assert acl.aclCreateScalar(None, acl.ACL_FLOAT) is None


@pytest.mark.parametrize(("kind", "values"), [("Int", []), ("Float", [0.5, 2]), ("Bool", [True])])
def test_arrays(kind, values):
    array, destroy = getattr(acl, f"aclCreate{kind}Array")(values), getattr(acl, f"aclDestroy{kind}Array")
    assert ok(getattr(acl, f"aclGet{kind}ArraySize")(array)) == len(values)
    assert [destroy(None), destroy(array), destroy(array)] == [0, 0, 161002]


def test_a_list_is_destroyed_with_its_members(program):
    tensor, scalar = program.tensor(np.float32([1])).handle, acl.aclCreateScalar(1, acl.ACL_INT8)
    tensors, scalars = acl.aclCreateTensorList([tensor, tensor]), acl.aclCreateScalarList([scalar])
    assert (ok(acl.aclGetTensorListSize(tensors)), ok(acl.aclGetScalarListSize(scalars))) == (2, 1)
    assert acl.aclCreateTensorList([scalar]) is None
    ok(acl.aclDestroyTensorList(tensors))
    ok(acl.aclDestroyScalarList(scalars))
    assert (acl.aclDestroyTensor(tensor), acl.aclDestroyScalar(scalar)) == (161002, 161002)


def test_data_may_arrive_late_and_descriptors_may_go_early(program):
    tensor, two = program.output(1, np.float32), acl.aclCreateScalar(2, acl.ACL_FLOAT)
    executors = [ok(program.prepare("InplaceDivMods", tensor, two, 0))[1] for _ in range(2)]
    tensor.write([10])
    gate = program.gate()
    for executor in executors:
        ok(acl.aclnnInplaceDivMods(None, 0, executor, program.stream))
    ok(acl.aclSetRawTensorAddr(tensor.handle, None))
    ok(acl.aclDestroyTensor(tensor.handle))
    ok(acl.aclDestroyScalar(two))
    gate.open()
    program.wait()
    assert tensor.read() == [2.5]


def test_rebinding_to_addresses_of_any_alignment(program):
    x = sample(3000, np.float16)
    first, out = program.tensor(x), program.output(3000, np.float16)
    _, executor = repeatable(program, "Frac", first, out)
    gate, results = program.gate(), []
    for source_offset, target_offset in [(0, 0), (1, 0), (8, 3), (0, 0)]:
        source, target = (
            program.tensor(x, offset=source_offset),
            program.output(3000, np.float16, offset=target_offset),
        )
        ok(acl.aclSetInputTensorAddr(executor, 0, first.handle, source.address + 2 * source_offset))
        ok(acl.AclSetTensorAddr(executor, 1, out.handle, target.address + 2 * target_offset))
        ok(acl.aclnnFrac(None, 0, executor, program.stream))
        results.append(target)
    gate.open()
    program.wait()
    for target in results:
        assert_same(target.read(), reference.frac(x))


def test_bad_rebinding(program):
    x, out = program.tensor(np.float32([1.5] * 8)), program.output(8, np.float32)
    _, executor = repeatable(program, "Frac", x, out)
    refused(acl.aclSetTensorAddr(None, 0, x.handle, x.address), 561103)
    refused(acl.aclSetTensorAddr(executor, 0, None, x.address), 561103)
    refused(acl.aclSetOutputTensorAddr(executor, 1, out.handle, x.address), 161002, "index is 1", "below 1")
    refused(acl.aclSetTensorAddr(executor, 0, x.alias([8], [1], 0).handle, x.address), 161002, "was passed")
    refused(acl.aclSetAclOpExecutorRepeatable(None), 561103)
    ok(acl.aclSetOutputTensorAddr(executor, 0, out.handle, x.address + 4))
    refused(acl.aclnnFrac(program.allocate(999), 999, executor, program.stream), 161002, "overlap")
    ok(acl.aclSetOutputTensorAddr(executor, 0, out.handle, x.address))
    ok(acl.aclnnFrac(None, 0, executor, program.stream))
    program.wait()
    assert (x.read() == 0.5).all()
    ok(acl.aclDestroyAclOpExecutor(executor))
    refused(acl.aclnnFrac(None, 0, executor, program.stream), 161002)


def test_a_launch_allocates_nothing(program, monkeypatch):
    weights, out = program.tensor(np.ones(5000, np.float32)), program.output(5000, np.int64)
    size, executor = repeatable(program, "MultinomialTensor", weights, 5000, True, *program.random_state(0), 0, out)
    workspace = program.tensor(np.zeros(size, np.uint8), offset=64)
    device = system().devices[0]
    for allocator in (device.memory, device.pinned_memory, device.native, device.native.pinned):
        monkeypatch.setattr(allocator, "allocate", lambda *_: pytest.fail("memory was allocated"))
    ok(acl.aclnnMultinomialTensor(workspace.address + 64, size, executor, program.stream))
    program.wait()
    assert workspace.read().any()
