"""Fixes in PyTorch's terms, for memory that it allocated. An empty one leaves the usual fix, in CANN's terms."""

from .ordering import Party
from .regions import Region

_WAIT = "second_stream.wait_stream(first_stream) between the two tasks"
_RECORD = (
    "If the first task's tensor was freed, PyTorch has reused its memory too soon: call "
    "tensor.record_stream(first_stream) before dropping it. If both tasks mean the same tensor, call "
)
_UNFINISHED = "A non_blocking copy is not over when it returns: synchronise its stream, or an event recorded after it, "


def on_race(second: Party, region: Region) -> str:
    operation, access = second
    if not region.is_pooled:
        return ""
    if not operation.track:  # a blocking copy, which waits for the current stream only
        wait = "torch.npu.current_stream().wait_stream(first_stream) before the copy."
    else:
        wait = f"{_WAIT}."
    # A tensor's life starts with a task that only writes it.
    may_be_new = access.is_written and all(
        other.is_written or not other.overlaps(access) for other in operation.accesses
    )
    return (_RECORD if may_be_new and not region.is_pinned else "Call ") + wait


def on_change(region: Region | None) -> str:
    rest = "before changing the pinned tensor, or pin a new tensor for each copy."
    return _UNFINISHED + rest if region and region.is_pooled else ""


def on_read(region: Region | None) -> str:
    return f"{_UNFINISHED}before reading the result, or leave non_blocking out." if region and region.is_pooled else ""
