"""How contexts begin and end. As on a card, a device's memory ends with its last context."""

import contextlib
from collections import Counter

from ..core import handles
from ..core.status import AclError, Status
from . import determinism, shared_memory, virtual
from .context import Context, make_current, this_thread
from .device import Device
from .graph import AclGraph
from .stream import AclStream, default_streams, streams_on
from .waiting import FOREVER, Deadline, refuse_in_callback

default_device: Device | None = None  # from aclInit's file: a thread with no context gets this one's
default_contexts: dict[Device, Context] = {}
_default_users: Counter[Device] = Counter()


def create_context(device: Device) -> Context:
    context = Context(device)
    try:
        default_streams[context] = AclStream(context)
    except BaseException:
        handles.withdraw(context.handle)
        raise
    return context


def current() -> Context:
    context = this_thread.context
    if context is None or not context.is_live:
        if default_device:
            with default_device.lock:  # this counts as one aclrtSetDevice, however many threads come
                make_current(context := default_contexts.get(default_device) or retain_default(default_device))
            return context
        state = "has no context" if context is None else "has a context that was destroyed"
        raise AclError(
            Status.ACL_ERROR_RT_CONTEXT_NULL,
            f"this thread {state}; call aclrtSetDevice, aclrtCreateContext or aclrtSetCurrentContext on it first",
        )
    return context


def require_current(stream: AclStream) -> AclStream:
    """`stream`, which must be of the current context if it is to take work."""
    if stream.context is not current():
        raise AclError(
            Status.ACL_ERROR_RT_STREAM_CONTEXT,
            f"{stream} belongs to the context {stream.context.handle:#x}; "
            f"it must belong to this thread's current one, {current().handle:#x}",
        )
    return stream


def synchronize(context: Context, deadline: Deadline = FOREVER) -> None:
    """Waits for every stream of a context, and raises their failures as one."""
    errors = {error.message: error.status for stream in _drain(context, deadline) if (error := stream.errors.take())}
    if errors:
        raise AclError(next(iter(errors.values())), "\n".join(errors))


def _streams_of(context: Context) -> list[AclStream]:
    return [stream for stream in streams_on(context.device) if stream.context is context and not stream.is_private]


def _drain(context: Context, deadline: Deadline) -> list[AclStream]:
    streams = sorted(_streams_of(context), key=lambda stream: (not stream.capture, stream.id))
    for stream in streams:  # capturing ones first, as they refuse
        stream.drain(deadline)
    return streams


def destroy_context(context: Context) -> None:
    """Waits for queued work first."""
    refuse_in_callback()
    for stream in _streams_of(context):
        if capture := stream.capture:
            capture.abandon(stream)
    _drain(context, FOREVER)
    context.is_live = False
    handles.withdraw(context.handle)
    for stream in _streams_of(context):
        stream.destroy()
    default_streams.pop(context, None)
    determinism.ask(context, False)


def retain_default(device: Device) -> Context:
    with device.lock:
        context = default_contexts[device] = default_contexts.get(device) or create_context(device)
        _default_users[device] += 1
        return context


def reset_device(device: Device, is_forced: bool) -> None:
    """Undoes one `retain_default`, or all of them. The last destroys the default context."""
    refuse_in_callback()
    with device.lock:
        if (context := default_contexts.get(device)) is None:
            raise AclError(
                Status.ACL_ERROR_RT_CONTEXT_RELEASE_ERROR,
                f"device {device.index} has no default context; each reset must match an earlier aclrtSetDevice",
            )
        _default_users[device] = 0 if is_forced else _default_users[device] - 1
        if _default_users[device]:
            return
        del default_contexts[device]
    destroy_context(context)
    if not streams_on(device):
        shared_memory.close_imports(device)
    with device.lock:
        if streams_on(device):  # of another context, which keeps the device open
            return
        device.peers.clear()
        virtual.unmap_all(device)
        _let_go_of_handles(device)
        device.memory.reclaim()
        if not context.errors.failure:
            with contextlib.suppress(AclError):  # as when CUDA has ended before a static destructor
                virtual.sweep(device)
                device.release_cached()


def _let_go_of_handles(device: Device) -> None:
    for handle, thing in handles.live.copy().items():
        if isinstance(thing, AclGraph) and thing.context.device is device:
            thing.destroy()
        elif isinstance(thing, virtual.PhysicalMemory) and thing.device is device:
            handles.withdraw(handle)
            if thing.record:
                thing.record.withdraw()
