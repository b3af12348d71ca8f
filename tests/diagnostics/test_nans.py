"""The NaN checker: what it blames, and what it lets be."""

import numpy as np
import pytest
from harness import dtypes, ok

import aclnn_gpu as ag
from aclnn_gpu import acl

INF, NAN, ONE = np.float32([np.inf, np.nan, 1])


def blamed(nans):
    return [(found["kind"], found["operations"][0]["name"]) for found in nans.take_findings()]


def test_only_the_origin_is_named_and_in_full(nans, program):
    x, y, out = (program.tensor(np.float32(values)) for values in ([1, 0], [2, 0], [0, 0]))
    program.run("Div", x, y, out)
    program.run("InplaceMul", out, x)
    program.run("InplaceAdd", x, out, ONE)
    (found,) = nans.take_findings()
    (operation,) = found["operations"]
    assert (found["severity"], found["kind"], found["detail"]) == ("error", "nan", "After it, out held NaN.")
    assert (operation["name"], operation["access"]) == ("aclnnDiv", "writes out") and "harness.py:" in operation["site"]
    assert operation["arguments"]["other"] == f"ACL_FLOAT [2] with strides [1] at {y.address:#x}"


@pytest.mark.parametrize("dtype", dtypes("f2 bf16 f4 f8 c8"), ids=str)
def test_each_dtype_in_place(nans, program, dtype):
    x = program.tensor(np.array([1, 2, 3], dtype))
    program.run("InplaceDiv", x, x)
    assert blamed(nans) == []
    program.run("InplaceDiv", x, program.tensor(np.array([1, 1, 0], dtype)))
    assert blamed(nans) == [("nan" if dtype.kind == "c" else "infinity", "aclnnInplaceDiv")]


@pytest.mark.parametrize(("shape", "strides"), [((), ()), ((40_001,), (1,)), ((3, 5, 7), (1, 90, 4))])
def test_the_last_element_is_seen_and_the_gaps_are_not(nans, program, shape, strides):
    x, values = program.output(shape, np.float32, strides), np.ones(shape, np.float32)
    x.storage[:], values.flat[-1] = NAN, 3e38
    x.write(values)
    program.run("InplaceMuls", x, np.float32(2))
    assert blamed(nans) == [("infinity", "aclnnInplaceMuls")]


@pytest.mark.parametrize("is_row_masked", [False, True])
def test_a_mask_is_no_fault_until_it_makes_a_nan(nans, program, is_row_masked):
    x, out = (program.output((2, 2), np.float32) for _ in range(2))
    program.run("InplaceMaskedFillScalar", x, program.tensor([[False, True], [is_row_masked, True]]), -INF)
    program.run("InplaceMuls", x, np.float32(2))
    program.run("Softmax", x, 1, out)
    details = ["Before it, self held -inf. After it, out held NaN."] * is_row_masked
    assert [found["detail"] for found in nans.take_findings()] == details


def test_scalars_and_the_lowest_number_are_meant(nans, program):
    x, out = program.tensor(np.float16([0, -100])), program.output(2, np.float16)
    program.run("Adds", x, INF, ONE, out)
    program.run("Adds", x, NAN, ONE, out)
    program.run("Add", x, program.tensor(np.full(2, np.finfo("f2").min)), ONE, out)
    assert blamed(nans) == [] and out.read()[1] == -INF
    program.run("Muls", x, INF, out)
    program.run("Cast", program.tensor(np.int32([1, 70_000])), acl.ACL_FLOAT16, out)
    assert blamed(nans) == [("nan", "aclnnMuls"), ("infinity", "aclnnCast")]


def test_what_memory_held_before_is_no_fault(nans, program):
    def stale():
        return program.tensor(np.full(3, NAN))

    x = program.tensor(np.float32([1, 2, 0]))
    program.run("InplaceCopy", program.output(3, np.float16), stale())
    program.run("InplaceMaskedFillScalar", stale(), program.tensor([True, False, False]), ONE)
    program.run("MaskedSelect", x, program.tensor([True, False, False]), stale())
    program.run("Neg", x, stale())
    assert blamed(nans) == []
    program.run("Div", x, x, stale())
    ignored, results = program.tensor(np.int64([-100])), [program.tensor(NAN) for _ in range(2)]
    program.run("NLLLoss", x.alias([1, 3], [3, 1], 0), ignored, x, 1, -100, *results)
    assert blamed(nans) == [("nan", "aclnnDiv"), ("nan", "aclnnNLLLoss")]


def test_each_replay_of_a_graph_is_judged_by_its_own_data(findings, nans, program):
    x, out = program.tensor(np.float32([2])), program.output(1, np.float32)
    with program.capture() as graph:
        program.queue("Div", x, x, out)
        program.queue("InplaceSubs", x, ONE, ONE)
    for expected in ([], [("nan", "aclnnDiv, in a replayed graph,")], []):
        for _ in range(2):
            ok(acl.aclmdlRIExecuteAsync(graph.handle, program.stream))
        assert blamed(nans) == expected
    program.wait()
    assert x.read() == -4 and not findings.take()


def test_a_list_longer_than_a_word_and_a_failing_task(nans, program):
    members = [program.tensor(np.float32([k])) for k in range(9)] + [program.tensor(np.float32([INF]))]
    program.run("Cat", members, 0, program.output(10, np.float16))
    program.queue_bad_multinomial()
    assert blamed(nans) == [] and acl.aclrtSynchronizeStream(program.stream) != acl.ACL_SUCCESS


def test_arrays(nans):
    x = ag.asarray([1.0, 0.0])
    assert (1 / x).tolist() == [1, INF]
    (found,) = nans.take_findings()
    assert found["kind"] == "infinity" and "test_nans.py:" in found["operations"][0]["site"]
