"""Statuses and results of the arranging, indexing and sorting operators, as CANN 9.1's source gives them on an A2."""

import numpy as np
import pytest
from harness import DTYPE_CODES, assert_same, raises, refused
from numerics import INVALID, TASK_FAILED

import aclnn_gpu as ag

COPY_FAILED, TILING_FAILED = 561103, 561002
F, I64 = np.float32, np.int64
BF16 = next(dtype for dtype in DTYPE_CODES if dtype.name == "bfloat16")


def f4(*shape):
    return np.zeros(shape, "f4")


def i8(*shape):
    return np.zeros(shape, "i8")


def bf16(*shape):
    return np.zeros(shape, BF16)


def handles(program, arguments):
    def given(x):
        return program.tensor(x) if isinstance(x, np.ndarray) else [*map(given, x)] if isinstance(x, list) else x

    return map(given, arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "status", "phrase"),
    [
        ("Arange", [F(0), F(2), F(0.5), i8(4)], INVALID, "step is 0"),
        ("Argsort", [bf16(3, 1), 1, False, i8(3, 1)], INVALID, "dimension 1 must not have size 1"),
        ("Bucketize", [f4(2), f4(2), False, False, i8(2)], INVALID, "only the Ascend 950"),
        ("Cat", [[np.zeros(1, "c8"), np.zeros(1)], 0, np.zeros(2, "c8")], INVALID, "ACL_COMPLEX128"),
        ("CircularPad2d", [f4(1, 3, 4), (3, -2, 0, 0), f4(1, 3, 5)], TILING_FAILED, "padding holds 3 and -2"),
        ("ConstantPadNd", [f4(3), (-4, 2), F(0), f4(1)], INVALID, "pad is [-4, 2]"),
        ("Expand", [f4(3, 1), (-1, 2), f4(3, 2)], INVALID, "size is [-1, 2]"),
        ("GatherV3", [f4(3), 0, i8(2), 0, 0, f4(2)], INVALID, "mode is 0"),
        ("IndexAddV2", [i8(2, 2), 0, i8(1), i8(1, 2), I64(1), 0, i8(2, 2)], COPY_FAILED, "where mode is 0"),
        ("IndexPutImpl", [f4(2, 3), [np.ones(2, bool), i8(2)], f4(1), False, False], INVALID, "indices[1]"),
        ("IndexPutImpl", [f4(4), [np.zeros((0, 2), "c8")], f4(1), False, False], INVALID, "ACL_COMPLEX64"),
        ("InplaceFillDiagonal", [np.zeros((2, 2), "f2"), F(1e6), False], INVALID, "must not overflow"),
        ("InplacePut", [bf16(3), i8(1), bf16(1), True], INVALID, "where accumulate is 1"),
        ("ReflectionPad2dBackward", [bf16(1, 17, 9), bf16(1, 9, 9), (0, 0, 8, 0), bf16(1, 9, 9)], INVALID, "most 7"),
        ("Repeat", [f4(*[2] * 5), (2,) * 5, f4(*[4] * 5)], COPY_FAILED, "at most 4 dimensions"),
        ("SearchSorteds", [i8(3), F(0.5), False, False, None, i8()], INVALID, "A card reports nothing"),
        ("Tril", [f4(), 0, f4()], INVALID, "from 2 to 8"),
        ("UnfoldGrad", [f4(2, 3), (4,), -1, 3, 1, f4(4)], INVALID, "dim is -1"),
        ("UnfoldGrad", [f4(1, 2, 89), (89, 2), 0, 89, 1, f4(89, 2)], TILING_FAILED, "at most 88"),
    ],
)
def test_refusals(program, name, arguments, status, phrase):
    refused(program.prepare(name, *handles(program, arguments)), status, phrase)


def test_an_empty_tensor_may_have_any_number_of_pieces(program):
    program.run("SplitTensor", program.tensor(f4(0)).alias((2**40, 0), (1, 1), 0), 1, 0, [program.tensor(f4(1, 0))])


def test_a_gather_at_one_index_keeps_the_dimension():
    assert ag.call("GatherV2", F([[1, 2], [3, 4]]), 1, np.array(1)).tolist() == [[2], [4]]


def test_pieces_are_converted_to_their_outputs(program):
    outs = [program.output(1, "i4"), program.output(2, "f2")]
    program.run("SplitWithSize", program.tensor(F([1.5, 2.5, 3])), (1, 2), 0, outs)
    assert [out.read().tolist() for out in outs] == [[1], [2.5, 3]]


def test_the_gradient_of_an_f16_embedding_may_be_f32(program):
    grad, out = program.tensor(np.float16([[2048], [1]])), program.output((2, 1), "f4")
    program.run("EmbeddingDenseBackward", grad, program.tensor(I64([1, 1])), 2, 2**64 - 1, False, out)
    assert out.read().tolist() == [[0], [2049]]


def test_bags_may_start_at_narrow_offsets():
    pooled, *_ = ag.call(
        "EmbeddingBag", F([[1], [2]]), I64([0, 1, 1]), np.uint8([0, 1]), False, 0, False, None, False, -1
    )
    assert pooled.tolist() == [[1], [4]]


def test_distinct_elements_may_have_room_to_spare(program):
    values, inverse, counts = program.output(5, "f4"), program.output(3, "i8"), program.output(5, "i8")
    program.run("Unique2", program.tensor(F([7, 2, 7])), True, True, True, values, inverse, counts)
    assert [values.read()[:2].tolist(), counts.read()[:2].tolist()] == [[2, 7], [1, 2]]


@pytest.mark.parametrize(("name", "shape"), [("Nonzero", (2, 1)), ("NonzeroV2", (1, 2))])
def test_nonzero_with_room_for_only_some(program, name, shape):
    program.run(name, program.tensor(F([0, 1, 0, 1])), out := program.output(shape, "i8"))
    assert out.read().ravel().tolist() == [1, 3]
    with raises(TASK_FAILED, "the count"):
        ag.call(name, F([1, 1, 0, 1]), out=ag.zeros(shape, "i8")).numpy()


def test_the_median_of_no_integers_is_the_least():
    assert ag.call("Median", i8(0)).tolist() == -(2**63)


def test_scalars_are_rounded_to_f16():
    near_one, ones = 1 + 2**-12, np.ones((1, 1), "f2")
    assert_same(ag.call("IndexAdd", -ones, 1, i8(1), ones, near_one).numpy(), 0 * ones)
    assert ag.call("Histc", ones, 2, near_one, 3.0).tolist() == [1, 0]
    assert ag.call("SearchSorteds", np.float16([1, 2]), near_one, False, False, None).tolist() == 0
