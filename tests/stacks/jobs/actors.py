"""Starts Ray, and two actors with an NPU each that train one model."""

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
        from launching import ADAMW, BATCHES, report, train

        torch.npu.set_device(0)
        torch.distributed.init_process_group("hccl", f"file://{os.getcwd()}/meeting", rank=rank, world_size=RANKS)
        model = torch.nn.parallel.DistributedDataParallel(tiny.model().npu())
        losses = train(model, torch.optim.AdamW(model.parameters(), **ADAMW), BATCHES, rank)
        report(rank, visible=os.environ["ASCEND_RT_VISIBLE_DEVICES"], count=torch.npu.device_count(), losses=losses)
        torch.distributed.destroy_process_group()


ray.init("local", num_cpus=RANKS, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=sys.argv[1])
# An actor would wait for ever for a resource that is missing.
assert ray.cluster_resources().get("NPU", 0) >= RANKS, ray.cluster_resources()
actors = [Rank.remote() for _ in range(RANKS)]
ray.get([actor.train.remote(rank) for rank, actor in enumerate(actors)])
ray.shutdown()
