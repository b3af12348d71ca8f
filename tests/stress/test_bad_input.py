"""Whatever the arguments, a status and a message."""

from pathlib import Path

import numpy as np
import pytest
from harness import D2H, SOAK, refused, run_python

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system


@pytest.mark.soak
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8 if SOAK else 1))
@pytest.mark.parametrize(("module", "caller"), [("wild_calls", "Wild"), ("wild_arrays", "WildArrays")])
def test_wild_calls(seed, module, caller):
    rounds = (300 if system().backend.name == "cpu" else 75) if SOAK else 25
    code = f"sys.path.append({str(Path(__file__).parent)!r}); import {module}; {module}.{caller}({seed}).run({rounds})"
    # Each round has its own watchdog. The total depends on how many of several hundred kernels are cached.
    assert run_python(code, timeout=None, ACLNN_GPU_MEMORY_LIMIT=str(2**24)).stderr == ""


def test_unmapped_host_memory(program):
    refused(acl.aclrtMemcpy(0x1234_5000, 8, program.allocate(8), 8, D2H), 107000, "dst covers 8 bytes at 0x12345000")


def test_overlapping_views_at_the_end_of_the_address_space(program):
    x, y = (acl.aclCreateTensor([4], 0, None, offset, 2, None, 2**64 - 8) for offset in (3, 4))
    size, executor, _ = program.prepare("InplaceCopy", x, y)
    refused(acl.aclnnInplaceCopy(program.allocate(size), size, executor, None), 161002, "selfRef covers")


def test_limits(program):
    assert acl.aclCreateIntArray(range(2**40)) is None
    assert "values has 1099511627776 entries" in acl.aclGetRecentErrMsg()
    assert acl.aclCreateTensor([2**62] * 10**5, 0, None, 0, 2, None, None) is None
    assert "view_dims has 100000 dimensions" in acl.aclGetRecentErrMsg()
    mask = program.output(16, np.uint8)
    refused(program.prepare("DropoutGenMask", (2**62,) * 10**5, 0.5, 0, 0, mask), 161002, "shape has 100000 dimensions")
    refused(program.prepare("InplaceFrac", mask.alias([2**20, 2**20], [0, 0], 0)), 161002, "overlaps itself", "2^24")


def test_lazy_arguments_are_refused_before_they_are_expanded():
    code = """
        import tracemalloc
        import aclnn_gpu as ag

        generator = ag.Generator()
        tracemalloc.start()
        with raises(207001):
            ag.asarray(np.broadcast_to(np.float32(1), 2**25))
        with raises(161002, "shape has 8388608 dimensions"):
            ag.empty(range(2**23))
        with raises(161002, "a seed and an offset"):
            generator.set_state(range(2**23))
        assert tracemalloc.get_traced_memory()[1] < 2**24
    """
    run_python(code, ACLNN_GPU_MEMORY_LIMIT=str(2**24))
