"""`aclnn-gpu info`."""

import importlib.metadata
import os
import platform
import subprocess
import sys

from .. import __version__
from ..core.cache_folder import cache_folder
from ..core.settings import settings
from ..core.status import AclError
from ..core.version import CANN_VERSION_TEXT
from ..runtime.device import system
from ..sdk.choice import sdk_variables

_PACKAGES = ("numpy", "llvmlite", "ml_dtypes", "triton", "cupy-cuda12x", "cupy-cuda13x")
_PROBE = """
import sys
try:
    import torch_npu, torch
    assert torch.tensor([1.5]).npu().cpu().item() == 1.5
except Exception as error:
    sys.exit(f"{type(error).__name__}: {str(error).strip()}".splitlines()[0])
"""


def _installed(package: str) -> str | None:
    """The version of a package, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def versions() -> dict[str, str]:
    found = {package: version for package in _PACKAGES if (version := _installed(package))}
    return {"aclnn-gpu": __version__, "python": platform.python_version()} | found


def _torch_npu() -> str:
    """Says whether torch_npu is usable, which it finds by trying it."""
    if not (version := _installed("torch-npu")):
        return "not usable: it is not installed; install aclnn-gpu with the extra torch"
    try:
        variables = sdk_variables()
    except AclError as error:
        return f"not usable: {error.message}"
    probe = subprocess.run([sys.executable, "-Pc", _PROBE], env=os.environ | variables, capture_output=True, text=True)
    found = f"torch-npu {version}, torch {_installed('torch')}"
    if not probe.returncode:
        return f"usable ({found})"
    reason = [f"it ended with status {probe.returncode}", *probe.stderr.strip().splitlines()][-1]
    if not variables:
        reason += f" (with the SDK in {os.environ['ASCEND_HOME_PATH']}; write it again, or unset ASCEND_HOME_PATH)"
    return f"not usable ({found}): {reason}"


def run() -> int:
    started = system()
    unit = "multiprocessors" if started.backend.name == "cuda" else "threads"
    print(f"back end  {started.backend.name} ({started.reason})")
    for device in started.devices:
        gibibytes = device.memory.limit / 2**30
        print(f"device {device.index}  {device.native.name}, {device.native.processors} {unit}, {gibibytes:.1f} GiB")
    print(f"SoC       {settings().soc}")
    print(f"CANN      {CANN_VERSION_TEXT}")
    print(f"cache     {cache_folder()}")
    print("versions ", ", ".join(f"{name} {version}" for name, version in versions().items()))
    print(f"torch_npu {_torch_npu()}")
    return 0
