"""`aclnn-gpu info`."""

import contextlib
import importlib.metadata
import platform

from .. import __version__
from ..core.settings import settings
from ..runtime.device import system

_PACKAGES = ("numpy", "numba", "ml_dtypes", "triton", "cupy-cuda12x", "cupy-cuda13x")


def versions() -> dict[str, str]:
    found = {"aclnn-gpu": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def run() -> int:
    started = system()
    unit = "multiprocessors" if started.backend.name == "cuda" else "threads"
    print(f"back end  {started.backend.name} ({started.reason})")
    for device in started.devices:
        gibibytes = device.memory.limit / 2**30
        print(f"device {device.index}  {device.native.name}, {device.native.processors} {unit}, {gibibytes:.1f} GiB")
    print(f"SoC       {settings().soc}")
    print(f"cache     {settings().cache_dir}")
    print("versions ", ", ".join(f"{name} {version}" for name, version in versions().items()))
    return 0
