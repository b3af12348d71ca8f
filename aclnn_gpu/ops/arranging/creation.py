"""Tensors that are functions of position: ranges and one-hot codes."""

from collections.abc import Callable

from ...core.dtypes import F32, F64, I64, Category
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, power, where
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from ..results import is_left_alone, require_copied_into

_RANGE = "const aclScalar *start, const aclScalar *end, const aclScalar *step, aclTensor *out"
_ENDS = "const aclScalar *start, const aclScalar *end, int64_t steps"


@operator("Arange", _RANGE)
def arange(start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Numbers from start, step apart, up to but without end.

    The size of `out` gives the number of elements, and `end` only has to lie in the direction of `step`. Floats are
    computed in f64. If `out` holds integers, `start` and `step` are truncated first.
    """
    return _range(start, end, step, out)


@operator("Range", _RANGE)
def closed_range(start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Numbers from start, step apart, up to and with end.

    See aclnnArange.
    """
    return _range(start, end, step, out)


def _range(start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Plans Arange or Range. As in CANN, `out` gives the count, since callers round it in different ways."""
    wide = I64 if out.dtype.category is Category.INTEGER else F64
    checked = wide if out.dtype is F64 or wide is I64 else F32
    start.to(checked).decide(_require_progress, end.to(checked), step.to(checked))
    return [mapping(_progression, out.view, View.ordinals(out.shape), start.to(wide), step.to(wide))]


def _require_progress(start: float, end: float, step: float) -> None:
    if not ((step > 0 and start <= end) or (step < 0 and start >= end)):
        raise invalid(f"step is {step} in the dtype of out; it must lead from start, {start}, toward end, {end}")


def _progression(index: Value, start: Value, step: Value) -> Value:
    return start + index.cast(step.dtype) * step


@operator("Linspace", f"{_ENDS}, aclTensor *out")
def linspace(start: LateScalar, end: LateScalar, steps: int, out: TensorArgument) -> list[Step]:
    """Evenly spaced numbers from start to end.

    `start` and `end` are first converted to the dtype of `out`.
    """
    out.suggest(shape=(steps,))
    if out.size != steps:
        raise invalid(f"{out.name} has shape {list(out.shape)}; it must have steps, {steps}, elements")
    target = require_copied_into(out, out.dtype, (steps,)) if steps else out.view
    dtype = I64 if out.dtype.category is Category.INTEGER else out.dtype
    return _spaced(_evenly, start.to(dtype), end.to(dtype), target)


@operator("LogSpace", f"{_ENDS}, double base, const aclTensor *result", family="logspace")
def log_space(start: LateScalar, end: LateScalar, steps: int, base: LateScalar, out: TensorArgument) -> list[Step]:
    """base to evenly spaced powers from start to end.

    It is computed in f64 and rounded once. A card also rounds the ends, the base and the exponents to the dtype of the
    output.
    """
    if is_left_alone((steps,), out):
        return []
    target = require_copied_into(out, out.dtype, (steps,))
    return _spaced(_geometrically, start, end, target, base)


def _spaced(
    formula: Callable[..., Value],
    start: LateScalar,
    end: LateScalar,
    out: View,
    *others: LateScalar,
) -> list[Step]:
    steps, ends = out.layout.size, [start.to(F64), end.to(F64)]
    gap = ends[0].derive(lambda first, last: (last - first) / max(steps - 1, 1), F64, ends[1])
    return [mapping(formula, out, View.ordinals(out.shape), Scalar.of(steps - 1, F64), *ends, gap, *others)]


def _evenly(index: Value, last: Value, start: Value, end: Value, gap: Value) -> Value:
    """One of the evenly spaced numbers, counted from the nearer end so that both ends are exact."""
    before = index.cast(F64)
    after = last - before
    return where((before < after) | (before == 0), start + before * gap, end - after * gap)


def _geometrically(index: Value, last: Value, start: Value, end: Value, gap: Value, base: Value) -> Value:
    return power(base, _evenly(index, last, start, end, gap))


@operator(
    "OneHot",
    "const aclTensor *self, int numClasses, const aclTensor *onValue, const aclTensor *offValue, int64_t axis, "
    "aclTensor *out",
)
def one_hot(
    self: TensorArgument, classes: int, on: TensorArgument, off: TensorArgument, axis: int, out: TensorArgument
) -> list[Step]:
    """Along a new axis, onValue at the position that self holds, and offValue elsewhere."""
    out.suggest(on.dtype)
    rank = len(self.shape)
    if not -1 <= axis <= rank:
        raise invalid(f"axis is {axis}; for self of shape {list(self.shape)} it must be from -1 to {rank}")
    axis %= rank + 1
    require_shape(out, shape := (*self.shape[:axis], classes, *self.shape[axis:]))
    if not out.size:
        return []
    arguments = (self.view.repeated(axis), View.positions(shape, axis), on.view.permuted([]), off.view.permuted([]))
    return [mapping(_one_hot, out.view.broadcast_to(shape), *arguments)]


def _one_hot(hot: Value, position: Value, on: Value, off: Value) -> Value:
    return where(hot.cast(I64) == position, on, off)
