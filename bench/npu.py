"""What a small `x + y` costs the calling thread through torch_npu, on a GPU. small_calls.py has the CPU's cases."""

from collections.abc import Iterator

import torch

from . import machine
from .pool import Ready
from .timing import ROUNDS, Result, reported, wall_timer

CALLS = 500


def case_name() -> str:
    return f"host time, x + y on npu, against {machine.peer_device()}"


def host_time() -> Iterator[Result | Ready]:
    device, calls = machine.peer_device(), 1 if machine.is_simulated() else CALLS
    x, y = torch.randn(2, 1024).to(device)
    a, b = x.cpu().npu(), y.cpu().npu()
    assert (a + b).cpu().equal((x + y).cpu())
    yield Ready(result := {"case": case_name(), "target": None})
    timers = {
        "ours": wall_timer(lambda: a + b, calls, torch.npu.synchronize),
        "peer": wall_timer(lambda: x + y, calls, getattr(torch, device).synchronize),
    }
    yield result | reported(timers, 3 * ROUNDS)
