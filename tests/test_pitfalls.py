"""Faults that other frameworks have shipped, each with the right value."""

import numpy as np
import pytest
import reference
from harness import H2D, assert_same, dtypes, ok, refused, run_python
from reference import BF16

from aclnn_gpu import acl

inf, nan = np.inf, np.nan


def in_place(program, operator, values, *arguments):
    tensor = program.tensor(values)
    program.run(f"Inplace{operator}", tensor, *arguments)
    return tensor.read()


def test_frac_does_not_truncate_through_an_integer(program):
    x = np.float32([3e9, -3.4028235e38, 8388607.5, -1.5, inf, -inf, -0.0, -2])
    assert_same(in_place(program, "Frac", x), np.float32([0, 0, 0.5, -0.5, nan, nan, 0, 0]))


@pytest.mark.parametrize(
    ("dtype", "values", "divisor", "mode", "expected"),
    [
        # Not a product with the reciprocal.
        ("f4", [169], 13.0, 0, [13]),
        ("f4", [41], 41.0, 1, [1]),
        ("f4", [41], 41.0, 2, [1]),
        # The floor of the rounded quotient, as in CANN and unlike PyTorch.
        ("f4", [1.0, -4.4], 0.1, 2, [10, -44]),
        ("f4", [-12], inf, 2, [-0.0]),
        ("f4", [inf, -1e-40], 3.0, 2, [inf, -1]),
        ("f4", [12, -12, 0], 0.0, 2, [inf, -inf, nan]),
        # No intermediate is rounded to 16 bits, whatever the length.
        *[(BF16, [560] * n, 3, 2, [186] * n) for n in (1, 2, 1000)],
        *[("f2", [2158] * n, 3, 2, [719] * n) for n in (1, 2, 1000)],
        # Signed integers.
        ("i4", [-7, 7, -6], 2, 1, [-3, 3, -3]),
        ("i4", [-7, 7, -6], 2, 2, [-4, 3, -3]),
        ("i4", [-7, 7, -6], -2, 2, [3, -4, 3]),
        ("i4", [-(2**31)], -1, 1, [-(2**31)]),
        ("i4", [-(2**31)], -1, 2, [-(2**31)]),
    ],
)
def test_division(program, dtype, values, divisor, mode, expected):
    actual = in_place(program, "DivMods", np.array(values, dtype), np.array(divisor)[()], mode)
    assert_same(actual, np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        *[("f2", -inf, -inf), ("f2", -65504.0, -65504), ("f2", -1e9, -inf), (BF16, -1e9, -998244352)],
        *[("i4", -2.7, -2), ("i1", 300, 44), ("i4", nan, 0), ("i8", 1e30, 2**63 - 1), ("i1", 1e30, -1)],
        *[("?", 1e-20, True), ("?", nan, True), ("?", 1j, True), ("f4", 2 + 3j, 2), ("f4", -0.0, -0.0)],
    ],
)
def test_a_fill_value_is_converted_with_no_range_check(program, dtype, value, expected):
    mask = program.tensor(np.array([True, False]))
    actual = in_place(program, "MaskedFillScalar", np.zeros(2, dtype), mask, np.array(value)[()])
    assert_same(actual, np.array([expected, 0], dtype))


def test_any_nonzero_mask_byte_is_true_and_other_elements_keep_their_bits(program):
    payloads = np.arange(0x7F800001, 0x7F800001 + 4096, dtype=np.uint32)
    mask = (np.arange(4096) % 5 * 2).astype(np.uint8)
    actual = in_place(
        program, "MaskedFillScalar", payloads.view(np.float32), program.tensor(mask.view(bool)), np.int8(0)
    )
    assert_same(actual.view(np.uint32), np.where(mask, 0, payloads))


@pytest.mark.aclnn_unchecked
def test_a_view_that_overlaps_itself_stays_within_its_storage(program):
    tensor = program.tensor(np.float32([0, 1])).alias([2, 4], [1, 0], 0)
    program.run("InplaceMaskedFillScalar", tensor, program.tensor(np.arange(8).reshape(2, 4) == 1), np.float32(3))
    first, second = tensor.read()[:, 0]
    assert first in (0, 3)
    assert second == 1


