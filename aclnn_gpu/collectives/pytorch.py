"""PyTorch, for its build of Gloo. Its default process group is never touched."""

import functools
import importlib
import os
from typing import Any

from ..core.status import AclError, HcclResult
from ..core.threads import new_lock

_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"

_lock = new_lock()


def import_torch() -> Any:
    """Imports PyTorch. If we are the first to do so, it leaves torch_npu alone."""
    with _lock:
        before, os.environ[_AUTOLOAD] = os.environ.get(_AUTOLOAD), "0"
        try:
            return importlib.import_module("torch")
        finally:
            del os.environ[_AUTOLOAD]
            os.environ.update({} if before is None else {_AUTOLOAD: before})


@functools.cache
def torch() -> Any:
    try:
        module = import_torch()  # as torch_npu would take over the devices
        if not (module.distributed.is_available() and module.distributed.is_gloo_available()):
            raise ImportError("this build has no Gloo")
    except ImportError as error:
        raise AclError(
            HcclResult.HCCL_E_UNAVAIL,
            f"collectives need PyTorch's Gloo ({error}); install aclnn-gpu with the extra `distributed`",
        ) from None
    return module
