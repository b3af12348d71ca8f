"""Gives PyTorch the advantages that our side has."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

COMPILED = ", against torch.compile"  # ends the name of such a row

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Our outputs exist beforehand or come from a cache. So that PyTorch's take no page faults either, malloc must
    neither map large blocks anew nor give them back.
    """
    mallopt = ctypes.CDLL(None).mallopt
    assert mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def compiled(call: Callable[[], Any]) -> Callable[[], Any]:
    """The call as one graph of fused kernels. What cannot be compiled fails, and does not run eagerly."""
    torch.compiler.reset()  # cases share their functions' code, of which Dynamo keeps only a few versions
    return torch.compile(call, fullgraph=True, dynamic=False)


def captured(call: Callable[[], Any]) -> Callable[[], Any]:
    """The call as a CUDA graph. It must have run before."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return lambda _in_use=call: (graph.replay(), result)[1]  # type: ignore[misc]
