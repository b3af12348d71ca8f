import json
from pathlib import Path

import numpy as np
import pytest
import reference
from harness import DTYPE_CODES, assert_same, dtypes, refused
from inputs import sample
from numerics import output_of
from reference import convert

from aclnn_gpu import acl

VECTORS = json.loads((Path(__file__).parents[1] / "data/mask_vectors.json").read_text())


def mask(program, count, prob, seed=7, base=0, offset=0, dtype=acl.ACL_FLOAT, out=None):
    out = out or program.output(-(-count // 128) * 16, np.uint8)
    program.run("DropoutGenMaskV2Tensor", (count,), prob, *program.random_state(seed, base), offset, dtype, out)
    return out.read()


def test_the_reference_gives_the_known_answers_of_philox():
    assert reference.philox([0] * 4, [0] * 2).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    ones = 2**32 - 1
    assert reference.philox([ones] * 4, [ones] * 2).tolist() == [
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    ]


@pytest.mark.parametrize("vector", VECTORS)
def test_published_vectors(program, vector):
    arguments = [vector[key] for key in ("n", "prob", "seed", "offset_tensor", "offset")]
    assert mask(program, *arguments, getattr(acl, vector["prob_dtype"])).tobytes().hex() == vector["hex"]


@pytest.mark.parametrize("dtype", dtypes("f2 bf16 f4"), ids=str)
@pytest.mark.parametrize("prob", [1e-12, 0.1, 0.9999, 1 - 1e-12])
def test_prob_is_rounded_to_its_dtype(program, prob, dtype):
    assert_same(
        mask(program, 20_000, prob, dtype=DTYPE_CODES[dtype]),
        reference.dropout_mask(20_000, prob, 7, 0, dtype),
    )


def test_a_large_mask_with_a_seed_and_offset_that_wrap(program):
    actual = mask(program, 1_000_001, 0.3, seed=-5, base=2**63 - 1, offset=2**63 - 2)
    assert_same(actual, reference.dropout_mask(1_000_001, 0.3, -5, 2**64 - 3))


@pytest.mark.parametrize(("prob", "byte"), [(0, 0xFF), (2.0**-52, 0xFF), (1 - 2.0**-52, 0), (1, 0)])
def test_certain_outcomes_ignore_the_dtype(program, prob, byte):
    assert mask(program, 130, prob, dtype=acl.ACL_INT8).tolist() == [byte] * 32


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((640,), None, 1), ((640,), [3], 0), ((20, 32), [1, 20], 0), ((2, 1, 2, 2, 2, 1, 2, 2, 10), None, 0)],
)
def test_bytes_follow_the_row_major_order_of_any_view(program, shape, strides, offset):
    actual = mask(program, 5120, 0.5, out=program.output(shape, np.uint8, strides, offset))
    assert_same(actual.ravel(), reference.dropout_mask(5120, 0.5, 7, 0))


@pytest.mark.aclnn_unchecked
def test_seed_and_offset_are_read_in_stream_order_and_left_alone(program):
    seed, base = program.random_state(28, 40)
    out = program.output(16, np.uint8)
    gate = program.gate()
    program.queue("InplaceDivMods", seed, np.int64(4), 1)
    program.queue("DropoutGenMaskV2Tensor", (), 0.5, seed, base, 2, acl.ACL_FLOAT, out)
    base.write([3])
    gate.open()
    program.wait()
    assert_same(out.read(), reference.dropout_mask(1, 0.5, 7, 5))
    assert (seed.read(), base.read()) == ([7], [3])


@pytest.mark.parametrize(("dtype", "prob"), [("?", 0.3), ("f2", 0), ("i8", 1), ("f4", 0.9)])
def test_bernoulli_is_the_mask_of_the_opposite_probability(program, dtype, prob):
    out = program.output((37, 41), dtype, [1, 40])
    program.run("InplaceBernoulli", out, np.float64(prob), 7, 12)
    bits = np.unpackbits(reference.dropout_mask(37 * 41, 1 - prob, 7, 12), count=37 * 41, bitorder="little")
    assert_same(out.read(), bits.reshape(37, 41).astype(dtype))
    refused(program.prepare("InplaceBernoulli", out, np.float64(prob), 7, 2), 161002, "offset is 2")


@pytest.mark.parametrize(
    ("names", "strides", "mask_strides"),
    [("f4 f4", None, None), ("f2 f2", [1, 37], [2]), ("bf16 f4", [50, 1], None), ("f4 f2", None, None)],
)
def test_applying_a_mask(program, names, strides, mask_strides):
    dtype, out_dtype = dtypes(names)
    x, mask = sample((37, 45), dtype), reference.dropout_mask(2000, 0.3, 1, 0)
    tensors = (program.tensor(x, strides), program.tensor(mask, mask_strides))
    for prob, expected in [(0.3, reference.dropout_do_mask(x, mask, 0.3)), (0, x), (1, np.zeros_like(x))]:
        assert_same(
            output_of(program, "DropoutDoMask", x.shape, out_dtype, *tensors, prob), convert(expected, out_dtype)
        )
