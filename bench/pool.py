"""Runs cases in worker processes, so that one which fails, crashes or hangs costs only itself.

Cases go in waves, one for each worker. All of a wave compile and check at once. Each is then timed in turn, while the
other workers wait for a message and so do nothing.
"""

import contextlib
import math
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from typing import IO, Any, NamedTuple

from .processes import Child, connect
from .report import Result

_SHARE = 0.5  # of the time that is left, for one wave or one timing, so that a case that hangs cannot starve the rest
_EXIT_SECONDS = 2
_START = "the start of a worker"
_NO_TIME = {"unfinished": "the time ran out"}


class Ready(NamedTuple):
    """A job yields this when it has done what can be done beside others. It goes on when the machine is quiet."""

    checked: Result | None = None  # what is kept if the time runs out


Job = Callable[[], Iterable[Result | Ready]]


class _Done(NamedTuple):
    is_fit: bool  # for another job


def alone(results: Callable[[], Iterable[Result]]) -> Job:
    """A job that is all timing."""

    def job() -> Iterator[Result | Ready]:
        yield Ready()
        yield from results()

    return job


def serve(jobs: Mapping[str, Job], settle: Callable[[], object]) -> None:
    """A worker's life. `settle` waits for the devices, and raises if one has faulted."""
    with connect() as connection, contextlib.suppress(EOFError):
        connection.send(list(jobs))
        while True:
            name = connection.recv()
            try:
                for message in jobs[name]():
                    if isinstance(message, Ready):
                        settle()
                    connection.send(message)
                    if isinstance(message, Ready):
                        connection.recv()
            except Exception as error:
                traceback.print_exc()
                connection.send({"case": name, "failed": " ".join(f"{type(error).__name__}: {error}".split())[:300]})
            try:
                settle()
            except Exception:
                traceback.print_exc()
                connection.send(_Done(is_fit=False))
            else:
                connection.send(_Done(is_fit=True))


class _Worker(Child):
    job: str | None = _START
    is_ready = False
    checked: Result | None = None


class Pool:
    """`patience` is the seconds that a worker may be silent, and `deadline` is on the clock `time.monotonic`."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        size: int = 1,
        patience: float = 3600,
        deadline: float = math.inf,
        log: IO[str] | int = 2,
    ) -> None:
        self._start = lambda: _Worker(command, environment, log)
        self._size, self._patience, self._deadline = size, patience, deadline
        self._workers: list[_Worker] = []
        self._waiting: deque[str] | None = None  # until a worker has named the jobs

    def results(self) -> Iterator[Result]:
        """A job that does not end well gives one that says why."""
        try:
            while self._waiting is None or self._waiting:
                wanted = min(self._size, len(self._waiting or range(self._size)))
                if time.monotonic() < self._deadline:
                    self._workers += [self._start() for _ in range(wanted - len(self._workers))]
                    yield from self._listen(1)
                if not self._workers or time.monotonic() >= self._deadline:
                    break
                yield from self._wave()
            reason = _NO_TIME if time.monotonic() >= self._deadline else {"unfinished": "no worker would start"}
            yield from ({"case": name} | reason for name in self._waiting or ())
        finally:
            for worker in self._workers:
                worker.end()

    def _wave(self) -> Iterator[Result]:
        for worker in self._workers:
            if self._waiting:
                worker.job, worker.checked = self._waiting.popleft(), None
                self._tell(worker, worker.job)
        yield from self._listen(_SHARE)
        for worker in [worker for worker in self._workers if worker.is_ready]:
            worker.is_ready = False
            self._tell(worker, "go on")
            yield from self._listen(_SHARE)

    def _tell(self, worker: _Worker, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # listening will find that it has ended
            worker.connection.send(message)

    def _listen(self, share: float) -> Iterator[Result]:
        """Until every worker is idle or ready, or that share of the remaining time is spent."""
        heard = dict.fromkeys(self._workers, now := time.monotonic())
        end = now + share * (self._deadline - now)
        while busy := [worker for worker in self._workers if worker.job and not worker.is_ready]:
            until = min(end, min(map(heard.__getitem__, busy)) + self._patience)
            speaking = wait([worker.connection for worker in busy], max(until - time.monotonic(), 0))
            for worker in busy:
                if worker.connection in speaking:
                    yield from self._hear(worker)
                    heard[worker] = time.monotonic()
                elif time.monotonic() >= heard[worker] + self._patience:
                    self._dismiss(worker)
                    yield {"case": worker.job, "failed": f"it hung, or took over {self._patience:.0f} s"}
                elif time.monotonic() >= end:
                    self._dismiss(worker)
                    yield {"case": worker.job} | (worker.checked or {}) | _NO_TIME

    def _hear(self, worker: _Worker) -> Iterator[Result]:
        try:
            message = worker.connection.recv()
        except (EOFError, ConnectionError):
            yield {
                "case": worker.job,
                "failed": f"its process ended with status {self._dismiss(worker, _EXIT_SECONDS)}",
            }
            return
        if isinstance(message, list):
            worker.job, self._waiting = None, deque(message) if self._waiting is None else self._waiting
        elif isinstance(message, Ready):
            worker.is_ready, worker.checked = True, message.checked
        elif not isinstance(message, _Done):
            yield message
        elif message.is_fit:
            worker.job = None
        else:
            self._dismiss(worker)
            yield {"case": f"after {worker.job}", "failed": "the device can no longer be used"}

    def _dismiss(self, worker: _Worker, grace: float = 0) -> int | None:
        self._workers.remove(worker)
        return worker.end(grace)
