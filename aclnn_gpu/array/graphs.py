"""Capture and replay."""

import contextlib
from collections.abc import Iterator

from ..core import handles
from ..core.status import AclError, Status
from ..runtime import graph
from .ordering import submit
from .recording import Recording
from .storage import Storage
from .streams import as_device, context_of, refuse_while_capturing, selection, stream_on


class Graph:
    """What `capture` recorded. It keeps alive every tensor that it uses."""

    def __init__(self) -> None:
        self._graph: graph.AclGraph | None = None
        self._reads: list[Storage] = []
        self._writes: list[Storage] = []

    def replay(self) -> None:
        """Queues the calls again, on the present contents of the same tensors."""
        refuse_while_capturing("a graph was replayed")
        if (built := self._graph) is None:
            raise AclError(
                Status.ACL_ERROR_RT_STREAM_NOT_CAPTURED, "the graph is empty, as its capture did not end well"
            )
        stream = stream_on(built.context.device)
        submit(stream, lambda: built.replay(stream), self._reads, self._writes)


@contextlib.contextmanager
def capture(device: int | None = None) -> Iterator[Graph]:
    """Inside `with`, this thread's calls are recorded and not run."""
    refuse_while_capturing("capture() was called")
    result, recording, outer = Graph(), Recording(context_of(as_device(device))), selection.device
    selection.recording, selection.device = recording, recording.device
    try:
        yield result
        handles.withdraw(recording.capture.end(recording.stream))
        result._graph = recording.capture.graph
        result._reads, result._writes = list(recording.reads - recording.writes), list(recording.writes)
    finally:
        selection.recording, selection.device = None, outer
        recording.stream.destroy()
