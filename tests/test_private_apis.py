"""What the CUDA back end assumes of CuPy, against the real package. Triton's are run by other tests."""

import ast
import functools
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import run_python

import aclnn_gpu
from aclnn_gpu.backends.cuda import gemm, solvers

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif("cupy_backends" not in sys.modules, reason="needs the real CuPy")

PACKAGE = Path(aclnn_gpu.__file__).parent


def resolve(name):
    return functools.reduce(getattr, name.removeprefix("cupy.cuda.").split("."), cupy.cuda)


def test_every_name_that_we_use_exists():
    source = "".join(path.read_text() for path in PACKAGE.glob("backends/cuda/*.py"))
    names = set(re.findall(r"(?<![.\w])(?:cupy|runtime|driver)(?:\.\w+)+", source))
    libraries = re.compile(r"cupy\.cuda($|\.cu(blas|solver|fft))")  # which the tests of their stand-in cover
    names = {name for name in names if not libraries.match(name)}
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
    assert declared(resolve(name).__doc__) == parameters.split()


def declared(signature):
    """The parameters' names in one of Cython's signatures."""
    items = re.search(r"\((.*?)\)", signature, re.DOTALL)[1].split(",")
    return [item.split("=")[0].split()[-1] for item in items if item.strip() not in ("", "*", "self")]


def stand_ins(name):
    """The parameters of each method of a class in simulated_libraries.py, which imports only under the simulator."""
    tree = ast.parse(Path(__file__).with_name("simulated_libraries.py").read_text())
    (body,) = (node.body for node in tree.body if getattr(node, "name", None) == name)
    methods = [node for node in body if isinstance(node, ast.FunctionDef)]
    return {node.name: [x.arg for x in node.args.args[1:] + node.args.kwonlyargs] for node in methods}


@pytest.mark.parametrize("library", ["Cublas", "Cusolver"])
def test_the_stand_in_has_cupys_names_and_parameters(library):
    bindings = importlib.import_module(f"cupy_backends.cuda.libs.{library.lower()}")
    methods = stand_ins(library)
    assert len(methods) > 7
    for name, parameters in methods.items():
        is_typed = parameters[:1] == ["dtype"]
        for full_name in ("d" + name, "z" + name.replace("orgqr", "ungqr")) if is_typed else (name,):
            assert declared(getattr(bindings, full_name).__doc__) == parameters[is_typed:], full_name


def test_the_stand_in_for_cufft_has_cupys_parameters():
    """That module does not load without cuFFT, but CuPy ships its source."""
    folder = Path(cupy.cuda.__file__).parent
    source = (folder / "cufft.pyx").read_text().partition("class XtPlanNd")[2]
    for name in ("__init__", "fft"):
        assert declared(source.partition(f"def {name}")[2]) == stand_ins("XtPlanNd")[name]
    assert "CUFFT_FORWARD = -1" in (folder / "cufft.pxd").read_text()


def test_the_constants_that_lowering_spells_out():
    cublas = importlib.import_module("cupy_backends.cuda.libs.cublas")
    assert list(gemm._DATA_TYPES.values()) == [resolve(f"runtime.CUDA_R_{name}") for name in ("32F", "16F", "16BF")]
    for name, value in {
        "COMPUTE_32F": gemm._COMPUTE_32F,
        "GEMM_DEFAULT": gemm._DEFAULT_ALGORITHM,
        "OP_N": solvers._NOT_TRANSPOSED,
        "OP_T": True,
        "SIDE_LEFT": solvers._LEFT,
        "DIAG_NON_UNIT": solvers._NOT_UNIT,
        "FILL_MODE_LOWER": solvers._LOWER,
        "FILL_MODE_UPPER": solvers._UPPER,
    }.items():
        assert getattr(cublas, f"CUBLAS_{name}") == value


def test_private_apis_are_confined():
    private = r"triton\.(compiler|backends|knobs)|cupy\.cuda\.(function|driver)"
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if re.search(private, path.read_text())}
    for_the_wheel = {name for name in users if name.startswith("sdk/triton_ascend/")}  # whose release is pinned
    assert users - for_the_wheel == {"backends/cuda/compiler.py", "backends/cuda/driver.py"}


@pytest.fixture
def nvml_folder(tmp_path):
    source, library = Path(__file__).parent / "c/nvml.c", tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(tmp_path)


def test_sensors_are_read_through_nvml(nvml_folder):
    code = """
        from aclnn_gpu.backends.cuda.monitoring import read_sensors
        assert read_sensors("0000:3B:00.0") == ("0000:3B:00.0", 73, 4, None, 41)
        assert read_sensors("0000:01:00.0") == ("0000:01:00.0", None, None, None, None)
    """
    run_python(code, LD_LIBRARY_PATH=nvml_folder)


def test_gpus_are_counted_without_cuda(nvml_folder):
    code = """
        assert ok(acl.aclrtGetDeviceCount()) == 3
        for listed, count in {"2,0": 2, "1,7,0": 1, "0,-1,1": 1, "GPU-a1,GPU-a2": 2, "0, GPU-a": 1}.items():
            os.environ["CUDA_VISIBLE_DEVICES"] = listed
            assert ok(acl.aclrtGetDeviceCount()) == count, listed
        assert "cupy" not in sys.modules
    """
    environment = {"ACLNN_GPU_BACKEND": "auto", "CUDA_VISIBLE_DEVICES": "0,1,2", "LD_LIBRARY_PATH": nvml_folder}
    run_python(code, **environment)
