"""The CUDA back end: Triton kernels, with CuPy for memory, streams and launches."""

import re
from importlib.util import find_spec

from ...core.status import AclError
from ..interface import Backend
from .compiler import triton_version
from .counting import count_gpus
from .errors import unusable

_OLDEST_TRITON = "3.6"
_EXTRAS = "install aclnn-gpu with the extra cuda12, or cuda13 for a CUDA 13 driver"


def _require_packages() -> None:
    if missing := [name for name in ("CuPy", "Triton") if find_spec(name.lower()) is None]:
        raise unusable(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} not installed; {_EXTRAS}")
    if _numbers(triton_version()) < _numbers(_OLDEST_TRITON):
        raise unusable(f"Triton {triton_version()} is older than {_OLDEST_TRITON}; {_EXTRAS}")


def count_usable_gpus() -> int | None:
    try:
        _require_packages()
    except AclError:
        return None
    return count_gpus()


def start_cuda() -> Backend:
    """Starts the CUDA back end, or raises an AclError that says what is missing."""
    _require_packages()
    try:
        from .backend import CudaBackend

        return CudaBackend()
    except AclError:
        raise
    except OSError as error:
        raise unusable(f"CuPy failed to import ({error}); set CUPY_CACHE_DIR to a folder that exists") from error
    except Exception as error:  # beside another CUDA's libraries, CuPy raises almost anything
        raise unusable(
            f"CuPy failed to import or to start ({type(error).__name__}: {error}); "
            f"its CUDA must be the one that PyTorch brings, if any: {_EXTRAS}"
        ) from error


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
