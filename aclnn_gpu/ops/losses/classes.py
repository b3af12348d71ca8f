"""The negative log likelihood of samples that each have one class."""

from ...core.dtypes import F32, I64, U8
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, where
from ...steps import Indexed, LateScalar, Step, View, fill, mapping, reduction, scatter
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_one_element, require_same_shape
from ..declaration import operator
from ..formulas import sums_of
from .reducing import Reduction, reduction_of, require_losses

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


def _require_samples(self: TensorArgument, target: TensorArgument, weight: TensorArgument) -> View:
    """Checks the shapes of the targets and the weights. Returns the view of the targets."""
    *shape, classes = by_class(self.view).view.shape
    if (target.shape or (1,)) != (tuple(shape) or (1,)) or weight.shape != (classes,):
        raise invalid(
            f"target has shape {list(target.shape)} and weight has {list(weight.shape)}; "
            f"for self of shape {list(self.shape)} they must have {shape} and {[classes]}"
        )
    return with_unit_dimensions(target.view, tuple(shape))


def _forward(
    self: TensorArgument,
    target: TensorArgument,
    weight: TensorArgument,
    code: int,
    ignored: LateScalar,
    out: TensorArgument,
    total_weight: TensorArgument,
) -> list[Step]:
    """Minus self at each target, times that class's weight; and the total of those weights.

    The sums are kept in f32. With no reduction, `totalWeightOut` gets 0. If a target is neither a class nor
    `ignoreIndex`, the stream's next synchronise fails.
    """
    targets, how = _require_samples(self, target, weight), reduction_of(code)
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


def _terms(target: Value, ignored: Value, scores: Table, weights: Table) -> list[Value]:
    index, counts = class_of(target, ignored)
    weight = weights[index].cast(F32)
    return [where(counts, -scores[index].cast(F32) * weight, 0), where(counts, weight, 0)]


def weighted_totals(loss: Value, weight: Value, how: Reduction) -> list[Value]:
    losses, weights = sums_of(loss, weight)
    return [losses / weights if how is Reduction.MEAN else losses, weights]


def _backward(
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
    targets = _require_samples(self, target, weight)
    how, weights = reduction_of(code), require_one_element(total_weight)
    require_same_shape(out, self)
    gradients = require_losses(gradient, targets.shape, how)
    arguments = (ignored, gradients, by_class(weight.view), weights if how is Reduction.MEAN else None)
    return [fill(out.view, _ZERO), scatter(_gradient, [by_class(out.view)], targets, *arguments)]


def _gradient(target: Value, ignored: Value, gradient: Value, weights: Table, total_weight: Value | None) -> Store:
    index, counts = class_of(target, ignored)
    share = gradient if total_weight is None else gradient / total_weight
    return Store(-share * weights[index].cast(F32), where=counts, at=index)


for _form, _constness in (("", "const "), ("2d", "")):
    operator(
        f"NLLLoss{_form}",
        f"{_INPUTS}, aclTensor *out, aclTensor *totalWeightOut",
        family=f"nll_loss{_form}",
        varying="ignoreIndex",
    )(_forward)
    operator(
        f"NLLLoss{_form}Backward",
        f"const aclTensor *gradOutput, {_INPUTS}, {_constness}aclTensor *totalWeight, aclTensor *out",
        family=f"nll_loss{_form}_backward",
        varying="ignoreIndex",
    )(_backward)
