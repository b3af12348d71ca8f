"""Options. All but that of determinism are only kept and read back."""

from __future__ import annotations

from ..core.enums import aclrtFloatOverflowMode as OverflowMode
from ..core.enums import aclSysParamOpt
from ..core.status import AclError, Status
from ..runtime import determinism
from ..runtime.context import Context
from ..runtime.lifecycle import current
from ._boundary import OK, export
from ._lookup import member

_INVALID = Status.ACL_ERROR_RT_PARAM_INVALID
_STRICTEST_DETERMINISM = 3

_parameters: dict[aclSysParamOpt, int] = {}
_overflow_modes: dict[int, OverflowMode] = {}  # by device
_execute_timeout_seconds = 0


def _set(context: Context | None, opt: int, value: int) -> int:
    option = member(opt, aclSysParamOpt, "opt")
    most = _STRICTEST_DETERMINISM if option is aclSysParamOpt.ACL_OPT_DETERMINISTIC else 1
    if not 0 <= value <= most:
        raise AclError(_INVALID, f"value is {value}; for {option.name} it must be from 0 to {most}")
    (context.parameters if context else _parameters)[option] = value
    if option is aclSysParamOpt.ACL_OPT_DETERMINISTIC:
        determinism.ask(context, value > 0)
    return OK


@export("aclError aclrtSetSysParamOpt(aclSysParamOpt opt, int64_t value)")
def aclrtSetSysParamOpt(opt: int, value: int) -> int:
    """Sets an option of the process. With ACL_OPT_DETERMINISTIC above 0, calls planned from now on repeat exactly."""
    return _set(None, opt, value)


@export("aclError aclrtGetSysParamOpt(aclSysParamOpt opt, int64_t *value)")
def aclrtGetSysParamOpt(opt: int) -> tuple[int, int]:
    """The value of an option of the process, or 0."""
    return _parameters.get(member(opt, aclSysParamOpt, "opt"), 0), OK


@export("aclError aclrtCtxSetSysParamOpt(aclSysParamOpt opt, int64_t value)")
def aclrtCtxSetSysParamOpt(opt: int, value: int) -> int:
    """Sets an option of the current context. While any context asks for determinism, all have it."""
    return _set(current(), opt, value)


@export("aclError aclrtCtxGetSysParamOpt(aclSysParamOpt opt, int64_t *value)")
def aclrtCtxGetSysParamOpt(opt: int) -> tuple[int, int]:
    """The value of an option of the current context, or 0."""
    return current().parameters.get(member(opt, aclSysParamOpt, "opt"), 0), OK


@export("aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode)")
def aclrtSetDeviceSatMode(mode: int) -> int:
    """Sets the current device's overflow mode. Arithmetic gives infinities in either."""
    _overflow_modes[current().device.index] = member(mode, OverflowMode, "mode", _INVALID)
    return OK


@export("aclError aclrtGetDeviceSatMode(aclrtFloatOverflowMode *mode)")
def aclrtGetDeviceSatMode() -> tuple[int, int]:
    """The current device's overflow mode; at first, ACL_RT_OVERFLOW_MODE_INFNAN."""
    return _overflow_modes.get(current().device.index, OverflowMode.ACL_RT_OVERFLOW_MODE_INFNAN).value, OK


@export("aclError aclrtSetOpExecuteTimeOut(uint32_t timeout)")
def aclrtSetOpExecuteTimeOut(timeout: int) -> int:
    """Sets a limit in seconds for one kernel. It is not enforced, since every kernel here ends."""
    global _execute_timeout_seconds
    _execute_timeout_seconds = timeout
    return OK


@export("aclError aclrtSetOpWaitTimeout(uint32_t timeout)")
def aclrtSetOpWaitTimeout(timeout: int) -> int:
    """Sets a limit in seconds for a stream's wait for an event. It is not enforced; collectives have their own."""
    return OK


@export("aclError aclrtGetOpExecuteTimeout(uint32_t *timeoutMs)")
def aclrtGetOpExecuteTimeout() -> tuple[int, int]:
    """The limit that aclrtSetOpExecuteTimeOut set, in milliseconds; 0 for none."""
    return min(1000 * _execute_timeout_seconds, 2**32 - 1), OK
