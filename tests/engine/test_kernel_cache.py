"""The bound on the kernel cache, and what its keys depend on."""

import os
import shutil
from pathlib import Path

import pytest
from harness import run_python

import aclnn_gpu
from aclnn_gpu.backends import kernel_cache

FRAC = "import aclnn_gpu as ag; print(ag.__file__, ag.frac(np.float32([2.75])).item())"


def test_the_least_recently_used_go_first(tmp_path):
    theirs = [tmp_path / name for name in ("0123456789abcdef/model", "kernels/weights.bin", f"kernels/{'0' * 32}")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(30_000))
    code = """
        import time
        from aclnn_gpu.backends import kernel_cache
        for number in range(100):
            kernel_cache.store(f"key {number}", os.urandom(1000))
            time.sleep(0.005)
            assert kernel_cache.load("key 0")
        assert kernel_cache.load("key 99") and not kernel_cache.load("key 1")
    """
    run_python(code, ACLNN_GPU_CACHE_DIR=str(tmp_path), ACLNN_GPU_CACHE_LIMIT="20000")
    assert 15_000 < sum(path.stat().st_size for path in set(tmp_path.glob("*/*")) - set(theirs)) <= 20_000
    assert all(map(Path.exists, theirs))


def test_an_entry_that_others_could_have_written_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("ACLNN_GPU_CACHE_DIR", str(tmp_path))

    def stored(key):
        before = set(tmp_path.glob("*/*"))
        kernel_cache.store(key, b"code\n")
        assert kernel_cache.load(key) == b"code\n"
        return (set(tmp_path.glob("*/*")) - before).pop()

    mask = os.umask(0)
    try:
        stored("for all").chmod(0o646)
    finally:
        os.umask(mask)
    stored("for the group").chmod(0o664)
    stored("another").replace(stored("swapped"))
    assert list(map(kernel_cache.load, ["for all", "for the group", "swapped"])) == [None] * 3
    theirs = stored("theirs")
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: theirs.stat().st_uid + 1)
    else:
        os.chown(theirs, 12345, -1)
    assert kernel_cache.load("theirs") is None


@pytest.mark.slow
def test_only_an_edit_that_changes_a_kernel_makes_a_new_entry(tmp_path):
    package, cache = tmp_path / "aclnn_gpu", tmp_path / "cache"
    shutil.copytree(Path(aclnn_gpu.__file__).parent, package)
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH", "")])

    def result_after(*edits):
        for name, old, new in edits:
            text = (package / name).read_text()
            assert old in text
            (package / name).write_text(text.replace(old, new))
        output = run_python(FRAC, ACLNN_GPU_CACHE_DIR=str(cache), PYTHONPATH=path, PYTHONSAFEPATH="1").stdout
        assert output.startswith(str(package))
        return float(output.split()[-1]), len(list(cache.glob("*/*")))

    assert result_after() == (0.75, 1)
    harmless = [(f"kernels/{side}/elementwise.py", '"""\n', ' More."""\n# A comment.\n') for side in ("cpu", "gpu")]
    assert result_after(*harmless, ("kernels/gpu/elementwise.py", "tile_row", "band")) == (0.75, 1)
    assert result_after(("ops/pointwise/unary.py", "x - formula.trunc(x)", "x + formula.trunc(x)")) == (4.75, 2)
    on_gpu = ("kernels/gpu/elements.py", "value = tl.load(pointer + offsets, ", "value = -tl.load(pointer + offsets, ")
    assert result_after(on_gpu, ("kernels/cpu/elementwise.py", "x[lanes]", "-x[lanes]")) == (-4.75, 3)
