"""Two ranks through torch_npu, against the same calls on PyTorch's CPU tensors and Gloo. It runs under torchrun."""

import json
import os
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

from .timing import ROUNDS, Timer, fastest

WIDTH, LAYERS, BATCH = 1024, 4, 128


def together(call: Callable[[], object], calls: int) -> Timer:
    def timer() -> float:
        dist.barrier(gloo)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.npu.synchronize()
        return (time.perf_counter() - start) / calls

    return timer


def all_reduce(device: str, group: dist.ProcessGroup | None, size: int) -> Callable[[], object]:
    data = torch.zeros(size // 4, device=device)
    return lambda: dist.all_reduce(data, group=group)


def ddp_step(device: str, group: dist.ProcessGroup | None) -> Callable[[], object]:
    layers = [layer for _ in range(LAYERS) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device), process_group=group)
    optimizer, (x, y) = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(2, BATCH, WIDTH).to(device)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()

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
        sides = {"ours": case("npu", None, *arguments), "peer": case("cpu", gloo, *arguments)}
        times = fastest({side: together(call, calls) for side, call in sides.items()}, 2 * ROUNDS)
        if dist.get_rank() == 0:
            print(json.dumps({"case": f"two ranks, {name}", "target": target} | times), flush=True)
    dist.destroy_process_group()
