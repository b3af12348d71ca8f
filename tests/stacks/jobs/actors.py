"""Starts Ray, and two actors with an NPU each that train one model. Ray must find the devices by itself."""

import os
import sys

import ray

RANKS = 2


@ray.remote(num_cpus=1, resources={"NPU": 1})
class Rank:
    def train(self, rank):
        # As in most programs for Ray, the driver has not imported PyTorch when Ray counts the devices.
        import tiny
        import torch
        from launching import ADAMW, BATCHES, CLIP, report

        torch.npu.set_device(0)
        torch.distributed.init_process_group("hccl", f"file://{os.getcwd()}/meeting", rank=rank, world_size=RANKS)
        model, losses = torch.nn.parallel.DistributedDataParallel(tiny.model().npu()), []
        optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
        for batch in BATCHES:
            ids = batch.chunk(RANKS)[rank].npu()
            loss = model(ids, labels=ids).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        report(rank, visible=os.environ["ASCEND_RT_VISIBLE_DEVICES"], count=torch.npu.device_count(), losses=losses)
        torch.distributed.destroy_process_group()


ray.init("local", num_cpus=RANKS, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=sys.argv[1])
# An actor would wait for ever for a resource that is missing.
assert ray.cluster_resources().get("NPU", 0) >= RANKS, ray.cluster_resources()
actors = [Rank.remote() for _ in range(RANKS)]
ray.get([actor.train.remote(rank) for rank, actor in enumerate(actors)])
ray.shutdown()
