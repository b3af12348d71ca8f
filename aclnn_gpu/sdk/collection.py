"""Moves Python's automatic garbage collection to a thread that holds no locks and that nobody waits for.

A collection can start at any allocation, and freeing a tensor takes torch_npu's allocator mutex. In our code, or on a
stream's worker, that can deadlock with a thread that has the mutex and is calling us. The client does not guard against
this, since CANN runs no Python. So the first threshold is put out of reach, but for a moment at each tick.
"""

import atexit
import gc
import os
import time

from ..core.threads import new_lock, start_thread
from ..runtime import context

_OUT_OF_REACH = 2**30 + 1
_TICK_SECONDS = 0.02


class Collector:
    def __init__(self) -> None:
        self._threshold = gc.get_threshold()[0]
        self._turn = new_lock()
        self._is_stopped = False

    def start(self) -> None:
        if start_thread(self._run):
            gc.set_threshold(_OUT_OF_REACH)
            atexit.register(self._stop)
            os.register_at_fork(after_in_child=self._hand_back)

    def _run(self) -> None:
        while not self._is_stopped:
            time.sleep(_TICK_SECONDS)
            with self._turn:
                if not self._is_stopped:
                    self._collect_if_due()

    def _collect_if_due(self) -> None:
        if (chosen := gc.get_threshold()[0]) != _OUT_OF_REACH:  # by the program, since the last tick
            self._threshold = chosen
        if gc.get_count()[0] > self._threshold:
            context.this_thread.context = context.latest_default  # or the wheel's destructors would start device 0
            gc.set_threshold(self._threshold)
            _ = set[None]()  # at which Python collects by its own rules
        gc.set_threshold(_OUT_OF_REACH)

    def _stop(self) -> None:
        """A daemon that is cut off inside a C++ destructor aborts the process."""
        with self._turn:
            self._is_stopped = True

    def _hand_back(self) -> None:
        if gc.get_threshold()[0] == _OUT_OF_REACH:
            gc.set_threshold(self._threshold)
