"""The operators of a model's layers: one for each kind of step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import reference
from harness import DTYPE_CODES

from .cases import MEBI, NAMES, Case, Data, matrix

_ROUNDING = {"f4": 1e-5, "f2": 2**-9, "bf16": 2**-6}
# Against f64. Rounding to bf16 costs up to 2^-8, and attention's gradient rounds four times. A sum of 4,096 terms in
# f32 is off by about 3e-6, and by 3e-4 if its factors were rounded to TF32.
_ERROR = {"f4": 2e-5, "bf16": 2**-6}
_CARD_PRODUCT, _CARD_ATTENTION, _CARD_CONVOLUTION = 0.95, 0.9, 0.7  # the targets on a GPU
_FAR = 2**31 - 1  # tokens, for a band with no end


def _dtype(code: str) -> np.dtype:
    return reference.BF16 if code == "bf16" else np.dtype(code)


def normal(shape: tuple[int, ...], code: str = "f4", strides: tuple[int, ...] | None = None, seed: int = 0) -> Data:
    def values() -> np.ndarray:
        return np.random.default_rng((*shape, seed)).standard_normal(shape, np.float32).astype(_dtype(code))

    return Data(shape, _dtype(code), values, strides)


def _indices(count: int, below: int) -> Data:
    return Data((count,), np.int64, lambda: np.random.default_rng(4).integers(0, below, count))


def plain_case(
    name: str, operator: str, arguments: tuple[Any, ...], call: Callable[..., Any], target: float | None, **options: Any
) -> Case:
    """`call` takes torch and the tensors."""
    return Case(name, operator, arguments, lambda *given: lambda: call(*given), target, **options)


def _sums(code: str, terms: int) -> dict[str, float]:
    return {"tolerance": _ROUNDING[code], "absolute_tolerance": 1e-5 * math.sqrt(terms)}


def total(shape: tuple[int, int], dims: tuple[int, ...], name: str, code: str = "f4") -> Case:
    kept = tuple(size for dim, size in enumerate(shape) if dim not in dims)
    arguments = (normal(shape, code), dims, False, DTYPE_CODES[_dtype(code)], Data(kept, _dtype(code)))
    terms = math.prod(shape) // math.prod(kept)
    call = lambda torch, x, out: torch.sum(x, dims, out=out)  # noqa: E731
    return plain_case(f"sum {NAMES.get(code, code)}, {name}", "ReduceSum", arguments, call, 1, **_sums(code, terms))


def rms_norm(shape: tuple[int, int], code: str, target: float) -> Case:
    def expected(x: np.ndarray, gamma: np.ndarray, *_: np.ndarray) -> np.ndarray:
        rows = x[:16].astype(np.float64)
        return rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-6) * gamma.astype(np.float64)

    def peer(torch: Any, x: Any, gamma: Any, out: Any, _: Any) -> Callable[[], object]:
        """torch.rms_norm has no `out`. It is one kernel on a card, but on a CPU makes temporaries of the full size."""
        if x.is_cuda:
            return lambda: torch.rms_norm(x, shape[1:], gamma, 1e-6)
        factors = x.new_empty(shape[0], 1)

        def in_place() -> object:
            torch.linalg.vector_norm(x, dim=1, keepdim=True, out=factors).square_().div_(shape[1]).add_(1e-6).rsqrt_()
            return torch.mul(x, factors, out=out).mul_(gamma)

        return in_place

    outs = (Data(shape, _dtype(code)), Data((shape[0], 1), np.float32))
    arguments = (normal(shape, code), normal(shape[1:], code), 1e-6, *outs)
    name = f"RmsNorm {NAMES.get(code, code)}"
    return Case(
        name, "RmsNorm", arguments, peer, target, expected=expected, results=(-2,), is_fused=True, **_sums(code, 0)
    )


def gelu(count: int, code: str, target: float) -> Case:
    call = lambda torch, x, out: torch.ops.aten.gelu.out(x, approximate="tanh", out=out)  # noqa: E731
    arguments = (normal((count,), code), Data((count,), _dtype(code)))
    return plain_case(f"Gelu {NAMES.get(code, code)}", "Gelu", arguments, call, target, **_sums(code, 1))


def product(m: int, k: int, n: int, code: str, name: str, target: float | None, is_layer: bool = False) -> Case:
    """A layer's weights are dense along k."""
    arguments = (
        normal((m, k), code),
        normal((k, n), code, (1, k) if is_layer else None, seed=1),
        Data((m, n), _dtype(code)),
        0,
    )
    call = lambda torch, a, b, out: torch.mm(a, b, out=out)  # noqa: E731
    return plain_case(
        f"product {NAMES.get(code, code)}, {name}", "Mm", arguments, call, target, most_error=_ERROR[code]
    )


