"""Timers."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from . import machine
from .report import duration

Timer = Callable[[], float]  # runs something, and returns the seconds for one run of it
Result = dict[str, Any]

ROUNDS = 7
SETTLING_SECONDS = 0.03  # PyTorch's threads spin for a while after a call, and would slow the next


def fastest(timers: dict[str, Timer], rounds: int = ROUNDS) -> dict[str, float]:
    """Interleaved, so that a noisy moment harms all alike."""
    runs = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(run[name] for run in runs) for name in timers}


def reported(timers: dict[str, Timer], rounds: int = ROUNDS) -> dict[str, float]:
    """Those of the fastest times that mean something."""
    if machine.is_simulated():
        fastest(timers, 1)  # only to show that the timers work
        return {}
    return fastest({name: timer for name, timer in timers.items() if name != "peer" or machine.has_peer()}, rounds)


def gpu_launches() -> int:
    """Between two events."""
    return 1 if machine.is_simulated() else 20


def wall_timer(call: Callable[[], object], calls: int = 1, then: Callable[[], object] = lambda: None) -> Timer:
    def timer() -> float:
        time.sleep(SETTLING_SECONDS)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = time.perf_counter() - start
        then()
        return seconds / calls

    return timer


def event_timer(call: Callable[[], object], new_event: Callable[..., Any]) -> Timer:
    """With PyTorch's events or ours, which have the same methods."""
    (start, end), launches = (new_event(enable_timing=True) for _ in range(2)), gpu_launches()

    def timer() -> float:
        call()  # keeps the device busy, so that the first launch's latency is not counted
        start.record()
        for _ in range(launches):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / launches

    return timer


def python_timer(*arguments: str, **environment: str) -> Timer:
    command = [sys.executable, *arguments]
    return wall_timer(lambda: subprocess.run(command, env=os.environ | environment, check=True, capture_output=True))


def at_most(seconds: float) -> Result:
    return {"aim": duration(seconds), "most": seconds}
