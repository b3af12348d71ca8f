"""What the benchmarks run on, and against. As a program, it sends its description to its parent."""

import contextlib
import functools
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from aclnn_gpu.backends import _has_nvidia_driver
from aclnn_gpu.cli.info import versions
from aclnn_gpu.runtime.device import system

from .processes import connect


def is_gpu() -> bool:
    return system().backend.name == "cuda"


def is_simulated() -> bool:
    """A GPU with no driver is a simulator's. There, cases are small, and their times are not reported."""
    return is_gpu() and not _has_nvidia_driver()


@functools.cache
def peer_device() -> str:
    import torch

    return "cuda" if is_gpu() and not is_simulated() and torch.cuda.is_available() else "cpu"


def has_peer() -> bool:
    """Whether PyTorch runs on the same hardware, so that its times compare with ours."""
    return is_gpu() == (peer_device() == "cuda")


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    return (model[1] if model else os.uname().machine) + " with AVX-512" * ("avx512f" in cpuinfo)


def description() -> dict[str, Any]:
    """The head of a file of results."""
    packages = versions()
    for name in ("torch", "transformers"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return {
        "hardware": system().devices[0].native.name if is_gpu() else processor_name(),
        "commit": subprocess.getoutput("git rev-parse --short HEAD 2>/dev/null") or "unknown",
        "versions": packages,
    }


if __name__ == "__main__":
    devices = system().devices
    connect().send((description(), 0 if is_simulated() else len(devices), devices[0].native.total_memory))
