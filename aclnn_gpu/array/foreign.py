"""The CUDA streams of other libraries."""

import sys
from collections.abc import Callable, Iterable

from ..backends.interface import Queue
from ..runtime.device import Device

LEGACY_STREAM = 1

# Gives the CUDA streams on which other libraries are now working, on the device with that ordinal.
ForeignStreams = Callable[[int], Iterable[int]]


def cupy_streams(ordinal: int) -> list[int]:
    return [sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr]


def torch_streams(ordinal: int) -> list[int]:
    torch = sys.modules.get("torch")
    return [torch.cuda.current_stream(ordinal).cuda_stream] if torch and torch.cuda.is_initialized() else []


def all_streams(ordinal: int) -> list[int]:
    """The streams of both CuPy and PyTorch, for memory whose other user is not known."""
    return cupy_streams(ordinal) + torch_streams(ordinal)


def foreign_queues(device: Device, sources: Iterable[ForeignStreams]) -> list[Queue]:
    handles = {handle for source in set(sources) for handle in source(device.native.ordinal or 0)}
    return [device.native.create_queue(handle) for handle in handles]
