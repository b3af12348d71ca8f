"""Sequences of operators, through the array layer. Each is checked, and gives our call and PyTorch's."""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import reference
import torch
from harness import assert_same

import aclnn_gpu as ag

from .cases import MEBI

Calls = tuple[Callable[[], object], Callable[[], object]]
Workload = Callable[[str, int], Calls]  # takes PyTorch's device, and a number to divide the size by


def dropout(device: str, shrink: int) -> Calls:
    values = np.random.default_rng(0).standard_normal(16 * MEBI // shrink, np.float32)
    x, theirs = ag.asarray(values), torch.from_numpy(values).to(device)
    out, mask = ag.empty(x.shape), ag.empty(x.size // 8, "uint8")

    def ours() -> None:
        ag.dropout_do_mask(x, ag.dropout_gen_mask(x.shape, 0.1, seed=7, out=mask), 0.1, out=out)

    ours()
    assert_same(
        out[:4096].numpy(), reference.dropout_do_mask(values[:4096], reference.dropout_mask(4096, 0.1, 7, 0), 0.1)
    )
    # Only the in-place form spares PyTorch the allocation of its output.
    return ours, lambda: torch.nn.functional.dropout(theirs, 0.1, inplace=device == "cpu")


def decode_step(device: str, shrink: int) -> Calls:
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/decode_step.py"))
    rng, vocabulary = np.random.default_rng(0), 128_000 // shrink
    values, flags = 3 * rng.standard_normal((32, vocabulary), np.float32), rng.random(vocabulary) < 0.1
    graph, tokens = example["capture_decode_step"](ag.asarray(values), ag.asarray(flags), ag.Generator(7))
    logits, banned = torch.from_numpy(values).to(device), torch.from_numpy(flags).to(device)
    scores, chances, unlikely = torch.empty_like(logits), torch.empty_like(logits), logits < 0

    def peer() -> object:
        torch.div(logits, example["TEMPERATURE"], out=scores).masked_fill_(banned, -torch.inf)
        torch.softmax(scores, -1, out=chances)
        chances.masked_fill_(torch.lt(chances, example["FLOOR"], out=unlikely), 0)
        return torch.multinomial(chances, 1)

    graph.replay()
    peer()
    assert (np.take_along_axis(chances.cpu().numpy(), tokens.numpy(), 1) > 0).all()
    return graph.replay, peer
