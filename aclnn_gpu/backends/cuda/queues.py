"""CUDA's streams, events and graphs. Ours are non-blocking, so nothing here waits for the null stream."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ...core.finalisers import on_release
from ...core.status import AclError
from ...core.threads import new_lock
from ..interface import Command, DriverCalls, GraphNode, Rows
from .driver import NOT_READY, PrimaryContext, runtime, translated
from .handles import LibraryHandles
from .library_calls import LibraryCall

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

    def hurry(self) -> None:
        """A GPU takes none of the host's cores."""

    def copy(self, rows: Rows) -> None:
        if rows.height == 1 or max(rows.target_pitch, rows.source_pitch) > _LARGEST_PITCH:
            for row in range(rows.height):
                target, source = rows.target + row * rows.target_pitch, rows.source + row * rows.source_pitch
                self.selection.call(runtime.memcpyAsync, target, source, rows.width, runtime.memcpyDefault, self.handle)
        else:
            self.selection.call(runtime.memcpy2DAsync, *rows, runtime.memcpyDefault, self.handle)

    def fill(self, address: int, byte: int, count: int) -> None:
        self.selection.enqueue(runtime.memsetAsync, address, byte, count, self.handle)

    @functools.cached_property
    def libraries(self) -> LibraryHandles:
        return LibraryHandles(self.selection, self.handle)

    def call_library(self, call: LibraryCall, arguments: Sequence[int]) -> None:
        self.libraries.run(call.function, *call.constants, *arguments)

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
    """A command that runs the nodes. They are played to private streams under capture, so that lanes stay parallel.

    CuPy refuses to call cuBLAS or cuSOLVER under capture. So a library call ends one of CUDA's graphs, and the next
    launch begins another.
    """

    def __init__(self, nodes: Sequence[GraphNode], selection: PrimaryContext) -> None:
        recorder = _GraphRecorder(selection)
        try:
            recorder.play(nodes)
        except BaseException:
            recorder.abandon()
            raise
        self._parts, self._tokens = recorder.parts, recorder.tokens
        self._lock = new_lock()  # CUDA's graphs are not thread-safe, and a launch releases the GIL

    def __call__(self, queue: CudaQueue) -> None:
        with self._lock:
            for part in self._parts:
                part(queue)


class _GraphRecorder:
    """Turns nodes into parts that run one after another: CUDA's graphs, and the library calls between them."""

    def __init__(self, selection: PrimaryContext) -> None:
        self.selection, self._origin = selection, CudaQueue(selection)
        self.parts: list[Command] = []
        self.tokens: list[object] = []
        # These three describe the capture in progress.
        self._start: CudaFence | None = None
        self._joined: dict[CudaQueue, None] = {}
        self._ends: dict[int, CudaFence] = {}  # by the node's position

    def play(self, nodes: Sequence[GraphNode]) -> None:
        lanes = {lane: _LaneQueue(self) for lane in {node.lane for node in nodes}}
        awaited = {position for node in nodes for position in node.after if nodes[position].lane != node.lane}
        for position, (lane, commands, after) in enumerate(nodes):
            queue = lanes[lane]
            for earlier in after:
                if nodes[earlier].lane != lane and earlier in self._ends:  # or else it is in an earlier part
                    queue.wait(self._ends[earlier])
            queue.run(commands)
            if position in awaited and queue.stream in self._joined:
                self._ends[position] = queue.record()
        self.end_part()

    def join(self, stream: CudaQueue) -> None:
        """Draws a stream into the capture, which begins if need be."""
        if self._start is None:
            self.selection.call(runtime.streamBeginCapture, self._origin.handle, runtime.streamCaptureModeRelaxed)
            self._start = self._origin.record()
        if stream not in self._joined:
            stream.wait(self._start)
            self._joined[stream] = None

    def end_part(self) -> None:
        if self._start is None:
            return
        for stream in self._joined:
            self._origin.wait(stream.record())
        self._start, self._joined, self._ends = None, {}, {}
        graph = self.selection.call(runtime.streamEndCapture, self._origin.handle)
        self.tokens.append(self.selection.own(graph, runtime.graphDestroy))
        executable = self.selection.call(runtime.graphInstantiate, graph)
        self.tokens.append(self.selection.own(executable, runtime.graphExecDestroy))
        self.parts.append(lambda queue: queue.selection.enqueue(runtime.graphLaunch, executable, queue.handle))

    def abandon(self) -> None:
        call = self.selection.call
        with contextlib.suppress(AclError):  # which would only say that the capture is broken, or has not begun
            call(runtime.graphDestroy, call(runtime.streamEndCapture, self._origin.handle))


class _LaneQueue(CudaQueue):
    """A lane of a graph that is being recorded. Using its handle puts it under capture."""

    def __init__(self, recorder: _GraphRecorder) -> None:
        self.selection, self.stream, self._recorder = recorder.selection, CudaQueue(recorder.selection), recorder

    @property
    def handle(self) -> int:  # type: ignore[override]
        self._recorder.join(self.stream)
        return self.stream.handle

    def call_library(self, call: LibraryCall, arguments: Sequence[int]) -> None:
        self._recorder.end_part()
        self._recorder.parts.append(lambda queue: queue.call_library(call, arguments))
