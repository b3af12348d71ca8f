"""The model of attention_dropout.py, trained by several processes exactly as by one.

    torchrun --standalone --nproc-per-node 2 examples/data_parallel.py

A mask's offset is the number of its micro-batch, so it does not matter which rank draws it.
"""

import os

import torch
import torch.distributed as dist
from attention_dropout import Model, batch

import aclnn_gpu as ag

STEPS, MICRO_BATCHES = 5, 4


def train(device, rank, ranks):
    """The last step's loss, and the masks that this rank drew."""
    model, masks = Model().to(device), {}
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for step in range(STEPS):
        optimizer.zero_grad()
        total = torch.zeros((), device=device)
        for number in range(step * MICRO_BATCHES + rank, (step + 1) * MICRO_BATCHES, ranks):
            loss = model(batch(number, device), offset=number) / MICRO_BATCHES
            loss.backward()
            total += loss.detach()
            masks[number] = model.last_mask.tolist()
        if ranks > 1:
            for tensor in (total, *(parameter.grad for parameter in model.parameters())):
                dist.all_reduce(tensor)
        optimizer.step()
    return total.item(), masks


def main():
    local_rank, ranks = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])
    ag.set_device(local_rank % ag.device_count())
    has_gpus = torch.cuda.device_count() >= ranks
    device = torch.device("cuda", local_rank) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpus else "gloo")

    loss, masks = train(device, dist.get_rank(), ranks)
    loss_alone, masks_alone = train(device, rank=0, ranks=1)
    assert all(mask == masks_alone[number] for number, mask in masks.items())
    assert abs(loss - loss_alone) < 1e-5
    print(f"rank {dist.get_rank()} of {ranks}: {len(masks)} masks and the loss, {loss:.5f}, are those of one rank")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