def experts(rows: int, count: int, side: int, code: str, target: float | None) -> Case:
    """Groups of uneven sizes. The peer is told those, and so does not wait to read them."""
    ends = [rows * (k + 1) ** 2 // count**2 for k in range(count)]
    groups, out = Data((count,), np.int64, lambda: np.array(ends)), Data((rows, side), _dtype(code))

    def call(torch: Any, x: Any, weights: Any, _: Any, y: Any) -> Any:
        for weight, start, end in zip(weights, [0, *ends], ends, strict=False):
            torch.mm(x[start:end], weight, out=y[start:end])
        return y

    factors = [normal((rows, side), code)], [normal((count, side, side), code, seed=1)]
    arguments = (*factors, *[None] * 6, groups, *[None] * 3, 3, 0, 0, 0, None, [out], None, None)
    name = f"{count} experts {NAMES.get(code, code)}, {rows} rows of {side}"
    return plain_case(name, "GroupedMatmulV5", arguments, call, target, most_error=_ERROR[code])


def attention(shape: tuple[int, int, int, int], target: float | None, is_gradient: bool = False) -> Case:
    """Causal, in bf16. The shape is the batch, the heads, the length and the features."""
    inputs, (_, heads, _, features) = [normal(shape, "bf16", seed=seed) for seed in range(4)], shape
    mask = Data((2048, 2048), bool, lambda: np.triu(np.ones((2048, 2048), bool), 1))  # which stands for any length
    settings = (None, features**-0.5, 1.0, _FAR, _FAR, heads, "BNSD", 0, 2)
    out, statistics = Data(shape, reference.BF16), Data((*shape[:3], 8), np.float32)

    def attend(torch: Any, *given: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*given[:3], is_causal=True)

    def differentiate(torch: Any, *given: Any) -> Callable[[], object]:
        """With its forward pass, since our call is given no statistics and so makes one too."""
        leaves = [x.detach().requires_grad_() for x in given[:3]]
        return lambda: torch.autograd.grad(attend(torch, *leaves), leaves, given[3])

    name, options = f"bf16, causal, {shape_name(shape)}", {"target": target, "most_error": _ERROR["bf16"]}
    if is_gradient:
        arguments = (*inputs, None, None, None, mask, *[None] * 4, *settings, out, out, out, None)
        return Case(f"attention and gradient {name}", "FlashAttentionScoreGrad", arguments, differentiate, **options)
    arguments = (*inputs[:3], None, None, None, mask, *settings, statistics, statistics, None, out)
    return plain_case(f"attention {name}", "FlashAttentionScore", arguments, attend, **options)


def decoding_attention(batch: int, keys: int, target: float | None) -> Case:
    """One query for each of 32 heads, of which four share their keys."""
    shapes = [(batch, 32, 1, 128), (batch, 8, keys, 128), (batch, 8, keys, 128)]
    inputs = [normal(shape, "bf16", seed=seed) for seed, shape in enumerate(shapes)]
    out, statistics = Data(shapes[0], reference.BF16), Data((batch, 32, 1, 8), np.float32)
    arguments = (*inputs, *[None] * 5, 128**-0.5, 1.0, _FAR, _FAR, 32, "BNSD", 0, 0, statistics, statistics, None, out)
    call = lambda torch, *x: torch.nn.functional.scaled_dot_product_attention(*x[:3], enable_gqa=True)  # noqa: E731
    name = f"attention bf16, decoding, {batch} x {keys:,} keys"
    return plain_case(name, "FlashAttentionScore", arguments, call, target, most_error=_ERROR["bf16"])


def convolution(
    shape: tuple[int, int, int, int],
    code: str,
    target: float | None,
    is_gradient: bool = False,
    has_channels_last: bool = False,
) -> Case:
    """By 3 x 3, keeping the shape, as in a ResNet's blocks."""
    x, weight = normal(shape, code), normal((shape[1], shape[1], 3, 3), code)
    if has_channels_last:  # which cuDNN prefers
        x, weight = (_with_channels_last(data) for data in (x, weight))
    settings = ((1, 1), (1, 1), (1, 1), False, (0, 0), 1)
    outs, wanted = [data._replace(values=None) for data in (x, weight)], (True, True, False)

    def convolve(torch: Any, x: Any, weight: Any, _: Any) -> Any:
        return torch.convolution(x, weight, None, *settings)

    def differentiate(torch: Any, *given: Any) -> Any:
        return torch.ops.aten.convolution_backward(*given[:3], None, *settings, wanted)[:2]

    name = f"{NAMES.get(code, code)}, {shape_name(shape)}" + ", channels last" * has_channels_last
    options: dict[str, Any] = {"target": target, "most_error": _ERROR[code]}
    if is_gradient:
        arguments = (normal(shape, code, seed=1), x, weight, None, *settings, wanted, 0, *outs, None)
        return plain_case(f"convolution's gradient {name}", "ConvolutionBackward", arguments, differentiate, **options)
    return plain_case(
        f"convolution {name}", "Convolution", (x, weight, None, *settings, outs[0], 0), convolve, **options
    )


def _with_channels_last(data: Data) -> Data:
    _, channels, height, width = data.shape
    return data._replace(strides=(height * width * channels, 1, width * channels, channels))


def shape_name(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def composite_cases(shrink: int, is_gpu: bool) -> list[Case]:
    """Those that may take several kernels."""
    if shrink > 1:
        heads, images, keys = (1, 2, 96, 128), (2, 16, 14, 14), 128
    elif is_gpu:
        heads, images, keys = (4, 16, 2048, 128), (64, 64, 56, 56), 8192
    else:
        heads, images, keys = (1, 8, 1024, 128), (4, 64, 56, 56), 2048
    attending, convolving = (_CARD_ATTENTION, _CARD_CONVOLUTION) if is_gpu else (None, None)
    side = 4096 // math.isqrt(shrink)
    products = [
        product(side // 16, 16 * side, side // 16, "bf16", "deep", _CARD_PRODUCT),
        *(
            product(m, side, side, "bf16", f"{m} rows by a layer", _CARD_PRODUCT, is_layer=True)
            for m in (32, side // 2)
        ),
    ]
    return [
        experts(side // 2, 8, side // 4 if is_gpu else side // 2, "bf16" if is_gpu else "f4", _CARD_PRODUCT),
        attention(heads, attending),
        attention(heads, attending, is_gradient=True),
        decoding_attention(4 if shrink == 1 else 1, keys, attending),
        convolution(images, "bf16", convolving),
        convolution(images, "f4", convolving),
        convolution(images, "bf16", convolving, is_gradient=True),
        *([convolution(images, "bf16", convolving, has_channels_last=True), *products] if is_gpu else []),
    ]


def layer_cases(shrink: int, is_gpu: bool) -> list[Case]:
    n, side, ahead = 16 * MEBI // shrink, (4096 if is_gpu else 1024) // math.isqrt(shrink), 1 if is_gpu else 2
    rows, columns = shape = matrix(n)
    on_a_card = _CARD_PRODUCT if is_gpu else None
    x, picks, places = normal(shape), _indices(rows, 4 * rows), _indices(rows, rows)
    return [
        total(shape, (0, 1), "whole"),
        total(shape, (1,), "rows"),
        total(shape, (0,), "columns"),
        total(shape, (1,), "rows", "bf16"),
        *(rms_norm(shape, code, ahead) for code in ("f4", "bf16")),
        *(gelu(n, code, ahead) for code in ("f4", "bf16")),
        plain_case(
            "Embedding f32",
            "Embedding",
            (normal((4 * rows, columns)), picks, Data(shape, np.float32)),
            lambda torch, weight, indices, out: torch.index_select(weight, 0, indices, out=out),
            1,
        ),
        product(side, side, side, "f4", f"{side} cubed", on_a_card or 1),
        product(side, side, side, "bf16", f"{side} cubed", on_a_card),
        product(side // 2, side, side, "f4", f"{side // 2} rows by a layer", on_a_card, is_layer=True),
        product(rows, columns, 1, "bf16", "matrix by vector", on_a_card or ahead),
        plain_case(
            "ArgMax f32, rows",
            "ArgMax",
            (x, 1, False, Data((rows,), np.int64)),
            lambda torch, x, out: torch.argmax(x, 1, out=out),
            None,
        ),
        plain_case(
            "Cumsum f32, rows",
            "Cumsum",
            (x, 1, DTYPE_CODES[np.dtype("f4")], Data(shape, np.float32)),
            lambda torch, x, out: torch.cumsum(x, 1, out=out),
            None,
            **_sums("f4", 4 * columns),
        ),
        plain_case(
            "IndexAdd f32, rows",
            "IndexAdd",
            (x, 0, places, x, np.float32(1), Data(shape, np.float32)),
            lambda torch, x, index, source, out: torch.index_add(x, 0, index, source, out=out),
            None,
            **_sums("f4", 1),
        ),
    ]
