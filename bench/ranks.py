"""Two ranks through torch_npu, against the same calls on PyTorch's CPU tensors and Gloo. It runs under torchrun."""

import json
import os
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

from .accuracy import error, require_within
from .timing import ROUNDS, Timer, fastest

WIDTH, LAYERS, BATCH = 1024, 4, 128
MOST_ERROR = 0.01  # as rounding may move an activation across a ReLU's kink


def together(call: Callable[[], object], calls: int) -> Timer:
    def timer() -> float:
        dist.barrier(gloo)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.npu.synchronize()
        return (time.perf_counter() - start) / calls

    return timer


def all_reduce(device: str, group: dist.ProcessGroup | None, size: int) -> Callable[[], torch.Tensor]:
    data = torch.randn(size // 4).to(device)  # which grows to infinity, and takes no longer to add then

    def call() -> torch.Tensor:
        dist.all_reduce(data, group=group)
        return data

    return call


def ddp_step(device: str, group: dist.ProcessGroup | None) -> Callable[[], torch.Tensor]:
    """A step gives the first layer's gradient."""
    layers = [layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device), process_group=group)
    optimizer, (x, y) = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(2, BATCH, WIDTH).to(device)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        return next(model.parameters()).grad

    return step


if __name__ == "__main__":
    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("hccl")
    gloo = dist.new_group(backend="gloo")
    for name, target, calls, case, *arguments in [
        ("AllReduce of 64 MiB", 0.9, 2, all_reduce, 64 << 20),
        ("AllReduce of 4 KiB", None, 50, all_reduce, 4 << 10),
        (f"DDP step, {LAYERS} layers of {WIDTH}", 1, 3, ddp_step),
    ]:
        sides = {}
        for side, device, group in (("ours", "npu", None), ("peer", "cpu", gloo)):
            torch.manual_seed(dist.get_rank())
            sides[side] = case(device, group, *arguments)
        require_within(error([sides["ours"]().cpu()], [sides["peer"]()]), MOST_ERROR)
        times = fastest({side: together(call, calls) for side, call in sides.items()}, 2 * ROUNDS)
        if dist.get_rank() == 0:
            print(json.dumps({"case": f"two ranks, {name}", "target": target} | times), flush=True)
    dist.destroy_process_group()
