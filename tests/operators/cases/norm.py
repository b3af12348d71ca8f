"""Normalisations and softmaxes. A backward operator gets the true statistics, and is compared with autograd."""

import numpy as np
import torch
from example import Example
from harness import dtypes
from numerics import wide
from torch.nn import functional

ROWS, ROW, IMAGES, CHANNELS, GROUPS = (3, 5, 37), (37,), (3, 6, 5, 7), 6, 2
EPSILON, MOMENTUM = 0.01, 0.25
OTHERS = (0, 2, 3)  # the dimensions that are not the channels
SINGLE, TWO, HALVES = dtypes("f4"), dtypes("bf16 f4"), dtypes("f2 bf16")
ALL_THREE = (True, True, True)


def exact(values):
    return torch.tensor(wide(values))


def in_f32(*tensors):
    return [tensor.float().numpy() for tensor in tensors]


def statistics(x, dims=-1, keepdim=True):
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=keepdim)
    return mean, (variance + EPSILON).rsqrt()


def gradients(function, dy, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, dy)


def rms_norm(x, gamma):
    rstd = (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()
    return x * rstd * gamma, rstd


def layer_norm(x, weight=None, bias=None):
    return functional.layer_norm(x, ROW, weight, bias, EPSILON)


def plain_layer_norm(x, shape, weight, bias, epsilon, *_):
    return torch.native_layer_norm(x, shape, weight, bias, epsilon)


def adaptive(x, scale, shift, weight, bias, _):
    return layer_norm(x, weight, bias) * (1 + scale.reshape(3, 1, 37)) + shift.reshape(3, 1, 37)


def rows(d, count):
    return [d(*ROWS) for _ in range(count)]


def channels(d, count, dtype="f4"):
    return [d.between(0.5, 2, CHANNELS, dtype=dtype) for _ in range(count)]


def for_layer_norm_backward(mask):
    def arguments(d):
        dy, x = rows(d, 2)
        return [dy, x, ROW, *in_f32(*statistics(exact(x))), d(37), d(37), mask]

    def expected(dy, x, _shape, _mean, _rstd, weight, bias, mask):
        return tuple(
            g if is_wanted else None
            for g, is_wanted in zip(gradients(layer_norm, dy, x, weight, bias), mask, strict=True)
        )

    return arguments, expected


def for_add_layer_norm_grad(d):
    dy, x1, x2, dsum = rows(d, 4)
    return [dy, x1, x2, *in_f32(*statistics(exact(x1) + exact(x2)))[::-1], d(37), dsum]


def add_layer_norm_grad(dy, x1, x2, _rstd, _mean, gamma, dsum):
    dx, *others = gradients(layer_norm, dy, x1 + x2, gamma, gamma)
    return dx + dsum, *others


def for_deep_norm_grad(d):
    dy, x, gx = rows(d, 3)
    return [dy, x, gx, d(37), *in_f32(*statistics(0.75 * exact(x) + exact(gx))), 0.75]


def deep_norm_grad(dy, x, gx, gamma, *_):
    return gradients(lambda x, gx, beta, gamma: layer_norm(0.75 * x + gx, gamma, beta), dy, x, gx, gamma, gamma)


def for_rms_norm_grad(d):
    dy, x = rows(d, 2)
    return [dy, x, *in_f32(rms_norm(exact(x), 1)[1]), d(37)]


def batch_norm(x, weight, bias, mean, variance, is_training, momentum, epsilon):
    mean, variance = (None if t is None else t.clone() for t in (mean, variance))
    y = functional.batch_norm(x, mean, variance, weight, bias, is_training, momentum, epsilon)
    return mean, variance, y, *((x.mean(OTHERS), x.var(OTHERS, correction=0)) if is_training else (None, None))


def for_batch_norm_backward(is_training):
    def arguments(d):
        x = d(*IMAGES)
        saved = in_f32(exact(x).mean(OTHERS), exact(x).var(OTHERS, correction=0))
        return [d(*IMAGES), x, *channels(d, 3), *saved, is_training, EPSILON, ALL_THREE]

    def expected(dy, x, weight, mean, variance, *_):
        forward = lambda *given: batch_norm(*given, mean, variance, is_training, 0, EPSILON)[2]  # noqa: E731
        return gradients(forward, dy, x, weight, weight)

    return arguments, expected


def pooled(x, mean, variance):
    """The running statistics and the pooled ones, for devices that hold a sample each."""
    return *batch_norm(x, None, None, mean, variance, True, MOMENTUM, EPSILON)[:2], *statistics(x, OTHERS, False)


def for_pooling(d):
    x = d(*IMAGES)
    each = in_f32(*statistics(exact(x), (2, 3), False))
    return [x, *each, *channels(d, 2), MOMENTUM, EPSILON, np.full(3, 35, "f4")]


POOLED = torch.arange(630.0, dtype=torch.float64).reshape(IMAGES) % 11 - 5


def for_sync_backward(d):
    x = d(*IMAGES)
    return [d(*IMAGES), x, *in_f32(*statistics(exact(x), OTHERS, False)), *channels(d, 1)]


def gradient_sums(dy, x, mean, rstd, *_):
    products = (dy * (x - mean[:, None, None])).sum(OTHERS)
    return dy.sum(OTHERS), products, products * rstd, dy.sum(OTHERS)


def for_sync_gradient(d):
    given = for_sync_backward(d)
    return [*given, *in_f32(*gradient_sums(*map(exact, given))[:2]), np.array([35, 70], "i4")]


def sync_gradient(dy, x, _mean, _rstd, weight, *_):
    return gradients(lambda x: functional.batch_norm(x, None, None, weight, None, True, 0, EPSILON), dy, x)


def group_norm(x, gamma, beta, slope=None):
    y = functional.group_norm(x, GROUPS, gamma, beta, EPSILON)
    return y if slope is None else y * (slope * y).sigmoid(), *group_statistics(x)


def group_statistics(x):
    return statistics(x.reshape(3, GROUPS, -1), keepdim=False)


def images(d):
    return [d(*IMAGES), d(CHANNELS), d(CHANNELS)]


def for_group_norm_backward(d):
    x, gamma, _ = images(d)
    return [d(*IMAGES), x, *in_f32(*group_statistics(exact(x))), gamma, 3, CHANNELS, 35, GROUPS, ALL_THREE]


def for_swish_grad(d):
    x, gamma, beta = images(d)
    return [d(*IMAGES), *in_f32(*group_statistics(exact(x))), x, gamma, beta, GROUPS, "NCHW", 1.5, True, True]


def instance_norm(x, gamma, beta, *_):
    y = functional.instance_norm(x.movedim(3, 1), weight=gamma, bias=beta, eps=EPSILON).movedim(1, 3)
    return y, *torch.var_mean(x, (1, 2), correction=0, keepdim=True)[::-1]


def window_softmax(x, mask, bias, scale, _):
    return (x.reshape(2, 3, 2, 5, 7) * scale + mask[:, None] + bias).softmax(-1).reshape(x.shape)


def example(operator, arguments, expected, dtypes=TWO, **options):
    """Each result has two folds and several roundings behind it."""
    return Example(operator, arguments, expected, dtypes, ulps=8, **options)


LAYERS = [
    example("LayerNorm", lambda d: [d(*ROWS), (5, 37), d(5, 37), None, EPSILON], plain_layer_norm, SINGLE),
    example("FastLayerNorm", lambda d: [d(*ROWS), ROW, d(37), d(37), EPSILON], plain_layer_norm, SINGLE),
    example("LayerNormWithImplMode", lambda d: [d(*ROWS), ROW, d(37), d(37), EPSILON, 1], plain_layer_norm, SINGLE),
    example("LayerNormBackward", *for_layer_norm_backward(ALL_THREE)),
    example("LayerNormBackward", *for_layer_norm_backward((False, False, True)), SINGLE, label="bias alone"),
    example(
        "AddLayerNorm",
        lambda d: [*rows(d, 2), d(37), d(37), d(37), EPSILON, True],
        lambda x1, x2, gamma, beta, bias, *_: (layer_norm(x := x1 + x2 + bias, gamma, beta), *statistics(x), x),
        out_dtypes="- f4 f4 -",
    ),
    example("AddLayerNormGrad", for_add_layer_norm_grad, add_layer_norm_grad, out_dtypes="- f4 f4"),
    example(
        "DeepNorm",
        lambda d: [*rows(d, 2), d(37), d(37), 0.75, EPSILON],
        lambda x, gx, beta, gamma, *_: (*statistics(x := 0.75 * x + gx), layer_norm(x, gamma, beta)),
        SINGLE,
    ),
    example("DeepNormGrad", for_deep_norm_grad, deep_norm_grad, SINGLE),
    example("AdaLayerNorm", lambda d: [d(*ROWS), d(3, 37), d(3, 1, 37), None, None, EPSILON], adaptive, SINGLE),
    example(
        "AdaLayerNormV2",
        lambda d: [d(*ROWS), d(3, 37), d(3, 37), d(37), d(37), EPSILON],
        lambda *given: (adaptive(*given), *statistics(given[0])),
        SINGLE,
    ),
]

RMS = [
    example("RmsNorm", lambda d: [d(*ROWS), d(37), EPSILON], lambda x, gamma, _: rms_norm(x, gamma), SINGLE),
    example("GemmaRmsNorm", lambda d: [d(*ROWS), d(37), EPSILON], lambda x, gamma, _: rms_norm(x, 1 + gamma), SINGLE),
    example(
        "RmsNormGrad",
        for_rms_norm_grad,
        lambda dy, x, _, gamma: gradients(lambda *a: rms_norm(*a)[0], dy, x, gamma),
        out_dtypes="- f4",
    ),
    *(
        example(
            operator,
            lambda d: [*rows(d, 2), d(37), EPSILON],
            lambda x1, x2, gamma, _, order=order: tuple((*rms_norm(x1 + x2, gamma), x1 + x2)[k] for k in order),
            allowed,
            out_dtypes=out_dtypes,
        )
        for operator, order, allowed, out_dtypes in (
            ("AddRmsNorm", (0, 1, 2), TWO, "- f4 -"),
            ("InplaceAddRmsNorm", (0, 2, 1), TWO, "- - f4"),
            ("AddRmsNormCast", (0, 0, 1, 2), HALVES, "f4 - f4 -"),
        )
    ),
    example(
        "AddRmsNorm",
        lambda d: [*rows(d, 2), d(1, 37), EPSILON],
        lambda x1, x2, gamma, _: (rms_norm(x1 + x2, gamma)[0], None, None),
        SINGLE,
        label="y alone",
    ),
]

BATCHES = [
    example(
        "BatchNorm",
        lambda d: [d(*IMAGES), *channels(d, 4), True, MOMENTUM, EPSILON],
        batch_norm,
        out_dtypes="- - - f4 f4",
    ),
    example(
        "BatchNorm",
        lambda d: [d(*IMAGES), *channels(d, 4, None), False, MOMENTUM, EPSILON],
        batch_norm,
        label="inference",
    ),
    example(
        "BatchNorm", lambda d: [d(*IMAGES), *[None] * 4, True, MOMENTUM, EPSILON], batch_norm, SINGLE, label="bare"
    ),
    example("BatchNormBackward", *for_batch_norm_backward(True), out_dtypes="- f4 f4"),
    example("BatchNormBackward", *for_batch_norm_backward(False), SINGLE, label="inference"),
    example("BatchNormStats", lambda d: [d(*IMAGES), EPSILON], lambda x, _: statistics(x, OTHERS, False), SINGLE),
    example("BatchNormReduce", lambda d: [d(*IMAGES)], lambda x: (x.sum(OTHERS), x.square().sum(OTHERS)), SINGLE),
    example("BatchNormGatherStatsWithCounts", for_pooling, lambda *given: pooled(given[0], *given[3:5]), SINGLE),
    example(
        "SyncBatchNormGatherStats",
        lambda d: [
            *in_f32(POOLED.sum((2, 3)), POOLED.square().sum((2, 3))),
            np.full(3, 35, "i4"),
            *channels(d, 2),
            MOMENTUM,
            EPSILON,
        ],
        lambda *given: pooled(POOLED, *given[3:5]),
        SINGLE,
    ),
    example(
        "BatchNormElemt",
        lambda d: [d(*IMAGES), *channels(d, 4), EPSILON],
        lambda x, weight, bias, mean, rstd, _: functional.batch_norm(
            x, mean, rstd**-2 - EPSILON, weight, bias, eps=EPSILON
        ),
    ),
    example("BatchNormReduceBackward", lambda d: [*for_sync_backward(d), *ALL_THREE], gradient_sums, SINGLE),
    example("BatchNormElemtBackward", for_sync_gradient, sync_gradient, SINGLE),
]

GROUPED = [
    example(
        "GroupNorm", lambda d: [*images(d), 3, CHANNELS, 35, GROUPS, EPSILON], lambda *given: group_norm(*given[:3])
    ),
    example("GroupNormSilu", lambda d: [*images(d), GROUPS, EPSILON], lambda *given: group_norm(*given[:3], 1)),
    example(
        "GroupNormSiluV2",
        lambda d: [d(*IMAGES), None, None, GROUPS, EPSILON, False],
        lambda *given: group_norm(*given[:3]),
        SINGLE,
    ),
    example(
        "GroupNormSwish",
        lambda d: [*images(d), GROUPS, "NCHW", EPSILON, True, 1.5],
        lambda *given: group_norm(*given[:3], 1.5),
        SINGLE,
    ),
    example(
        "GroupNormBackward",
        for_group_norm_backward,
        lambda dy, x, _mean, _rstd, gamma, *_: gradients(lambda *given: group_norm(*given)[0], dy, x, gamma, gamma),
    ),
    example(
        "GroupNormSwishGrad",
        for_swish_grad,
        lambda dy, _mean, _rstd, *inputs: gradients(lambda *given: group_norm(*given, 1.5)[0], dy, *inputs[:3]),
        SINGLE,
    ),
    example("InstanceNorm", lambda d: [d(*IMAGES), d(7), d(7), "NHWC", EPSILON], instance_norm, dtypes("f2 f4")),
]

SOFTMAXES = [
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
        lambda d: [d(*IMAGES), d(3, 1, 5, 7, dtype="?"), 0.5, False],
        lambda x, mask, scale, _: (x * scale).masked_fill(mask, -10000).softmax(-1),
    ),
    example(
        "ScaledMaskedSoftmaxBackward",
        lambda d: [d(*IMAGES), d.between(0, 0.3, *IMAGES), d(1, 1, 5, 7, dtype="?"), 0.5, False],
        lambda dy, y, mask, scale, _: (torch._softmax_backward_data(dy, y, -1, y.dtype) * scale).masked_fill(mask, 0),
        SINGLE,
    ),
    example(
        "MaskedSoftmaxWithRelPosBias", lambda d: [d(6, 2, 5, 7), d(3, 5, 7), d(2, 5, 7), 0.5, 0], window_softmax, SINGLE
    ),
]

EXAMPLES = LAYERS + RMS + BATCHES + GROUPED + SOFTMAXES
