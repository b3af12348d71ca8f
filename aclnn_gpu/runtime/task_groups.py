"""Tasks of a graph that the program can replace between replays, or even while one waits.

They stay outside the back end's graph, and a replay looks them up only when it gets to them.
"""

from collections.abc import Callable

from ..core import handles
from ..core.status import AclError, Status
from .actions import Action
from .capture import Capture, capture_of
from .joined_replays import WorkSource
from .observers import observers
from .runners import Runner
from .stream import AclStream
from .tasks import Task, Work

_WRONG_STATE = Status.ACL_ERROR_STREAM_TASK_GROUP_STATUS


class TaskGroup(WorkSource):
    """The node that stands for the tasks in their graph."""

    def __init__(self, capture: Capture, works: list[Work]) -> None:
        super().__init__("a task group", works)
        self.graph, self.works, self.is_being_updated = capture.graph, works, False

    def replay(self, submit: Callable[[Task], None]) -> None:
        submit(_GroupReplay(self))


class _GroupReplay(Action):
    ends_by_itself = True

    def __init__(self, group: TaskGroup) -> None:
        super().__init__(", ".join(work.name for work in group.works) or group.name, list(group.works))
        self._group = group

    def run(self, runner: Runner) -> None:
        for work in self._group.works:
            runner.run(work)


class _Replacement(Action):
    def __init__(self, group: TaskGroup, works: list[Work]) -> None:
        super().__init__("aclmdlRICaptureTaskUpdateEnd")
        self._group, self._works = group, works

    @property
    def is_prompt(self) -> bool:
        return True

    def run(self, runner: Runner) -> None:
        self._group.works = self._group.subject = self._works


class _Update:
    """Takes a stream's tasks in the way of a capture."""

    allows_waits = True  # ASCEND_LAUNCH_BLOCKING has torch_npu wait after every operator

    def __init__(self, group: TaskGroup) -> None:
        self.group, self.works = group, list[Work]()

    def add(self, stream: AclStream, task: Task) -> None:
        for observer in observers:
            task = observer.capturing(self.group.graph, stream, task)
        if not isinstance(task, Work):
            raise self.refusal(Status.ACL_ERROR_STREAM_TASK_GROUP_INTR, f"{task.name} is not an operator or a kernel")
        self.works.append(task)

    def refusal(self, status: int, reason: str) -> AclError:
        return AclError(status, f"illegal while a task group is being updated: {reason}")

    def abandon(self, stream: AclStream) -> None:
        self.group.is_being_updated = False
        stream.divert_to(None)


def _capture_on(stream: AclStream) -> Capture:
    if not (capture := capture_of(stream)):
        raise AclError(Status.ACL_ERROR_RT_STREAM_NOT_CAPTURED, f"{stream} is not capturing; a task group needs that")
    return capture


def begin_group(stream: AclStream) -> None:
    if stream in (capture := _capture_on(stream)).open_groups:
        raise AclError(_WRONG_STATE, f"{stream} has begun a task group already; end that one first")
    capture.open_groups[stream] = []


def end_group(stream: AclStream) -> int:
    """Returns the group's handle, which lasts as long as its graph."""
    if (works := (capture := _capture_on(stream)).open_groups.pop(stream, None)) is None:
        raise AclError(_WRONG_STATE, f"{stream} has not begun a task group; call aclmdlRICaptureTaskGrpBegin first")
    stream.submit(group := TaskGroup(capture, works))
    capture.graph.handles.append(handle := handles.publish(group))
    return handle


def begin_update(stream: AclStream, group: TaskGroup) -> None:
    if capture := capture_of(stream):
        raise capture.refusal(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{stream} was to update a task group")
    if stream.capture or group.is_being_updated:
        raise AclError(_WRONG_STATE, f"{stream if stream.capture else 'handle'} is in an update; end that one first")
    group.is_being_updated = True
    stream.divert_to(_Update(group))


def end_update(stream: AclStream) -> None:
    if not isinstance(update := stream.capture, _Update):
        raise AclError(_WRONG_STATE, f"{stream} is not in an update; call aclmdlRICaptureTaskUpdateBegin first")
    update.abandon(stream)
    if len(update.works) != len(update.group.works):
        raise AclError(
            Status.ACL_ERROR_RT_INTERNAL_ERROR,
            f"the update has {len(update.works)} tasks; it must have the {len(update.group.works)} of its group",
        )
    stream.submit(_Replacement(update.group, update.works))
