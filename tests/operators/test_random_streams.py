"""Seeds and offsets, and the numbers that they give in every release."""

import hashlib

import numpy as np
import pytest
import reference
from harness import assert_same
from numerics import output_of

import aclnn_gpu as ag
from aclnn_gpu import acl


def test_seeds_as_numbers(program):
    assert_same(
        output_of(program, "DropoutGenMask", 128, np.uint8, (1000,), 0.1, -5, 9),
        reference.dropout_mask(1000, 0.1, -5, 9),
    )
    mask = output_of(program, "DropoutGenMaskV2", 128, np.uint8, (1000,), 0.1, 3, -1, acl.ACL_BF16)
    assert_same(mask, reference.dropout_mask(1000, 0.1, 3, -1, reference.BF16))
    weights = np.arange(900, dtype=np.float32)
    for replacement in (True, False):
        drawn = output_of(program, "Multinomial", 50, np.int64, weights, 50, replacement, 6, 7)
        assert_same(drawn, reference.multinomial(weights, 50, replacement, 6, 7))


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


ROWS = (np.arange(6000) * 7919 % 1009).reshape(2, 3000).astype(np.float32)


@pytest.mark.parametrize(
    ("draw", "digest"),
    [
        (lambda: ag.dropout_gen_mask((5000,), 0.3, seed=2**63 + 1, offset=2**40), "842f710cdcb49df8"),
        (lambda: ag.multinomial(ROWS, 100, True, seed=2**63 + 1, offset=2**40), "d33345ddb981a4c6"),
        (lambda: ag.multinomial(ROWS, 3000, False, seed=2**63 + 1, offset=2**40), "ca4136b3e03d1b2d"),
    ],
)
def test_the_random_streams_are_the_released_ones(draw, digest):
    """The digests are of what reference.py gives, so that it cannot drift along with the kernels."""
    assert hashlib.sha256(draw().numpy().tobytes()).hexdigest()[:16] == digest
