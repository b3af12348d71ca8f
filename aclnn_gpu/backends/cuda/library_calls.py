"""Describes a call of cuBLAS, cuSOLVER or cuFFT without importing CuPy."""

import array
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar

from ...core.launch_header import HEADER_WORDS
from ...steps import Buffer
from ..interface import Launch

T = TypeVar("T")

MOST_INT = 2**31 - 1  # the libraries take sizes as C's int

# What pip takes, for CUDA 12 and for CUDA 13. The extras in pyproject.toml name the same.
REQUIREMENTS = {
    "cuBLAS": ("nvidia-cublas-cu12", "nvidia-cublas==13.*"),
    "cuSOLVER": ("nvidia-cusolver-cu12", "nvidia-cusolver==12.*"),
    "cuFFT": ("nvidia-cufft-cu12", "nvidia-cufft==12.*"),
}


class Library(Protocol):
    """A library with a handle on one stream. Its attributes are CuPy's bindings, less their first parameter."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...


class Handles(Protocol):
    """The libraries, ready for calls on one stream."""

    @property
    def cublas(self) -> Library: ...

    @property
    def cusolver(self) -> Library: ...

    @property
    def jacobi_parameters(self) -> int:
        """cuSOLVER's default settings for gesvdj."""

    def transform(self, points: int, count: int, source: str, target: str, rows: int, spectra: int) -> None:
        """Runs cuFFT on `count` dense rows. `source` and `target` are NumPy's names for the dtypes."""

    def with_temporary(self, size: int, use: Callable[[int], None]) -> None:
        """Calls `use` with the address of memory that lasts for the work which it queues."""


class Libraries(Protocol):
    """What the first phase may ask of the libraries. Their names are spelt as NVIDIA spells them."""

    def is_usable(self, name: str) -> bool: ...

    def require(self, name: str) -> None:
        """Raises an AclError that says how to install the library, unless it is usable."""

    def ask(self, query: Callable[[Handles], T]) -> T:
        """Makes calls that queue no work, on some device."""


class LibraryCall(NamedTuple):
    """A function that takes the place of a kernel. It takes Handles, the constants, and then the addresses."""

    function: Callable[..., None]
    constants: tuple[Hashable, ...]

    def start(self, record: "array.array[int]", queue: Any) -> None:
        queue.call_library(self, record[HEADER_WORDS:])


def library_call(function: Callable[..., None], constants: tuple[Hashable, ...], *buffers: Buffer) -> Launch:
    """Scratch lives only while launches name it, so `buffers` must hold all that the call reaches through pointers."""
    return Launch(LibraryCall(function, constants), 1, buffers)
