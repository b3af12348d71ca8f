"""CUDA's streams, events and graphs. Ours are non-blocking, so nothing here waits for the null stream."""

import contextlib
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence

from ..interface import GraphNode, Rows
from .driver import CUDA_ERRORS, NOT_READY, Selection, runtime

_LARGEST_PITCH = 2**31 - 1  # of a 2D copy

# By device, and by whether they are timed. Recording one again does not affect the waits already queued for it.
_spare_events: defaultdict[tuple[Selection, bool], list[int]] = defaultdict(list)


class CudaFence:
    event = 0

    def __init__(self, queue: "CudaQueue", is_timed: bool) -> None:
        self._selection, self._spares = queue.selection, _spare_events[queue.selection, is_timed]
        with self._selection:
            try:
                self.event = self._spares.pop()
            except IndexError:
                self.event = runtime.eventCreateWithFlags(0 if is_timed else runtime.eventDisableTiming)
            runtime.eventRecord(self.event, queue.handle)

    def __del__(self) -> None:
        if self.event:
            self._spares.append(self.event)

    def is_reached(self) -> bool:
        with self._selection:
            status = runtime.eventQuery(self.event)
            if status not in (0, NOT_READY):
                raise runtime.CUDARuntimeError(status)
        return not status

    def milliseconds_since(self, start: "CudaFence") -> float:
        with self._selection:
            return float(runtime.eventElapsedTime(start.event, self.event))


class CudaQueue:
    is_asynchronous = True

    def __init__(self, selection: Selection, handle: int | None = None) -> None:
        if handle is None:
            selection.sweep()
            with selection:
                handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            _destroy_after(self, selection, runtime.streamDestroy, handle)
        self.selection, self.handle = selection, handle

    def copy(self, rows: Rows) -> None:
        with self.selection:
            if rows.height == 1 or max(rows.target_pitch, rows.source_pitch) > _LARGEST_PITCH:
                for row in range(rows.height):
                    target, source = rows.target + row * rows.target_pitch, rows.source + row * rows.source_pitch
                    runtime.memcpyAsync(target, source, rows.width, runtime.memcpyDefault, self.handle)
            else:
                runtime.memcpy2DAsync(*rows, runtime.memcpyDefault, self.handle)

    def fill(self, address: int, byte: int, count: int) -> None:
        with self.selection:
            runtime.memsetAsync(address, byte, count, self.handle)

    def record(self, is_timed: bool = False) -> CudaFence:
        return CudaFence(self, is_timed)

    def wait(self, fence: CudaFence) -> None:
        with self.selection:
            runtime.streamWaitEvent(self.handle, fence.event)

    def is_empty(self) -> bool:
        with self.selection:
            return not runtime.streamQuery(self.handle)

    def is_capturing(self) -> bool:
        if self.handle <= runtime.streamLegacy:  # which cannot capture, nor be asked while a blocking stream does
            return False
        with self.selection:
            return bool(runtime.streamIsCapturing(self.handle))


class CudaGraph:
    """A command that runs the nodes. They are played to private streams under capture, so that lanes stay parallel."""

    def __init__(self, nodes: Sequence[GraphNode], selection: Selection) -> None:
        origin = CudaQueue(selection)
        lanes = {lane: CudaQueue(selection) for lane in {node.lane for node in nodes}}
        with selection:
            runtime.streamBeginCapture(origin.handle, runtime.streamCaptureModeRelaxed)
            try:
                _play(nodes, origin, lanes)
            except BaseException:
                with contextlib.suppress(*CUDA_ERRORS):  # which would only say that the capture is broken
                    runtime.graphDestroy(runtime.streamEndCapture(origin.handle))
                raise
            graph = runtime.streamEndCapture(origin.handle)
            _destroy_after(self, selection, runtime.graphDestroy, graph)
            self._executable = runtime.graphInstantiate(graph)
            _destroy_after(self, selection, runtime.graphExecDestroy, self._executable)
        self._lock = threading.Lock()  # CUDA's graphs are not thread-safe, and a launch releases the GIL

    def __call__(self, queue: CudaQueue) -> None:
        with self._lock, queue.selection:
            runtime.graphLaunch(self._executable, queue.handle)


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


def _destroy_after(owner: object, selection: Selection, destroy: Callable[[int], None], handle: int) -> None:
    weakref.finalize(owner, selection.discard, destroy, handle).atexit = False
