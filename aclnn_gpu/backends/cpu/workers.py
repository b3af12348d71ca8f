"""Spreads one large kernel over the cores."""

import os
import queue
import threading
from collections.abc import Callable

from ...core.threads import is_exiting, start_thread


class _Job:
    """Pieces are claimed rather than assigned, so a job never waits for a helper that is busy elsewhere."""

    def __init__(self, work: Callable[[int, int], None], size: int, pieces: int) -> None:
        self._work = work
        self._unclaimed = iter([(size * k // pieces, size * (k + 1) // pieces) for k in range(pieces)])
        self._unfinished = iter(range(pieces - 1, -1, -1))
        self.done = threading.Lock()
        self.done.acquire()

    def contribute(self) -> None:
        for begin, end in self._unclaimed:
            self._work(begin, end)
            if next(self._unfinished) == 0:
                self.done.release()


class Workers:
    """Safe for concurrent callers and across a fork."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._forget_helpers()
        os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._unstarted = iter(range(self.threads - 1))

    def run(self, work: Callable[[int, int], None], size: int, pieces: int) -> None:
        """Calls `work(begin, end)` on `pieces` ranges that cover `size`, and returns when all are done."""
        if is_exiting():
            return work(0, size)
        for _ in self._unstarted:
            start_thread(self._help)
        job = _Job(work, size, pieces)
        for _ in range(min(pieces, self.threads) - 1):
            self._jobs.put(job)
        job.contribute()
        job.done.acquire()

    def _help(self) -> None:
        while True:
            self._jobs.get().contribute()
