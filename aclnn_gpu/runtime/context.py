"""Contexts: groups of streams on one device, of which each thread has at most one current."""

import threading

from ..core import handles
from ..core.enums import aclSysParamOpt
from ..core.status import AclError, Status
from .device import Device
from .stream import AclStream
from .waiting import FOREVER, Deadline, refuse_in_callback


class Context:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.streams: set[AclStream] = set()
        self.failure: AclError | None = None  # set for good once the context is halted
        self.is_live = True
        self.parameters: dict[aclSysParamOpt, int] = {}
        device.status_slots.reserve()
        self.default_stream = AclStream(self)
        self.handle = handles.publish(self)

    def halt(self, error: AclError) -> None:
        self.failure = self.failure or error
        for stream in list(self.streams):
            stream.backlog.cancel()

    def notice_failures(self) -> None:
        """A GPU's streams never wait to hear of a failure, so this is called whenever the host has waited for one."""
        for stream in self.device.busy_streams.copy():
            stream.notice_failures()

    def synchronize(self, deadline: Deadline = FOREVER) -> None:
        """Waits for every stream, and raises their failures as one."""
        streams = self._drain(deadline)
        errors: dict[str, int] = {}
        for stream in streams:
            if error := stream.take_error():
                errors[error.message] = error.status
        if errors:
            raise AclError(next(iter(errors.values())), "\n".join(errors))

    def _drain(self, deadline: Deadline) -> list[AclStream]:
        streams = sorted(self.streams.copy(), key=lambda stream: (not stream.capture, stream.id))
        for stream in streams:  # capturing ones first, as they refuse
            stream.drain(deadline)
        return streams

    def destroy(self) -> None:
        """Waits for queued work first."""
        refuse_in_callback()
        for stream in list(self.streams):
            if capture := stream.capture:
                capture.abandon(stream)
        self._drain(FOREVER)
        self.is_live = False
        handles.withdraw(self.handle)
        for stream in list(self.streams):
            stream.destroy()


class _CurrentContext(threading.local):
    context: Context | None = None


this_thread = _CurrentContext()
default_device: Device | None = None  # from aclInit's file: a thread with no context gets this one's


def current() -> Context:
    context = this_thread.context
    if context is None or not context.is_live:
        if default_device:
            with default_device.lock:  # this counts as one aclrtSetDevice, however many threads come
                this_thread.context = context = default_device.default_context or retain_default(default_device)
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


def retain_default(device: Device) -> Context:
    with device.lock:
        device.default_context = device.default_context or Context(device)
        device.default_context_users += 1
        return device.default_context


def release_default(device: Device, is_forced: bool) -> Context | None:
    """Returns the context if this has destroyed it."""
    refuse_in_callback()
    with device.lock:
        context = device.default_context
        if context is None:
            raise AclError(
                Status.ACL_ERROR_RT_CONTEXT_RELEASE_ERROR,
                f"device {device.index} has no default context; each reset must match an earlier aclrtSetDevice",
            )
        device.default_context_users = 0 if is_forced else device.default_context_users - 1
        if device.default_context_users:
            return None
        device.default_context = None
    context.destroy()
    return context
