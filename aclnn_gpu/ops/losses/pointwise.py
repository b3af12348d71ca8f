"""Losses that compare each element with its target."""

from collections.abc import Callable, Mapping
from typing import cast

from ...core.dtypes import F32, I64
from ...core.layout import Shape, broadcasts_into
from ...core.signature import parse_parameters
from ...core.status import invalid
from ...formula import Value, exp, log, log1p, logistic, maximum, where
from ...steps import Step, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..by_name import Inputs, by_name
from ..checks import require_castable, require_common_shape
from ..declaration import operator
from ..formulas import Forwarded, sum_of
from ..pointwise.activation import log_sigmoid
from .reducing import Reduction, reduced, reduction_of, require_losses

Formula = Callable[..., Value]

_PAIR = "const aclTensor *self, const aclTensor *target"
_PLAIN = f"{_PAIR}, int64_t reduction"
_WITH_LOGITS = f"{_PAIR}, const aclTensor *weightOptional, const aclTensor *posWeightOptional, int64_t reduction"
_GRADIENT = "const aclTensor *gradOutput"
_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12  # as in PyTorch


def _reduction_of_divergence(code: int) -> Reduction:
    return Reduction(code) if code in list(Reduction) else Reduction.NONE


def _loss(
    name: str, parameters: str, read_code: Callable[[int], Reduction] = reduction_of, sums_into: str = ""
) -> Callable[[Formula], Formula]:
    """Declares a loss from its formula, which gets all parameters but the reduction and the last, the output.

    That of a gradient, whose first parameter is the loss's gradient, gives what to multiply that by. The result has the
    shape of the argument `sums_into`, if one is named, and is summed where that was broadcast.
    """
    names = [parameter.name for parameter in parse_parameters(parameters)]
    is_gradient = names[0].startswith("grad")

    def declare(formula: Formula) -> Formula:
        def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
            named = dict(inputs)
            how = read_code(cast(int, named.pop("reduction")))
            tensors = {key: x for key, x in named.items() if isinstance(x, TensorArgument)}
            shape = _require_shapes(tensors, gradient_widens=not sums_into)
            for tensor in tensors.values():
                require_castable(tensor.name, tensor.dtype, out)
            first = tensors[names[0]].view.broadcast_to(shape)
            others = [x.view if isinstance(x, TensorArgument) else x for x in named.values()][1:]
            if not is_gradient:
                return [reduced(formula, out, how, first, *others)]
            own, arguments = tensors[sums_into].shape if sums_into else shape, (how.divisor(shape), formula, *others)
            kept = (1,) * (len(shape) - len(own)) + own
            gradients = with_unit_dimensions(require_losses(out, own, Reduction.NONE), kept)
            if dims := [dim for dim, size in enumerate(shape) if size != kept[dim]]:
                return [reduction(_chained_total, gradients, dims, first, *arguments)]
            return [mapping(_chained, gradients, first, *arguments)]

        planner = by_name(parameters, formula.__doc__, plan)
        operator(name, parameters, reads="gradOut", writes=names[-1], optional="weight")(planner)
        return formula

    return declare


def _require_shapes(tensors: Mapping[str, TensorArgument], gradient_widens: bool) -> Shape:
    """The shape of the losses. The weights have no say in it."""
    leading = [x for key, x in tensors.items() if key in ("self", "target") or (gradient_widens and "grad" in key)]
    shape = require_common_shape(*leading)
    for tensor in tensors.values():
        if not broadcasts_into(tensor.shape, shape):
            raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must broadcast to {list(shape)}")
    return shape


def _chained(gradient: Value, divisor: Value, formula: Callable[[*Forwarded], Value], *arguments: *Forwarded) -> Value:
    return gradient.cast(F32) / divisor * formula(*arguments)


def _chained_total(
    gradient: Value, divisor: Value, formula: Callable[[*Forwarded], Value], *arguments: *Forwarded
) -> Value:
    return sum_of(_chained(gradient, divisor, formula, *arguments))


def _weighed(x: Value, weight: Value | None) -> Value:
    return x if weight is None else x * weight.cast(F32)


@_loss("MseLoss", f"{_PLAIN}, aclTensor *out")
def squared_error(x: Value, target: Value) -> Value:
    """The squared difference."""
    return (x - target) * (x - target)


@_loss("MseLossBackward", f"{_GRADIENT}, {_PLAIN}, aclTensor *out")
def squared_error_slope(x: Value, target: Value) -> Value:
    """The gradient of MseLoss with respect to self."""
    return 2 * (x - target)


@_loss("L1Loss", f"{_PLAIN}, aclTensor *out")
def absolute_error(x: Value, target: Value) -> Value:
    """The absolute difference."""
    common = F32 if x.is_floating or target.is_floating else I64
    return abs(x.cast(common) - target.cast(common))


@_loss("L1LossBackward", f"{_GRADIENT}, {_PLAIN}, aclTensor *gradInput")
def absolute_error_slope(x: Value, target: Value) -> Value:
    """The gradient of L1Loss with respect to self."""
    x, target = x.cast(F32), target.cast(F32)
    return where(x > target, 1, where(x < target, -1, x.like(0)))


