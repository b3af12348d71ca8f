"""Kernels for a C program's static destructors. LLVM's own have run by then, so it cannot even load cached code."""

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from ...core.status import AclError, Status
from .compiler import CpuKernel, host, object_file, source_of


def address_of(kernel: CpuKernel) -> int:
    """The address of a kernel's code, which another process compiles and links into a library."""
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
        return ctypes.cast(ctypes.CDLL(str(library))[done.stdout.decode()], ctypes.c_void_p).value or 0


def _write_library(path: Path) -> None:
    symbol, source = source_of(pickle.load(sys.stdin.buffer), host())
    path.with_suffix(".o").write_bytes(object_file(source, host(), is_for_library=True))
    subprocess.run(["cc", "-shared", "-o", path, path.with_suffix(".o"), "-lm"], check=True)
    sys.stdout.write(symbol)


if __name__ == "__main__":
    _write_library(Path(sys.argv[1]))
