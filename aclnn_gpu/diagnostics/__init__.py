"""The checkers, the tracer and the profiler. All observe the runtime, and cost nothing until they are asked for."""

import atexit
import functools
import os
from collections.abc import Callable

# `aclnn-gpu run` sets these, each to a file to which every process appends lines of JSON.
CHECK_VARIABLE, NAN_VARIABLE, TRACE_VARIABLE = "_ACLNN_GPU_FINDINGS", "_ACLNN_GPU_NANS", "_ACLNN_GPU_TRACE"

_last_tasks: list[Callable[[], None]] = []
_hooks: list[object] = []  # multiprocessing holds them only weakly


@functools.cache
def start_if_asked() -> None:
    if path := os.environ.get(CHECK_VARIABLE):
        from .checker import start_checker
        from .findings import Findings

        _last_tasks.append(start_checker(Findings(path)).finish)
    if path := os.environ.get(NAN_VARIABLE):
        from .findings import Findings
        from .nans import start_nan_checker

        _last_tasks.append(start_nan_checker(Findings(path)).finish)
    if _last_tasks:
        _at_exit(finish)
    if path := os.environ.get(TRACE_VARIABLE):
        from .tracer import start_tracer

        _at_exit(start_tracer(path).finish)


def _at_exit(function: Callable[[], None]) -> None:
    """A child that `multiprocessing` forks ends with its own hooks, and without Python's."""
    from multiprocessing import parent_process, util

    def register(hook: Callable[[], None]) -> None:
        util.Finalize(None, hook, exitpriority=-100)

    atexit.register(function)
    hook = functools.partial(function)
    _hooks.append(hook)
    util.register_after_fork(hook, register)
    if parent_process():
        register(hook)


def finish() -> None:
    """Reports what is known only at the very end. A C program calls this after its static destructors."""
    while _last_tasks:
        _last_tasks.pop()()
