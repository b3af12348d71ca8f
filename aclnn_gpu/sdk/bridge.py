"""The Python side of c/calls.c. The library calls `acl` functions directly, but for the few adapted here."""

import atexit
import ctypes
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from typing import Any

from .. import acl
from ..acl._boundary import FROM_C, report
from ..backends import compilation
from ..core import dtypes, handles, threads
from ..core.scalars import Scalar
from ..core.status import AclError, HcclResult, Status
from ..diagnostics import finish
from ..runtime import allocations, callbacks, context, determinism, device, observers, sites, waiting
from ..runtime.context import this_thread
from . import atb, mspti, pyacl, unsupported, vllm_kernels, wheel_errors
from .declarations import EXPORTS, fingerprint
from .native_sites import NativeSite
from .queue_logger import keep_queue_logger
from .replay import adoption, calls, ports
from .replay import services as replay_services

_OBJECTS_PER_COLLECTION = 20_000

# The library looks these up by name.
prepare_call, attend_to_port = calls.prepare, ports.attend
plan_in_python, launch_in_python = adoption.plan_in_python, adoption.launch_in_python
explain_wheel_error = wheel_errors.explain
enable_activity, flush_activities = mspti.enable, mspti.flush
set_up_atb, execute_atb = atb.set_up, atb.execute
adapt_with_lora, refuse_kernel = vllm_kernels.adapt, vllm_kernels.refuse
multiply_heads, locate_tokens = vllm_kernels.multiply_heads, vllm_kernels.locate_tokens
platform_fact = vllm_kernels.platform_fact


def attach(
    names: str, expected: str, services: dict[str, Callable[..., Any]], owns_python: bool
) -> list[Callable[..., Any]] | None:
    """The functions that the library exports, in its order; None if it is stale. `services` are written in C."""
    if fingerprint() != expected:
        return None
    if owns_python:
        atexit.unregister(finish)  # the library calls it, after the static destructors
        gc.freeze()  # queued work is what piles up, and it makes no cycles
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    else:
        waiting.check_interrupts = services["check_interrupts"]
        keep_queue_logger()
    callbacks.call_outside, pyacl.call_isolated = services["call_outside"], services["call_isolated"]
    threads.run_own_thread = services["run_own_thread"]
    return_address = services["current_caller"]
    sites.native_caller = lambda: NativeSite(return_address())
    sites.is_called_by_framework = lambda: NativeSite(return_address()).is_in_framework
    _start_replaying(services)
    return [
        _ADAPTED.get(name) or FROM_C.get(name) or _with_c_callback(name, services["call_back"])
        for name in names.split()
    ]


def _start_replaying(services: dict[str, Callable[..., Any]]) -> None:
    """Has the runtime tell the library of each change that what it remembers depends on."""
    for name in replay_services.__annotations__:
        setattr(replay_services, name, services[name])
    handles.live.adopt = adoption.adopt
    replay_services.switch_context(current_context())
    context.on_switch.append(replay_services.switch_context)
    determinism.on_change.append(calls.forget)
    observers.on_add += [calls.forget, ports.close_all]
    allocations.on_free.append(ports.withdraw)


def _create_scalar(address: int, code: int) -> int | None:
    if not address:
        return acl.aclCreateScalar(None, code)  # type: ignore[arg-type]
    dtype = dtypes.from_code(code)
    size = 0 if dtype.category is dtypes.Category.OPAQUE else dtype.itemsize
    return handles.publish(Scalar(dtype, int.from_bytes(ctypes.string_at(address, size), "little")))


_ADAPTED: dict[str, Callable[..., Any]] = {"aclCreateScalar": _create_scalar}


def _with_c_callback(name: str, call_back: Callable[[int, int], None]) -> Callable[..., Any]:
    signature, function = EXPORTS[name]
    takes_callback = [p.ctype in ("aclrtCallback", "aclrtHostFunc") for p in signature.parameters]
    if not any(takes_callback):
        return function
    return lambda *values: function(
        *(
            (functools.partial(call_back, value) if value else None) if is_callback else value
            for value, is_callback in zip(values, takes_callback, strict=True)
        )
    )


def refuse_null(function: str, parameter: str) -> object:
    """What `function` would return on such a failure."""
    returns = EXPORTS[function].signature.returns
    statuses = {"aclError": Status.ACL_ERROR_INVALID_PARAM, "HcclResult": HcclResult.HCCL_E_PTR}
    status = statuses.get(returns, Status.ACLNN_ERR_PARAM_NULLPTR)
    report(function, AclError(status, f"{parameter} is NULL; it must be a valid pointer"))
    if returns.endswith("*"):
        return None
    return status.value if inspect.signature(EXPORTS[function].function).return_annotation == "int" else (status.value,)


def refuse_unsupported(function: str) -> int:
    return report(function, unsupported.refusal(function))


def current_context() -> int:
    return this_thread.context.handle if this_thread.context else 0


def restore_context(handle: int) -> None:
    acl.aclrtSetCurrentContext(handle)


def too_long(count: int) -> range:
    """Stands for an array that will be refused for its length, and so is not read."""
    return range(min(count, sys.maxsize))


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@functools.cache
def wind_down() -> None:
    """Does what Python does at exit, short of taking itself apart."""
    device.wind_down()  # before other hooks delete a compiler's files
    atexit._run_exitfuncs()
    compilation.has_main_returned = True
    for output in filter(None, (sys.stdout, sys.stderr)):
        output.flush()
