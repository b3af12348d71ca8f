"""Clean-up that runs no Python code, since Python swallows a KeyboardInterrupt that lands in a finaliser."""

import functools
from collections.abc import Callable

import numpy as np


class _Finaliser:
    __slots__ = ("__del__",)


def on_release(function: Callable[..., object], *arguments: object) -> object:
    """A token whose release calls `function`, a built-in such as `list.append`. Its holder must not be an argument.

    The collector cannot see into an array. So even in a garbage cycle, as a module's globals are at exit, the call
    comes after the program's own finalisers, which may still use the holder.
    """
    token = np.empty(1, object)
    token[0] = finaliser = _Finaliser()
    finaliser.__del__ = functools.partial(function, *arguments)  # type: ignore[attr-defined]
    return token
