"""Losses that take a softmax of their input."""

from ...core.dtypes import F32, I64
from ...core.scalars import Scalar
from ...core.status import AclError, Status
from ...formula import Table, Value, exp, total, where
from ...steps import LateScalar, Step, View, copy, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_broadcasts_into, require_same_shape
from ..declaration import operator
from ..formulas import peak_and_log_sum, sum_of
from ..results import require_copied_into
from .classes import by_class, class_of, weighted_totals
from .reducing import Reduction, require_losses

_OPTIONS = "char *reductionOptional, int64_t ignoreIndex, double labelSmoothing, double lseSquareScaleForZloss"
_REDUCTIONS = {None: Reduction.MEAN, "none": Reduction.NONE, "mean": Reduction.MEAN, "sum": Reduction.SUM}


@operator(
    "SoftmaxCrossEntropyWithLogits",
    "const aclTensor *features, aclTensor *labels, aclTensor *loss, aclTensor *backprop",
    writes="loss backprop",
)
def with_soft_labels(
    x: TensorArgument, labels: TensorArgument, loss: TensorArgument, gradient: TensorArgument
) -> list[Step]:
    """The cross entropy of each row's softmax with its labels; and the softmax less the labels."""
    require_broadcasts_into(labels, x)
    losses = require_copied_into(loss, x.dtype, x.shape[:1])
    outs = [require_copied_into(gradient, x.dtype, x.shape), losses.repeated(1)]
    return [reduction(_with_soft_labels, outs, [1], x.view, labels.view)]


def _with_soft_labels(x: Value, label: Value) -> list[Value]:
    peak, log_sum = peak_and_log_sum(x)
    log_prob = x - peak - log_sum
    return [exp(log_prob, is_at_most_zero=True) - label, sum_of(-label * log_prob)]


def _require_options(
    x: TensorArgument, target: TensorArgument, weight: TensorArgument | None, name: str | None, smoothing: LateScalar
) -> tuple[Reduction, LateScalar | None]:
    """Checks the shapes, and returns the reduction and the smoothing, which is None if it is 0."""
    for tensor, size in zip((target, weight), x.shape, strict=True):
        if tensor and tensor.shape != (size,):
            raise AclError(
                Status.ACLNN_ERR_INNER_TILING_ERROR,
                f"{tensor.name} has shape {list(tensor.shape)}; "
                f"for {x.name} of shape {list(x.shape)} it must be {[size]}",
            )
    return _REDUCTIONS[name], smoothing.to(F32) if smoothing.decide(bool) else None


@operator(
    "CrossEntropyLoss",
    f"const aclTensor *input, const aclTensor *target, const aclTensor *weightOptional, {_OPTIONS}, bool returnZloss, "
    "const aclTensor *lossOut, const aclTensor *logProbOut, const aclTensor *zlossOut, const aclTensor *lseForZlossOut",
    varying="ignoreIndex",
)
def cross_entropy(
    x: TensorArgument,
    target: TensorArgument,
    weight: TensorArgument | None,
    reduction_name: str | None,
    ignored: LateScalar,
    label_smoothing: LateScalar,
    _z_scale: LateScalar,
    _returns_z: bool,
    out: TensorArgument,
    log_probs: TensorArgument,
    z_loss: TensorArgument,
    z_log_sum: TensorArgument,
) -> list[Step]:
    """The cross entropy of each row's softmax with a class; and the log of that softmax.

    The sums are kept in f32. If a target is neither a class nor `ignoreIndex`, the stream's next synchronise fails.

    As in CANN, the arguments for the z-loss have no effect, and `zlossOut` and `lseForZlossOut` are not written.
    """
    how, smoothing = _require_options(x, target, weight, reduction_name, label_smoothing)
    for tensor in (z_loss, z_log_sum):
        tensor.suggest(shape=(0,))
    require_same_shape(log_probs, x)
    result, classes = require_losses(out, target.shape, how), Scalar.of(x.shape[1], F32)

    statistics = [View.scratch(F32, target.shape) for _ in range(3 if smoothing else 2)]
    outs = [log_probs.view, *(view.repeated(1) for view in statistics)]
    terms = [result if how is Reduction.NONE else View.scratch(F32, target.shape), View.scratch(F32, target.shape)]
    tables = (by_class(x.view), weight and by_class(weight.view))
    steps: list[Step] = [
        reduction(_log_probs, outs, [1], x.view, weight.view if weight and smoothing else None, bool(smoothing)),
        mapping(_terms, terms, target.view, ignored, *tables, smoothing, classes, *statistics),
    ]
    if how is not Reduction.NONE:
        steps.append(reduction(weighted_totals, [result, View.scratch(F32, (1,))], [0], *terms, how))
    return steps


