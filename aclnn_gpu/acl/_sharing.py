"""Memory and events shared between processes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ..core import enums, handles
from ..core.status import AclError, Status
from ..core.structures import aclrtIpcEventHandle
from ..runtime import shared_memory
from ..runtime.device import system
from ..runtime.event import AclEvent
from ..runtime.lifecycle import current
from ..runtime.shared_event import EventRecord, SharedEvent
from ..runtime.shared_memory import AllocationRecord, PhysicalRecord
from ..runtime.virtual import PhysicalMemory
from ._boundary import OK, Address, Handle, HostAddress, export
from ._lookup import host_bytes, invalid_parameter, member, not_null, resolve, resolve_in_context
from ._memory import positive

_KEY_BYTES = 65


def _as_text(token: int) -> str:
    return f"aclnn-gpu-{token:016x}"


def _token_in(text: str) -> int:
    """0, which leads nowhere, if the text is none of ours."""
    return int(found[1], 16) if (found := re.fullmatch("aclnn-gpu-([0-9a-f]{16})", text)) else 0


def _exported_as(key: str | None) -> AllocationRecord:
    return AllocationRecord.find(_token_in(not_null(key, "key")), "key", repr(key))


def _physical_record(shareable_handle: int) -> PhysicalRecord:
    return PhysicalRecord.find(shareable_handle, "shareableHandle", hex(shareable_handle))


def _has(flags: int, only: enums.SharingFlag) -> bool:
    if flags not in (0, only):
        raise invalid_parameter(f"flags is {flags:#x}; it must be 0 or 1")
    return bool(flags)


@export("aclError aclrtDeviceGetBareTgid(int32_t *pid)")
def aclrtDeviceGetBareTgid() -> tuple[int, int]:
    """The id of this process, for an exporter's list of importers."""
    return os.getpid(), OK


@export("aclError aclrtIpcMemGetExportKey(void *devPtr, size_t size, char *key, size_t len, uint64_t flags)")
def aclrtIpcMemGetExportKey(devPtr: Address, size: int, len: int, flags: int) -> tuple[str, int]:
    """A key by which other processes can import memory from aclrtMalloc. With `flags` 0, they must be listed first."""
    if len < _KEY_BYTES:
        raise invalid_parameter(f"len is {len}; it must be {_KEY_BYTES}")
    is_open_to_all = _has(flags, enums.SharingFlag.ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION)
    current()
    return _as_text(shared_memory.export_allocation(not_null(devPtr, "devPtr"), positive(size), is_open_to_all)), OK


@export("aclError aclrtIpcMemSetImportPid(const char *key, int32_t *pid, size_t num)")
def aclrtIpcMemSetImportPid(key: str | None, pid: Sequence[int] | None) -> int:
    """Adds to the processes that may import a key."""
    _exported_as(key).allow(not_null(pid, "pid"))
    return OK


@export("aclError aclrtIpcMemImportByKey(void **devPtr, const char *key, uint64_t flags)")
def aclrtIpcMemImportByKey(key: str | None, flags: int) -> tuple[int, int]:
    """Maps another process's memory into the current device."""
    _has(flags, enums.SharingFlag.ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS)
    return shared_memory.import_allocation(_exported_as(key), current().device), OK


@export("aclError aclrtIpcMemClose(const char *key)")
def aclrtIpcMemClose(key: str | None) -> int:
    """Undoes an import, once queued work is done with the memory. In the exporter, it ends the key's use."""
    if not shared_memory.close(_token_in(not_null(key, "key"))):
        raise AclError(
            Status.ACL_ERROR_RT_PARAM_INVALID, f"key is {key!r}; this process must have it exported or imported"
        )
    return OK


@export(
    "aclError aclrtMemExportToShareableHandle(aclrtDrvMemHandle handle, aclrtMemHandleType handleType, "
    "uint64_t flags, uint64_t *shareableHandle)"
)
def aclrtMemExportToShareableHandle(handle: Handle, handleType: int, flags: int) -> tuple[int, int]:
    """A number by which other processes can import physical memory. With `flags` 0, they must be listed first."""
    member(handleType, enums.aclrtMemHandleType, "handleType")
    is_open_to_all = _has(flags, enums.SharingFlag.ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION)
    return shared_memory.export_physical(resolve(handle, PhysicalMemory, "handle"), is_open_to_all), OK


@export("aclError aclrtMemSetPidToShareableHandle(uint64_t shareableHandle, int32_t *pid, size_t pidNum)")
def aclrtMemSetPidToShareableHandle(shareableHandle: int, pid: Sequence[int] | None) -> int:
    """Adds to the processes that may import physical memory."""
    _physical_record(shareableHandle).allow(not_null(pid, "pid"))
    return OK


@export(
    "aclError aclrtMemImportFromShareableHandle(uint64_t shareableHandle, int32_t deviceId, aclrtDrvMemHandle *handle)"
)
def aclrtMemImportFromShareableHandle(shareableHandle: int, deviceId: int) -> tuple[int, int]:
    """Another process's physical memory, to be mapped and freed as one's own is."""
    device = system().device(deviceId)
    return handles.publish(shared_memory.import_physical(_physical_record(shareableHandle), device)), OK


@export("aclError aclrtIpcGetEventHandle(aclrtEvent event, aclrtIpcEventHandle *handle)")
def aclrtIpcGetEventHandle(event: Handle) -> tuple[aclrtIpcEventHandle, int]:
    """A handle by which other processes can open an event that has the flag ACL_EVENT_IPC."""
    if not isinstance(shared := resolve_in_context(event, AclEvent, "event"), SharedEvent):
        raise AclError(
            Status.ACL_ERROR_RT_PARAM_INVALID,
            f"event is {event:#x}; it must come from aclrtCreateEventExWithFlag with ACL_EVENT_IPC",
        )
    return aclrtIpcEventHandle(_as_text(shared.export()).encode()), OK


@export("aclError aclrtIpcOpenEventHandle(aclrtIpcEventHandle handle, aclrtEvent *event)")
def aclrtIpcOpenEventHandle(handle: HostAddress) -> tuple[int, int]:
    """Opens another process's event. Either process may record it, and wait for the latest record."""
    current()
    text = host_bytes(not_null(handle, "handle"), len(_as_text(0)), "handle").decode(errors="replace")
    return handles.publish(SharedEvent(EventRecord.find(_token_in(text), "handle", repr(text)))), OK
