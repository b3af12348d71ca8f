import numpy as np
import torch
from example import Example
from harness import dtypes
from numerics import wide
from reference import convert
from torch.nn import functional

REDUCTIONS = ("none", "mean", "sum", "batchmean")
SHAPE, IGNORED = (3, 37), -100
SOME = dtypes("bf16 f4")


def slope(loss, x, gradient):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(result := loss(x), x, gradient.reshape(result.shape))[0]


def pointwise(name, loss, tensors, options=(), codes=(0, 1), backward=("Backward",)):
    """Examples of a loss, of its gradient for the first tensor, and perhaps of that for the second."""

    def forward(*given):
        count = len(given) - len(options) - 1
        return loss(*given[:count], *given[count + 1 :], reduction=REDUCTIONS[given[count]])

    def gradient_for(k):
        return lambda gradient, *given: slope(lambda x: forward(*given[:k], x, *given[k + 1 :]), given[k], gradient)

    for code in codes:
        common = {"dtypes": SOME, "ulps": 8, "label": REDUCTIONS[code]}
        yield Example(name, lambda d, code=code: [*tensors(d), code, *options], forward, **common)
        for k, form in enumerate(backward):
            arguments = lambda d, code=code: [d(*(() if code else SHAPE)), *tensors(d), code, *options]  # noqa: E731
            yield Example(name + form, arguments, gradient_for(k), **common)


def pair(d):
    return [d(*SHAPE), d(*SHAPE)]


def probabilities(d):
    return [d.between(0.02, 0.98, *SHAPE) for _ in range(2)]


def smooth_l1(x, target, beta, reduction):
    return functional.smooth_l1_loss(x, target, reduction=reduction, beta=beta)


def with_logits(x, target, weight, positive, reduction):
    return functional.binary_cross_entropy_with_logits(x, target, weight, reduction=reduction, pos_weight=positive)


def divergence(x, target, is_log, reduction):
    return functional.kl_div(x, target, reduction=reduction, log_target=is_log)


def classes(d, count, *shape):
    targets = d.indices(count, *shape)
    targets.reshape(-1)[1::3] = IGNORED
    return targets


def likelihood(x, target, weight, code, ignored):
    forward = torch.ops.aten.nll_loss2d_forward if x.ndim == 4 else torch.ops.aten.nll_loss_forward
    return forward(x, target, weight, code, ignored)


def likelihood_slope(gradient, x, target, weight, code, ignored, total_weight):
    backward = torch.ops.aten.nll_loss2d_backward if x.ndim == 4 else torch.ops.aten.nll_loss_backward
    return backward(gradient, x, target, weight, code, ignored, total_weight)


def of_likelihood(name, shape, code):
    count, samples = shape[:2][-1], (shape[0], *shape[2:]) if shape[1:] else ()

    def inputs(d):
        return [d.between(-5, 0, *shape), classes(d, count, *samples), d.between(0.5, 2, count), code, IGNORED]

    def backward_inputs(d):
        return [d(*(() if code else samples)), *inputs(d), d.between(2, 3)]

    label = f"{REDUCTIONS[code]} of {shape}"
    yield Example(name, inputs, likelihood, SOME, label=label)
    yield Example(f"{name}Backward", backward_inputs, likelihood_slope, SOME, label=label)


def entropy(x, target, weight, reduction, ignored, smoothing):
    options = {"ignore_index": ignored, "reduction": reduction, "label_smoothing": smoothing}
    return functional.cross_entropy(x, target, weight, **options)


def entropy_of_logs(log_probs, target, weight, reduction, ignored, smoothing):
    weight = torch.ones_like(log_probs[0]) if weight is None else weight
    is_counted = target != ignored
    losses = (1 - smoothing) * functional.nll_loss(log_probs, target, weight, ignore_index=ignored, reduction="none")
    losses = losses - smoothing * (log_probs * weight).mean(1) * is_counted
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weight[target[is_counted]].sum()}[reduction]


def of_entropy(reduction, is_weighted, smoothing):
    def labels(d):
        return [classes(d, 37, 7), d.between(0.5, 2, 37, dtype="f4") if is_weighted else None]

    def forward(x, *given):
        return entropy(x, *given[:5]), x.log_softmax(1), torch.empty(0), torch.empty(0)

    def backward_inputs(d):
        log_probs = convert(torch.from_numpy(wide(d(7, 37))).log_softmax(1).numpy(), d.dtype)
        return [d(*((7,) if reduction == "none" else ())), log_probs, *labels(d), None, None, *options]

    def backward(gradient, log_probs, target, weight, _, __, *given):
        """Rounded probabilities do not add up to 1, so the softmax is differentiated at them as they are."""
        of_logs = slope(lambda x: entropy_of_logs(x, target, weight, *given[:3]), log_probs, gradient)
        return torch._log_softmax_backward_data(of_logs, log_probs, 1, log_probs.dtype)

    options = (reduction, IGNORED, smoothing, 0.0)
    yield Example("CrossEntropyLoss", lambda d: [d(7, 37), *labels(d), *options, False], forward, SOME, label=reduction)
    yield Example("CrossEntropyLossGrad", backward_inputs, backward, dtypes("f4"), ulps=8, label=reduction)