def _log_probs(x: Value, weight: Value | None, smooths: bool) -> list[Value]:
    peak, log_sum = peak_and_log_sum(x)
    log_prob = x - peak - log_sum
    results = [log_prob, peak, log_sum]
    return [*results, total(log_prob if weight is None else log_prob * weight)] if smooths else results


def _terms(
    target: Value,
    ignored: Value,
    scores: Table,
    weights: Table | None,
    smoothing: Value | None,
    classes: Value,
    peak: Value,
    log_sum: Value,
    all_log_probs: Value | None = None,
) -> list[Value]:
    index, counts = class_of(target, ignored)
    weight = peak.like(1) if weights is None else weights[index]
    loss = weight * (log_sum - (scores[index].cast(F32) - peak))
    if smoothing is not None and all_log_probs is not None:
        loss = (1 - smoothing) * loss - smoothing / classes * all_log_probs
    return [where(counts, loss, 0), where(counts, weight, 0)]


@operator(
    "CrossEntropyLossGrad",
    "const aclTensor *gradLoss, const aclTensor *logProb, const aclTensor *target, const aclTensor *weightOptional, "
    f"const aclTensor *gradZlossOptional, const aclTensor *lseForZlossOptional, {_OPTIONS}, const aclTensor *out",
    varying="ignoreIndex",
)
def cross_entropy_gradient(
    gradient: TensorArgument,
    log_probs: TensorArgument,
    target: TensorArgument,
    weight: TensorArgument | None,
    _z_gradient: TensorArgument | None,
    _z_log_sum: TensorArgument | None,
    reduction_name: str | None,
    ignored: LateScalar,
    label_smoothing: LateScalar,
    _z_scale: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of CrossEntropyLoss with respect to its input.

    Label smoothing works, although the vendor's page allows only a `labelSmoothing` of 0. As in CANN, the arguments for
    the z-loss have no effect.
    """
    how, smoothing = _require_options(log_probs, target, weight, reduction_name, label_smoothing)
    require_same_shape(out, log_probs)
    gradients, classes = require_losses(gradient, target.shape, how), Scalar.of(out.shape[1], F32)

    weights, shares = (View.scratch(F32, target.shape) for _ in range(2))
    steps: list[Step] = [
        mapping(_weight_of, weights, target.view, ignored, by_class((weight or log_probs).view), bool(weight)),
        reduction(_share, shares, [0], weights, gradients) if how is Reduction.MEAN else copy(shares, gradients),
    ]
    all_weights: View | Scalar = classes
    if weight and smoothing:
        steps.append(reduction(total, all_weights := View.scratch(F32, (1,)), [0], weight.view))
    columns = [view.repeated(1) for view in (target.view, weights, shares)]
    arguments = (
        View.positions(out.shape, 1),
        *columns,
        ignored,
        smoothing,
        classes,
        weight and weight.view,
        all_weights,
    )
    return [*steps, mapping(_gradient, out.view, log_probs.view, *arguments)]


def _weight_of(target: Value, ignored: Value, table: Table, is_of_weights: bool) -> Value:
    index, counts = class_of(target, ignored)
    found = table[index]  # which checks the target in either case
    return where(counts, found if is_of_weights else index.like(1, F32), 0)


def _share(weight: Value, gradient: Value) -> Value:
    return gradient / total(weight)


def _gradient(
    log_prob: Value,
    column: Value,
    target: Value,
    target_weight: Value,
    share: Value,
    ignored: Value,
    smoothing: Value | None,
    classes: Value,
    weight: Value | None,
    all_weights: Value,
) -> Value:
    prob, target = exp(log_prob), target.cast(I64)
    slope = target_weight * where(column == target, prob - 1, prob)
    if smoothing is not None:
        slope = (1 - smoothing) * slope + smoothing / classes * (prob * all_weights - (1 if weight is None else weight))
    return where(target == ignored, 0, slope * share)
