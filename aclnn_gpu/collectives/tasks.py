"""An operation as a task: its stream hands it to the communicator, and then stands still until it is over."""

import threading
from collections.abc import Callable

from ..core.status import AclError, Status
from ..runtime.actions import Action
from ..runtime.observers import observers
from ..runtime.runners import Runner
from ..runtime.sites import users_line
from ..runtime.stream import AclStream
from ..runtime.tasks import Task
from ..runtime.waiting import Signal
from .communicator import Communicator
from .errors import invalid
from .operations import Operation, point_to_point


class _Start(Action):
    """The task that begins a collective on its stream.

    A communicator's operations run in the order of their calls, whatever their streams: ranks share no other.
    """

    def __init__(self, communicator: Communicator, operation: Operation) -> None:
        super().__init__(operation.name, operation.subject() if observers else None)
        self._communicator, self._operation, self._end = communicator, operation, _End(operation.name)
        self._site = users_line() if observers else None  # naming one in C takes a run of addr2line

    def submit_by(self, submit: Callable[[Task], None]) -> None:
        communicator = self._communicator
        with communicator.order:
            self.blocker = communicator.latest
            try:
                submit(self)
            finally:
                if self.is_queued:  # as opposed to refused or captured
                    communicator.latest = self._end.blocker

    def replay(self, submit: Callable[[Task], None]) -> None:
        _Start(self._communicator, self._operation).submit_by(submit)

    def run(self, runner: Runner) -> Action:
        communicator, operations, end, site = self._communicator, [self._operation], self._end, self._site

        def job() -> None:
            try:
                end.error = communicator.perform(operations.pop(), runner.queue, site)
            except Exception as error:
                end.error = AclError(Status.ACL_ERROR_RT_INTERNAL_ERROR, f"{type(error).__name__}: {error}")
            end.blocker.set()

        communicator.start(job)
        return end

    def cancel(self) -> None:
        self._communicator.start(lambda: self._communicator.drop(self._operation))
        self._communicator.start(self._end.blocker.set)


class _End(Action):
    """Holds the stream until a collective is over."""

    ends_by_itself = True
    blocker: Signal

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.blocker = Signal()
        self.error: AclError | None = None

    def run(self, runner: Runner) -> None:
        if self.error:
            raise AclError(Status.ACL_ERROR_RT_AICPU_EXCEPTION, self.error.message)


class _Group(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.operations: dict[tuple[Communicator, AclStream], list[Operation]] = {}


_group = _Group()


def submit(communicator: Communicator, operation: Operation, stream: AclStream) -> None:
    communicator.require_sound()
    if _group.depth and not operation.is_collective:
        _group.operations.setdefault((communicator, stream), []).append(operation)
    else:
        _Start(communicator, operation).submit_by(stream.submit)


def begin_group() -> None:
    _group.depth += 1


def end_group() -> None:
    """The sends and receives since the outermost beginning become one batch for each communicator and stream."""
    if not _group.depth:
        raise invalid("this thread has no open group; call HcclGroupStart first")
    _group.depth -= 1
    if not _group.depth:
        batches, _group.operations = _group.operations, {}
        for (communicator, stream), operations in batches.items():
            sends = [message for operation in operations for message in operation.sends]
            receives = [message for operation in operations for message in operation.receives]
            submit(communicator, point_to_point("HcclGroupEnd", sends, receives, communicator.rank), stream)
