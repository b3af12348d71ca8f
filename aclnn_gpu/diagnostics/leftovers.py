"""What one test left in the runtime, cleared so that it cannot affect the next."""

from time import monotonic, sleep

from ..core.status import AclError
from ..runtime.callbacks import Callback
from ..runtime.capture import capture_of
from ..runtime.event import Wait
from ..runtime.stream import AclStream, default_streams, live_streams
from ..runtime.tasks import Task

# How long streams may stand still. Another thread may be about to record an event, and a callback may be slow.
_PATIENCE_FOR_EVENTS = 1.0
_PATIENCE_FOR_CALLBACKS = 10.0


def bring_to_rest() -> list[str]:
    """Ends all captures and all work, on every device. Returns what had to be ended by force, in words."""
    faults = []
    for stream in _streams():
        if capture := capture_of(stream):
            faults.append(f"a capture on {capture.origin} that was never ended")
            capture.abandon(capture.origin)
    held = _held_streams()
    for stream, task in held.items():
        cause = "an event that is never recorded" if isinstance(task, Wait) else "a callback that does not return"
        faults.append(f"{stream} waiting in {task.name} for {cause}")
        stream.scheduler.cancel()
    for stream, task in held.items():
        if isinstance(task, Callback):  # which nothing can stop, so its stream is given up
            stream.destroy()
            if stream.is_default:
                default_streams[stream.context] = AclStream(stream.context)
    for stream in _streams():
        stream.drain()
    return faults


def take_errors() -> list[AclError]:
    """Takes the errors of all streams. Halted contexts then take work again."""
    streams = _streams()
    errors = {error.message: error for stream in streams if (error := stream.errors.take())}
    for context in {stream.context for stream in streams}:
        context.errors.failure, default_streams[context].errors.stops_on_failure = None, False
    return list(errors.values())


def _streams() -> list[AclStream]:
    return list(live_streams.values())


def _held_streams() -> dict[AclStream, Task]:
    """Waits while any stream moves. Gives those that are left, with the tasks that hold them."""
    before: dict[AclStream, Task] = {}
    still_since = monotonic()
    while firsts := {stream: first.task for stream in _streams() if (first := stream.scheduler.backlog.first)}:
        if firsts != before or any(task.ends_by_itself for task in firsts.values()):
            before, still_since = firsts, monotonic()
        only_events = all(isinstance(task, Wait) for task in firsts.values())
        if monotonic() - still_since > (_PATIENCE_FOR_EVENTS if only_events else _PATIENCE_FOR_CALLBACKS):
            break
        sleep(0.001)
    return firsts
