"""Child processes that exchange objects with their parent, and that leave nothing running when they are ended."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO

_PR_SET_CHILD_SUBREAPER = 36
_DYING_SECONDS = 10  # a process that is stuck in a driver may never go


class Child:
    """Its standard input is the connection, which so passes through any launcher. What it prints goes to `log`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: IO[str] | int = 2) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(command, env=environment, stdin=theirs.fileno(), stdout=log, stderr=log)

    def end(self, grace: float = 0) -> int | None:
        """Returns its exit status. For `grace` seconds it may still end by itself."""
        if self.process.returncode is None:
            family = descendants(self.process.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
            kill(family + [self.process.pid] * (self.process.returncode is None))
        self.connection.close()
        return self.process.poll()


def connect() -> Connection:
    """To the parent, from a Child. Its own children do not get the connection."""
    connection = Connection(os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return connection


def adopt_orphans() -> None:
    """Keeps a process among our descendants when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _parents() -> dict[int, int]:
    """Of the processes that have not ended. One whose first thread has ended may still hold a device in another."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            state, parent, *rest = (path / "stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z" or int(rest[15]) > 1:
                found[int(path.name)] = int(parent)
    return found


def descendants(ancestor: int) -> list[int]:
    """A process group would not do, as Triton's compiler and the ranks of a job start groups of their own."""
    children: dict[int, list[int]] = defaultdict(list)
    for child, parent in _parents().items():
        children[parent].append(child)
    found = children.pop(ancestor, [])
    for process in found:
        found += children.pop(process, [])
    return found


def kill(processes: Sequence[int]) -> None:
    """Waits until they are gone, since giving back a device's memory would disturb a timing."""
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_SECONDS
    while _parents().keys() & processes and time.monotonic() < deadline:
        time.sleep(0.02)
