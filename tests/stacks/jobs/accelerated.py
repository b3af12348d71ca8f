"""A rank of a training loop that is written for accelerate."""

import tiny
import torch
from accelerate import Accelerator
from launching import ADAMW, BATCHES, CLIP, RANKS, report
from torch.utils.data import DataLoader

accelerator, model, losses = Accelerator(), tiny.model(), []
optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
loader = DataLoader(BATCHES.flatten(0, 1), batch_size=BATCHES.shape[1] // RANKS)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for ids in loader:
    loss = model(ids, labels=ids).loss
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), CLIP)
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
report(accelerator.process_index, device=str(accelerator.device), kind=accelerator.distributed_type, losses=losses)
accelerator.end_training()
