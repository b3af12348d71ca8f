"""A rank of FSDP2. Half way through, a new model and optimiser take over from a distributed checkpoint."""

import os

import tiny
import torch
import torch.distributed.checkpoint as checkpoints
from launching import ADAMW, BATCHES, report, train
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard


def sharded():
    model = tiny.model().npu()
    for module in *model.model.layers, model:
        fully_shard(module)
    return model, torch.optim.AdamW(model.parameters(), **ADAMW)


def state_of(model, optimizer):
    return dict(zip(("model_state_dict", "optim_state_dict"), get_state_dict(model, optimizer), strict=True))


rank = int(os.environ["LOCAL_RANK"])
torch.npu.set_device(rank)
torch.distributed.init_process_group("hccl")

model, optimizer = sharded()
losses = train(model, optimizer, BATCHES[:2], rank)
checkpoints.save(state_of(model, optimizer), checkpoint_id="checkpoint")

model, optimizer = sharded()
checkpoints.load(state := state_of(model, optimizer), checkpoint_id="checkpoint")
set_state_dict(model, optimizer, **state)
losses += train(model, optimizer, BATCHES[2:], rank)

report(rank, device=str(model.device), losses=losses)
torch.distributed.destroy_process_group()
