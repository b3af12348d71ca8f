"""C and C++ programs, built against the SDK."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Sdk

from aclnn_gpu import acl
from aclnn_gpu.cli import main
from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.runtime.device import system
from aclnn_gpu.sdk import declarations, shim, tree, unsupported

pytestmark = pytest.mark.slow

SOURCES, EXAMPLES = Path(__file__).parent / "c", Path(__file__).parent.parent / "examples/c"
once = pytest.mark.backend("cpu")  # for what no back end affects


def test_the_examples(sdk, tmp_path):
    checked = [sys.executable, "-m", "aclnn_gpu", "run", "--check", "--"]
    done = sdk.run(*checked, "make", "-j2", "-C", EXAMPLES, f"BUILD={tmp_path}")
    assert (done.stdout.count(": ok"), done.stderr) == (7, "")


@once
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_cmake_package(sdk, tmp_path):
    sdk.run(shutil.which("cmake"), "-S", EXAMPLES, "-B", tmp_path)
    sdk.run(shutil.which("cmake"), "--build", tmp_path, "--target", "frac")
    assert sdk.run(tmp_path / "frac", LD_LIBRARY_PATH="").stdout == "ok\n"


@once
@pytest.mark.parametrize("language", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]], ids=["c", "c++"])
def test_each_header_stands_alone(sdk, tmp_path, language):
    headers = sorted(path for path in sdk.root.glob("include/**/*.h") if path.parent.name != "level2")
    assert len(headers) == 17 + len({operator.family for operator in OPERATORS.values()})
    for number, header in enumerate(headers):
        (tmp_path / str(number)).write_text(f'#include "{header}"\n')
    sdk.run(*language, "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", *tmp_path.iterdir())


@once
def test_the_library_exports_the_declared_functions_and_no_others(sdk):
    symbols = sdk.run("nm", "-D", "--defined-only", "-j", sdk.root / "lib64/libopapi_math.so").stdout.split()
    expected = {*declarations.EXPORTS, *declarations.WRITTEN_IN_C}
    assert {name for name in symbols if name[0] != "_"} == expected.union(*unsupported.FUNCTIONS.values())


@once
def test_every_unsupported_symbol_refuses_by_name(sdk):
    code = """if True:
        import ctypes
        from aclnn_gpu import acl
        from aclnn_gpu.sdk import unsupported
        library = ctypes.CDLL("libascendcl.so")
        for name in (name for names in unsupported.FUNCTIONS.values() for name in names):
            result = library[name](None)
            assert acl.aclGetRecentErrMsg().startswith(f"{name}: "), name
            if result != 200001:
                print(name, result)
    """
    others = dict(line.split() for line in sdk.run(sys.executable, "-c", code).stdout.splitlines())
    assert {name for name, result in others.items() if result == "0"} == {
        "MsprofGetHashId",
        "MsprofSysCycleTime",
        "CheckLogLevel",
    }


@pytest.mark.parametrize("name", ["marshalling.cpp", "repeats.cpp", "ports.cpp", "threads.cpp", "fast_math.c"])
def test_program(sdk, tmp_path, name):
    program = sdk.build(SOURCES / name, tmp_path, "-lascendcl", "-Ofast" if "fast" in name else "-O0")
    done = sdk.run(program, BACKEND=system().backend.name)
    assert (done.stdout, done.stderr) == ("ok\n", "")


@pytest.mark.parametrize("how", ["with work queued", "from another thread", "while compiling", "after a fork"])
def test_exit_is_clean(sdk, tmp_path, how):
    cold = {"ACLNN_GPU_CACHE_DIR": str(tmp_path)} if how == "while compiling" else {}
    done = sdk.run(sdk.build(SOURCES / "exits.cpp", tmp_path), how, check=False, **cold)
    assert (done.returncode, done.stdout, done.stderr) == (7, "freed: 0\n", "")


@pytest.mark.parametrize("cache", ["empty", "full"])
def test_a_static_destructor_can_finish_and_run_work(sdk, tmp_path, cache):
    program = sdk.build(SOURCES / "exits.cpp", tmp_path)
    for _ in range(1 + (cache == "full")):
        done = sdk.run(program, "with a late operator", check=False, ACLNN_GPU_CACHE_DIR=str(tmp_path))
    assert (done.returncode, done.stdout, done.stderr) == (7, "-0.25\nfreed: 0\n", "")


@once
def test_the_address_sanitizer_sees_only_the_programs_leaks(sdk, tmp_path):
    program = sdk.build(SOURCES / "leaks.cpp", tmp_path, "-fsanitize=address", "-lascendcl")
    assert sdk.run(program, "nothing", ACLNN_GPU_CACHE_DIR=str(tmp_path)).stderr == ""
    for where, size in [("its own code", 1234), ("a callback", 4321), ("a shape", 24)]:
        done = sdk.run(program, where, check=False)
        assert done.returncode == 1 and f" {size} byte(s) leaked in 1 allocation(s)" in done.stderr, where


@once
def test_what_frameworks_look_up_at_their_start(sdk):
    wanted = {
        "ascendcl": ["aclrtQueryEvent", "aclmdlRIExecute", "aclmdlRISetName", "aclmdlRIGetName"],
        "opapi_nn": ["aclnnSoftmax"],
        "aclnn_ops_infer": ["aclnnSoftmax"],
        "aclnn_math": ["aclnnFrac"],
    }
    for library, names in wanted.items():
        loaded = ctypes.CDLL(sdk.root / f"lib64/lib{library}.so")
        assert all(hasattr(loaded, name) for name in names)


@once
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.parametrize("kernels", ["", "ascendc_library(kernels STATIC add.cpp)"])
def test_the_kernel_compilers_cmake_file_fails_only_for_kernels(sdk, tmp_path, kernels):
    (script := tmp_path / "script").write_text(
        f'include("{sdk.root}/tikcpp/ascendc_kernel_cmake/ascendc.cmake")\n{kernels}'
    )
    done = sdk.run(shutil.which("cmake"), "-P", script, check=False)
    assert (done.returncode, "has Ascend C kernels" in done.stderr) == (bool(kernels),) * 2


@once
def test_pyacl_is_an_ordinary_package(sdk):
    code = """if True:
        import importlib.util, inspect, pickle, pkgutil
        import acl.rt
        from acl.util import bytes_to_ptr
        from acl import create_tensor, nn
        assert importlib.util.find_spec("acl").origin == acl.__file__ == inspect.getfile(acl)
        assert importlib.reload(acl.rt) is acl.rt and importlib.reload(acl) is acl
        assert {module.name for module in pkgutil.iter_modules(acl.__path__)} >= {"rt", "mdl", "util"}
        assert pickle.loads(pickle.dumps(acl.rt.query_event)) is acl.rt.query_event
    """
    sdk.run(sys.executable, "-c", code)


def test_python_shares_handles_through_ctypes_and_pyacl(sdk):
    code = """if True:
        import ctypes, numpy as np, acl
        from aclnn_gpu import acl as ours
        library, P = ctypes.CDLL("libopapi.so"), ctypes.c_void_p
        assert (acl.init(), acl.rt.set_device(0), acl.get_soc_name()) == (0, 0, "Ascend910B1")
        (stream, _), (address, _) = acl.rt.create_stream(), acl.rt.malloc(8, 0)
        data = np.float32([1.5, -2.25]).tobytes()
        assert acl.rt.memcpy(address, 8, acl.util.bytes_to_ptr(data), 8, 1) == 0
        tensor = ours.aclCreateTensor([2], ours.ACL_FLOAT, None, 0, 2, None, address)
        size, executor = ctypes.c_uint64(), P()
        assert library.aclnnInplaceFracGetWorkspaceSize(P(tensor), ctypes.byref(size), ctypes.byref(executor)) == 0
        assert library.aclnnInplaceFrac(None, size, executor, P(stream)) == acl.rt.synchronize_stream(stream) == 0
        host, _ = acl.rt.malloc_host(8)
        assert acl.rt.memcpy2d(host, 4, address, 4, 4, 2, 2) == 0
        assert acl.util.ptr_to_numpy(host, (2,), np.dtype("f4").num).tolist() == [0.5, -0.25]
        assert acl.rt.get_context() == ours.aclrtGetCurrentContext() and acl.mdl.ri_capture_begin(stream, 9)
        assert "mode is 9" in acl.get_recent_err_msg()
        # A C destructor that runs when this Python is gone gets a status, and does not crash.
        getattr(ctypes.CDLL(None), "__cxa_atexit")(library.aclrtFree, P(address), None)
    """
    assert sdk.run(sys.executable, "-c", code).stderr == ""


@once
@pytest.mark.parametrize(
    ("fault", "phrase"),
    [(None, "0 \n"), ("fingerprint", "500000 this SDK is stale"), ("libpython", "500000 C programs need Python's")],
)
def test_dlopen_and_failures_to_start(sdk, tmp_path, monkeypatch, fault, phrase):
    other = Sdk(tmp_path / "sdk")
    if fault:
        monkeypatch.setattr(shim, fault, lambda *_: "missing")
        tree.write(other.root)
    done = other.run(sdk.build(SOURCES / "loading.c", tmp_path, "-ldl"))
    assert done.stdout.startswith(phrase)
    assert bool(fault) == ("`aclnn-gpu sdk` again" in done.stderr)


@once
def test_a_refusal_writes_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "set_env.sh").write_text("the vendor's")
    assert main(["sdk", str(tmp_path)]) == 1
    monkeypatch.setenv("CC", "no-such-cc")
    assert main(["sdk", str(tmp_path / "new")]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "set_env.sh that is not ours" in first and "'no-such-cc' was not found; install" in second
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the vendor's"]


@once
def test_listing_operators(capsys):
    assert main(["ops", "rms*grad"]) == 0
    assert "aclnnRmsNormGrad(dy, x, rstd, gamma, dxOut, dgammaOut)\n    f16 bf16 f32: " in capsys.readouterr().out
    assert main(["ops", "lerp"]) == 0
    assert "end: its dtype is that of self" in (shown := capsys.readouterr().out) and "aclnnLerps" not in shown
    assert main(["ops", "nonsense"]) == 1 and "'nonsense'" in capsys.readouterr().err


@once
def test_the_notes_on_one_operator_come_before_its_contract(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert main(["ops", "InplaceFrac"]) == 0
    head, note, contract = capsys.readouterr().out.split("\n\n")
    assert head.endswith("The fractional part, x - trunc(x).") and contract.startswith("Products: ")
    assert note.splitlines() == [
        "Whole numbers give +0.0, and infinities give NaN. Integers",
        "give zeros, where PyTorch raises an error.",
    ]
    assert main(["ops", "*frac"]) == 0 and "Whole numbers" not in capsys.readouterr().out


@once
def test_summaries_and_notes_are_whole_and_lead_somewhere():
    for name, operator in OPERATORS.items():
        assert all(text.endswith(".") for text in (operator.summary, *operator.notes)), name
        notes = " ".join(operator.notes)
        assert all(hasattr(acl, other) for other in re.findall(r"\bacl[a-zA-Z]\w+", notes)), name
        assert all(OPERATORS[other].notes for other in re.findall(r"See (acl\w+)", notes)), name
        assert all((EXAMPLES.parents[1] / page).exists() for page in re.findall(r"docs/[\w-]+\.md", notes)), name


@once
def test_what_a_library_needs(tmp_path, capsys):
    names = [
        "aclnnAdd",
        "aclnnAddGetWorkspaceSize",
        "aclnnMagic",
        "aclnnMagicGetWorkspaceSize",
        "aclmdlInitDump",
        "aclAppLog",
    ]
    (source := tmp_path / "client.c").write_text(
        "".join(f"void {x}(void); void call_{x}(void) {{ {x}(); }}" for x in names)
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library := tmp_path / "client.so"], check=True)
    assert main(["ops", "--needed-by", str(library)]) == 1
    assert capsys.readouterr().out == f"aclmdlInitDump\naclnnMagic\naclnn-gpu has 2 of the 4 that {library} imports.\n"
    assert main(["ops", "add", "--needed-by", str(library)]) == 0
    assert main(["ops", "--needed-by", str(source)]) == 1 and "a shared library" in capsys.readouterr().err


@once
@pytest.mark.parametrize(("name", "statuses"), [("vllm_ascend_C", "161001 200001"), ("other", "161001 161001")])
def test_vllm_ascends_limit_is_not_ignored(sdk, tmp_path, name, statuses):
    (source := tmp_path / "caller.c").write_text("""
        #include <stdio.h>
        int aclnnGroupedMatmulSwigluQuantWeightNZGetWorkspaceSize();
        static int call(double limit) {
            void *n = 0, *size, *executor;
            return aclnnGroupedMatmulSwigluQuantWeightNZGetWorkspaceSize(
                n, n, n, n, n, n, n, limit, n, n, n, &size, &executor);
        }
        int main(void) { printf("%d %d", call(0), call(7)); }
    """)
    sdk.run("cc", "-std=gnu11", source, "-lopapi", "-o", tmp_path / name)
    assert sdk.run(tmp_path / name).stdout == statuses


def test_vllm_ascends_kernels(sdk, tmp_path):
    program = sdk.build(SOURCES / "vllm_kernels.cpp", tmp_path)
    platform, tokens, products, refusal = sdk.run(program).stdout.split("\n", 3)
    assert (platform, tokens, products) == ("48 131072 0", "0 0 9 0 12 16 0 1001001", "21 2 65 6 109 10 ")
    assert 'format_mode is "NZ"' in refusal


@once
def test_a_batch_of_copies_names_the_one_that_fails(sdk):
    code = """if True:
        import ctypes as c
        from aclnn_gpu import acl
        copy = c.CDLL("libascendcl.so").aclrtMemcpyBatchAsync
        acl.aclrtSetDevice(0)
        device, _ = acl.aclrtMalloc(8, 0)
        source, target, failed = c.create_string_buffer(b"abcdefgh"), c.create_string_buffer(8), c.c_size_t()
        host, on_device = acl.ACL_MEM_LOCATION_TYPE_HOST, acl.ACL_MEM_LOCATION_TYPE_DEVICE
        up_then_down = (c.c_uint32 * 16)(0, on_device, 0, host, 0, 0, 0, 0, 0, host, 0, on_device)
        words = lambda *values: (c.c_size_t * len(values))(*values)
        for start in (device + 3, c.addressof(source)):
            targets, sources = words(device, c.addressof(target)), words(c.addressof(source), start)
            sizes, counts = words(8, 4), (c.c_size_t(2), up_then_down, words(0, 1), c.c_size_t(2))
            status = copy(targets, words(8, 8), sources, sizes, *counts, c.byref(failed), None)
            print(bool(status), c.c_ssize_t(failed.value).value, target.value.decode())
    """
    assert sdk.run(sys.executable, "-c", code).stdout == "False -1 defg\nTrue 1 defg\n"
