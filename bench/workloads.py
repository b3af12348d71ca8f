"""Sequences of operators, through the array layer. Each is checked, and gives our call and PyTorch's."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import reference
import torch
from harness import assert_same

import aclnn_gpu as ag

from .cases import MEBI


class Calls(NamedTuple):
    ours: Callable[[], object]
    peer: Callable[[], object]
    to_compile: Callable[[], object]  # the peer with no intermediate results that a compiler would have to store
    is_graph: bool = False  # whether ours replays one, as the peer then should where it can


Workload = Callable[[str, int], Calls]  # takes PyTorch's device, and a number to divide the size by


def dropout(device: str, shrink: int) -> Calls:
    values = np.random.default_rng(0).standard_normal(16 * MEBI // shrink, np.float32)
    x, theirs = ag.asarray(values), torch.from_numpy(values).to(device)
    out, mask = ag.empty(x.shape), ag.empty(x.size // 8, "uint8")

    def ours() -> None:
        ag.dropout_do_mask(x, ag.dropout_gen_mask(x.shape, 0.1, seed=7, out=mask), 0.1, out=out)

    ours()
    assert_same(mask[:512].numpy(), reference.dropout_mask(4096, 0.1, 7, 0))
    assert_same(out.numpy(), reference.dropout_do_mask(values, mask.numpy(), 0.1))
    # Only the in-place form spares PyTorch the allocation of its output.
    drop = functools.partial(torch.nn.functional.dropout, theirs, 0.1)
    return Calls(ours, lambda: drop(inplace=device == "cpu"), lambda: drop())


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

    def to_compile() -> object:
        shares = torch.softmax((logits / example["TEMPERATURE"]).masked_fill(banned, -torch.inf), -1)
        return torch.multinomial(shares.masked_fill(shares < example["FLOOR"], 0), 1)

    graph.replay()
    peer()
    assert (np.take_along_axis(chances.cpu().numpy(), tokens.numpy(), 1) > 0).all()
    return Calls(graph.replay, peer, to_compile, is_graph=True)


def chain(device: str, shrink: int, as_graph: bool) -> Calls:
    """Six operators in place, as an optimiser has them. Repeated, they keep their values bounded."""
    start, step = np.random.default_rng(0).uniform(1, 2, (2, 4 * MEBI // shrink)).astype(np.float32)
    x, y = ag.asarray(start.copy()), ag.asarray(step)
    theirs, their_step = (torch.from_numpy(values.copy()).to(device) for values in (start, step))

    def ours() -> None:
        ag.neg_(ag.sub_(ag.div_(ag.add_(ag.mul_(x, 0.5), y), 4), 3))
        ag.mul_(x, y)

    def peer() -> object:
        return theirs.mul_(0.5).add_(their_step).div_(4).sub_(3).neg_().mul_(their_step)

    call: Callable[[], object] = ours
    if as_graph:
        with ag.capture() as graph:
            ours()
        call = graph.replay
    call()
    peer()
    assert_same(x.numpy(), theirs.cpu().numpy())
    return Calls(call, peer, peer, as_graph)
