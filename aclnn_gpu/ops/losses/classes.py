"""The negative log likelihood of samples that each have one class."""

from collections.abc import Callable

from ...core.dtypes import F32, I32, I64, U8
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, where
from ...steps import Indexed, LateScalar, Step, View, fill, mapping, reduction, scatter
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_dtypes, require_one_element, require_rank, require_same_dtype, require_same_shape
from ..declaration import operator
from ..formulas import sums_of
from ..support import BUT_310, BUT_310B, FLOATS
from .reducing import Reduction, require_losses, require_reduction

_FORWARD, _BACKWARD = FLOATS.on(*BUT_310B), FLOATS.on(*BUT_310)
_INPUTS = (
    "const aclTensor *self, const aclTensor *target, const aclTensor *weight, int64_t reduction, int64_t ignoreIndex"
)
_ZERO = Scalar(U8, 0)


def by_class(view: View) -> Indexed:
    """A table indexed by class, of a view whose classes are its second dimension, or its only one."""
    return Indexed(view.moved_last(min(1, len(view.shape) - 1)), ("target",))


def class_of(target: Value, ignored: Value) -> tuple[Value, Value]:
    """An index to look up, and whether the sample counts."""
    counts = target.cast(I64) != ignored
    return where(counts, target.cast(I64), 0), counts


def _require_samples(
    ranks: tuple[int, ...],
    self: TensorArgument,
    target: TensorArgument,
    weight: TensorArgument,
    *others: TensorArgument,
) -> View:
    """Checks the scores, the targets and the weights. Returns the view of the targets."""
    require_dtypes((U8, I32, I64), target)
    for tensor in (weight, *others):
        require_same_dtype(tensor, self)
    require_rank(self, *ranks)
    *shape, classes = by_class(self.view).view.shape
    if (target.shape or (1,)) != (tuple(shape) or (1,)) or weight.shape != (classes,):
        raise invalid(
            f"target has shape {list(target.shape)} and weight has {list(weight.shape)}; "
            f"for self of shape {list(self.shape)} they must have {shape} and {[classes]}"
        )
    return with_unit_dimensions(target.view, tuple(shape))


def _forward(*ranks: int) -> Callable[..., list[Step]]:
    def plan(
        self: TensorArgument,
        target: TensorArgument,
        weight: TensorArgument,
        code: int,
        ignored: LateScalar,
        out: TensorArgument,
        total_weight: TensorArgument,
    ) -> list[Step]:
        """Minus self at each target, times that class's weight; and the total of those weights."""
        require_dtypes(_FORWARD.here, self)
        targets, how = _require_samples(ranks, self, target, weight, out, total_weight), require_reduction(code)
        losses, weights = (
            require_losses(out, targets.shape, how),
            require_losses(total_weight, targets.shape, Reduction.SUM),
        )
        arguments = (targets, ignored, by_class(self.view), by_class(weight.view))
        terms = [
            losses if how is Reduction.NONE else View.scratch(F32, targets.shape),
            View.scratch(F32, targets.shape),
        ]
        if how is Reduction.NONE:
            return [mapping(_terms, terms, *arguments), fill(weights, _ZERO)]
        totalling = reduction(weighted_totals, [losses, weights], range(len(targets.shape)), *terms, how)
        return [mapping(_terms, terms, *arguments), totalling]

    return plan


def _terms(target: Value, ignored: Value, scores: Table, weights: Table) -> list[Value]:
    index, counts = class_of(target, ignored)
    weight = weights[index].cast(F32)
    return [where(counts, -scores[index].cast(F32) * weight, 0), where(counts, weight, 0)]


def weighted_totals(loss: Value, weight: Value, how: Reduction) -> list[Value]:
    losses, weights = sums_of(loss, weight)
    return [losses / weights if how is Reduction.MEAN else losses, weights]


def _backward(*ranks: int) -> Callable[..., list[Step]]:
    def plan(
        gradient: TensorArgument,
        self: TensorArgument,
        target: TensorArgument,
        weight: TensorArgument,
        code: int,
        ignored: LateScalar,
        total_weight: TensorArgument,
        out: TensorArgument,
    ) -> list[Step]:
        """The gradient of the negative log likelihood with respect to self."""
        require_dtypes(_BACKWARD.here, self)
        targets = _require_samples(ranks, self, target, weight, gradient, total_weight, out)
        how, weights = require_reduction(code), require_one_element(total_weight)
        require_same_shape(out, self)
        gradients = require_losses(gradient, targets.shape, how)
        arguments = (ignored, gradients, by_class(weight.view), weights if how is Reduction.MEAN else None)
        return [fill(out.view, _ZERO), scatter(_gradient, [by_class(out.view)], targets, *arguments)]

    return plan


def _gradient(target: Value, ignored: Value, gradient: Value, weights: Table, total_weight: Value | None) -> Store:
    index, counts = class_of(target, ignored)
    share = gradient if total_weight is None else gradient / total_weight
    return Store(-share * weights[index].cast(F32), where=counts, at=index)


for _form, _ranks, _constness in (("", (1, 2), "const "), ("2d", (4,), "")):
    operator(
        f"NLLLoss{_form}",
        f"{_INPUTS}, aclTensor *out, aclTensor *totalWeightOut",
        _FORWARD,
        family=f"nll_loss{_form}",
        varying="ignoreIndex",
    )(_forward(*_ranks))
    operator(
        f"NLLLoss{_form}Backward",
        f"const aclTensor *gradOutput, {_INPUTS}, {_constness}aclTensor *totalWeight, aclTensor *out",
        _BACKWARD,
        family=f"nll_loss{_form}_backward",
        varying="ignoreIndex",
    )(_backward(*_ranks))
