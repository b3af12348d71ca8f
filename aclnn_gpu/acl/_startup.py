"""Start-up and diagnostics."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..core.enums import aclrtLastErrLevel
from ..core.status import AclError, Status
from ..core.threads import new_lock
from ..runtime import lifecycle
from ..runtime.device import Device, system
from ._boundary import OK, errors, export
from ._lookup import member

_lock = new_lock()
_is_initialised: bool | None = None  # None until the first aclInit or aclFinalize


def _start(config_path: str | None) -> Any:
    """Starts the back end, and returns what the configuration file holds."""
    config = None
    if config_path:
        try:
            config = json.loads(Path(config_path).read_bytes())
        except OSError as error:
            message = f"configPath is {config_path!r}, which cannot be read: {error.strerror}"
            raise AclError(Status.ACL_ERROR_INVALID_FILE, message) from None
        except ValueError as error:
            message = f"configPath is {config_path!r}, which is not JSON: {error}"
            raise AclError(Status.ACL_ERROR_PARSE_FILE, message) from None
    system()
    return config


def _default_device(config: Any) -> Device | None:
    """The device that the configuration names, if any.

    The rest of the file is about dumps and profiling, which do not exist here.
    """
    match config:
        case {"defaultDevice": {"default_device": str(number)}} if number.isdecimal():
            return system().device(int(number), "default_device")
        case {"defaultDevice": {"default_device": other}}:
            raise AclError(Status.ACL_ERROR_FAILURE, f'default_device is {other!r}; it must be an id in quotes, as "0"')
    return None


@export("aclError aclInit(const char *configPath)")
def aclInit(configPath: str | None = None) -> int:
    """Starts the back end. No other call depends on this one, unless its file names a `defaultDevice`."""
    global _is_initialised
    with _lock:
        if _is_initialised:
            raise AclError(Status.ACL_ERROR_REPEAT_INITIALIZE, "already initialised; this is harmless")
        lifecycle.default_device = _default_device(_start(configPath))
        _is_initialised = True
    return OK


@export("aclError aclFinalize(void)")
def aclFinalize() -> int:
    """Undoes any number of aclInit calls."""
    global _is_initialised
    with _lock:
        if _is_initialised is False:
            raise AclError(Status.ACL_ERROR_REPEAT_FINALIZE, "already finalised; call aclInit first")
        _is_initialised, lifecycle.default_device = False, None
    return OK


@export("aclnnStatus aclnnInit(const char *configPath)")
def aclnnInit(configPath: str | None = None) -> int:
    """As aclInit, but may be repeated."""
    _start(configPath)
    return OK


@export("aclnnStatus aclnnFinalize(void)")
def aclnnFinalize() -> int:
    """The counterpart of aclnnInit, which leaves nothing to undo."""
    return OK


@export("const char *aclGetRecentErrMsg(void)")
def aclGetRecentErrMsg() -> str | None:
    """This thread's error messages since the last call, newest first; NULL if there are none."""
    text = "\n".join(errors.messages)
    errors.messages.clear()
    return text or None


@export("aclError aclrtPeekAtLastError(aclrtLastErrLevel level)")
def aclrtPeekAtLastError(level: int) -> int:
    """This thread's last error status."""
    member(level, aclrtLastErrLevel, "level")
    return errors.last_status


@export("aclError aclrtGetLastError(aclrtLastErrLevel level)")
def aclrtGetLastError(level: int) -> int:
    """This thread's last error status, which is then reset."""
    member(level, aclrtLastErrLevel, "level")
    status, errors.last_status = errors.last_status, OK
    return status
