"""Data parallelism, as it would be written for Ascend cards.

aclnn-gpu run -- torchrun --standalone --nproc-per-node 2 examples/npu/distributed.py
"""

import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch import nn

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
inputs = torch.randn(256, 8)
x, y = (data[rank::ranks].npu() for data in (inputs, inputs.sum(1, keepdim=True).abs()))
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1)).npu())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for step in range(41):
    loss = nn.functional.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        dist.all_reduce(mean := loss.detach() / ranks)
        if rank == 0:
            print(f"step {step}: loss {mean.item():.4f}")

assert mean.item() < 0.1
dist.destroy_process_group()
