"""The threads that help with a batch of kernels."""

import array
import os
import queue
from collections.abc import Callable

from ...core.partitions import may_fuse
from ...core.threads import is_exiting, start_thread

NANOSECONDS_PER_PIECE = 5_000  # of a launch, that a thread claims at a time

Entry = Callable[[int, int, int], None]


class Workers:
    """The threads that share the work of kernels. They are safe for concurrent callers and across a fork."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._forget_helpers()
        os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[int], None]] = queue.SimpleQueue()
        self._unstarted = iter(range(self.threads - 1))

    def run(self, run_batch: Entry, records: "array.array[int]", threads: int) -> None:
        """Runs a batch on `threads` threads, with the GIL released until all is done. See kernels/cpu/batch.py."""
        state = array.array("q", (0, 0, may_fuse(), 0))

        def join(length: int) -> None:
            run_batch(length, records.buffer_info()[0], state.buffer_info()[0])

        try:
            if threads > 1 and not is_exiting():
                for _ in self._unstarted:
                    start_thread(self._help)
                for _ in range(threads - 1):
                    self._jobs.put(join)
            join(len(records))
        finally:
            state[0] = -1  # or after an interrupt the helpers would wait for ever

    def _help(self) -> None:
        while True:
            self._jobs.get()(0)
