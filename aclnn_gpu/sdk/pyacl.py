"""The runtime under the names of Huawei's Python binding. The SDK installs these modules as `acl`."""

import ctypes
import math
import re
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import numpy as np

from ..acl._boundary import OK, HostBuffer
from .declarations import EXPORTS, header_of

_IRREGULAR = {
    "aclrtSetCurrentContext": "acl.rt.set_context",
    "aclrtGetCurrentContext": "acl.rt.get_context",
    "aclrtGetSocName": "acl.get_soc_name",
    "aclrtUnSubscribeReport": "acl.rt.unsubscribe_report",
}
_BY_TYPE_NUMBER: dict[int, np.dtype] = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}
_threads: dict[int | None, threading.Thread] = {}


def _spelling(name: str) -> str:
    module, rest = re.findall(r"acl([a-z]*)(\w+)", name)[0]
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", rest).lower()
    return _IRREGULAR.get(name) or ".".join(filter(None, ["acl", module, words]))


def bytes_to_ptr(data: Any) -> int:
    return int(HostBuffer.of(data))


def numpy_contiguous_to_ptr(array: np.ndarray) -> tuple[int, np.ndarray]:
    dense = np.ascontiguousarray(array)
    return dense.ctypes.data, dense


def ptr_to_numpy(ptr: int, shape: tuple[int, ...], type: int) -> np.ndarray:
    """`type` is NumPy's number for the dtype."""
    dtype = _BY_TYPE_NUMBER[type]
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(ptr)
    return np.ndarray(shape, dtype, memoryview(memory))


def start_thread(function: Callable[[Any], object], arguments: Any) -> tuple[int | None, int]:
    thread = threading.Thread(target=function, args=(arguments,), daemon=True)
    thread.start()
    _threads[thread.ident] = thread
    return thread.ident, OK


def stop_thread(thread_id: int) -> int:
    """Waits for the thread to end."""
    _threads.pop(thread_id).join()
    return OK


def _functions() -> dict[str, Callable[..., Any]]:
    """By their dotted names."""
    functions = {
        _spelling(name): export.function
        for name, export in EXPORTS.items()
        if name.startswith("acl") and not header_of(name).startswith("aclnnop/")
    }
    utilities: list[Callable[..., Any]] = [
        bytes_to_ptr,
        numpy_contiguous_to_ptr,
        ptr_to_numpy,
        start_thread,
        stop_thread,
    ]
    functions |= {f"acl.util.{function.__name__}": function for function in utilities}
    return functions | {"acl.util.numpy_to_ptr": bytes_to_ptr, "acl.util.ptr_to_bytes": ctypes.string_at}


def _modules() -> dict[str, ModuleType]:
    modules = {"acl": module_from_spec(ModuleSpec("acl", None, is_package=True))}
    for path, function in _functions().items():
        parent, _, name = path.rpartition(".")
        if parent not in modules:
            modules[parent] = module_from_spec(ModuleSpec(parent, None))
            setattr(modules["acl"], parent.removeprefix("acl."), modules[parent])
        setattr(modules[parent], name, function)
    return modules


MODULES = _modules()  # an SDK with a lone acl.py puts these in sys.modules


def functions_of(module: str) -> dict[str, Callable[..., Any]]:
    return {name: value for name, value in vars(MODULES[module]).items() if callable(value)}


def package() -> dict[str, str]:
    """The files of `acl`, by their paths."""
    fill = f"import {__name__} as _ours\n\nglobals().update(_ours.functions_of(__name__))\n"
    children = [name.removeprefix("acl.") for name in MODULES if name != "acl"]
    files = {f"acl/{child}.py": fill for child in children}
    return files | {"acl/__init__.py": f'"""{__doc__}"""\n\nfrom . import {", ".join(children)}\n{fill}'}
