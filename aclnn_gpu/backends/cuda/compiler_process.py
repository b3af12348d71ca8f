"""Runs Triton's compiler in a process of its own, which starts with the first kernel that is not in the cache.

Triton's settings are global to a process. Apart from the program's own use of it, neither can spoil the other's
kernels: TRITON_INTERPRET or PTXAS_OPTIONS cannot reach ours, nor our choice of assembler theirs.
"""

import atexit
import contextlib
import os
import pickle
import re
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe

from ...core.status import AclError, Status
from ...core.threads import new_lock
from .. import kernel_cache
from .arguments import GpuKernel
from .compiler import OPTIONS, Binary, GpuTarget, compile_kernel, triton_version
from .sources import sources_of

_TOOL_VARIABLES = r"TRITON_\w+_PATH"  # a GPU may be newer than the assembler that Triton brings
_INHERITED_VARIABLES = rf"{_TOOL_VARIABLES}|PYTHON\w+|LC_\w+|LANG|PATH|LD_LIBRARY_PATH|HOME|TMPDIR"


def binary_of(kernel: GpuKernel, target: GpuTarget) -> Binary:
    key = repr((kernel, sources_of(kernel.function), target, OPTIONS, triton_version(), _variables(_TOOL_VARIABLES)))
    if cached := kernel_cache.load(key):
        return Binary(*pickle.loads(cached))
    binary = _compiler.compile(kernel, target)
    kernel_cache.store(key, pickle.dumps(tuple(binary)))
    return binary


def _variables(pattern: str) -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if re.fullmatch(pattern, name)}


class _Compiler:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = new_lock()
        atexit.register(self._stop)

    def compile(self, kernel: GpuKernel, target: GpuTarget) -> Binary:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            try:
                self._connection.send((kernel, target))
                answer = self._connection.recv()
            except (EOFError, ConnectionError):
                answer = f"its process ended with status {self._stop()}"
            except BaseException:  # such as Ctrl-C; the late answer would be taken for the next kernel's
                self._stop()
                raise
        if isinstance(answer, Binary):
            return answer
        raise AclError(
            Status.ACLNN_ERR_INNER,
            f"Triton {triton_version()} cannot compile {kernel.function} for sm_{target.capability}: {answer}",
        )

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_variables(_INHERITED_VARIABLES) | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def _stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        return process.wait()


_compiler = _Compiler()


def _serve(connection: Connection) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            try:
                compiled = compile_kernel(*request)
                connection.send(Binary(compiled.metadata.name, compiled.asm["cubin"], compiled.metadata.shared))
            except Exception as error:
                while isinstance(error.__cause__, Exception):
                    error = error.__cause__
                connection.send(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _serve(Connection(sys.stdin.fileno()))
