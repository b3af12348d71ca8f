"""Optimisers, clipping, gradient scaling and random numbers, by PyTorch's names, against its CPU device."""

import pytest
import torch
import torch_npu
from torch import optim

OPTIMISERS = {
    "AdamW": lambda xs: optim.AdamW(xs, 0.1, foreach=False),
    "AdamW, foreach": lambda xs: optim.AdamW(xs, 0.1, foreach=True, amsgrad=True),
    "AdamW, fused": lambda xs: optim.AdamW(xs, 0.1, fused=True),
    "Adam, foreach": lambda xs: optim.Adam(xs, 0.1, weight_decay=0.1, foreach=True, maximize=True),
    "SGD, foreach": lambda xs: optim.SGD(xs, 0.1, 0.9, weight_decay=0.1, nesterov=True, foreach=True),
    "SGD, fused": lambda xs: optim.SGD(xs, 0.1, 0.9, fused=True),
}


def trained(device, make, scaler=None):
    """With more tensors than torch_npu puts in one list. Under a scaler, the second step overflows."""
    generator = torch.Generator().manual_seed(0)
    xs = [torch.randn(k % 3 + 1, 5, generator=generator).to(device).requires_grad_() for k in range(50)]
    optimiser = make(xs)
    for step in range(3):
        for x in xs:
            x.grad = torch.randn(x.shape, generator=generator).to(device)
        if scaler:
            scaler.scale(xs[0].detach())
            xs[-1].grad.mul_(torch.inf if step == 1 else 1)
            scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(xs, 5.0, foreach=True)
        if scaler:
            scaler.step(optimiser)
            scaler.update()
        else:
            optimiser.step()
    return [x.detach().cpu() for x in xs], scaler and scaler.get_scale()


@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimisers(name):
    torch.testing.assert_close(*(trained(device, OPTIMISERS[name]) for device in ("npu", "cpu")))


@pytest.mark.parametrize(
    "scaler", [lambda **options: torch.amp.GradScaler("npu", **options), torch_npu.npu.amp.GradScaler]
)
def test_gradient_scalers(scaler):
    make, options = OPTIMISERS["SGD, foreach"], {"init_scale": 4.0, "growth_interval": 1}
    expected = trained("cpu", make, torch.amp.GradScaler("cpu", **options))
    torch.testing.assert_close(trained("npu", make, scaler(**options)), expected)


def draws():
    options = {"device": "npu"}
    return [torch.rand(99, **options), torch.randn(99, **options), torch.randint(3, 9, (99,), **options)]


def test_a_seed_repeats_its_draws():
    def seeded():
        torch.manual_seed(1)
        half = torch.full((99,), 0.5, device="npu")
        return [
            *draws(),
            torch.randperm(99, device="npu"),
            half.bernoulli(),
            half.normal_(),
            half.clone().exponential_(),
        ]

    torch.testing.assert_close(seeded(), seeded(), rtol=0, atol=0)


def test_a_replay_draws_afresh():
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        outs = draws()
    graph.replay()
    first = [out.cpu() for out in outs]
    graph.replay()
    assert not any(torch.equal(out.cpu(), earlier) for out, earlier in zip(outs, first, strict=True))
