"""Counts the GPUs through NVML. Asking CUDA would start it, after which a forked child could not use it."""

import os


def count_gpus() -> int | None:
    """How many GPUs CUDA will see; None if only CUDA can tell."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        try:
            count = pynvml.nvmlDeviceGetCount()
            uuids = [pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(k)) for k in range(count)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(uuids) if listed is None else _count_visible(listed, uuids)


def _count_visible(listed: str, uuids: list[str]) -> int | None:
    """How many GPUs a CUDA_VISIBLE_DEVICES list leaves.

    An item is a number or the start of a UUID. The list ends at one that names no GPU, and a repeat voids it.
    """
    if "MIG-" in listed:
        return None
    chosen = []
    for item in map(str.strip, listed.split(",")):
        named = [uuid for k, uuid in enumerate(uuids) if item == str(k) or (item and uuid.startswith(item))]
        if len(named) != 1:
            break
        chosen += named
    return len(chosen) if len(set(chosen)) == len(chosen) else 0
