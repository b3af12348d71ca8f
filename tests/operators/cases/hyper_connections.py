"""DeepSeek-V4's hyper-connections."""

import torch
from example import Example
from harness import dtypes


def inverse_rms(x, epsilon):
    return (x.flatten(-2).square().mean(-1, keepdim=True) + epsilon).rsqrt()


def mixed(mixes, factor, scales, bases, x, streams, rounds, epsilon):
    lengths = [streams, streams, streams**2]
    pre, post, matrix = (mixes * factor * scales.repeat_interleave(torch.tensor(lengths)) + bases).split(lengths, -1)
    matrix = matrix.unflatten(-1, (streams, streams)).softmax(-1) + epsilon
    for dim in [-2] + [-1, -2] * (rounds - 1):
        matrix = matrix / (matrix.sum(dim, keepdim=True) + epsilon)
    return torch.einsum("...s,...sf->...f", pre.sigmoid() + epsilon, x), 2 * post.sigmoid(), matrix


def projected_and_mixed(x, weight, scales, bases, streams, rounds, epsilon, norm_epsilon):
    return mixed(x.flatten(-2) @ weight.T, inverse_rms(x, norm_epsilon), scales, bases, x, streams, rounds, epsilon)


def f32(d, *shapes):
    return [d.between(-1, 1, *shape, dtype="f4") for shape in shapes]


MIXING = {"out_dtypes": "bf16 f4 f4", "is_rigid": True}

EXAMPLES = [
    Example("HcPreInvRms", lambda d: [d(2, 5, 4, 37), 0.125], inverse_rms, out_dtypes="f4"),
    Example(
        "HcPreSinkhorn",
        lambda d: [*f32(d, (5, 24), (5, 1), (3,), (24,)), d(5, 4, 37, dtype="bf16"), 4, 3, 0.125],
        mixed,
        dtypes("f4"),
        **MIXING,
    ),
    Example(
        "HcPreSinkhorn",
        lambda d: [*f32(d, (2, 5, 15), (2, 5, 1), (3,), (15,)), d(2, 5, 3, 37, dtype="bf16"), 3, 1, 1e-6],
        mixed,
        dtypes("f4"),
        label="one round",
        **MIXING,
    ),
    Example(
        "HcPre",
        lambda d: [d(2, 5, 4, 7), *f32(d, (24, 28), (3,), (24,)), 4, 20, 1e-6, 0.25],
        projected_and_mixed,
        dtypes("bf16"),
        **MIXING,
    ),
]
