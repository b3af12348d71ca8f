"""Every operator's examples, with random values, sizes, dtypes and layouts.

`make soak` makes 200,000 such calls, or 5,000 on the CUDA back end.
"""

import functools
import random

import numpy as np
import pytest
from cases import EXAMPLES
from example import MISFITS, Call, for_pytorch, members
from harness import SOAK, Program
from numerics import EPS, OUR_OWN_FAULT

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.soak

BATCHES = 50 if SOAK else 1
TRIALS = 8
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


def rounded(rng, value):
    """In f32, as another rounding might have left it."""
    if not isinstance(value := for_pytorch(value), torch.Tensor) or not value.is_floating_point():
        return value
    return (value * (1 + EPS * torch.from_numpy(np.asarray(rng.integers(-1, 2, value.shape))))).float()


def rounding_errors(call):
    """An example's ulps suit its own values and sizes. Others may cancel, which shows in PyTorch's errors too."""
    rng, errors = np.random.default_rng(0), dict.fromkeys(call.expected, 0)
    for _ in range(TRIALS):
        results = [result for result in call.reference(functools.partial(rounded, rng)) if result is not None]
        for (name, exact), result in zip(call.expected.items(), results, strict=True):
            for right, rough in zip(members(exact), members(result), strict=True):
                errors[name] = max(
                    errors[name], np.nan_to_num(abs(right - rough.detach().numpy()), posinf=0).max(initial=0)
                )
    return errors


def check(seed):
    rng, example = random.Random(seed), EXAMPLES[seed * 7919 % len(EXAMPLES)]  # each in turn, by a prime's steps
    choices = rng.choice(example.dtypes), (rng.choice(LAYOUTS), rng.choice(LAYOUTS))
    with Program() as program:
        call = resized_call(rng, program, example, seed, *choices) or Call(program, example.varied(seed), *choices)
        try:
            call.run()
            try:
                call.compare(call.results())
            except AssertionError:
                if call.dtype in ("f8", "c16"):
                    raise
                call.slack = {name: 2 * error for name, error in rounding_errors(call).items()}
                call.compare(call.results())
        except Exception as error:
            error.add_note(f"{example.id}, from seed {seed}")
            raise


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_calls(batch):
    on_cpu = system().backend.name == "cpu"
    for seed in range(batch, (200_000 if on_cpu else 5000) if SOAK else 200 if on_cpu else 5, BATCHES):
        check(seed)
