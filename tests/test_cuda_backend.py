"""The CUDA back end's dealings with CuPy, and, under a simulator that counts them, with memory."""

import re

import numpy as np
import pytest
from harness import D2H, ok, raises, refused, run_python

from aclnn_gpu import acl
from aclnn_gpu.runtime.device import system
from bench.cases import prepare
from bench.compiled import launches_of
from bench.suites import gpu_cases

pytestmark = pytest.mark.backend("cuda")

# The counters know no cache, so they overstate an operand that is broadcast or is read a byte at a time.
STREAMING = [
    c for c in gpu_cases(shrink=64) if re.match("(?!.*( by |vocabulary)).*(frac|div|floor|mask|x 128,000)", c.name)
]


def test_another_librarys_memory_can_be_used(program):
    import cupy

    theirs, result = cupy.asarray(np.float32([1.5, -2.25])), np.zeros(2, np.float32)
    cupy.cuda.Device().synchronize()
    program.run("InplaceFrac", acl.aclCreateTensor([2], acl.ACL_FLOAT, None, 0, 2, None, theirs.data.ptr))
    ok(acl.aclrtMemcpy(result, 8, theirs.data.ptr, 8, D2H))
    assert result.tolist() == [0.5, -0.25]
    too_long = acl.aclCreateTensor([2**38], acl.ACL_FLOAT, None, 0, 2, None, theirs.data.ptr)
    _, executor = ok(acl.aclnnInplaceFracGetWorkspaceSize(too_long))
    refused(acl.aclnnInplaceFrac(None, 0, executor, None), 161002, "inputRef covers")


def test_a_launch_has_at_most_2_to_the_31_blocks():
    (launch,) = launches_of(STREAMING[0])
    device = system().devices[0].native
    device.prepare([launch._replace(size=2**31 - 1)])
    with raises(161002, "2147483648 blocks"):
        device.prepare([launch._replace(size=2**31)])


def test_no_operator_computes_on_the_host_or_needs_pytorch():
    run_python("""
        from aclnn_gpu.cli import main
        assert main(["demo"]) == 0
        assert not {"llvmlite", "torch"} & set(sys.modules)
    """)


def test_the_second_phase_neither_waits_nor_allocates(program):
    simgpu = pytest.importorskip("simgpu", reason="only a simulator can show work that has not run")
    _, _, launch, _ = prepare(program, STREAMING[-1])
    before = simgpu.live_allocations()
    ok(launch())
    assert simgpu.pending() == 2
    assert simgpu.live_allocations() == before


@pytest.mark.parametrize("case", STREAMING, ids=lambda case: case.name)
def test_hot_cases_move_only_the_sectors_that_they_must(program, case):
    simgpu = pytest.importorskip("simgpu", reason="needs a simulator's counters")
    _, _, launch, _ = prepare(program, case)
    with simgpu.record() as launches:
        ok(launch())
    moved = 32 * sum(launch.loads.sectors + launch.stores.sectors for launch in launches)
    if case.operator == "InplaceMaskedFillScalar":
        # The counters know no cache, and see a broadcast mask once for each use.
        x, mask = case.tensors
        moved -= x.nbytes // 4 - mask.nbytes
    elif case.operator == "DropoutGenMaskV2Tensor":
        moved = 32 * launches[0].stores.sectors  # and likewise the seed
    assert 0.9 * case.bytes_moved() <= moved <= 1.1 * case.bytes_moved()


def test_a_device_fault_is_permanent_and_names_the_work():
    pytest.importorskip("simgpu", reason="a real card need not fault on this")
    run_python("""
        import cupy
        program = Program()
        first, second = (cupy.cuda.runtime.malloc(64) for _ in range(2))
        across_the_gap = acl.aclCreateTensor([(second - first) // 4 + 1], acl.ACL_FLOAT, None, 0, 2, None, first)
        program.queue("InplaceFrac", across_the_gap)
        for _ in range(2):
            refused(acl.aclrtSynchronizeStream(program.stream), 507015, "aclnnInplaceFrac", "faulted")
        assert ok(acl.aclrtGetErrorVerbose(0)).errorType == acl.ACL_RT_ERROR_AICORE
        ok(acl.aclrtDestroyContext(program.context))
    """)
