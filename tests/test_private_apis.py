"""What the CUDA back end assumes of CuPy, against the real package. Triton's are run by other tests."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_python

import aclnn_gpu

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif("cupy_backends" not in sys.modules, reason="needs the real CuPy")

PACKAGE = Path(aclnn_gpu.__file__).parent


def resolve(name):
    return functools.reduce(getattr, name.removeprefix("cupy.cuda.").split("."), cupy.cuda)


def test_every_name_that_we_use_exists():
    source = "".join(path.read_text() for path in PACKAGE.glob("backends/cuda/*.py"))
    names = set(re.findall(r"(?<![.\w])(?:cupy|runtime|driver)(?:\.\w+)+", source))
    assert len(names) > 35
    for name in [*names, "runtime.PointerAttributes.type", "runtime.PointerAttributes.device"]:
        resolve(name)


def test_what_cupy_hands_to_the_driver(tmp_path):
    source = Path(__file__).parent / "c/driver.c"
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", source, "-o", library], check=True)
    code = """
        import array
        from aclnn_gpu.backends.cuda.driver import Binary, Function, PrimaryContext, driver, launch_kernels, runtime

        runtime.setDevice = lambda ordinal: driver.ctxSetCurrent(0x100 + ordinal)  # this needs the real driver
        header = Function(Binary("kernel", b"cubin", 512), 128, context := PrimaryContext(1)).header(2**31 - 1, 3)
        records = array.array("Q", [*header, 2**47, 2**64 - 5, 0x3C00])
        context.enqueue(launch_kernels, [header], records, 0x30)
        with raises(507015, "A_NAME: a reason"):
            context.enqueue(launch_kernels, [header], records, 0)
        assert driver.ctxGetCurrent() == 0
    """
    assert run_python(code, LD_LIBRARY_PATH=str(tmp_path)).stdout.splitlines() == [
        "load cubin in 0x101, in capture mode 2",
        "find kernel in 0x10",
        "launch 0x20 in 0x101 on 0x30: grid 2147483647 1 1, block 128 1 1, shared 512; "
        "mode 0; 0x800000000000 -5 0x3c00, then 0",
    ]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("cupy.cuda.get_current_stream", "device_id"),
        ("runtime.memcpyAsync", "dst src size kind stream"),
        ("runtime.memcpy2DAsync", "dst dpitch src spitch width height kind stream"),
        ("runtime.memsetAsync", "ptr value size stream"),
        ("runtime.eventRecord", "event stream"),
        ("runtime.streamWaitEvent", "stream event flags"),
        ("runtime.eventElapsedTime", "start end"),
        ("runtime.streamBeginCapture", "stream mode"),
        ("runtime.graphInstantiate", "graph"),
        ("runtime.graphLaunch", "graphExec stream"),
        ("runtime.hostAlloc", "size flags"),
    ],
)
def test_the_order_of_parameters(name, parameters):
    declared = re.search(r"\((.*?)\)", resolve(name).__doc__)[1]
    assert [item.split("=")[0].split()[-1] for item in declared.split(",")] == parameters.split()


def test_private_apis_are_confined():
    private = r"triton\.(compiler|backends|knobs)|cupy\.cuda\.(function|driver)"
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if re.search(private, path.read_text())}
    assert users == {"backends/cuda/compiler.py", "backends/cuda/driver.py"}


def test_gpus_are_counted_without_cuda(tmp_path):
    source, library = Path(__file__).parent / "c/nvml.c", tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    code = """
        assert ok(acl.aclrtGetDeviceCount()) == 3
        for listed, count in {"2,0": 2, "1,7,0": 1, "0,-1,1": 1, "GPU-a1,GPU-a2": 2, "0, GPU-a": 1}.items():
            os.environ["CUDA_VISIBLE_DEVICES"] = listed
            assert ok(acl.aclrtGetDeviceCount()) == count, listed
        assert "cupy" not in sys.modules
    """
    environment = {"ACLNN_GPU_BACKEND": "auto", "CUDA_VISIBLE_DEVICES": "0,1,2", "LD_LIBRARY_PATH": str(tmp_path)}
    run_python(code, **environment)
