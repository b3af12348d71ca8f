"""Orders each call against all other work on its memory, ours or another library's."""

from collections.abc import Callable, Sequence

from ..backends.interface import Queue
from ..core.status import AclError, Status
from ..runtime.event import Mark, Wait
from ..runtime.stream import AclStream
from ..runtime.tasks import Work
from .errors import keep_for_good, note_leaders, wait_and_raise, with_leaders
from .foreign import all_streams, foreign_queues
from .owned import OwnedStorage
from .storage import Storage


def submit(
    stream: AclStream, queue: Callable[[], None] | Work, reads: Sequence[Storage], writes: Sequence[Storage]
) -> None:
    """Submits work, or calls `queue`, with the stream ordered against all other work on the storages, ours or not."""
    sources, must_finish = [], False
    for storage in (*reads, *writes):
        must_finish |= storage.is_host_visible
        if storage.usage.foreign_streams:
            sources.append(storage.usage.foreign_streams)
    others = foreign_queues(stream.context.device, sources) if sources else ()
    for theirs in others:
        if theirs.is_capturing():
            return _add_to_their_graph(theirs, queue, (*reads, *writes), stream)

    for storage in reads:
        usage = storage.usage
        if stream not in usage.readers:
            if usage.writer and usage.writer is not stream:
                _follow(stream, usage.writer)
            usage.readers |= {stream}
    for storage in writes:
        usage = storage.usage
        if usage.writer is not stream or len(usage.readers) > (stream in usage.readers):
            for other in usage.readers | {usage.writer}:
                if other and other is not stream:
                    _follow(stream, other)
            usage.writer, usage.readers = stream, frozenset()

    # On CUDA an array stream never has a backlog, so its queue can be used directly.
    for theirs in others:
        stream.queue.wait(theirs.record())
    try:
        if isinstance(queue, Work):
            stream.submit(queue)
        else:
            queue()
        if others:
            _hand_back(stream, others)
    except KeyboardInterrupt:  # the work may be queued, on memory that the program can reach without us
        if others:
            _hand_back(stream, others)
        raise
    if must_finish:
        wait_and_raise(stream)


def _follow(stream: AclStream, leader: AclStream) -> None:
    """Orders the stream's next work after all that is now on `leader`."""
    leader.scheduler.retire()  # fences the work so far, so that its errors are known once the mark is reached
    mark = Mark("aclrtRecordEvent")
    leader.submit(mark)
    note_leaders(stream, with_leaders(leader))
    stream.submit(Wait(mark))


def _hand_back(stream: AclStream, others: Sequence[Queue]) -> None:
    done = stream.queue.record()
    for theirs in others:
        theirs.wait(done)
    stream.scheduler.runner.checkpoint()  # so that their arrays are held no longer than they must be


def _add_to_their_graph(theirs: Queue, work: object, storages: Sequence[Storage], stream: AclStream) -> None:
    """Records the work in another library's capture.

    Our stream stays out of it: once it had joined their capture, all its other work would be recorded too.
    """
    if not isinstance(work, Work):
        raise AclError(
            Status.ACL_ERROR_RT_STREAM_CAPTURED,
            "a shared tensor was read, or a graph replayed, while another library is capturing; do that outside it",
        )
    ours = [storage for storage in storages if isinstance(storage, OwnedStorage)]
    for storage in ours:
        _finish_work_on(storage)
    for command in work.commands:
        command(theirs)
    for storage in ours:
        storage.share(all_streams)
    if ours or work.reporters:
        keep_for_good(work, stream.context)


def _finish_work_on(storage: Storage) -> None:
    """Waits on the host for all work on `storage`, since a capturing stream cannot wait for work outside its graph."""
    for stream in storage.usage.readers | {storage.usage.writer}:
        if stream:
            stream.drain()


def hand_over(storage: Storage, stream: AclStream, consumer: int) -> None:
    """Orders another library's CUDA stream after all our work on `storage`."""
    theirs = stream.context.device.native.create_queue(consumer)
    if theirs.is_capturing():
        _finish_work_on(storage)
    else:
        submit(stream, lambda: theirs.wait(stream.queue.record()), [], [storage])
