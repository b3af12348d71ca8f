"""Runs Triton's compiler in processes of its own, which start when there are kernels that are not in the cache.

Triton's settings are global to a process. Apart from the program's own use of it, neither can spoil the other's
kernels: TRITON_INTERPRET or PTXAS_OPTIONS cannot reach ours, nor our choice of assembler theirs.
"""

import atexit
import contextlib
import functools
import os
import pickle
import re
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait

from ...core.division import ceil_div
from ...core.settings import settings
from ...core.status import AclError, Status
from ...core.threads import new_lock
from .. import kernel_cache
from ..compilation import load_kernel
from .arguments import GpuKernel
from .compiler import OPTIONS, Binary, GpuTarget, compile_kernel, triton_version
from .sources import sources_of

_TOOL_VARIABLES = r"TRITON_\w+_PATH"  # a GPU may be newer than the assembler that Triton brings
_INHERITED_VARIABLES = rf"{_TOOL_VARIABLES}|PYTHON\w+|LC_\w+|LANG|PATH|LD_LIBRARY_PATH|HOME|TMPDIR"
_MOST_PROCESSES = 8  # each takes a few hundred MiB
_KERNELS_PER_START = 2  # starting a process takes about as long as compiling so many
_ROUND_PER_PROCESS = 4  # kernels; a fork, the exit and other threads wait for one round at most


def binaries_of(kernels: Sequence[GpuKernel], target: GpuTarget) -> list[Binary]:
    """Reads the kernels from the cache, and compiles in parallel those that are not there."""
    size = _ROUND_PER_PROCESS * _most_processes()
    rounds = [functools.partial(_round, kernels[k : k + size], target) for k in range(0, len(kernels), size)]
    return [binary for each in rounds for binary in load_kernel(each)]


def _round(kernels: Sequence[GpuKernel], target: GpuTarget) -> list[Binary]:
    keys = {kernel: cache_key(kernel, target) for kernel in kernels}
    found = {kernel: Binary(*pickle.loads(data)) for kernel, key in keys.items() if (data := kernel_cache.load(key))}
    answers = _pool.compile([kernel for kernel in keys if kernel not in found], target)
    for kernel, answer in answers.items():
        if isinstance(answer, Binary):
            kernel_cache.store(keys[kernel], pickle.dumps(tuple(answer)))
            found[kernel] = answer
    if failed := next((kernel for kernel in kernels if kernel not in found), None):
        raise AclError(
            Status.ACLNN_ERR_INNER,
            f"Triton {triton_version()} cannot compile {failed.function} for sm_{target.capability}: {answers[failed]}",
        )
    return [found[kernel] for kernel in kernels]


def cache_key(kernel: GpuKernel, target: GpuTarget) -> str:
    """All that a kernel's binary is made from."""
    return repr((kernel, sources_of(kernel.function), target, OPTIONS, triton_version(), _variables(_TOOL_VARIABLES)))


def _variables(pattern: str) -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if re.fullmatch(pattern, name)}


def _most_processes() -> int:
    return min(settings().threads, _MOST_PROCESSES)


class _CompilerPool:
    def __init__(self) -> None:
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._lock = new_lock()
        atexit.register(self._stop_all)

    def compile(self, kernels: Sequence[GpuKernel], target: GpuTarget) -> dict[GpuKernel, Binary | str]:
        """Each kernel's binary, or why there is none."""
        answers: dict[GpuKernel, Binary | str] = {}
        busy: dict[Connection, GpuKernel] = {}
        waiting = deque(kernels)
        with self._lock:
            try:
                while waiting or busy:
                    self._grow(ceil_div(len(waiting), _KERNELS_PER_START), busy)
                    for connection in list(self._processes):
                        if waiting and connection not in busy:
                            busy[connection] = waiting.popleft()
                            with contextlib.suppress(ConnectionError):  # which its answer will tell
                                connection.send((busy[connection], target))
                    ready = wait(list(busy))
                    for connection in [each for each in busy if each in ready]:
                        answers[busy.pop(connection)] = self._answer(connection)
            except BaseException:  # such as Ctrl-C; a late answer would be taken for the next kernel's
                self._stop_all()
                raise
        return answers

    def _grow(self, wanted: int, busy: dict[Connection, GpuKernel]) -> None:
        """Forgets idle processes that have ended or, after a fork, are the parent's. Then starts those that lack."""
        for connection, process in list(self._processes.items()):
            if connection not in busy and process.poll() is not None:
                self._stop(connection)
        while len(self._processes) < min(wanted, _most_processes()):
            try:
                self._start()
            except OSError:  # a limit on processes or on memory
                if not self._processes:
                    raise
                return

    def _answer(self, connection: Connection) -> Binary | str:
        try:
            return connection.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            return f"its process ended with status {self._stop(connection)}"

    def _start(self) -> None:
        connection, theirs = Pipe()
        with theirs:
            self._processes[connection] = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_variables(_INHERITED_VARIABLES) | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def _stop(self, connection: Connection) -> int | None:
        if (process := self._processes.pop(connection, None)) is None:  # the exit has stopped it
            return None
        process.kill()
        return process.wait()

    def _stop_all(self) -> None:
        for connection in list(self._processes):
            self._stop(connection)


_pool = _CompilerPool()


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
