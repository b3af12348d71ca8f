"""Threads and objects that a dead or frozen peer may hold up for ever."""

import ctypes
import os
from collections.abc import Callable
from signal import SIG_BLOCK, SIGPIPE, pthread_sigmask
from time import monotonic, sleep

from ..core.threads import start_thread

_jobs: set[Callable[[], None]] = set()
os.register_at_fork(after_in_child=_jobs.clear)


def shield_thread() -> None:
    """Blocks SIGPIPE on this thread and those that it starts, or a write to a dead peer could kill the program."""
    pthread_sigmask(SIG_BLOCK, {SIGPIPE})


def start_background_job(job: Callable[[], None]) -> None:
    """Calls `job` on a thread of its own, if one is to be had. The exit will wait a while for it."""

    def run() -> None:
        try:
            job()
        finally:
            _jobs.discard(job)

    _jobs.add(job)
    if not start_thread(run):
        run()


def wait_for_background_jobs(seconds: float) -> None:
    expiry = monotonic() + seconds
    while _jobs and monotonic() < expiry:
        sleep(0.01)


def abandon(thing: object) -> None:
    """Keeps `thing` from ever being destroyed.

    That would wait for threads that are stuck, or that a fork left behind.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
