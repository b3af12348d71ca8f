"""A device's last reset frees the program's memory. Each test has a process, in which no other context exists."""

import pytest
from harness import run_python

pytestmark = pytest.mark.slow


def test_a_harness_that_resets_between_cases_does_not_run_out():
    code = """
        def leak_through_a_graph():
            address, stream = ok(acl.aclrtMalloc(size, 0)), ok(acl.aclrtCreateStream())
            ok(acl.aclmdlRICaptureBegin(stream, 0))
            ok(acl.aclrtMemsetAsync(address, 4, 0, 4, stream))
            ok(acl.aclmdlRICaptureEnd(stream))

        def leak_a_mapping():
            physical = ok(acl.aclrtMallocPhysical(size, acl.aclrtPhysicalMemProp(location=(0, 1)), 0))
            ok(acl.aclrtMapMem(ok(acl.aclrtReserveMemAddress(size, 0, None, 0)), size, 0, physical, 0))

        size = 10 << 20
        for leak in [lambda: ok(acl.aclrtMalloc(size, 0)), leak_through_a_graph, leak_a_mapping] * 2:
            ok(acl.aclrtSetDevice(0))
            leak()
            ok(acl.aclrtResetDeviceForce(0))
    """
    run_python(code, ACLNN_GPU_MEMORY_LIMIT=str(16 << 20), SIMGPU_EXTENSIONS="simulated_contexts")


def test_memory_lasts_as_long_as_any_use_of_the_device():
    run_python("""
        ok(acl.aclrtSetDevice(0)), ok(acl.aclrtSetDevice(0))
        address, pinned = ok(acl.aclrtMalloc(64, 0)), ok(acl.aclrtMallocHost(64))
        ok(acl.aclrtResetDevice(0))
        with Program():
            ok(acl.aclrtResetDevice(0))
            ok(acl.aclrtMemcpy(address, 64, pinned, 64, H2D))
        ok(acl.aclrtSetDevice(0)), ok(acl.aclrtResetDevice(0)), ok(acl.aclrtSetDevice(0))
        refused(acl.aclrtMemcpy(address, 64, pinned, 64, H2D), 107000, "dst")
        ok(acl.aclrtFreeHost(pinned)), ok(acl.aclrtFree(address))  # as a late destructor would
        refused(acl.aclrtFree(address), 107000)
    """)


def test_the_checker_still_reports_what_only_a_reset_freed():
    run_python("""
        from aclnn_gpu.diagnostics import checker, findings
        watching = checker.start_checker(findings.Findings(os.devnull))
        reported = []
        watching.findings.report = lambda kind, region, **_: reported.append((kind.name, region.size))
        ok(acl.aclrtSetDevice(0))
        leaked, freed_late = ok(acl.aclrtMalloc(100, 0)), ok(acl.aclrtMalloc(200, 0))
        ok(acl.aclrtResetDevice(0)), ok(acl.aclrtFree(freed_late))
        watching.finish()
        assert reported == [("LEAKED_MEMORY", 100)], reported
    """)
