"""The place in the user's program from which a call came."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, Protocol


class Site(Protocol):
    def __str__(self) -> str: ...

    def __hash__(self) -> int: ...


class PythonSite(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_NOT_THE_USERS = ("aclnn_gpu.", "threading", "torch.", "torch_npu.")

# The C door replaces this. It gives the caller of the C function that this thread is in.
native_caller: Callable[[], Site] = lambda: "an unknown place"  # noqa: E731


# And this, which tells whether that caller is a framework that keeps its streams and memory until the process ends.
is_called_by_framework: Callable[[], bool] = lambda: False  # noqa: E731


def caller() -> Site:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return PythonSite(frame.f_code.co_filename, frame.f_lineno) if frame else native_caller()
