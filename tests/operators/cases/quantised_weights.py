"""Products of floats with quantised weights, and feed-forward layers."""

from types import SimpleNamespace

import numpy as np
import torch
from example import Example
from harness import dtypes
from torch.nn.functional import gelu, relu, silu

from .quantised_products import levels, packed, requantised, sizes

HALVES, F16, I8 = dtypes("f2 bf16"), dtypes("f2"), dtypes("i1")


def _quantised(rows, group, label, has_extras=False, dtypes=HALVES, version="V2"):
    def arguments(d):
        scales = (-(-100 // group), 70) if group else (70,)
        offset, bias = (d(*scales), d(70)) if has_extras else (None, None)
        return [d(rows, 100), levels(d, 100, 70), d(*scales), offset, None, None, bias, group, *[1] * (version == "V3")]

    def expected(x, weight, scale, offset, _, __, bias, group, *precision):
        scale, offset = (
            t.reshape(-1, 70)[torch.arange(100) // (group or 100)] for t in (scale, offset if has_extras else 0 * scale)
        )
        return x @ ((weight + offset) * scale) + (bias if has_extras else 0)

    # Tensor cores take the weights rounded to the dtype of x, as Ascend does.
    options = {"ulps": 1, "rounds_midway": True, "label": label, "must_be_dense": True}
    return Example(f"WeightQuantBatchMatmul{version}", arguments, expected, dtypes, **options)


def _feed_forward(label, arguments, expected, dtypes, **options):
    """`arguments` gives x, the weights, and a dict of any other tensors and options."""
    names = "tokens bias1 bias2 scale offset sums1 sums2 scale1 scale2 offset1 offset2 activation precision are_ends"
    defaults = dict.fromkeys(names.split()) | {"precision": 0, "are_ends": False}

    def all_arguments(d):
        *factors, others = arguments(d)
        return [*factors, *(defaults | others).values()]

    def result(x, first, second, *others):
        return expected(x, first, second, SimpleNamespace(**dict(zip(defaults, others, strict=True))))

    return Example("FFNV2", all_arguments, result, dtypes, ulps=1, rounds_midway=True, label=label, **options)


def of_experts(x, first, second, given):
    rows = enumerate(x.tensor_split(given.tokens[:-1]))
    return torch.cat([relu(part @ first[k] + given.bias1[k]) @ second[k] + given.bias2[k] for k, part in rows])


def gated(x, first, second, _):
    linear, gate = (x @ first).chunk(2, -1)
    return linear * silu(gate) @ second


def of_levels(x, first, second, given):
    """A card requantises in f16."""
    hidden = relu((x.double() @ first.double() + given.bias1) * given.sums1).half()
    hidden = hidden * given.scale.half() + given.offset.half()
    return hidden.round().clamp(-128, 127).double() @ second.double() * given.sums2


def of_weights(x, first, second, given):
    """A card dequantises in f16, so both the sum and the product are rounded. So is the hidden layer."""
    first = ((first + given.offset1).half() * given.scale1).half().to(x.dtype)
    second = ((second + given.offset2).half() * given.scale2).half().to(x.dtype)
    return silu(x @ first).half().to(x.dtype) @ second


EXAMPLES = [
    _quantised(9, 32, "groups"),
    _quantised(3, 64, "offsets and a bias", has_extras=True, dtypes=F16),
    _quantised(1, 32, "one row"),
    _quantised(1, 0, "channels", dtypes=F16),
    _quantised(9, 32, "", version="V3"),
    Example(
        "WeightQuantBatchMatmulV2",
        lambda d: [
            d(3, 40, dtype="i1").astype("f2"),
            d(40, 7, dtype="i1"),
            np.ones(7, "f2"),
            None,
            packed([2**-4], [3]),
            None,
            None,
            0,
        ],
        lambda x, weight, *_: requantised(x @ weight.double() / 16, 3),
        F16,
        label="quantised result",
        must_be_dense=True,
    ),
    _feed_forward(
        "",
        lambda d: [d(2, 3, 24), d(24, 40), d(40, 24), {"activation": "gelu"}],
        lambda x, first, second, _: gelu(x @ first, approximate="tanh") @ second,
        HALVES,
    ),
    _feed_forward(
        "experts",
        lambda d: [
            d(9, 24),
            d(3, 24, 40),
            d(3, 40, 24),
            {"tokens": (2, 2, 9), "bias1": d(3, 40), "bias2": d(3, 24), "activation": "relu", "are_ends": True},
        ],
        of_experts,
        F16,
    ),
    _feed_forward(
        "gated", lambda d: [d(5, 24), d(24, 80), d(40, 24), {"activation": "swiglu", "precision": 1}], gated, F16
    ),
    _feed_forward(
        "quantised",
        lambda d: [
            levels(d, 5, 24),
            levels(d, 24, 40),
            levels(d, 40, 24),
            {
                "bias1": d(40, dtype="i4"),
                "scale": np.float32([0.5]),
                "offset": np.float32([-9]),
                "sums1": np.full(40, 2**-8, "f4"),
                "sums2": sizes(d, 24),
                "activation": "relu",
            },
        ],
        of_levels,
        I8,
        out_dtypes="f2",
    ),
    _feed_forward(
        "quantised weights",
        lambda d: [
            d(5, 24),
            levels(d, 24, 40),
            levels(d, 40, 24),
            {
                "scale1": sizes(d, 40, dtype="f2"),
                "scale2": sizes(d, 24, dtype="f2"),
                "offset1": d(40),
                "offset2": d(24),
                "activation": "silu",
            },
        ],
        of_weights,
        F16,
    ),
]
