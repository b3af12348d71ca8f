import os
import signal
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("ACLNN_GPU_CPU_DEVICES", "2")
os.environ.setdefault("ACLNN_GPU_THREADS", "3")  # so that large kernels are split on any machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would our children
pytest.register_assert_rewrite("harness")

if "SIMGPU" in os.environ:  # the simulator has none of NVIDIA's libraries, here or in the processes that tests start
    import simulated_libraries
    import simulated_sharing

    os.environ["SIMGPU_EXTENSIONS"] = (
        f"{os.environ.get('SIMGPU_EXTENSIONS', '')},{simulated_libraries.__name__},{simulated_sharing.__name__}".lstrip(
            ","
        )
    )
    os.environ["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).parent}"

from harness import Program, Sdk  # noqa: E402

from aclnn_gpu import acl  # noqa: E402
from aclnn_gpu.diagnostics.checker import Checker  # noqa: E402
from aclnn_gpu.diagnostics.findings import Findings  # noqa: E402
from aclnn_gpu.diagnostics.nans import NanChecker  # noqa: E402
from aclnn_gpu.runtime.device import system  # noqa: E402
from aclnn_gpu.runtime.observers import observers  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_report_header():
    return f"aclnn-gpu: {system().backend.name} back end, {system().devices[0].native.name}"


def pytest_runtest_setup(item):
    for mark in item.iter_markers("backend"):
        if mark.args[0] != system().backend.name:
            pytest.skip(f"concerns the {mark.args[0]} back end")
    if item.get_closest_marker("two_devices") and len(system().devices) < 2:
        pytest.skip("needs two devices")


@pytest.fixture
def program():
    acl.aclGetRecentErrMsg()
    with Program() as created:
        yield created


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    return Sdk(tmp_path_factory.mktemp("sdk") / "a folder é")


@pytest.fixture
def findings():
    """Switches a fresh checker on. Request it before `program`."""
    outer, checker = observers.copy(), Checker(Findings())
    observers[:] = [checker]
    yield checker.findings
    observers[:] = outer


@pytest.fixture
def nans():
    """Likewise for the NaN checker, whose `take_findings` waits for the work."""
    outer = observers.copy()
    observers.append(checker := NanChecker(Findings()))
    yield checker
    observers[:] = outer