def with_soft_labels(x, labels):
    return functional.cross_entropy(x, labels, reduction="none"), x.softmax(1) - labels


def multilabel(x, target, code):
    return torch.ops.aten.multilabel_margin_loss_forward(x, target, code)


LABELS = np.array([[3, 0, -1, 4, 1], [-1, 2, 2, 2, 2], [4, 4, 1, 2, 3]])


def sequences(d, is_padded):
    """The last target cannot be aligned."""
    scores = torch.from_numpy(d(7, 4, 5).astype("f8")).log_softmax(2).numpy().astype(d.dtype)
    targets, lengths = np.array([[1, 1, 3], [0, 0, 0], [4, 0, 9], [3, 3, 3]]), (3, 0, 2, 3)
    targets = targets if is_padded else np.concatenate([row[:n] for row, n in zip(targets, lengths, strict=True)])
    return [scores, targets, (7, 3, 5, 4), lengths]


def alignment(x, targets, durations, lengths, blank, forgives):
    losses, alphas = torch._ctc_loss(x, targets, durations, lengths, blank)
    padded = torch.full((*alphas.shape[:2], 8), -np.inf, dtype=torch.float64)
    for k, (duration, length) in enumerate(zip(durations, lengths, strict=True)):
        padded[k, :duration, : 2 * length + 1] = alphas[k, :duration, : 2 * length + 1]
    return losses.nan_to_num(posinf=0) if forgives else losses, padded


def alignment_slope(gradient, x, targets, durations, lengths, _, __, blank, forgives):
    return slope(lambda x: functional.ctc_loss(x, targets, durations, lengths, blank, "none", forgives), x, gradient)


BOTH = ("Backward", "TargetBackward")
EXAMPLES = [
    *pointwise("MseLoss", functional.mse_loss, pair, codes=(0, 1, 2)),
    *pointwise("L1Loss", functional.l1_loss, pair, codes=[1]),
    *pointwise("SmoothL1Loss", smooth_l1, pair, [1.5], codes=[0]),
    *pointwise("SoftMarginLoss", functional.soft_margin_loss, pair, codes=[0]),
    *pointwise("BinaryCrossEntropy", functional.binary_cross_entropy, lambda d: [*probabilities(d), d(37)], codes=[0]),
    *pointwise(
        "BinaryCrossEntropyWithLogits",
        with_logits,
        lambda d: [d(*SHAPE), probabilities(d)[0], None, d.between(0, 3, 37)],
        codes=[0],
        backward=BOTH,
    ),
    *pointwise("KlDiv", divergence, lambda d: [d.between(-5, -1, *SHAPE), probabilities(d)[0]], [False], [3], BOTH),
    *pointwise("KlDiv", divergence, pair, [True], [0], BOTH),
    Example("L1Loss", lambda d: [d(3, 1), d(37), 2], lambda x, y, _: (x - y).abs().sum(), dtypes("i8"), label="i8"),
    Example("MseLoss", lambda d: [d(0, 3), d(3), 1], lambda *_: torch.tensor(np.nan), dtypes("f4"), label="empty"),
    *of_likelihood("NLLLoss", (37, 5), 1),
    *of_likelihood("NLLLoss", (7, 5), 0),
    *of_likelihood("NLLLoss", (5,), 2),
    *of_likelihood("NLLLoss2d", (2, 5, 3, 7), 1),
    *of_likelihood("NLLLoss2d", (2, 5, 1, 7), 0),
    *of_entropy("mean", True, 0.25),
    *of_entropy("none", False, 0.0),
    *of_entropy("sum", False, 0.5),
    Example("MultilabelMarginLoss", lambda d: [d(3, 5), LABELS, 1], multilabel, SOME),
    Example("MultilabelMarginLoss", lambda d: [d(5), LABELS[0], 0], multilabel, dtypes("f4"), label="one row"),
    Example("CtcLoss", lambda d: [*sequences(d, True), 2, False], alignment, dtypes("f4 f8"), ulps=8, is_rigid=True),
    Example(
        "CtcLoss",
        lambda d: [*sequences(d, False), 2, True],
        alignment,
        dtypes("f2"),
        ulps=8,
        is_rigid=True,
        label="joined",
    ),
    # Logarithms of about 30 cancel in the exponent.
    Example(
        "CtcLossBackward",
        lambda d: [d(4), *sequences(d, True), d(4), d(4, 7, 8), 2, True],
        alignment_slope,
        dtypes("f4 f8"),
        ulps=64,
        is_rigid=True,
    ),
    Example("SoftmaxCrossEntropyWithLogits", lambda d: [d(*SHAPE), probabilities(d)[0]], with_soft_labels, SOME),
]
