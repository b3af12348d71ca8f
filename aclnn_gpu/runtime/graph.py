"""A captured graph, and its replay."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backends.interface import GraphNode
from ..core.status import AclError, Status
from .actions import Action
from .context import Context
from .stream import AclStream
from .tasks import Task, Work


class Node(NamedTuple):
    lane: int  # the id of the stream that it was captured on
    task: Task
    after: frozenset[int]  # positions of earlier nodes


class AclGraph:
    def __init__(self, context: Context) -> None:
        self.context, self.name = context, ""
        self._is_complete = self.is_destroyed = False
        self._nodes: Sequence[Node] = ()
        self._replay: list[Task] = []

    def build(self, nodes: Sequence[Node]) -> None:
        """Each run of device work becomes one graph of the back end. Host callbacks stand between runs."""
        self._nodes = nodes
        for is_work, group in itertools.groupby(range(len(nodes)), lambda k: isinstance(nodes[k].task, Work)):
            positions = list(group)
            run = nodes[positions[0] : positions[-1] + 1]
            self._replay += [self._fuse(run, positions[0])] if is_work else [node.task for node in run]
        self._is_complete = True

    def _fuse(self, nodes: Sequence[Node], first: int) -> Work:
        works = [node.task for node in nodes if isinstance(node.task, Work)]
        native = [
            GraphNode(node.lane, work.commands, frozenset(k - first for k in node.after if k >= first))
            for node, work in zip(nodes, works, strict=True)
        ]
        command = self.context.device.native.build_graph(native)
        reporters = [reporter for work in works for reporter in work.reporters]
        return Work("aclmdlRIExecuteAsync", [command], sum(work.nanoseconds for work in works), works, works, reporters)

    def _require_complete(self) -> None:
        if not self._is_complete:
            raise AclError(
                Status.ACL_ERROR_RT_STREAM_CAPTURED, "modelRI is still being captured; call aclmdlRICaptureEnd first"
            )

    def replay(self, stream: AclStream) -> None:
        self._require_complete()
        if stream.context is not self.context:
            raise AclError(
                Status.ACL_ERROR_RT_MODEL_CONTEXT,
                f"modelRI was captured in the context {self.context.handle:#x}; it must be replayed there",
            )
        if stream.capture:
            raise stream.capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"a graph was replayed on {stream}")
        for task in self._replay:
            if isinstance(task, Action):
                task.replay(stream.submit)
            else:
                stream.submit(task)

    def destroy(self) -> None:
        self._require_complete()
        self._nodes, self._replay, self.is_destroyed = (), [], True

    def trace_events(self) -> list[dict[str, Any]]:
        """The tasks in the trace viewer's format, a tick each."""
        return [
            {"name": task.name, "ph": "X", "pid": 0, "tid": lane, "ts": k, "dur": 1, "args": {"after": sorted(after)}}
            for k, (lane, task, after) in enumerate(self._nodes)
        ]
