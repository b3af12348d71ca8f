"""CUDA's streams, events and graphs. Ours are non-blocking, so nothing here waits for the null stream."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...core.finalisers import on_release
from ...core.status import AclError
from ...core.threads import new_lock
from ..interface import Command, DriverCalls, GraphNode, Rows
from .driver import NOT_READY, PrimaryContext, runtime, translated

_LARGEST_PITCH = 2**31 - 1  # of a 2D copy

# By device, and by whether they are timed. Recording one again does not affect the waits already queued for it.
_spare_events: defaultdict[tuple[PrimaryContext, bool], list[int]] = defaultdict(list)


class CudaFence:
    def __init__(self, queue: "CudaQueue", is_timed: bool) -> None:
        self._selection, spares = queue.selection, _spare_events[queue.selection, is_timed]
        try:
            self.event = spares.pop()
        except IndexError:
            flags = 0 if is_timed else runtime.eventDisableTiming
            self.event = self._selection.call(runtime.eventCreateWithFlags, flags)
        self._token = on_release(spares.append, self.event)
        self._selection.enqueue(runtime.eventRecord, self.event, queue.handle)

    def is_reached(self) -> bool:
        status = self._selection.call(runtime.eventQuery, self.event)
        if status not in (0, NOT_READY):
            raise translated(runtime.CUDARuntimeError(status))
        return not status

    def milliseconds_since(self, start: "CudaFence") -> float:
        return float(self._selection.call(runtime.eventElapsedTime, start.event, self.event))


class CudaQueue:
    is_asynchronous = True

    def __init__(self, selection: PrimaryContext, handle: int | None = None) -> None:
        if handle is None:
            selection.sweep()
            handle = selection.call(runtime.streamCreateWithFlags, runtime.streamNonBlocking)
            self._token = selection.own(handle, runtime.streamDestroy)
        self.selection, self.handle = selection, handle

    def run(self, commands: Iterable[Command], spares_a_core: bool = False) -> None:
        for command in commands:
            command(self)

    def copy(self, rows: Rows) -> None:
        if rows.height == 1 or max(rows.target_pitch, rows.source_pitch) > _LARGEST_PITCH:
            for row in range(rows.height):
                target, source = rows.target + row * rows.target_pitch, rows.source + row * rows.source_pitch
                self.selection.call(runtime.memcpyAsync, target, source, rows.width, runtime.memcpyDefault, self.handle)
        else:
            self.selection.call(runtime.memcpy2DAsync, *rows, runtime.memcpyDefault, self.handle)

    def fill(self, address: int, byte: int, count: int) -> None:
        self.selection.enqueue(runtime.memsetAsync, address, byte, count, self.handle)

    def record(self, is_timed: bool = False) -> CudaFence:
        return CudaFence(self, is_timed)

    def wait(self, fence: CudaFence) -> None:
        self.selection.enqueue(runtime.streamWaitEvent, self.handle, fence.event)

    def is_empty(self) -> bool:
        return not self.selection.call(runtime.streamQuery, self.handle)

    def is_capturing(self) -> bool:
        if self.handle <= runtime.streamLegacy:  # which cannot capture, nor be asked while a blocking stream does
            return False
        return bool(self.selection.enqueue(runtime.streamIsCapturing, self.handle))

    def driver_calls(self) -> DriverCalls | None:
        return self.selection.driver_calls(self.handle)


class CudaGraph:
    """A command that runs the nodes. They are played to private streams under capture, so that lanes stay parallel."""

    def __init__(self, nodes: Sequence[GraphNode], selection: PrimaryContext) -> None:
        origin, call = CudaQueue(selection), selection.call
        lanes = {lane: CudaQueue(selection) for lane in {node.lane for node in nodes}}
        try:
            call(runtime.streamBeginCapture, origin.handle, runtime.streamCaptureModeRelaxed)
            _play(nodes, origin, lanes)
            graph = call(runtime.streamEndCapture, origin.handle)
        except BaseException:
            with contextlib.suppress(AclError):  # which would only say that the capture is broken
                call(runtime.graphDestroy, call(runtime.streamEndCapture, origin.handle))
            raise
        self._tokens = [selection.own(graph, runtime.graphDestroy)]
        self._executable = call(runtime.graphInstantiate, graph)
        self._tokens.append(selection.own(self._executable, runtime.graphExecDestroy))
        self._lock = new_lock()  # CUDA's graphs are not thread-safe, and a launch releases the GIL

    def __call__(self, queue: CudaQueue) -> None:
        with self._lock:
            queue.selection.enqueue(runtime.graphLaunch, self._executable, queue.handle)


def _play(nodes: Sequence[GraphNode], origin: CudaQueue, lanes: dict[int, CudaQueue]) -> None:
    start = origin.record()
    for queue in lanes.values():
        queue.wait(start)
    awaited = {position for node in nodes for position in node.after if nodes[position].lane != node.lane}
    ends: dict[int, CudaFence] = {}
    for position, (lane, commands, after) in enumerate(nodes):
        queue = lanes[lane]
        for earlier in after:
            if nodes[earlier].lane != lane:
                queue.wait(ends[earlier])
        for command in commands:
            command(queue)
        if position in awaited:
            ends[position] = queue.record()
    for queue in lanes.values():
        origin.wait(queue.record())
