"""Training and generation in turns, with nothing growing. `make soak` keeps that up for an hour."""

import gc
import os
import random
import time
from pathlib import Path

import pytest
import torch
import zoo

from aclnn_gpu.core import handles
from aclnn_gpu.runtime.device import system

SECONDS = 3600 if os.environ.get("SOAK") else 8
NAMES = ("llama", "gpt2", "t5", "resnet", "mixtral") if SECONDS > 60 else ("llama",)
MEBI = 2**20


def usage():
    torch.npu.synchronize()
    gc.collect()
    # Pages of files come and go as the system pleases, which would hide a leak.
    pages, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    resident = (pages - of_files) * os.sysconf("SC_PAGESIZE")
    counts = {name: len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")}
    return counts | {"resident": resident, "handles": len(handles.live), "allocated": torch.npu.memory_allocated()}


class Job:
    def __init__(self, name):
        model, self.inputs = zoo.make(name)
        self.model, self.stream = model.npu(), torch.npu.Stream()
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    def batch(self, rng):
        """Of changing shapes, which come through pinned memory."""
        if "input_ids" in (inputs := self.inputs):
            ids = torch.randint(3, 99, (rng.randint(1, 4), rng.randint(2, 24)))
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}
        return {name: tensor.pin_memory().npu(non_blocking=True) for name, tensor in inputs.items()}

    def train(self, rng):
        with torch.autocast("npu", torch.bfloat16, enabled=rng.random() < 0.5):
            loss = self.model.train()(**self.batch(rng)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self.optimizer.step()
        self.optimizer.zero_grad()
        assert loss.isfinite()

    def generate(self, rng):
        self.stream.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(self.stream):
            prompt, count = self.batch(rng)["input_ids"], rng.randint(1, 8)
            options = {"do_sample": rng.random() < 0.5, "min_new_tokens": count, "max_new_tokens": count}
            assert self.model.eval().generate(prompt, **options).max() < 99


def replay_a_new_graph():
    x, graph = torch.zeros(64, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        x += 1
    for _ in range(3):
        graph.replay()
    assert x.sum() == 3 * 64


@pytest.mark.soak
@pytest.mark.skipif(system().backend.name != "cpu" and SECONDS < 60, reason="takes too long if simulated")
def test_nothing_grows():
    """The caches of plans and descriptors fill during the first half."""
    rng, jobs, samples = random.Random(0), [Job(name) for name in NAMES], []
    for _ in range(12):
        end, steps = time.monotonic() + SECONDS / 12, 0
        while not steps or time.monotonic() < end:
            for job in jobs:
                job.train(rng)
                if job.model.can_generate():
                    job.generate(rng)
            steps += 1
        replay_a_new_graph()
        samples.append(usage())
        print(steps, "rounds:", samples[-1], flush=True)
    # Idle workers come and go. A short run is still filling its caches.
    slack = {"task": 3, "fd": 0, "handles": 64, "allocated": MEBI, "resident": (8 if SECONDS > 60 else 64) * MEBI}
    for name, allowed in slack.items():
        # The first samples may hold what starting took, and would leave room for a leak.
        settled = samples[3:6] if name == "resident" else samples[:6]
        assert samples[-1][name] <= max(sample[name] for sample in settled) + allowed, name
