"""Sorting, and choosing the greatest few."""

import numpy as np

from .cases import MEBI, Case, Data, matrix
from .layers import normal, plain_case, shape_name


def sort(shape: tuple[int, int], name: str, target: float | None) -> Case:
    arguments = (normal(shape), True, 1, False, Data(shape, np.float32), Data(shape, np.int64))
    call = lambda torch, x, *outs: torch.sort(x, stable=True, dim=1, out=outs)  # noqa: E731
    return plain_case(f"Sort f32, {name}", "Sort", arguments, call, target, results=(1, 2))


def top_k(k: int, shape: tuple[int, int], target: float | None) -> Case:
    def distinct() -> np.ndarray:
        """PyTorch may give equal elements in any order."""
        rng = np.random.default_rng(5)
        row = rng.choice(np.unique(rng.standard_normal(2 * shape[1], np.float32)), shape[1], replace=False)
        return rng.permuted(np.broadcast_to(row, shape), axis=1)

    outs = (Data((shape[0], k), dtype) for dtype in (np.float32, np.int64))
    arguments = (Data(shape, np.float32, distinct), k, 1, True, True, *outs)
    call = lambda torch, x, *outs: torch.topk(x, k, out=outs)  # noqa: E731
    return plain_case(f"top-k f32, {k} of {shape_name(shape)}", "Topk", arguments, call, target, results=(1, 2))


def sorted_rows(shrink: int, is_gpu: bool) -> Case:
    rows, columns = matrix(16 * MEBI // shrink)
    return sort((rows // 16, columns), "1M elements in rows", 1 if is_gpu else None)


def sort_cases(shrink: int, is_gpu: bool) -> list[Case]:
    length, target = (16 if is_gpu and shrink == 1 else 1) * MEBI // shrink, 1 if is_gpu else None
    return [
        sort((1, length), f"one row of {length:,}", target),
        top_k(50, (max(32 // shrink, 2), 128_000 // min(shrink, 32)), target),
        top_k(8, (8192 // shrink, 64), target),
    ]
