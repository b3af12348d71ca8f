"""A captured graph, and its replay."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..backends.interface import GraphNode
from ..core import handles
from ..core.partitions import may_fuse
from ..core.status import AclError, Status
from . import virtual
from .actions import Action
from .allocations import allocations_among
from .context import Context
from .fusion import fused
from .joined_replays import JoinedGraph, JoinedReplay, can_join
from .observers import observers
from .stream import AclStream
from .tasks import Task, Work
from .value_waits import ValueWait, ValueWrite


class Node(NamedTuple):
    lane: int  # the id of the stream that it was captured on
    task: Task
    after: frozenset[int]  # positions of earlier nodes


class AclGraph:
    def __init__(self, context: Context) -> None:
        self.context, self.name = context, ""
        self._is_complete = self._is_fused = self.is_destroyed = False
        self._nodes: Sequence[Node] = ()
        self._replay: list[Task] = []
        self._joined: JoinedGraph | None = None
        self.handles: list[int] = []  # of its task groups

    def build(self, nodes: Sequence[Node]) -> None:
        """Each run of device work becomes one graph of the back end. Other tasks stand between runs."""
        is_fused, replay, nodes = may_fuse(), list[Task](), _with_waits_after_writes(nodes)
        for is_work, group in itertools.groupby(range(len(nodes)), lambda k: _is_plain_work(nodes[k].task)):
            positions = list(group)
            run = nodes[positions[0] : positions[-1] + 1]
            replay += [self._as_one(run, positions[0], is_fused)] if is_work else [node.task for node in run]
        self._joined = JoinedGraph(replay, self.context.device) if can_join(replay, self.context.device) else None
        self._nodes, self._replay, self._is_fused, self._is_complete = nodes, replay, is_fused, True

    def _as_one(self, nodes: Sequence[Node], first: int, is_fused: bool) -> Work:
        device, works = self.context.device, [node.task for node in nodes if isinstance(node.task, Work)]
        native = [
            GraphNode(node.lane, work.commands, frozenset(k - first for k in node.after if k >= first))
            for node, work in zip(nodes, works, strict=True)
        ]
        for run in _straight_runs(native) if is_fused else ():
            for k in run:
                native[k] = native[k]._replace(commands=fused(works[k : run.stop], device) if k == run.start else ())
        command = device.native.build_graph(native)
        reporters = [reporter for work in works for reporter in work.reporters]
        return Work("aclmdlRIExecuteAsync", [command], sum(work.nanoseconds for work in works), works, works, reporters)

    def _require_complete(self) -> None:
        if not self._is_complete:
            raise AclError(
                Status.ACL_ERROR_RT_STREAM_CAPTURED, "modelRI is still being captured; call aclmdlRICaptureEnd first"
            )

    def _require_memory(self) -> None:
        for _, task, _ in self._nodes:
            works = task.subject if isinstance(task.subject, list) else [task]
            for mapping in allocations_among([work.keeps_alive for work in works if isinstance(work, Work)]):
                if isinstance(mapping, virtual.Mapping) and mapping.backing in virtual.gaps:
                    raise AclError(
                        Status.ACL_ERROR_RT_PARAM_INVALID,
                        f"modelRI has {task.name}, which uses {mapping}; that is unmapped, and must be mapped again",
                    )

    def replay(self, stream: AclStream) -> None:
        self._require_complete()
        if stream.context is not self.context:
            raise AclError(
                Status.ACL_ERROR_RT_MODEL_CONTEXT,
                f"modelRI was captured in the context {self.context.handle:#x}; it must be replayed there",
            )
        if stream.capture:
            raise stream.capture.refusal(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"a graph was replayed on {stream}")
        if virtual.gaps:
            self._require_memory()
        if self._is_fused and not may_fuse():
            self.build(self._nodes)
        if self._joined and not observers:
            return stream.submit(JoinedReplay(self._joined))
        for task in self._replay:
            if isinstance(task, Action):
                task.replay(stream.submit)
            else:
                stream.submit(task)

    def destroy(self) -> None:
        self._require_complete()
        self.discard()

    def discard(self) -> None:
        self._nodes, self._replay, self._joined, self.is_destroyed = (), [], None, True
        while self.handles:
            handles.withdraw(self.handles.pop())

    def trace_events(self) -> list[dict[str, Any]]:
        """The tasks in the trace viewer's format, a tick each."""
        return [
            {"name": task.name, "ph": "X", "pid": 0, "tid": lane, "ts": k, "dur": 1, "args": {"after": sorted(after)}}
            for k, (lane, task, after) in enumerate(self._nodes)
        ]


def _is_plain_work(task: Task) -> bool:
    return isinstance(task, Work) and not isinstance(task, ValueWrite)


def _with_waits_after_writes(nodes: Sequence[Node]) -> Sequence[Node]:
    """A replay takes one stream, so a wait must not come before the write of another lane that would end it."""
    writes = [(k, node.task) for k, node in enumerate(nodes) if isinstance(node.task, ValueWrite)]
    for position, (_, wait, _) in enumerate(nodes):
        if isinstance(wait, ValueWait):
            end = next((k for k, write in writes if wait.is_ended_by(write)), position)
            if end > position and (reordered := _moved_behind(nodes, position, end)):
                return _with_waits_after_writes(reordered)
    return nodes


def _moved_behind(nodes: Sequence[Node], early: int, late: int) -> list[Node] | None:
    """Makes node `early` follow node `late`, and takes along all that follows it. None if `late` is among those."""
    moved = {early}
    for k in range(early + 1, late + 1):
        if nodes[k].after & moved:
            moved.add(k)
    if late in moved:
        return None
    order = [*(k for k in range(late + 1) if k not in moved), *sorted(moved), *range(late + 1, len(nodes))]
    new_position = {old: new for new, old in enumerate(order)}
    afters = {k: node.after for k, node in enumerate(nodes)} | {early: nodes[early].after | {late}}
    return [nodes[k]._replace(after=frozenset(new_position[old] for old in afters[k])) for k in order]


def _straight_runs(nodes: Sequence[GraphNode]) -> list[range]:
    """The positions of nodes that follow one another in a lane, with no fork or join between them."""
    followers = Counter(earlier for node in nodes for earlier in node.after)
    starts = [
        k
        for k, node in enumerate(nodes)
        if node.after != {k - 1} or followers[k - 1] > 1 or node.lane != nodes[k - 1].lane
    ]
    return [range(*ends) for ends in itertools.pairwise([*starts, len(nodes)])]
