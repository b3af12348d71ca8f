"""How far a result is from PyTorch's, where the two add in different orders."""

import math
from collections.abc import Sequence
from typing import Any

import torch

_FLOOR = 0.01  # of the largest of several tensors; a smaller one may be all noise, as the gradient of a key's bias is


def keep_f32_exact() -> None:
    """By default cuDNN rounds f32 factors to 11 bits, and so does less work than we do, and is off by 3e-4."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def error(actual: Sequence[Any], expected: Sequence[Any], order: float = 2) -> float:
    """The greatest relative error of the tensors or arrays, in the norm of that order. A NaN counts as infinite."""
    actual, expected = ([torch.as_tensor(x) for x in side] for side in (actual, expected))
    assert [x.shape for x in actual] == [x.shape for x in expected], "the results differ in number or in shape"
    sizes = [torch.linalg.vector_norm(x.double(), order).item() for x in expected]
    assert 0 < sum(sizes) < math.inf, "the expected results are all zero, or are not finite"
    errors = [
        torch.linalg.vector_norm(x.to(y.device).double() - y.double(), order).item() / max(size, _FLOOR * max(sizes))
        for x, y, size in zip(actual, expected, sizes, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def require_within(found: float, most: float) -> float:
    assert found <= most, f"the relative error is {found:.2g}, and may be {most:.2g}"
    return found
