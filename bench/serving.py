"""vllm-ascend's server against transformers' batched `generate` on PyTorch's CPU device, and then under load."""

import argparse
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import psutil
import torch
import transformers

from .vllm_server import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = 16
SHAPES = ((16, 64), (128, 32))  # tokens of a prompt, and of its answer
_ROUNDS, _SAMPLES_OF_MEMORY = 4, 5

_random = random.Random(0)


def _prompts(length: int, count: int = CLIENTS) -> list[list[int]]:
    """New ones each time, so that no prefix is cached."""
    return [_random.choices(range(1000, 40000), k=length) for _ in range(count)]


def _received(server: Server, prompt: list[int], count: int, chunks: int | None = None) -> int:
    return sum(len(chunk["token_ids"]) for chunk in islice(server.stream(prompt, count), chunks))


def _served(server: Server, length: int, count: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        tokens = sum(clients.map(lambda prompt: _received(server, prompt, count), _prompts(length)))
    return tokens / (time.perf_counter() - start)


def _generated(model: transformers.PreTrainedModel, length: int, count: int) -> float:
    prompts = torch.tensor(_prompts(length))
    options = {"attention_mask": torch.ones_like(prompts), "do_sample": False, "pad_token_id": 0}
    start = time.perf_counter()
    model.generate(prompts, min_new_tokens=count, max_new_tokens=count, **options)
    return CLIENTS * count / (time.perf_counter() - start)


def compare(server: Server) -> None:
    """The three sides take turns, and each one's best round counts."""
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, MODEL)
    sides = [partial(_served, server), *(partial(_generated, load(dtype=x)) for x in (torch.float32, torch.bfloat16))]
    print("| Prompt | Answer | Ours | f32 | bf16 | Ratio |\n|--:|--:|--:|--:|--:|--:|")
    for length, count in SHAPES:
        rounds = [[side(length, count) for side in sides] for _ in range(_ROUNDS)]
        ours, *peers = map(max, zip(*rounds, strict=True))
        cells = [length, count, *(f"{speed:.0f}" for speed in (ours, *peers)), f"{ours / max(peers):.2f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def endure(server: Server, requests: int) -> None:
    """One request in five is cancelled after its first chunk."""

    def is_answered(prompt: list[int]) -> bool:
        count, cancels = 2 + prompt[0] % 7, prompt[1] % 5 == 0
        received = _received(server, prompt[: 2 + prompt[2] % 14], count + 20 * cancels, 1 if cancels else None)
        return received > 0 if cancels else received == count

    for _ in range(_SAMPLES_OF_MEMORY):
        with ThreadPoolExecutor(CLIENTS) as clients:
            answers = list(clients.map(is_answered, _prompts(16, requests // _SAMPLES_OF_MEMORY)))
        root = psutil.Process(server.process.pid)
        resident = sum(process.memory_info().rss for process in [root, *root.children(recursive=True)])
        print(f"{len(answers)} requests, {answers.count(False)} lost, {resident >> 20} MiB resident", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help="of the load")
    requests = parser.parse_args().requests
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    options = ["--max-model-len=512", f"--max-num-seqs={CLIENTS}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(MODEL, options, Path(folder, "server.log"), ACLNN_GPU_MEMORY_LIMIT=str(2 << 30)) as server,
    ):
        compare(server)
        endure(server, requests)


if __name__ == "__main__":
    main()
