"""Kernels for a C program's static destructors. LLVM's own have run by then, so it cannot even load cached code."""

import ctypes
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path

from ...core.status import AclError, Status

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)


def load_without_llvm(kernel: tuple[str, tuple[Hashable, ...]]) -> Callable[[int, int, int], None]:
    """Another process compiles the kernel, and links it into a library."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command, request = [sys.executable, "-P", "-m", __name__, library], pickle.dumps(kernel)
        done = subprocess.run(command, input=request, env=environment, capture_output=True)  # type: ignore[arg-type]
        if done.returncode:
            raise AclError(
                Status.ACLNN_ERR_RUNTIME_ERROR,
                "the process is exiting, and a kernel that it has not used before could not be built "
                f"({os.fsdecode(done.stderr.splitlines()[-1])}); that needs the C compiler cc",
            )
        outcome = (ctypes.c_void_p * 1)()
        return functools.partial(_KERNEL((done.stdout.decode(), ctypes.CDLL(str(library)))), outcome, outcome)


def _write_library(path: Path) -> None:
    from .compiler import compile_object

    symbol, code = compile_object(*pickle.load(sys.stdin.buffer))
    path.with_suffix(".o").write_bytes(code)
    subprocess.run(["cc", "-shared", "-o", path, path.with_suffix(".o"), "-lm"], check=True)
    sys.stdout.write(symbol)


if __name__ == "__main__":
    _write_library(Path(sys.argv[1]))
