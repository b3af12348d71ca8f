"""The operators whose output has another shape than their inputs: reductions, joins and MaskedSelect."""

import math

import numpy as np
import pytest
import reference
from harness import DTYPE_CODES, assert_same, dtypes, ok, refused
from inputs import sample

from aclnn_gpu import acl

INVALID = 161002


def whole_numbers(shape, dtype):
    """Small enough that sums are exact in f32, in any order."""
    values = np.random.default_rng(1).integers(-9, 10, (2, *shape))
    return reference.convert(values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0], dtype)


def summed(program, x, dims, keeps_dims, dtype, strides=None):
    shape = np.zeros(x.shape).sum(dims or None, keepdims=keeps_dims).shape
    out = program.output(shape, dtype, [2 * n for n in np.empty(shape, "u1").strides] if strides else None)
    program.run("ReduceSum", program.tensor(x, strides), dims, keeps_dims, DTYPE_CODES[np.dtype(dtype)], out)
    return out.read()


@pytest.mark.parametrize("dims", [(), (0,), (-1,), (1,), (2, 0), (1, 2)])
@pytest.mark.parametrize("strides", [None, [1, 5, 200]])
def test_sums_over_any_dimensions(program, dims, strides):
    x = whole_numbers((5, 37, 290), "f4")
    for keeps_dims in (False, True):
        assert_same(summed(program, x, dims, keeps_dims, "f4", strides), x.sum(dims or None, keepdims=keeps_dims))


@pytest.mark.parametrize(
    ("given", "dtype"), [dtypes(pair) for pair in ("? i8", "i1 i1", "f2 f2", "f4 bf16", "i2 ?", "c8 c8", "f8 c16")]
)
def test_a_sum_converts_first_and_rounds_once(program, given, dtype):
    x = whole_numbers((3, 5000), given)
    x[1] = 0
    wide = reference.convert(x, dtype).astype("c16" if dtype.kind == "c" else "f8").sum(1)
    assert_same(summed(program, x, (1,), False, dtype), reference.convert(wide, dtype))


def test_a_long_sum_stays_accurate(program):
    x = np.random.default_rng(0).random(300_007, np.float32)
    assert summed(program, x, (), False, "f4") == pytest.approx(math.fsum(x), rel=3e-7)


@pytest.mark.parametrize(("shape", "dims"), [((), ()), ((3, 0), (1,)), ((0, 3), (1,)), ((0,), ())])
def test_sums_of_one_element_or_none(program, shape, dims):
    x = np.full(shape, 2.5, "f4")
    assert_same(summed(program, x, dims, False, "f4"), x.sum(dims or None))


@pytest.mark.parametrize("dtype", dtypes("? u1 i8 bf16 f4"))
@pytest.mark.parametrize(("name", "function"), [("Min", np.min), ("Max", np.max)])
def test_extremes(program, name, function, dtype):
    x, out = sample((41, 29), dtype), program.output((), dtype)
    with np.errstate(invalid="ignore"):
        for values in (x, np.where(np.isfinite(x), x, dtype.type(1)), x[:1, :1]):
            program.run(name, program.tensor(values, [1, 50]), out)
            assert_same(out.read(), function(values))


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", dtypes("? f2 c8"))
def test_cat(program, dim, dtype):
    parts = [sample([n if d == dim % 3 else 16 for d in range(3)], dtype, n) for n in (3, 0, 16, 1)]
    tensors = [program.tensor(parts[0], [1, 16, 256]), program.tensor(np.empty(0, dtype))]
    expected = np.concatenate(parts, dim)
    out = program.output(expected.shape, dtype)
    assert program.run("Cat", tensors + [program.tensor(part) for part in parts[1:]], dim, out) == 0
    assert_same(out.read(), expected)


@pytest.mark.parametrize(("shape", "dim"), [((), 0), ((5, 33), 0), ((5, 33), 1), ((5, 33), -1)])
def test_stack(program, shape, dim):
    parts = [sample(shape, "f4", seed) for seed in range(3)]
    out = program.output(np.stack(parts, dim).shape, "f4", offset=1)
    program.run("Stack", [program.tensor(part) for part in parts], dim, out)
    assert_same(out.read(), np.stack(parts, dim))


def test_a_join_goes_through_the_common_type(program):
    out = program.output(2, "f4")
    program.run("Cat", [program.tensor(np.int32([2049])), program.tensor(np.float16([0.5]))], 0, out)
    assert out.read().tolist() == [2048, 0.5]


