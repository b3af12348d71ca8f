"""A model on PyTorch's own device, in a process that has no torch_npu.

PyTorch's autograd expects one kind of accelerator in a process. Should a CUDA tensor's backward pass fail beside `npu`,
this still gives the models' gradients something to be compared with.
"""

import contextlib
import functools
import os
import sys
from typing import Any

from .processes import Child, connect

_METHODS = ("outputs", "seconds")


@functools.cache
def _child() -> Child:
    return Child([sys.executable, "-m", "bench.peer"], os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})


def start() -> None:
    """Its imports take a while, which can pass beside other work."""
    _child()


def settle() -> None:
    """Waits until it is idle, if it was started."""
    if _child.cache_info().currsize:
        _ask("nothing")


def _ask(*request: Any) -> Any:
    try:
        _child().connection.send(request)
        return _child().connection.recv()
    except (EOFError, ConnectionError):
        status = _child().end(grace=2)
        _child.cache_clear()
        raise RuntimeError(f"PyTorch's own process ended with status {status}") from None


class RemoteSide:
    """Has the methods of `networks.Side`. A new one replaces the last."""

    def __init__(self, *arguments: Any) -> None:
        _ask("start", *arguments)
        self.outputs, self.seconds = (functools.partial(_ask, method) for method in _METHODS)


def _serve() -> None:
    sys.modules["torch_npu"] = None  # type: ignore[assignment]  # or transformers would find it, and import it
    from .networks import Side, set_up

    set_up()
    with connect() as connection, contextlib.suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            if method == "start":
                side = Side(*arguments)
            connection.send(getattr(side, method)() if method in _METHODS else None)


if __name__ == "__main__":
    _serve()
