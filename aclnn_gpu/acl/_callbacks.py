"""Host callbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..core.enums import aclrtCallbackBlockType as BlockType
from ..core.status import Status
from ..runtime import callbacks
from ..runtime.waiting import Deadline
from ._boundary import OK, Handle, export
from ._lookup import any_stream, invalid_parameter, member, own_stream


def _bound(function: Callable[[Any], object] | None, argument: Any) -> Callable[[], object]:
    if not callable(function):
        raise invalid_parameter(
            f"fn is {'NULL' if function is None else repr(function)}; it must be a function of one argument"
        )
    return functools.partial(callbacks.call_outside, functools.partial(function, argument))


@export("aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void *args)")
def aclrtLaunchHostFunc(stream: Handle, fn: Callable[[Any], object], args: Any) -> int:
    """Runs `fn(args)` in stream order on a thread of the runtime. Later tasks wait for it."""
    callbacks.launch_host_function(own_stream(stream), _bound(fn, args))
    return OK


@export("aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream)")
def aclrtSubscribeReport(threadId: int, stream: Handle) -> int:
    """Names the thread (its pthread_t, or `threading.get_ident()`) that runs the stream's callbacks."""
    callbacks.subscribe(threadId, any_stream(stream))
    return OK


@export(
    "aclError aclrtLaunchCallback(aclrtCallback fn, void *userData, aclrtCallbackBlockType blockType, "
    "aclrtStream stream)"
)
def aclrtLaunchCallback(fn: Callable[[Any], object], userData: Any, blockType: int, stream: Handle) -> int:
    """Queues `fn(userData)` for the subscribed thread. With ACL_CALLBACK_BLOCK, later tasks wait for it."""
    blocks = member(blockType, BlockType, "blockType") == BlockType.ACL_CALLBACK_BLOCK
    callbacks.launch_callback(own_stream(stream), _bound(fn, userData), blocks)
    return OK


@export("aclError aclrtProcessReport(int32_t timeout)")
def aclrtProcessReport(timeout: int) -> int:
    """On a subscribed thread, waits for a callback that is due and runs it."""
    callbacks.process_report(
        Deadline.after(timeout, Status.ACL_ERROR_RT_REPORT_TIMEOUT, if_invalid=Status.ACL_ERROR_INVALID_PARAM)
    )
    return OK


@export("aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream)")
def aclrtUnSubscribeReport(threadId: int, stream: Handle) -> int:
    """Ends a subscription."""
    callbacks.unsubscribe(threadId, any_stream(stream))
    return OK
