"""What the CUDA back end assumes of CuPy, against the real package. Triton's and Numba's are run by other tests."""

import functools
import re
import sys
from pathlib import Path

import pytest

import aclnn_gpu

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif("cupy_backends" not in sys.modules, reason="needs the real CuPy")

PACKAGE = Path(aclnn_gpu.__file__).parent


def resolve(name):
    return functools.reduce(
        getattr, name.replace("runtime.", "cupy.cuda.runtime.", name[0] == "r").split(".")[1:], cupy
    )


def test_every_name_that_we_use_exists():
    source = "".join(path.read_text() for path in PACKAGE.glob("backends/cuda/*.py"))
    names = set(re.findall(r"(?<![.\w])(?:cupy|runtime)(?:\.\w+)+", source))
    assert len(names) > 25
    for name in [*names, "runtime.PointerAttributes.type", "cupy.cuda.function.Function.ptr", "cupy.cuda.Graph.launch"]:
        resolve(name)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        (
            "cupy.cuda.driver.launchKernel",
            "f grid_dim_x grid_dim_y grid_dim_z block_dim_x block_dim_y block_dim_z "
            "shared_mem_bytes stream kernel_params extra",
        ),
        ("cupy.cuda.function.Module.load", "self cubin"),
        ("cupy.cuda.get_current_stream", "device_id"),
        ("runtime.memcpyAsync", "dst src size kind stream"),
        ("runtime.memcpy2DAsync", "dst dpitch src spitch width height kind stream"),
        ("runtime.memsetAsync", "ptr value size stream"),
        ("runtime.eventRecord", "event stream"),
        ("runtime.streamWaitEvent", "stream event flags"),
        ("runtime.eventElapsedTime", "start end"),
    ],
)
def test_the_order_of_parameters(name, parameters):
    declared = re.search(r"\((.*?)\)", resolve(name).__doc__)[1]
    assert [item.split("=")[0].split()[-1] for item in declared.split(",")] == parameters.split()


def test_private_apis_are_confined():
    private = (
        r"numba\.core\.(compiler|registry|serialize)|triton\.(compiler|backends|knobs)|cupy\.cuda\.(function|driver)"
    )
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if re.search(private, path.read_text())}
    assert users == {"backends/cpu/compiler.py", "backends/cuda/compiler.py", "backends/cuda/driver.py"}
