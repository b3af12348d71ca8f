"""The runtime under the names of Huawei's Python binding. The SDK installs these modules as `acl`."""

import ctypes
import functools
import math
import operator
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import acl
from ..acl._boundary import OK, HostBuffer
from ..core.structures import aclrtMemLocation, aclrtPhysicalMemProp
from .declarations import EXPORTS, header_of

_IRREGULAR = {
    "aclrtSetCurrentContext": "acl.rt.set_context",
    "aclrtGetCurrentContext": "acl.rt.get_context",
    "aclrtGetSocName": "acl.get_soc_name",
    "aclrtUnSubscribeReport": "acl.rt.unsubscribe_report",
}
_STREAM_ATTRIBUTE_KEYS: dict[int, str] = {
    acl.ACL_STREAM_ATTR_FAILURE_MODE: "failureMode",
    acl.ACL_STREAM_ATTR_FLOAT_OVERFLOW_CHECK: "overflowSwitch",
    acl.ACL_STREAM_ATTR_USER_CUSTOM_TAG: "userCustomTag",
}
_BY_TYPE_NUMBER: dict[int, np.dtype] = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}
call_isolated: Callable[[Callable[[], Any]], Any] = operator.call  # until the C library replaces it
_threads: dict[int | None, threading.Thread] = {}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _spelling(name: str) -> str:
    module, rest = re.findall(r"acl([a-z]*)(\w+)", name)[0]
    return _IRREGULAR.get(name) or ".".join(filter(None, ["acl", module, _snake_case(rest)]))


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


def _entry(given: Any, name: str, key: str) -> Any:
    if not (isinstance(given, dict) and key in given):
        raise TypeError(f"{name} is {given!r}; it must be a dict with the key {key!r}")
    return given[key]


def _as_dict(structure: ctypes.Structure) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, ctypes.Structure):
            return _as_dict(value)
        return value.decode() if isinstance(value, bytes) else list(value) if isinstance(value, ctypes.Array) else value

    return {_snake_case(name): plain(getattr(structure, name)) for name, *_ in structure._fields_}


def _properties(prop: Any) -> aclrtPhysicalMemProp:
    kinds = (_entry(prop, "prop", key) for key in ("handleType", "allocationType", "memAttr"))
    location = (_entry(_entry(prop, "prop", "location"), "prop's location", key) for key in ("id", "type"))
    return aclrtPhysicalMemProp(*kinds, aclrtMemLocation(*location), prop.get("reserve", 0))


# The functions whose arguments or results are not those of `aclnn_gpu.acl`


def app_log(log_level: int, message: str) -> None:
    ctypes.CDLL("libascendcl.so").aclAppLog(log_level, b"app_log", b"acl", 0, b"%s", message.encode())


def create_data_buffer(data: int, size: int) -> int:
    return acl.aclCreateDataBuffer(data, size) or 0


def get_data_buffer_addr(data_buffer: int) -> int:
    return acl.aclGetDataBufferAddr(data_buffer) or 0


def get_cann_attribute_list() -> tuple[list[int], int, int]:
    attributes, status = acl.aclGetCannAttributeList()
    return attributes, len(attributes), status


def get_cann_version(name: int) -> tuple[dict[str, Any], int]:
    version, status = acl.aclsysGetCANNVersion(name)
    return _as_dict(version), status


def get_primary_ctx_state(device_id: int) -> tuple[int, int, int]:
    """The second result is C's reserved `flags`."""
    is_active, status = acl.aclrtGetPrimaryCtxState(device_id, None)
    return is_active, 0, status


def pointer_get_attributes(ptr: int) -> tuple[dict[str, Any], int]:
    attributes, status = acl.aclrtPointerGetAttributes(ptr)
    return _as_dict(attributes), status


def malloc_physical(size: int, prop: dict[str, Any], flags: int) -> tuple[int, int]:
    return acl.aclrtMallocPhysical(size, _properties(prop), flags)


def mem_get_allocation_granularity(prop: dict[str, Any], option: int) -> tuple[int, int]:
    return acl.aclrtMemGetAllocationGranularity(_properties(prop), option)


def set_stream_attribute(stream: int, attribute: int, value: dict[str, Any]) -> int:
    key = _STREAM_ATTRIBUTE_KEYS.get(attribute)
    number = _entry(value, "value", key) if key else _entry(value, "value", "reserved")[0]
    return acl.aclrtSetStreamAttribute(stream, attribute, number)


def get_stream_attribute(stream: int, attribute: int) -> tuple[dict[str, Any], int]:
    number, status = acl.aclrtGetStreamAttribute(stream, attribute)
    key = _STREAM_ATTRIBUTE_KEYS.get(attribute)
    return {key: number} if key else {"reserved": [number, 0, 0, 0]}, status


_OWN: dict[str, list[Callable[..., Any]]] = {
    "acl": [app_log, create_data_buffer, get_data_buffer_addr, get_cann_attribute_list, get_cann_version],
    "acl.rt": [
        *(get_primary_ctx_state, pointer_get_attributes, malloc_physical, mem_get_allocation_granularity),
        *(set_stream_attribute, get_stream_attribute),
    ],
    "acl.util": [bytes_to_ptr, numpy_contiguous_to_ptr, ptr_to_numpy, start_thread, stop_thread],
}

# By their dotted names.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        _spelling(name): export.function
        for name, export in EXPORTS.items()
        if name.startswith("acl") and not header_of(name).startswith("aclnnop/")
    },
    **{f"{module}.{function.__name__}": function for module, own in _OWN.items() for function in own},
    "acl.get_version_str": acl.aclsysGetVersionStr,
    "acl.util.numpy_to_ptr": bytes_to_ptr,
    "acl.util.ptr_to_bytes": ctypes.string_at,
}


def attach_library(package_file: str) -> None:
    library = Path(package_file).parents[3] / "lib64/libascendcl.so"
    if not ctypes.CDLL(str(library)).aclDataTypeSize(acl.ACL_FLOAT):  # any call attaches it, or says why it cannot
        raise ImportError(f"{library} cannot start; run `aclnn-gpu sdk` again")


def functions_of(module: str) -> dict[str, Callable[..., Any]]:
    paths = {path: path.rpartition(".") for path in FUNCTIONS}
    return {name: _isolated(FUNCTIONS[path], module, name) for path, (at, _, name) in paths.items() if at == module}


def _isolated(function: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    """The vendor's functions are C, so no signal handler or finaliser of the program's runs inside one."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return call_isolated(functools.partial(function, *arguments, **keywords))

    call.__module__, call.__name__, call.__qualname__ = module, name, name
    return call


def submodules() -> list[str]:
    return sorted({path.split(".")[1] for path in FUNCTIONS if path.count(".") == 2})


def package() -> dict[str, str]:
    """The files of `acl`, by their paths."""
    fill = f"import {__name__} as _ours\n\nglobals().update(_ours.functions_of(__name__))\n"
    files = {f"acl/{child}.py": fill for child in submodules()}
    start = f"from . import {', '.join(submodules())}\n{fill}_ours.attach_library(__file__)\n"
    return files | {"acl/__init__.py": f'"""{__doc__}"""\n\n{start}'}
