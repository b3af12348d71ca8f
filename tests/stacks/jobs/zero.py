"""A rank of DeepSpeed's ZeRO stages. Half way through each, a new engine takes over from a checkpoint."""

import deepspeed
import tiny
import torch
from launching import ADAMW, BATCHES, CLIP, RANKS, report


def new_engine(stage):
    # Small buckets, and no parameters kept whole, make a tiny model communicate as a large one does.
    sizes = {"reduce_bucket_size": 20000, "allgather_bucket_size": 20000, "stage3_param_persistence_threshold": 0}
    config = {
        "train_batch_size": BATCHES.shape[1],
        "gradient_clipping": CLIP,
        "optimizer": {"type": "AdamW", "params": dict(ADAMW)},
        "zero_optimization": {"stage": stage, **sizes},
    }
    model = tiny.model()
    return deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]


def train(engine, batches):
    losses = []
    for batch in batches:
        ids = batch.chunk(RANKS)[engine.global_rank].to(engine.device)
        loss = engine(ids, labels=ids, use_cache=False).loss
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses


results = {}
for stage in 1, 2, 3:
    engine = new_engine(stage)
    losses = train(engine, BATCHES[:2])
    engine.save_checkpoint(f"stage{stage}")
    engine = new_engine(stage)
    engine.load_checkpoint(f"stage{stage}")
    results[f"stage{stage}"] = losses + train(engine, BATCHES[2:])
report(engine.global_rank, device=str(engine.device), backend=torch.distributed.get_backend(), **results)
torch.distributed.destroy_process_group()
