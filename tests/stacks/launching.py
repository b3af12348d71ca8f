"""Starts launchers, and trains on the CPU what their ranks train."""

import json
import socket
from pathlib import Path

import pytest
import tiny
import torch
from shell import run

JOBS = Path(__file__).with_name("jobs")
RANKS = 2
BATCHES = tiny.tokens(4, 2 * RANKS, 12)
ADAMW = {"lr": 3e-3, "weight_decay": 0.0}
CLIP = 1.0


def launch(folder, *command, **variables):
    """Returns what each rank has reported."""
    run(folder, *command, **variables)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(RANKS)]


def report(rank, **results):
    Path(f"rank{rank}.json").write_text(json.dumps(results))


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def train(model, optimizer, batches, rank):
    """Returns the losses of a rank's share of each batch."""
    losses = []
    for batch in batches:
        ids = batch.chunk(RANKS)[rank].npu()
        loss = model(ids, labels=ids).loss
        step(model, optimizer, loss)
        losses.append(loss.item())
    return losses


def step(model, optimizer, loss):
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
    optimizer.step()
    optimizer.zero_grad()


def expected_losses(rank):
    """The losses of a rank's share of each batch, when one model on the CPU learns from the whole batches."""
    model, losses = tiny.model(), []
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    for batch in BATCHES:
        shares = [model(ids, labels=ids).loss for ids in batch.chunk(RANKS)]
        losses.append(shares[rank].item())
        step(model, optimizer, torch.stack(shares).mean())
    return losses


def assert_trained_as_on_the_cpu(reports, name="losses"):
    for rank, found in enumerate(reports):
        assert found[name] == pytest.approx(expected_losses(rank), abs=1e-4)
