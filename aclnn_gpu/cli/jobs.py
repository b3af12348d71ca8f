"""Runs a job so that whoever signals this process might as well have signalled the job."""

import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from signal import SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2

_PASSED_ON = (SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM)
_PR_SET_PDEATHSIG = 1
_DELIVERY_SECONDS = 0.1


def _start_bystander() -> subprocess.Popen[bytes]:
    return subprocess.Popen(["/bin/sh", "-c", "ulimit -c 0; read line"], stdin=subprocess.PIPE)


def run_job(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Runs a command. Returns its exit status, or minus the signal that ended it."""
    prctl = ctypes.CDLL(None).prctl
    job = subprocess.Popen(
        command, env=environment, close_fds=False, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, SIGKILL)
    )
    bystanders: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _frame: object) -> None:
        """Passes a signal on to the job.

        A terminal signals the whole group, and the job must not hear that twice. Then the bystander dies too.
        """
        with contextlib.suppress(subprocess.TimeoutExpired, IndexError, ProcessLookupError):
            status = bystanders[-1].wait(_DELIVERY_SECONDS)
            bystanders.append(_start_bystander())
            if status == -number and os.getpgid(job.pid) == os.getpgrp():
                return
        job.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        bystanders.append(_start_bystander())
        return job.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for bystander in bystanders:
            bystander.communicate()
