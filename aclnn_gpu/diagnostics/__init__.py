"""The checker and the tracer. Both observe the runtime, and are not even imported unless asked for."""

import atexit
import functools
import os
from collections.abc import Callable

# `aclnn-gpu run` sets these, each to a file to which every process appends lines of JSON.
CHECK_VARIABLE, TRACE_VARIABLE = "_ACLNN_GPU_FINDINGS", "_ACLNN_GPU_TRACE"

_last_tasks: list[Callable[[], None]] = []


@functools.cache
def start_if_asked() -> None:
    if path := os.environ.get(CHECK_VARIABLE):
        from .checker import start_checker
        from .findings import Findings

        _last_tasks.append(start_checker(Findings(path)).finish)
        atexit.register(finish)
    if path := os.environ.get(TRACE_VARIABLE):
        from .tracer import start_tracer

        atexit.register(start_tracer(path).finish)


def finish() -> None:
    """Reports what is known only at the very end. A C program calls this after its static destructors."""
    while _last_tasks:
        _last_tasks.pop()()