def test_a_join_may_overwrite_its_inputs(program):
    out = program.tensor(np.arange(10, dtype="f4"))
    program.run("Cat", [out.alias((7,), [1], 3), out.alias((3,), [1], 0)], 0, out)
    assert_same(out.read(), np.roll(np.arange(10, dtype="f4"), -3))


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("shape", "mask_shape", "dtype"), [((), (), "f4"), ((40_001,), (40_001,), "f2"), ((9, 1), (3, 1, 70), "i8")]
)
def test_masked_select_gives_its_output_a_shape(program, shape, mask_shape, dtype, share):
    x, mask = sample(shape, dtype), np.asarray(np.random.default_rng(0).random(mask_shape) < share)
    all_x, all_mask = np.broadcast_arrays(x, mask)
    out, count = program.output(all_x.size, dtype, [2]), all_mask.sum()
    program.queue("MaskedSelect", program.tensor(x), program.tensor(mask.astype("u1") * 2), out)
    assert ok(acl.aclGetViewShape(out.handle)) == [count]
    assert_same(out.read(), np.concatenate([all_x[all_mask], np.full(all_x.size - count, 77, dtype)]))


def test_masked_select_over_more_tiles_than_one_scan_holds(program):
    x = np.arange(1_100_000).astype("u1")
    out = program.output(x.size, "u1")
    program.queue("MaskedSelect", *[program.tensor(x)] * 2, out)
    assert_same(out.read()[: ok(acl.aclGetViewShape(out.handle))[0]], x[x != 0])


def test_masked_select_cannot_be_captured(program):
    x = program.tensor(np.uint8([1, 0]))
    size, executor = ok(program.prepare("MaskedSelect", x, x, program.output(2, "u1")))
    workspace = program.allocate(size)
    ok(acl.aclmdlRICaptureBegin(program.stream, acl.ACL_MODEL_RI_CAPTURE_MODE_GLOBAL))
    refused(acl.aclnnMaskedSelect(workspace, size, executor, program.stream), acl.ACL_ERROR_RT_STREAM_CAPTURED, "waits")
    assert acl.aclmdlRICaptureEnd(program.stream)[-1] != 0
    ok(acl.aclDestroyAclOpExecutor(executor))


@pytest.mark.parametrize("shape", [(), (1,)])
def test_fill_with_a_tensor(program, shape):
    out = program.output((3, 5), "i4")
    program.run("InplaceFillTensor", out, program.tensor(np.full(shape, -2.7)))
    assert_same(out.read(), np.full((3, 5), -2, "i4"))


def test_refusals(program):
    def tensor(*shape, dtype="f4"):
        return program.output(shape, dtype)

    x, floats = tensor(2, 3), acl.ACL_FLOAT
    for arguments, status, *phrases in [
        (("ReduceSum", x, (2,), False, floats, tensor(2)), INVALID, "dims[0] is 2", "from -2 to 1"),
        (("ReduceSum", x, (1, -1), False, floats, tensor(2)), INVALID, "[1, -1]", "twice"),
        (("ReduceSum", x, (1,), True, floats, tensor(2)), INVALID, "out has shape [2]", "[2, 1]"),
        (("ReduceSum", x, (1,), False, acl.ACL_INT32, tensor(2)), INVALID, "ACL_INT32", "ACL_FLOAT"),
        (("Max", x, tensor(2)), INVALID, "out has shape [2]"),
        (("Cat", [x, None], 0, x), 161001, "tensors[1]", "NULL"),
        (("Cat", [x, tensor(2, 4)], 0, tensor(4, 3)), INVALID, "tensors[1] has shape [2, 4]", "dimension 0"),
        (("Cat", [x, tensor(2)], 1, tensor(2, 4)), INVALID, "tensors[1] has shape [2]"),
        (("Cat", [tensor()], 0, tensor(1)), INVALID, "at least one dimension"),
        (("Cat", [x, x], 0, tensor(4, 3, dtype="i4")), INVALID, "cannot be cast"),
        (("Stack", [], 0, x), INVALID, "tensors is empty"),
        (("Stack", [x, x], 3, tensor(2, 3, 2)), INVALID, "dim is 3", "from -3 to 2"),
        (("Stack", [x, x], 0, tensor(2, 3, 2)), INVALID, "[2, 2, 3]"),
        (("MaskedSelect", x, tensor(3, dtype="?"), tensor(5)), INVALID, "out has shape [5]", "[6]"),
        (("MaskedSelect", x, tensor(2, dtype="?"), tensor(6)), INVALID, "broadcast"),
        (("InplaceFillTensor", x, tensor(2)), INVALID, "value has shape [2]"),
    ]:
        refused(program.prepare(*arguments), status, *phrases)
