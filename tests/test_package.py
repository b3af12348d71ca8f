"""The command line, start-up, and the kernel cache."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import run_python

from aclnn_gpu import acl
from aclnn_gpu.acl._boundary import EXPORTS
from aclnn_gpu.cli import demo, main
from aclnn_gpu.runtime.device import system

FRAC = """
    program = Program()
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    tensor = program.tensor(x)
    program.run("InplaceFrac", tensor)
    import reference
    assert_same(tensor.read(), reference.frac(x))
"""
HIDE = "sys.modules[{!r}] = None\n"


def test_importing_loads_no_compiler():
    run_python("assert not {'llvmlite', 'cupy', 'triton', 'torch', 'kernels'} & set(sys.modules)")


def test_a_c_program_starts_without_the_slowest_import():
    code = "import sys, aclnn_gpu.sdk.bridge; assert 'ml_dtypes' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_failed_calls_are_printed_if_asked():
    done = run_python("acl.aclrtSetDevice(99)", ASCEND_SLOG_PRINT_TO_STDOUT="1")
    assert done.stdout.startswith("[ERROR] aclnn-gpu: aclrtSetDevice: ")


def test_every_function_has_a_c_declaration_and_a_real_signature():
    functions = [name for name in acl.__all__ if inspect.isfunction(getattr(acl, name))]
    assert sorted(functions) == sorted(EXPORTS)
    assert str(EXPORTS["aclrtFree"].signature) == "aclError aclrtFree(void *devPtr)"
    assert list(inspect.signature(acl.aclnnDivModsGetWorkspaceSize).parameters) == [
        "self",
        "other",
        "mode",
        "out",
    ]


def test_info(capsys):
    assert main(["info"]) == 0
    assert {system().backend.name, "Ascend910B1", "numpy"} <= set(capsys.readouterr().out.split())


def test_a_reader_that_stops_early_gets_no_traceback():
    done = subprocess.run(["sh", "-c", '"$0" -m aclnn_gpu ops | true', sys.executable], capture_output=True)
    assert done.stderr == b""


def test_the_demo_passes_and_can_fail(capsys, monkeypatch):
    assert main(["demo"]) == 0
    assert "5 of 5" in capsys.readouterr().out
    monkeypatch.setattr(demo, "_download", lambda tensor, like: np.zeros_like(like))
    assert main(["demo"]) == 1
    assert capsys.readouterr().out.count("WRONG") == 5


@pytest.mark.parametrize("missing", ["CuPy", "Triton"])
def test_cuda_says_what_is_missing_and_only_auto_falls_back(missing):
    code = HIDE.format(missing.lower()) + "from aclnn_gpu.cli import main; sys.exit(main(['info']))"
    asked = run_python(code, check=False, ACLNN_GPU_BACKEND="cuda")
    assert (asked.returncode, asked.stdout) == (1, "")
    assert f"{missing} is not installed" in asked.stderr
    assert "cuda12" in asked.stderr
    assert run_python(code, ACLNN_GPU_BACKEND="auto").stdout.startswith("back end  cpu")


@pytest.mark.parametrize(("version", "is_refused"), [("3.5.1", True), ("2.10", True), ("3.10.0+git1a2b", False)])
def test_triton_is_judged_by_its_module_and_not_its_distribution(tmp_path, version, is_refused):
    pytest.importorskip("cupy")
    (tmp_path / "triton.py").write_text(f"__version__ = {version!r}\n")
    code = f"sys.path.insert(0, {str(tmp_path)!r}); from aclnn_gpu.cli import main; main(['info'])"
    assert (f"Triton {version} is older" in run_python(code, ACLNN_GPU_BACKEND="cuda").stderr) == is_refused


@pytest.mark.backend("cpu")
def test_auto_falls_back_if_cupy_has_no_home():
    pytest.importorskip("cupy")
    code = "from aclnn_gpu.cli import main; sys.exit(main(['info']))"
    assert run_python(code, ACLNN_GPU_BACKEND="auto", HOME="/dev/null").stdout.startswith("back end  cpu")


def test_the_cache_is_used_and_survives_damage(tmp_path):
    run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(tmp_path))
    written = {entry: entry.stat().st_mtime_ns for entry in tmp_path.glob("*/*")}
    run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(tmp_path))
    for entry, moment in written.items():
        assert entry.stat().st_mtime_ns == moment
        entry.write_bytes(entry.read_bytes()[:-9])
    damaged = {entry: entry.stat().st_size for entry in written}
    run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(tmp_path))
    assert all(entry.stat().st_size == size + 9 for entry, size in damaged.items())
    assert run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(entry / "not a folder")).stderr == ""


def test_a_full_disk_leaves_no_drafts_in_the_cache(tmp_path):
    code = """
        import resource, signal
        from aclnn_gpu.backends import kernel_cache
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        kernel_cache.store("key", os.urandom(1000))
    """
    run_python(code, ACLNN_GPU_CACHE_DIR=str(tmp_path))
    assert [path.is_dir() for path in tmp_path.rglob("*")] == [True]


@pytest.mark.slow
def test_the_suite_is_collected_without_pytorch():
    """As in the Dockerfile's test image."""
    run_python(f"""
        import sys, pytest
        from importlib.machinery import PathFinder

        find = PathFinder.find_spec
        PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
        sys.exit(pytest.main(["--collect-only", "-q", "-p", "no:cacheprovider", {str(Path(__file__).parent)!r}]))
    """)
