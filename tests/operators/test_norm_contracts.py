"""What CANN's source refuses of the norms, losses and optimisers, and the less usual calls that it accepts."""

import numpy as np
import pytest
from cases.channel_norm import OF_INSTANCES
from cases.losses import divergence, slope
from cases.optimisers import SETTINGS, adam, one, state
from example import Call, Example
from harness import dtypes, raises
from numerics import INVALID, call_on_arrays
from torch.nn import functional

import aclnn_gpu as ag
from aclnn_gpu.core.soc import Product
from aclnn_gpu.ops import OPERATORS

torch = pytest.importorskip("torch")

TILING_FAILED, COPY_FAILED = 561002, 561103
ALL_THREE, SINGLE = (True,) * 3, dtypes("f4")


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtypes(dtype)[0])


def halves(*shape):
    return ones(*shape, dtype="f2")


def call(operator, *arguments, **outputs):
    def on_device(x):
        return list(map(on_device, x)) if isinstance(x, list) else ag.asarray(x) if isinstance(x, np.ndarray) else x

    return ag.call(operator, *map(on_device, arguments), **{name: on_device(x) for name, x in outputs.items()})


X, ROW = ones(2, 4), ones(4)
REFUSALS = [
    ("RmsNorm", (X, ROW, -1.0), {}, TILING_FAILED, "epsilon is -1"),
    ("GemmaRmsNorm", (halves(2, 4), ROW, 0.1), {}, INVALID, "gamma has dtype"),
    ("RmsNormGrad", (ones(0, 4), ones(0, 4), ones(0, 1), ROW), {}, TILING_FAILED, "dy has shape [0, 4]"),
    ("AddRmsNorm", (X, X, ones(1, 4), 0.1), {"rstdOut": None}, INVALID, "where rstdOut is NULL"),
    ("LayerNorm", (X, (4,), None, None, 0.1), {"meanOutOptional": ones(2)}, COPY_FAILED, "[2, 1]"),
    ("LayerNormWithImplMode", (X, (4,), None, None, 0.1, 2), {}, INVALID, "where implMode is 2"),
    ("DeepNorm", (X, X, X, X, 1.0, 0.1), {}, TILING_FAILED, "fewer dimensions"),
    ("GroupNorm", (halves(2, 4), ROW, ROW, 2, 4, 1, 2, 0.1), {}, INVALID, "gamma has dtype"),
    (
        "GroupNormBackward",
        (ones(1, 8001), ones(1, 8001), ones(1), ones(1), None, 1, 8001, 1, 1, ALL_THREE),
        {},
        INVALID,
        "at most 8000",
    ),
    ("BatchNormStats", (ones(2, 4, dtype="bf16"), 0.1), {}, INVALID, "ACL_BF16"),
    ("InstanceNorm", (ones(1, 4, 1, 1), ROW, ROW, "NCHW", 0.1), {}, INVALID, "does not have this operator"),
    ("MseLoss", (X, X, 1), {"out": ones(1)}, INVALID, "its rank must be 0"),
    ("MseLossBackward", (halves(), X, X, 1), {}, INVALID, "that of gradOutput"),
    ("BinaryCrossEntropy", (X, ROW, None, 1), {}, INVALID, "target has shape [4]"),
    ("NLLLoss", (ROW, ones(1, dtype="i8"), ROW, 1, -1), {}, INVALID, "its rank must be 0"),
    ("CrossEntropyLoss", (X, ones(2, dtype="i4"), None, "mean", -1, 0.0, 0.0, False), {}, INVALID, "ACL_INT32"),
    ("CtcLoss", (halves(1, 1, 200_001), ones(1, 1, dtype="i8"), (1,), (1,), 0, False), {}, INVALID, "200000"),
    ("FusedSgd", ([X], [X], None, None, 0.0, 0.9, 0.1, 0.0, False, False, False), {}, INVALID, "momentum is 0.9"),
    ("ForeachNonFiniteCheckAndUnscale", ([ROW] * 257, ones(1), ones(1)), {}, TILING_FAILED, "257 members"),
]


@pytest.mark.parametrize(("operator", "inputs", "outputs", "status", "phrase"), REFUSALS, ids=[x[0] for x in REFUSALS])
def test_refusals(program, operator, inputs, outputs, status, phrase):
    with raises(status, phrase):
        call(operator, *inputs, **outputs)


def test_too_small_an_rstd_is_refused_though_a_card_would_overrun_it(program):
    with raises(TILING_FAILED, "rstdOut has shape [1, 1]", "A card reports nothing"):
        call("RmsNorm", X, ROW, 0.1, rstdOut=ones(1, 1))


def broadcast_divergence(k):
    def gradient(dy, *given):
        return slope(lambda x: divergence(*given[:k], x, *given[k + 1 : 2], True, "mean"), given[k], dy)

    return lambda d: [d(), d(3, 1), d(2, 1, 5), 1, True], gradient


ACCEPTED = [
    Example("KlDivBackward", *broadcast_divergence(0)),
    Example("KlDivTargetBackward", *broadcast_divergence(1)),
    Example(
        "SoftMarginLoss",
        lambda d: [d(5), d(5), 3],
        lambda x, y, _: functional.soft_margin_loss(x, y, None, None, "sum"),
    ),
    Example("L1Loss", lambda d: [d(5), d(5, dtype="i1"), 0], lambda x, y, _: (x - y).abs()),
    Example("L1LossBackward", lambda d: [d(5), d(5, dtype="i1"), d(5), 0], lambda dy, x, y, _: dy * (x - y).sign()),
    Example(
        "BinaryCrossEntropyWithLogits",
        lambda d: [d(5), d.between(0, 1, 5), np.arange(5), None, 0],
        lambda x, y, weight, *_: functional.binary_cross_entropy_with_logits(x, y, reduction="none") * weight,
    ),
    Example(
        "MultilabelMarginLoss",
        lambda d: [d(), np.array(0), 1],
        lambda x, target, _: (functional.multilabel_margin_loss(x, target), torch.ones_like(x)),
    ),
    Example(
        "ApplyAdamWV2", lambda d: [*state(d, 5)[:3], None, d(5, dtype="f2"), one(2), *SETTINGS, False, False], adam
    ),
]


@pytest.mark.parametrize("example", ACCEPTED, ids=lambda example: example.id)
def test_accepted(program, example):
    Call(program, example._replace(ulps=8), SINGLE[0]).check()


def test_no_devices_have_no_statistics(program):
    none = ones(0, 4)
    mean, rstd = call_on_arrays("BatchNormGatherStatsWithCounts", X, none, none, None, None, 0.1, 0.1, ones(0))
    assert not mean.any()
    assert np.isnan(rstd).all()


@pytest.mark.parametrize("dtype", OF_INSTANCES.dtypes, ids=str)
def test_instance_norm_on_the_310p(program, monkeypatch, dtype):
    operator = OPERATORS["aclnnInstanceNorm"]
    monkeypatch.setitem(vars(operator), "contract", operator.contract_on(Product.INFERENCE_310P))
    Call(program, OF_INSTANCES, dtype, ("transposed", "stepped")).check()
