"""Causal attention with bit-packed dropout, in a PyTorch model that learns to repeat the previous token."""

import numpy as np
import torch

import aclnn_gpu as ag

P, SEED = 0.1, 7
TOKENS, LENGTH, WIDTH = 8, 16, 32


class AttentionWeights(torch.autograd.Function):
    """dropout(softmax(causal(scores))). For its backward pass it keeps one bit per element of the mask."""

    @staticmethod
    def forward(ctx, scores, offset):
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        chances = ag.masked_fill_(scores.clone(), future, float("-inf"))
        ag.softmax(chances, -1, out=chances)
        ctx.mask = ag.dropout_gen_mask(scores.shape, P, seed=SEED, offset=offset)
        ctx.save_for_backward(chances)
        return ag.dropout_do_mask(chances, ctx.mask, P, out=torch.empty_like(chances))

    @staticmethod
    def backward(ctx, gradient):
        (chances,) = ctx.saved_tensors
        gradient = ag.dropout_do_mask(gradient, ctx.mask, P, out=torch.empty_like(chances))
        return chances * (gradient - (gradient * chances).sum(-1, keepdim=True)), None


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = torch.nn.Embedding(TOKENS, WIDTH)
        self.positions = torch.nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.project, self.predict = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, TOKENS)
        self.last_mask = None

    def forward(self, tokens, offset):
        """The loss."""
        queries, keys, values = self.project(self.embedding(tokens) + self.positions).chunk(3, -1)
        weights = AttentionWeights.apply(queries @ keys.mT / WIDTH**0.5, offset)
        self.last_mask = weights.grad_fn.mask
        return torch.nn.functional.cross_entropy(self.predict(weights @ values)[:, 1:].mT, tokens[:, :-1])


def batch(number, device):
    return torch.randint(TOKENS, (16, LENGTH), generator=torch.Generator().manual_seed(number)).to(device)


def check_gradients(device):
    scores, upstream = torch.randn(2, 4, LENGTH, LENGTH, device=device)
    ours = AttentionWeights.apply(scores.requires_grad_(), 10**6)
    bits = np.unpackbits(ours.grad_fn.mask.numpy(), count=scores.numel(), bitorder="little")
    kept = torch.from_numpy(bits).reshape(scores.shape).to(device)
    theirs = scores.masked_fill(torch.ones_like(kept).triu(1).bool(), -torch.inf).softmax(-1) * kept / (1 - P)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(result, scores, upstream) for result in (ours, theirs)))


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    check_gradients(device)
    model, losses = Model().to(device), []
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for step in range(60):
        optimizer.zero_grad()
        loss = model(batch(step, device), offset=step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"The gradients are PyTorch's, and the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
    assert losses[-1] < losses[0] / 2


if __name__ == "__main__":
    main()
