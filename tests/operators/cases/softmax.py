"""Softmaxes, and their gradients."""

import torch
from harness import dtypes

from .norm import (
    ROWS,
    SINGLE,
    example,
)

SCORES = (3, 6, 5, 7)


def window_softmax(x, mask, bias, scale, _):
    return (x.unflatten(0, (-1, len(mask))) * scale + mask[:, None] + bias).softmax(-1).reshape(x.shape)


EXAMPLES = [
    example("Softmax", lambda d: [d(*ROWS), 1], torch.softmax, SINGLE),
    example("LogSoftmax", lambda d: [d(*ROWS), -1], torch.log_softmax, dtypes("bf16 f8 f4")),
    example(
        "SoftmaxBackward",
        lambda d: [d(*ROWS), d.between(0, 0.1, *ROWS), 1],
        lambda *given: torch._softmax_backward_data(*given, torch.float64),
    ),
    example(
        "LogSoftmaxBackward",
        lambda d: [d(*ROWS), d.between(-9, 0, *ROWS), -1],
        lambda *given: torch._log_softmax_backward_data(*given, torch.float64),
    ),
    example(
        "ScaledMaskedSoftmax",
        lambda d: [d(*SCORES), d(3, 1, 5, 7, dtype="?"), 0.5, False],
        lambda x, mask, scale, _: (x * scale).masked_fill(mask, -10000).softmax(-1),
    ),
    example(
        "ScaledMaskedSoftmaxBackward",
        lambda d: [d(*SCORES), d.between(0, 0.3, *SCORES), d(1, 1, 5, 7, dtype="?"), 0.5, False],
        lambda dy, y, mask, scale, _: (torch._softmax_backward_data(dy, y, -1, y.dtype) * scale).masked_fill(mask, 0),
        SINGLE,
    ),
    example(
        "MaskedSoftmaxWithRelPosBias", lambda d: [d(6, 2, 5, 7), d(3, 5, 7), d(2, 5, 7), 0.5, 0], window_softmax, SINGLE
    ),
]
