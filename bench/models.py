"""Whole models through torch_npu, against the same code on PyTorch's CPU device. It needs the wheel and transformers.

Weights are random, which changes no time, so nothing is downloaded. The wheel cannot load beside PyTorch's CUDA build,
so on a card the peer runs in the interpreter CUDA_PYTHON.
"""

import copy
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import transformers

from .timing import Result, fastest, wall_timer

SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
PROMPT, STEPS, CACHE, ROUNDS = 32, 8, 128, 5

Run = Callable[[], torch.Tensor]


def smollm2(dtype: torch.dtype = torch.bfloat16, **changes: int) -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**SMOLLM2 | changes), dtype=dtype)


def tokens(device: str, *shape: int) -> torch.Tensor:
    return torch.randint(30000, shape, generator=torch.Generator().manual_seed(0)).to(device)


def decode(model: torch.nn.Module, device: str) -> Run:
    """The cache grows from run to run, so each step has new shapes."""
    cache, token = model(tokens(device, 1, PROMPT)).past_key_values, tokens(device, 1, 1)

    def run() -> torch.Tensor:
        for _ in range(STEPS):
            logits = model(token, past_key_values=cache).logits
            logits.argmax().item()
        return logits

    return run


def replay(model: torch.nn.Module, device: str) -> Run:
    """The peer decodes as above."""
    if device != "npu":
        return decode(model, device)
    cache, token = transformers.StaticCache(model.config, max_cache_len=CACHE), tokens(device, 1, 1)
    model(tokens(device, 1, PROMPT), past_key_values=cache)
    slots, position, graph = torch.arange(CACHE).npu(), torch.tensor([[PROMPT]]).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        visible = (slots <= position).view(1, 1, 1, CACHE)
        logits = model(token, attention_mask=visible, position_ids=position, past_key_values=cache).logits
        position += 1

    def run(_in_use: object = (cache, token, slots, position)) -> torch.Tensor:
        for _ in range(STEPS):
            graph.replay()
            logits.argmax().item()
        return logits

    return run


def prefill(model: torch.nn.Module, device: str) -> Run:
    prompt = tokens(device, 1, 512)
    return lambda: model(prompt, logits_to_keep=1).logits


def encode(model: torch.nn.Module, device: str) -> Run:
    batch = tokens(device, 8, 128)
    return lambda: model(batch).last_hidden_state


def classify(model: torch.nn.Module, device: str) -> Run:
    images = (tokens(device, 8, 3, 224, 224) / 15000) - 1
    return lambda: model(images).logits


def train(model: torch.nn.Module, device: str) -> Run:
    batch, optimizer = tokens(device, 4, 128), torch.optim.AdamW(model.train().parameters())

    @torch.enable_grad()
    def run() -> torch.Tensor:
        (loss := model(batch, labels=batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return run


CASES = {  # the model, what to do with it, and the target
    "SmolLM2 decode, bf16": (smollm2, decode, 1),
    "SmolLM2 decode, bf16, as a graph": (smollm2, replay, 1.5),
    "SmolLM2 prefill of 512, bf16": (smollm2, prefill, 1),
    "BERT base, 8 x 128, f32": (lambda: transformers.BertModel(transformers.BertConfig()), encode, 1),
    "Llama training step, 8 layers, 4 x 128, f32": (lambda: smollm2(torch.float32, num_hidden_layers=8), train, 1),
    "ResNet-18, batch 8, f32": (
        lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig(**RESNET_18)),
        classify,
        0.7,
    ),
}


def speed(name: str) -> Result:
    make, workload, target = CASES[name]
    model = make().eval()
    ours, peer = workload(copy.deepcopy(model).npu(), "npu"), workload(model, "cpu")
    actual, expected = ours().float().cpu(), peer().float()
    assert (actual - expected).norm() < 0.05 * expected.norm(), name
    times = fastest({"ours": wall_timer(lambda: (ours(), torch.npu.synchronize())), "peer": wall_timer(peer)}, ROUNDS)
    if cuda_python := os.environ.get("CUDA_PYTHON"):
        times["peer"] = json.loads(subprocess.check_output([cuda_python, "-m", "bench.models", name, "cuda"]))["again"]
    steps = STEPS if workload in (decode, replay) else 1
    return {"case": f"model: {name}", "target": target} | {side: seconds / steps for side, seconds in times.items()}


def alone(name: str, device: str, *options: str, **environment: str) -> Result:
    """In a process of its own, under `aclnn-gpu run` with those options."""
    command = [sys.executable, "-m", "aclnn_gpu", "run", *options, "--", sys.executable, "-m", "bench.models"]
    return json.loads(subprocess.check_output([*command, name, device], env=os.environ | environment))


def measure_alone(name: str, device: str) -> Result:
    """The times of its first run and of a later one, and the peak memory of the process."""
    make, workload, _ = CASES[name]
    model, start = make().eval().to(device), time.perf_counter()
    (run := workload(model, device))().cpu()
    first = time.perf_counter() - start
    again = fastest({"ours": wall_timer(lambda: run().cpu())}, 2)["ours"]
    return {"first": first, "again": again, "bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10}


def results(pattern: str) -> Iterator[Result]:
    yield from (speed(name) for name in CASES if pattern in f"model: {name}")
    if os.environ.get("ACLNN_GPU_THREADS") != "1":  # the rest is measured once, on the CPU
        return
    for name in list(CASES)[2:]:
        if pattern in (case := f"model's peak memory: {name}"):
            ours, theirs = (alone(name, device)["bytes"] for device in ("npu", "cpu"))
            yield {"case": case, "target": None, "ours": ours, "baseline": theirs, "unit": "B"} | _times(1.3, theirs)
    if pattern in (case := "model: SmolLM2's first tokens, with an empty kernel cache"):
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = (alone(next(iter(CASES)), "npu", ACLNN_GPU_CACHE_DIR=folder)["first"] for _ in range(2))
        yield {"case": case, "target": None, "ours": cold, "baseline": warm, "aim": "+10 s", "most": warm + 10}
    for option in ("--check", "--check-nan"):
        if pattern in (case := f"model: SmolLM2 decode under {option}"):
            ours, plain = (alone(next(iter(CASES)), "npu", *x)["again"] / STEPS for x in ([option], []))
            aim = _times(3, plain) if option == "--check" else {"aim": ""}
            yield {"case": case, "target": None, "ours": ours, "baseline": plain} | aim


def _times(factor: float, baseline: float) -> Result:
    return {"aim": f"{factor} times", "most": factor * baseline}


if __name__ == "__main__":
    torch.set_num_threads(int(os.environ.get("ACLNN_GPU_THREADS", torch.get_num_threads())))
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    for result in [measure_alone(*sys.argv[1:])] if sys.argv[2:] else results(sys.argv[1]):
        print(json.dumps(result), flush=True)
