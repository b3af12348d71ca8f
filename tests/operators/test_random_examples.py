"""Every operator's examples, with random values, sizes, dtypes and layouts.

`make soak` makes 200,000 such calls, or 5,000 on the CUDA back end.
"""

import random

import pytest
from cases import EXAMPLES
from example import MISFITS, Call
from harness import SOAK, Program
from numerics import OUR_OWN_FAULT

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

pytestmark = pytest.mark.soak

BATCHES = 50 if SOAK else 1
LAYOUTS = ("dense", "dense", "dense", "offset", "transposed", "rows", "stepped")
SIZES = (1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 48, 64, 65)  # around the widths of vectors


def resized_call(rng, program, example, seed, *choices):
    """None if the new size makes no sense to PyTorch or to the operator."""
    old = rng.choice(example.sizes() or [None])
    try:
        call = Call(program, example.varied(seed, old, rng.choice(SIZES), old and old > 4 and seed % 2), *choices)
    except MISFITS:
        return None
    _, executor, status = call.prepare()
    assert status != OUR_OWN_FAULT, acl.aclGetRecentErrMsg()
    return None if status or acl.aclDestroyAclOpExecutor(executor) else call


def check(seed):
    rng, example = random.Random(seed), EXAMPLES[seed * 7919 % len(EXAMPLES)]  # each in turn, by a prime's steps
    choices = rng.choice(example.dtypes), (rng.choice(LAYOUTS), rng.choice(LAYOUTS))
    with Program() as program:
        call = resized_call(rng, program, example, seed, *choices) or Call(program, example.varied(seed), *choices)
        try:
            call.run()
            call.compare_allowing_for_cancellation(call.results())
        except Exception as error:
            error.add_note(f"{example.id}, from seed {seed}")
            raise


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_calls(batch):
    on_cpu = system().backend.name == "cpu"
    for seed in range(batch, (200_000 if on_cpu else 5000) if SOAK else 200 if on_cpu else 5, BATCHES):
        check(seed)
