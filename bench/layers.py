"""The operators of a model's layers: one for each kind of step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import reference
from harness import DTYPE_CODES

from .cases import MEBI, NAMES, Case, Data, matrix

_ROUNDING = {"f4": 1e-5, "f2": 2**-9, "bf16": 2**-6}


def _dtype(code: str) -> np.dtype:
    return reference.BF16 if code == "bf16" else np.dtype(code)


def _normal(shape: tuple[int, ...], code: str = "f4", strides: tuple[int, ...] | None = None) -> Data:
    rng = np.random.default_rng
    return Data(
        shape, _dtype(code), lambda: rng(shape).standard_normal(shape, np.float32).astype(_dtype(code)), strides
    )


def _indices(count: int, below: int) -> Data:
    return Data((count,), np.int64, lambda: np.random.default_rng(4).integers(0, below, count))


def _case(
    name: str, operator: str, arguments: tuple[Any, ...], call: Callable[..., Any], target: float | None, **options: Any
) -> Case:
    """`call` takes torch and the tensors."""
    return Case(name, operator, arguments, lambda *given: lambda: call(*given), target, **options)


def _sums(code: str, terms: int) -> dict[str, float]:
    return {"tolerance": _ROUNDING[code], "absolute_tolerance": 1e-5 * math.sqrt(terms)}


def total(shape: tuple[int, int], dims: tuple[int, ...], name: str, code: str = "f4") -> Case:
    kept = tuple(size for dim, size in enumerate(shape) if dim not in dims)
    arguments = (_normal(shape, code), dims, False, DTYPE_CODES[_dtype(code)], Data(kept, _dtype(code)))
    terms = math.prod(shape) // math.prod(kept)
    call = lambda torch, x, out: torch.sum(x, dims, out=out)  # noqa: E731
    return _case(f"sum {NAMES.get(code, code)}, {name}", "ReduceSum", arguments, call, 1, **_sums(code, terms))


def rms_norm(shape: tuple[int, int], code: str, target: float) -> Case:
    def expected(x: np.ndarray, gamma: np.ndarray, *_: np.ndarray) -> np.ndarray:
        rows = x[:16].astype(np.float64)
        return rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-6) * gamma.astype(np.float64)

    outs = (Data(shape, _dtype(code)), Data((shape[0], 1), np.float32))
    arguments = (_normal(shape, code), _normal(shape[1:], code), 1e-6, *outs)
    call = lambda torch, x, gamma, *_: torch.rms_norm(x, shape[1:], gamma, 1e-6)  # noqa: E731
    name = f"RmsNorm {NAMES.get(code, code)}"
    return _case(name, "RmsNorm", arguments, call, target, expected=expected, result=-2, **_sums(code, 0))


def gelu(count: int, code: str, target: float) -> Case:
    call = lambda torch, x, out: torch.ops.aten.gelu.out(x, approximate="tanh", out=out)  # noqa: E731
    arguments = (_normal((count,), code), Data((count,), _dtype(code)))
    return _case(f"Gelu {NAMES.get(code, code)}", "Gelu", arguments, call, target, **_sums(code, 1))


def product(m: int, k: int, n: int, code: str, name: str, target: float | None, is_layer: bool = False) -> Case:
    """A layer's weights are dense along k."""
    arguments = (
        _normal((m, k), code),
        _normal((k, n), code, (1, k) if is_layer else None),
        Data((m, n), _dtype(code)),
        0,
    )
    call = lambda torch, a, b, out: torch.mm(a, b, out=out)  # noqa: E731
    return _case(f"product {NAMES.get(code, code)}, {name}", "Mm", arguments, call, target, **_sums(code, 4 * k))


def layer_cases(shrink: int, is_gpu: bool) -> list[Case]:
    n, side, ahead = 16 * MEBI // shrink, (4096 if is_gpu else 1024) // math.isqrt(shrink), 1 if is_gpu else 2
    rows, columns = shape = matrix(n)
    x, picks, places = _normal(shape), _indices(rows, 4 * rows), _indices(rows, rows)
    return [
        total(shape, (0, 1), "whole"),
        total(shape, (1,), "rows"),
        total(shape, (0,), "columns"),
        total(shape, (1,), "rows", "bf16"),
        *(rms_norm(shape, code, ahead) for code in ("f4", "bf16")),
        *(gelu(n, code, ahead) for code in ("f4", "bf16")),
        _case(
            "Embedding f32",
            "Embedding",
            (_normal((4 * rows, columns)), picks, Data(shape, np.float32)),
            lambda torch, weight, indices, out: torch.index_select(weight, 0, indices, out=out),
            1,
        ),
        product(side, side, side, "f4", f"{side} cubed", 1),
        product(side, side, side, "bf16", f"{side} cubed", None),
        product(side // 2, side, side, "f4", f"{side // 2} rows by a layer", None, is_layer=True),
        product(rows, columns, 1, "bf16", "matrix by vector", ahead),
        _case(
            "ArgMax f32, rows",
            "ArgMax",
            (x, 1, False, Data((rows,), np.int64)),
            lambda torch, x, out: torch.argmax(x, 1, out=out),
            None,
        ),
        _case(
            "Cumsum f32, rows",
            "Cumsum",
            (x, 1, DTYPE_CODES[np.dtype("f4")], Data(shape, np.float32)),
            lambda torch, x, out: torch.cumsum(x, 1, out=out),
            None,
            **_sums("f4", 4 * columns),
        ),
        _case(
            "IndexAdd f32, rows",
            "IndexAdd",
            (x, 0, places, x, np.float32(1), Data(shape, np.float32)),
            lambda torch, x, index, source, out: torch.index_add(x, 0, index, source, out=out),
            None,
            **_sums("f4", 1),
        ),
        _case(
            "Sort f32, 1M elements in rows",
            "Sort",
            (_normal(part := (rows // 16, columns)), True, 1, False, Data(part, np.float32), Data(part, np.int64)),
            lambda torch, x, *outs: torch.sort(x, stable=True, dim=1, out=outs),
            None,
        ),
    ]
