"""The threads that help with a batch of kernels."""

import array
import os
import queue
from collections.abc import Callable

from ...core.partitions import may_fuse
from ...core.threads import is_exiting, start_thread

NANOSECONDS_PER_PIECE = 5_000  # of a launch, that a thread claims at a time
_PIECES_PER_THREAD = 8
# At the end of a launch the other threads wait for the last piece, so a long launch gets more.
_LONG_PIECE_NANOSECONDS = 100_000
_MOST_PIECES_PER_THREAD = 64

Entry = Callable[[int, int, int], None]


class Workers:
    """The threads that share the work of kernels. They are safe for concurrent callers and across a fork."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._forget_helpers()
        os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[int], None]] = queue.SimpleQueue()
        self._held_back: dict[Callable[[int], None], None] = {}  # a job of each batch that is sparing a core
        self._unstarted = iter(range(self.threads - 1))

    def pieces_of(self, units: int, nanoseconds: float) -> int:
        """How many pieces to cut a launch into: a multiple of the threads, unless each is one unit or they are few."""
        share = nanoseconds / self.threads
        each = min(share // NANOSECONDS_PER_PIECE, _PIECES_PER_THREAD)
        each = max(each, min(share // _LONG_PIECE_NANOSECONDS, _MOST_PIECES_PER_THREAD))
        return min(units, int(each * self.threads or nanoseconds // NANOSECONDS_PER_PIECE)) or 1

    def run(self, run_batch: Entry, records: "array.array[int]", threads: int, spares_a_core: bool = False) -> None:
        """Runs a batch on up to `threads` threads, with the GIL released until all is done. See kernels/cpu/batch.py.

        If it spares a core, it takes that too once `hurry` is called.
        """
        state, threads = array.array("q", (0, 0, may_fuse(), 0)), min(threads, self.threads)
        is_held_back = spares_a_core and threads == self.threads

        def join(length: int) -> None:
            run_batch(length, records.buffer_info()[0], state.buffer_info()[0])

        try:
            if threads > 1 and not is_exiting():
                for _ in self._unstarted:
                    start_thread(self._help)
                for _ in range(threads - 1 - is_held_back):
                    self._jobs.put(join)
                if is_held_back:
                    self._held_back[join] = None
            join(len(records))
        finally:
            state[0] = -1  # or after an interrupt the helpers would wait for ever
            self._held_back.pop(join, None)

    def hurry(self) -> None:
        for join in list(self._held_back):
            self._held_back.pop(join, None)
            self._jobs.put(join)

    def _help(self) -> None:
        while True:
            self._jobs.get()(0)
