"""What a small `x + y` costs the calling thread through torch_npu. It runs in the environment that has the wheel."""

import json

import torch

from .timing import ROUNDS, fastest, wall_timer

CALLS = 500

if __name__ == "__main__":
    x, y = torch.randn(2, 1024)
    a, b = x.npu(), y.npu()
    assert (a + b).cpu().equal(x + y)
    timers = {
        "ours": wall_timer(lambda: a + b, CALLS, torch.npu.synchronize),
        "peer": wall_timer(lambda: x + y, CALLS),
    }
    print(json.dumps({"case": "host time, x + y on npu, against cpu", "target": None} | fastest(timers, 3 * ROUNDS)))
