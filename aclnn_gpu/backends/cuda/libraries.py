"""Finds out which of NVIDIA's libraries are installed, and answers the first phase's questions about them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import cupy

from ...core.status import AclError, Status
from .driver import PrimaryContext, runtime
from .handles import LibraryHandles
from .library_calls import REQUIREMENTS, Handles
from .queues import CudaQueue

T = TypeVar("T")


class CudaLibraries:
    def __init__(self, contexts: Sequence[PrimaryContext]) -> None:
        self._contexts = contexts
        self._queue: CudaQueue | None = None
        self._faults: dict[str, str | None] = {}  # why each library that has been tried cannot be loaded

    def _fault_of(self, name: str) -> str | None:
        if name not in self._faults:
            try:
                getattr(cupy.cuda, name.lower())  # CuPy looks for the library now, among pip's packages first
                if name != "cuFFT":  # newer bindings of the others load even where the library does not
                    self.ask(lambda handles: getattr(handles, name.lower()))
                self._faults[name] = None
            except MemoryError:
                raise
            except Exception as error:  # what CuPy raises depends on its version, and on how far it got
                self._faults[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        return self._faults[name]

    def is_usable(self, name: str) -> bool:
        try:
            return not self._fault_of(name)
        except MemoryError:
            return False

    def require(self, name: str) -> None:
        if fault := self._fault_of(name):
            is_13 = runtime.runtimeGetVersion() >= 13000
            raise AclError(
                Status.ACLNN_ERR_RUNTIME_ERROR,
                f"on a GPU this operator needs {name}, which cannot be loaded ({fault}); "
                f"run `pip install '{REQUIREMENTS[name][is_13]}'`, or install aclnn-gpu's extra cuda{12 + is_13}",
            )

    def ask(self, query: Callable[[Handles], T]) -> T:
        """A plan serves every device, so this asks one that is in use already, and starts no other's context."""
        queue = self._queue or CudaQueue(next((x for x in self._contexts if x.is_started), self._contexts[0]))
        self._queue = queue
        return LibraryHandles(queue.selection, queue.handle).run(query)  # whose handles then serve the next stream
