"""Host code in stream order. It runs on ordinary threads: on one of the driver's, taking the GIL could deadlock."""

import copy
import operator
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from ..core.status import AclError, Status
from ..core.threads import new_lock
from .actions import Action, Pause
from .backlog import wait_for
from .failures import StreamErrors
from .observers import confirm
from .runners import Runner
from .sites import caller
from .stream import AclStream
from .tasks import Subject
from .waiting import Deadline, Signal, thread_role

_OWN_WORKER = "its own worker"

# The C library replaces this, so that the program's debugger and collector work in its callbacks.
call_outside: Callable[[Callable[[], object]], object] = operator.call

_lock = new_lock()
_subscribers: dict[int, "_Subscriber"] = {}  # by thread id


class Callback(Action):
    calls_the_program = True

    def __init__(self, name: str, function: Callable[[], object], subject: Subject = None) -> None:
        super().__init__(name, subject)
        self.function = function

    def within(self, scope: Callable[[], AbstractContextManager[object]]) -> "Callback":
        """A copy of this task, with its function called inside a `with`."""

        def function() -> None:
            with scope():
                self.function()

        wrapped = copy.copy(self)
        wrapped.function = function
        return wrapped


class HostCall(Callback):
    """Runs on the stream's worker, once the device has finished the earlier work."""

    def run(self, runner: Runner) -> None:
        runner.wait_for_device()
        if not runner.errors.context.failure:
            _call(self.function)


class _Subscriber:
    """A user's thread that runs the callbacks of some streams."""

    def __init__(self, thread_id: int) -> None:
        self.thread_id = thread_id
        self.streams: set[AclStream] = set()
        self.due: deque[tuple[Report, StreamErrors, Signal]] = deque()
        self.arrival = Signal()  # its thread puts a new one here before it looks at `due`


class Report(Callback):
    """Runs on a subscribed thread."""

    def __init__(self, subscriber: _Subscriber, function: Callable[[], object], blocks: bool) -> None:
        super().__init__("aclrtLaunchCallback", function)
        self.site = caller()
        self.answers: list[Callable[[], None]] = []  # for observers: its thread learns that the earlier work is done
        self._subscriber, self._blocks = subscriber, blocks

    def run(self, runner: Runner) -> Action | None:
        runner.wait_for_device()
        has_returned = Signal()
        self._subscriber.due.append((self, runner.errors, has_returned))
        self._subscriber.arrival.set()
        return Pause(self.name, has_returned) if self._blocks else None


def _call(function: Callable[[], object]) -> None:
    thread_role.is_in_callback = True
    try:
        function()
    finally:
        thread_role.is_in_callback = False


def _refuse_second_runner(stream: AclStream) -> None:
    runner = stream.callback_runner
    if runner is not None:
        current = f"thread {runner.thread_id}" if isinstance(runner, _Subscriber) else "aclrtLaunchHostFunc"
        raise AclError(
            Status.ACL_ERROR_RT_STREAM_SUBSCRIBE,
            f"{stream} already has its callbacks run by {current}; a stream takes one thread, in one style",
        )


def launch_host_function(stream: AclStream, function: Callable[[], object]) -> None:
    if stream.callback_runner is not _OWN_WORKER:
        _refuse_second_runner(stream)
    stream.submit(HostCall("aclrtLaunchHostFunc", function))
    stream.callback_runner = _OWN_WORKER


def subscribe(thread_id: int, stream: AclStream) -> None:
    with _lock:
        _refuse_second_runner(stream)
        subscriber = _subscriber(thread_id) or _Subscriber(thread_id)
        if any(other.context.device is not stream.context.device for other in subscriber.streams):
            raise AclError(
                Status.ACL_ERROR_RT_STREAM_SUBSCRIBE,
                f"thread {thread_id} serves another device than {stream}; a thread serves streams of one device",
            )
        subscriber.streams.add(stream)
        _subscribers[thread_id] = stream.callback_runner = subscriber


def unsubscribe(thread_id: int, stream: AclStream) -> None:
    with _lock:
        subscriber = _subscriber(thread_id)
        if subscriber is None or stream not in subscriber.streams:
            raise AclError(Status.ACL_ERROR_RT_STREAM_SUBSCRIBE, f"thread {thread_id} is not subscribed to {stream}")
        subscriber.streams.remove(stream)
        stream.callback_runner = None


def launch_callback(stream: AclStream, function: Callable[[], object], blocks: bool) -> None:
    subscriber = stream.callback_runner
    if not isinstance(subscriber, _Subscriber):
        raise AclError(
            Status.ACL_ERROR_RT_STREAM_NO_CB_REG, f"{stream} has no thread for callbacks; call aclrtSubscribeReport"
        )
    stream.submit(Report(subscriber, function, blocks))


def process_report(deadline: Deadline) -> None:
    """Waits for a callback that is due on this thread, and runs it."""
    with _lock:
        subscriber = _subscriber(threading.get_ident())
    if subscriber is None:
        raise AclError(
            Status.ACL_ERROR_RT_THREAD_SUBSCRIBE,
            f"thread {threading.get_ident()} serves no stream; pass its id to aclrtSubscribeReport",
        )
    while not subscriber.due:
        subscriber.arrival = Signal()
        if not subscriber.due:
            wait_for(subscriber.arrival, deadline)
    report, errors, has_returned = subscriber.due[0]
    del subscriber.due[0]
    try:
        confirm(report.answers)
        _call(report.function)
    except Exception as error:
        errors.fail(error, report.name, report.site)
    finally:
        has_returned.is_set = True  # before any call, where an interrupt could land
        has_returned.set()


def _subscriber(thread_id: int) -> _Subscriber | None:
    """A subscription ends with its last stream, once no callback is left to run."""
    if subscriber := _subscribers.get(thread_id):
        subscriber.streams = {stream for stream in subscriber.streams if not stream.scheduler.is_closed}
        if not subscriber.streams and not subscriber.due:
            del _subscribers[thread_id]
    return _subscribers.get(thread_id)