@_loss("SmoothL1Loss", f"{_PLAIN}, float beta, aclTensor *result")
def smooth_error(x: Value, target: Value, beta: Value) -> Value:
    """The absolute difference, rounded off to a parabola below beta."""
    error = abs(x - target)
    return where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta)


@_loss("SmoothL1LossBackward", f"const aclTensor *gradOut, {_PLAIN}, float beta, aclTensor *gradInput")
def smooth_error_slope(x: Value, target: Value, beta: Value) -> Value:
    """The gradient of SmoothL1Loss with respect to self."""
    return where(abs(x - target) >= beta, absolute_error_slope(x, target), (x - target) / beta)


@_loss("SoftMarginLoss", f"{_PLAIN}, aclTensor *out")
def soft_margin(x: Value, target: Value) -> Value:
    """log(1 + exp(-target * self)).

    As in CANN, any `reduction` other than 0 (none) and 1 (the mean) gives the sum.
    """
    return -log_sigmoid(target * x)


@_loss("SoftMarginLossBackward", f"{_GRADIENT}, {_PLAIN}, aclTensor *out")
def soft_margin_slope(x: Value, target: Value) -> Value:
    """The gradient of SoftMarginLoss with respect to self."""
    return -target * logistic(-target * x)


@_loss("BinaryCrossEntropy", f"{_PAIR}, const aclTensor *weight, int64_t reduction, aclTensor *out")
def binary_entropy(x: Value, target: Value, weight: Value | None) -> Value:
    """The cross entropy of the probabilities self and target.

    An element of `self` outside [0, 1] gives NaN, where PyTorch raises an error. The vendor does not say what a card
    gives.
    """
    return _weighed((target - 1) * maximum(log1p(-x), _LEAST_LOG) - target * maximum(log(x), _LEAST_LOG), weight)


@_loss(
    "BinaryCrossEntropyBackward",
    f"{_GRADIENT}, {_PAIR}, const aclTensor *weightOptional, int64_t reduction, aclTensor *out",
)
def binary_entropy_slope(x: Value, target: Value, weight: Value | None) -> Value:
    """The gradient of BinaryCrossEntropy with respect to self."""
    return _weighed((x - target) / maximum(x * (1 - x), _LEAST_VARIANCE), weight)


@_loss("BinaryCrossEntropyWithLogits", f"{_WITH_LOGITS}, aclTensor *out")
def logit_entropy(x: Value, target: Value, weight: Value | None, positive_weight: Value | None) -> Value:
    """BinaryCrossEntropy of the sigmoid of self."""
    return _weighed((target - 1) * log_sigmoid(-x) - _weighed(target, positive_weight) * log_sigmoid(x), weight)


@_loss("BinaryCrossEntropyWithLogitsBackward", f"{_GRADIENT}, {_WITH_LOGITS}, aclTensor *out")
def logit_entropy_slope(x: Value, target: Value, weight: Value | None, positive_weight: Value | None) -> Value:
    """The gradient of BinaryCrossEntropyWithLogits with respect to self."""
    positive = _weighed(target, positive_weight)
    return _weighed((positive - target + 1) * logistic(x) - positive, weight)


@_loss("BinaryCrossEntropyWithLogitsTargetBackward", f"{_GRADIENT}, {_WITH_LOGITS}, aclTensor *gradTarget")
def logit_entropy_target_slope(x: Value, _: Value, weight: Value | None, positive_weight: Value | None) -> Value:
    """The gradient of BinaryCrossEntropyWithLogits with respect to target."""
    return _weighed(-x if positive_weight is None else log_sigmoid(-x) - positive_weight * log_sigmoid(x), weight)


@_loss("KlDiv", f"{_PLAIN}, bool logTarget, aclTensor *out", _reduction_of_divergence)
def divergence(x: Value, target: Value, is_log: bool) -> Value:
    """The Kullback-Leibler divergence of target from the distribution whose log is self."""
    return exp(target) * (target - x) if is_log else where(target == 0, 0, target * log(target)) - target * x


@_loss("KlDivBackward", f"{_GRADIENT}, {_PLAIN}, bool logTarget, aclTensor *out", _reduction_of_divergence, "self")
def divergence_slope(_: Value, target: Value, is_log: bool) -> Value:
    """The gradient of KlDiv with respect to self.

    If that input was broadcast, the gradient is summed to its shape. As in CANN, an unknown `reduction` is no error,
    and is taken as none.
    """
    return -(exp(target) if is_log else target)


@_loss(
    "KlDivTargetBackward",
    f"{_GRADIENT}, {_PLAIN}, bool logTarget, aclTensor *gradTarget",
    _reduction_of_divergence,
    "target",
)
def divergence_target_slope(x: Value, target: Value, is_log: bool) -> Value:
    """The gradient of KlDiv with respect to target.

    If that input was broadcast, the gradient is summed to its shape. As in CANN, an unknown `reduction` is no error,
    and is taken as none.
    """
    return exp(target) * (target - x + 1) if is_log else where(target == 0, 0, log(target) - x + 1)
