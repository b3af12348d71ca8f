"""The back ends, and the choice between them."""

import ctypes
import warnings

from ..core.settings import settings
from ..core.status import AclError
from .interface import Backend


def start_backend() -> tuple[Backend, str]:
    """The back end that the environment asks for, and why it was chosen."""
    from .cuda import start_cuda

    wanted = settings().backend
    if wanted != "auto":
        return start_cuda() if wanted == "cuda" else _start_cpu(), f"ACLNN_GPU_BACKEND is {wanted}"
    try:
        return start_cuda(), "an NVIDIA GPU is usable"
    except AclError as error:
        if _has_nvidia_driver():
            warnings.warn(f"aclnn-gpu is running on the CPU: {error.message}", RuntimeWarning, stacklevel=1)
        return _start_cpu(), error.message


def count_before_starting() -> int | None:
    """The devices that the back end will have; None if it must start to tell."""
    from .cuda import count_usable_gpus

    return None if settings().backend == "cpu" else count_usable_gpus()


def _start_cpu() -> Backend:
    from .cpu.backend import CpuBackend  # which loads LLVM

    return CpuBackend()


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
