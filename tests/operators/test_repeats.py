"""Each example, called again and again through C, which replays a call that it has seen.

The CUDA back end takes far longer to compile, so it gets a seeded slice unless SOAK is set.
"""

import json
import os
import sys

import pytest
import through_c
from slices import is_in_slice

pytestmark = [pytest.mark.slow, pytest.mark.soak]

# A slice is part of the one that test_examples.py runs, so that the two share some kernels.
NAMES = [name for name, (example, _) in through_c.TRIALS.items() if is_in_slice(example, 36)]
PER_PROCESS = 300


@pytest.mark.parametrize("first", range(0, len(NAMES), PER_PROCESS))
def test_repeated_calls(sdk, first):
    names = NAMES[first : first + PER_PROCESS]
    done = sdk.run(sys.executable, through_c.__file__, *names, check=False, PYTHONPATH=os.pathsep.join(sys.path))
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    failures = [f"{name}: {failure}" for name, failure in outcomes.items() if failure]
    assert not failures and done.returncode == 0, "\n".join([*failures, done.stderr])
    assert list(outcomes) == names