@pytest.mark.parametrize("operator", ["InplaceMaskedFillScalar", "InplaceDivMods", "InplaceFrac", "Dropout"])
@pytest.mark.aclnn_unchecked
def test_offsets_past_two_to_the_31(program, operator):
    count, stride = (16, 2**31 // 15 + 1) if operator == "Dropout" else (16385, 131072)
    last = (count - 1) * stride
    address = program.allocate(last + 2)
    ok(acl.aclrtMemset(address + last - 1, 3, 21, 3))
    dtype = acl.ACL_UINT8 if operator == "Dropout" else acl.ACL_INT8
    tensor = acl.aclCreateTensor([count], dtype, [stride], 0, acl.ACL_FORMAT_ND, [last + 1], address)
    if operator == "Dropout":
        program.run("DropoutGenMaskV2Tensor", (128,), 0.5, *program.random_state(1), 0, acl.ACL_FLOAT, tensor)
        expected = reference.dropout_mask(128, 0.5, 1, 0)[-1]
    else:
        arguments, expected = {
            "InplaceMaskedFillScalar": ((program.tensor(np.arange(count) == count - 1), np.int8(7)), 7),
            "InplaceDivMods": ((np.int8(3), 2), 7),
            "InplaceFrac": ((), 0),
        }[operator]
        program.run(operator, tensor, *arguments)
    assert program.download(address + last - 1, 3).tolist() == [21, expected, 21]


@pytest.mark.parametrize("replacement", [True, False])
def test_weights_past_two_to_the_31(program, replacement):
    address, weights = program.allocate(2**32 + 2), np.float16([0, 0, 1])
    for k in range(3):
        ok(acl.aclrtMemcpy(address + k * 2**31, 2, weights[k:], 2, H2D))
    tensor = acl.aclCreateTensor([3], acl.ACL_FLOAT16, [2**30], 0, acl.ACL_FORMAT_ND, [2**31 + 1], address)
    out = program.output(2, np.int64)
    program.run("MultinomialTensor", tensor, 2, replacement, *program.random_state(1), 0, out)
    assert out.read()[0] == 2


def test_a_zero_weight_is_never_drawn(program):
    weights = program.tensor(np.eye(1, 151_936, dtype=np.float16)[0])
    out = program.output(4096, np.int64)
    program.run("MultinomialTensor", weights, 4096, True, *program.random_state(1), 0, out)
    assert not out.read().any()
    rows = program.output((16, 1), np.int64)
    program.run(
        "MultinomialTensor",
        weights.alias([16, 151_936], [0, 1], 0),
        1,
        False,
        *program.random_state(1),
        0,
        rows,
    )
    assert not rows.read().any()
    assert (np.sort(program.multinomial(np.tile(np.float16([1, 10, 3, 0]), (4096, 1)), 3, False)) == [0, 1, 2]).all()


@pytest.mark.parametrize("dtype", dtypes("f2 bf16"), ids=str)
def test_sums_are_not_kept_in_16_bits(program, dtype):
    drawn = program.multinomial(np.ones(4096, dtype), 100_000, True)
    assert np.unique(drawn).size == 4096
    assert abs((drawn >= 2048).mean() - 0.5) < 0.008


@pytest.mark.parametrize("operator", ["dropout", "multinomial"])
def test_a_replay_reads_the_seed_and_offset_afresh(program, operator):
    seed, offset = program.random_state(1)
    weights = np.arange(1000, dtype=np.float32)
    if operator == "dropout":
        out = program.output(128, np.uint8)
        call = ("DropoutGenMaskV2Tensor", (1024,), 0.5, seed, offset, 0, acl.ACL_FLOAT, out)
    else:
        out = program.output(20, np.int64)
        call = ("MultinomialTensor", program.tensor(weights), 20, True, seed, offset, 0, out)
    with program.capture() as graph:
        program.queue(*call)
    for state in [(1, 0), (2, 0), (1, 1024), (1, 0)]:
        seed.write([state[0]])
        offset.write([state[1]])
        graph.replay()
        if operator == "dropout":
            assert_same(out.read(), reference.dropout_mask(1024, 0.5, *state))
        else:
            assert_same(out.read(), reference.multinomial(weights, 20, True, *state))


def test_a_view_that_reaches_past_its_declared_storage(program):
    source, out = program.tensor(np.arange(6, dtype=np.float32)), program.output(3, np.float32)

    def view(stride, storage, offset=0):
        handle = acl.aclCreateTensor([3], acl.ACL_FLOAT, [stride], offset, 2, storage, source.address)
        program.callback(acl.aclDestroyTensor, handle)
        return handle

    for stride, storage, expected in [
        (2, [6], [0, 2, 4]),
        (2, [5], [0, 2, 4]),
        (2, None, [0, 2, 4]),
        (1, [1], [0, 1, 2]),
    ]:
        program.run("InplaceCopy", out, view(stride, storage))
        assert out.read().tolist() == expected
    refused(program.prepare("InplaceCopy", out, view(2, [3])), 561103, "src", "storage shape [3]", "5 elements")
    refused(program.prepare("Frac", view(2, [5], offset=1), out), 561103, "input")
    refused(program.prepare("InplaceFrac", view(2, [2, 2])), 561103, "inputRef")
    program.run("InplaceCopy", view(2, [3]), out)


def test_the_old_event_query_is_the_reverse_of_the_new(program):
    event, gate = program.event(), program.gate()
    assert ok(acl.aclrtQueryEvent(event)) == 0
    ok(acl.aclrtRecordEvent(event, program.stream))
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (1, 0)
    gate.open()
    program.wait()
    assert (ok(acl.aclrtQueryEvent(event)), ok(acl.aclrtQueryEventStatus(event))) == (0, 1)


def test_a_graph_has_a_name_and_no_synchronous_form(program):
    with program.capture() as graph:
        pass
    ok(acl.aclmdlRISetName(graph.handle, "décode"))
    assert ok(acl.aclmdlRIGetName(graph.handle, 8)) == "décode"
    refused(acl.aclmdlRIGetName(graph.handle, 7), 107000, "maxLen is 7", "at least 8")
    refused(acl.aclmdlRISetName(graph.handle, None), 100000, "name is NULL")
    refused(acl.aclmdlRIExecute(graph.handle, -1), 107000, "aclmdlRIExecuteAsync")


def test_less_than_into_a_complex_output(program):
    out = program.output(2, np.complex64)
    program.run("LtScalar", program.tensor(np.float32([1, 3])), np.float32(2), out)
    assert out.read().tolist() == [1, 0]


@pytest.mark.slow
def test_the_first_910_compares_wide_unsigned_integers():
    code = """
        with Program() as program:
            for dtype in (np.uint32, np.uint64):
                top, out = np.iinfo(dtype).max, program.output(2, bool)
                program.run("EqScalar", program.tensor(np.array([top, top - 1], dtype)), dtype(top), out)
                assert out.read().tolist() == [True, False]
    """
    run_python(code, ACLNN_GPU_SOC="Ascend910A")
