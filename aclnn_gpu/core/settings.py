"""The environment variables. They are read once, on first use."""

import functools
import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass

from .soc import DEFAULT_SOC, PRODUCT_OF_SOC, Product
from .status import AclError, Status

MOST_DEVICES = 64

# How torchrun and accelerate, DeepSpeed, Open MPI and MPICH each say how many ranks are on this machine.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_MOST_LOCAL_RANKS = 1024
_MOST_THREADS = 1024
_CACHE_BYTES = 256 << 20


@dataclass(frozen=True)
class Settings:
    backend: str
    soc: str
    cpu_devices: int | None
    local_ranks: int  # the processes that a launcher such as torchrun has started on this machine
    threads: int
    memory_limit: int | None
    visible_devices: tuple[int, ...] | None
    cache_limit: int
    fuses: bool


@functools.cache
def settings() -> Settings:
    local_ranks = next(filter(None, (_count(name, _MOST_LOCAL_RANKS) for name in _LOCAL_RANKS)), 0)
    local_ranks = local_ranks or _ranks_of_accelerate() or 1
    return Settings(
        backend=_choice("ACLNN_GPU_BACKEND", ("auto", "cuda", "cpu")) or "auto",
        soc=_choice("ACLNN_GPU_SOC", PRODUCT_OF_SOC) or DEFAULT_SOC,
        cpu_devices=_count("ACLNN_GPU_CPU_DEVICES", MOST_DEVICES),
        local_ranks=local_ranks,
        threads=_count("ACLNN_GPU_THREADS", _MOST_THREADS) or max(_usable_cores() // local_ranks, 1),
        memory_limit=_count("ACLNN_GPU_MEMORY_LIMIT", 2**63 - 1),
        visible_devices=_visible_devices(),
        cache_limit=_count("ACLNN_GPU_CACHE_LIMIT", 2**63 - 1) or _CACHE_BYTES,
        fuses=_choice("ACLNN_GPU_FUSION", ("0", "1")) != "0",
    )


def product() -> Product:
    """The product being imitated."""
    return PRODUCT_OF_SOC[settings().soc]


def _refusal(name: str, rule: str) -> AclError:
    return AclError(Status.ACL_ERROR_INVALID_PARAM, f"{name} is {os.environ[name]!r}; it must be {rule}")


def _choice(name: str, allowed: Collection[str]) -> str | None:
    text = os.environ.get(name)
    if text and text not in allowed:
        raise _refusal(name, f"one of {', '.join(allowed)}")
    return text


def _count(name: str, most: int) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise _refusal(name, f"a whole number from 1 to {most}")
    return int(text)


def _ranks_of_accelerate() -> int | None:
    """The ranks that this process is to start, if it is accelerate's launcher. With one device, that starts one."""
    program, *arguments = sys.argv or [""]
    if not re.search(r"(^|/)accelerate(-launch|/commands/launch\.py)?$", program):
        return None
    found = re.search(r"--num[-_]processes[= ](\d+)", " ".join(arguments))
    return min(int(found[1]), MOST_DEVICES) if found else None


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _visible_devices() -> tuple[int, ...] | None:
    """The ids in ASCEND_RT_VISIBLE_DEVICES, if it is set.

    As on Ascend, the list ends at the first item that is not a larger id, or that no device can have.
    """
    if (text := os.environ.get("ASCEND_RT_VISIBLE_DEVICES")) is None:
        return None
    ids: list[int] = []
    for item in text.split(","):
        if not item.isdecimal() or int(item) >= MOST_DEVICES or (ids and int(item) <= ids[-1]):
            break
        ids.append(int(item))
    return tuple(ids)
