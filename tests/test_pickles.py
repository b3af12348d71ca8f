"""What was pickled with an earlier release opens in this one.

Run as a script on a release, this writes that release's pickle to stdout.
"""

import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import aclnn_gpu as ag
from aclnn_gpu import acl

ROOT = Path(__file__).parent.parent
RELEASES = ["576c001", "3e5a121"]
DTYPES = ["?", "i1", "u1", "i2", "i4", "i8", "f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "c16"]
MATRIX, WEIGHTS = np.arange(6).reshape(2, 3), np.arange(1, 100, dtype=np.float32)


def keepsakes():
    generator = ag.Generator(2**63 + 7)
    ag.multinomial(WEIGHTS, 1, generator=generator)
    return {
        "tensors": [ag.asarray(MATRIX.astype(dtype))[:, 1:] for dtype in DTYPES],
        "generator": pickle.dumps(generator),
        "next draw": ag.multinomial(WEIGHTS, 9, generator=generator).tolist(),
        "error": ag.AclError(acl.ACLNN_ERR_PARAM_INVALID, "a reason"),
        "constant": acl.ACL_FLOAT16,
        "names": {name: getattr(ag, name) for name in ag.__all__},
    }


@pytest.mark.parametrize("release", RELEASES)
def test_pickles(release):
    kept = pickle.loads((ROOT / f"tests/data/releases/{release}.pickle").read_bytes())
    for tensor, dtype in zip(kept["tensors"], DTYPES, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), MATRIX.astype(dtype)[:, 1:], strict=True)
    assert ag.multinomial(WEIGHTS, 9, generator=pickle.loads(kept["generator"])).tolist() == kept["next draw"]
    assert (type(kept["error"]), kept["error"].status, kept["error"].message) == (ag.AclError, 161002, "a reason")
    assert kept["constant"] is acl.ACL_FLOAT16
    assert kept["names"] == {name: getattr(ag, name) for name in kept["names"]}


def test_released_pickles_load():
    tensor, generator = pickle.loads((ROOT / "tests/data/tensor_and_generator.pickle").read_bytes())
    assert (tensor.tolist(), tensor.dtype, generator.get_state()) == ([1.5, -2], np.float32, (7, 3))
    assert pickle.dumps(tensor, 0).startswith(b"caclnn_gpu.array.creation\nasarray\n")


if __name__ == "__main__":
    pickle.dump(keepsakes(), sys.stdout.buffer)
