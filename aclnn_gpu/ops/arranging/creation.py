"""Tensors that are functions of position: ranges and one-hot codes."""

from collections.abc import Callable

from ...core.dtypes import BOOL, F16, F32, F64, I32, I64, Category
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, power, where
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument
from ..checks import require_dtype, require_dtypes, require_rank_within_limit, require_same_dtype, require_shape
from ..declaration import operator
from ..support import A2_ON, ALL, ALL_FLOATS, BUT_310B, FLOATS, INDICES, REAL, Support

_OF_RANGE = Support((I32, I64, *ALL_FLOATS.dtypes))
_OF_ARANGE = _OF_RANGE.on(*BUT_310B)
_OF_LINSPACE = REAL.without(BOOL).on(*BUT_310B)
_OF_LOG_SPACE = FLOATS.on(*A2_ON)
_OF_ONE_HOT = Support((I32, I64, F16, F32), BUT_310B)
_RANGE = "const aclScalar *start, const aclScalar *end, const aclScalar *step, aclTensor *out"
_ENDS = "const aclScalar *start, const aclScalar *end, int64_t steps"


@operator("Arange", _RANGE, _OF_ARANGE)
def arange(start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Numbers from start, step apart, up to but without end."""
    return _range(_OF_ARANGE, start, end, step, out)


@operator("Range", _RANGE, _OF_RANGE)
def closed_range(start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Numbers from start, step apart, up to and with end."""
    return _range(_OF_RANGE, start, end, step, out)


def _range(support: Support, start: LateScalar, end: LateScalar, step: LateScalar, out: TensorArgument) -> list[Step]:
    """Plans Arange or Range. As in CANN, `out` gives the count, since callers round it in different ways."""
    require_dtypes(support.here, out)
    _require_real(start=start, end=end, step=step)
    start.decide(_require_progress, end, step)
    require_rank_within_limit(out)
    wide = I64 if out.dtype.category is Category.INTEGER else F64
    return [mapping(_progression, out.view, View.ordinals(out.shape), start.to(wide), step.to(wide))]


def _require_real(**scalars: LateScalar) -> None:
    for name, scalar in scalars.items():
        require_dtype(name, scalar.dtype, [dtype for dtype in ALL.here if dtype.category < Category.COMPLEX])


def _require_progress(start: float, end: float, step: float) -> None:
    if not ((step > 0 and start <= end) or (step < 0 and start >= end)):
        raise invalid(f"step is {step}; it must lead from start, {start}, toward end, {end}")


def _progression(index: Value, start: Value, step: Value) -> Value:
    return start + index.cast(step.dtype) * step


@operator("Linspace", f"{_ENDS}, aclTensor *out", _OF_LINSPACE)
def linspace(start: LateScalar, end: LateScalar, steps: int, out: TensorArgument) -> list[Step]:
    """Evenly spaced numbers from start to end."""
    require_dtypes(_OF_LINSPACE.here, out)
    return _spaced(_evenly, start, end, steps, out)


@operator("LogSpace", f"{_ENDS}, double base, const aclTensor *result", _OF_LOG_SPACE, family="logspace")
def log_space(start: LateScalar, end: LateScalar, steps: int, base: LateScalar, out: TensorArgument) -> list[Step]:
    """base to evenly spaced powers from start to end."""
    require_dtypes(_OF_LOG_SPACE.here, out)
    return _spaced(_geometrically, start, end, steps, out, base)


def _spaced(
    formula: Callable[..., Value],
    start: LateScalar,
    end: LateScalar,
    steps: int,
    out: TensorArgument,
    *others: LateScalar,
) -> list[Step]:
    _require_real(start=start, end=end)
    if steps < 0:
        raise invalid(f"steps is {steps}; it must not be negative")
    out.suggest(shape=(steps,))
    require_rank_within_limit(out)
    if out.size != steps:
        raise invalid(f"{out.name} has shape {list(out.shape)}; it must have steps, {steps}, elements")
    ends = [(x.to(I64) if out.dtype.category is Category.INTEGER else x).to(F64) for x in (start, end)]
    gap = ends[0].derive(lambda first, last: (last - first) / max(steps - 1, 1), F64, ends[1])
    return [mapping(formula, out.view, View.ordinals(out.shape), Scalar.of(steps - 1, F64), *ends, gap, *others)]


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
    _OF_ONE_HOT,
)
def one_hot(
    self: TensorArgument, classes: int, on: TensorArgument, off: TensorArgument, axis: int, out: TensorArgument
) -> list[Step]:
    """Along a new axis, onValue at the position that self holds, and offValue elsewhere."""
    out.suggest(on.dtype)
    require_dtypes(INDICES, self)
    require_dtypes(_OF_ONE_HOT.here, out)
    for value in (on, off):
        require_same_dtype(value, out)
        if not value.size:
            raise invalid(f"{value.name} has shape {list(value.shape)}; it must not be empty")
    if classes < (least := 0 if self.size else 1):
        raise invalid(f"numClasses is {classes}; for self of shape {list(self.shape)} it must be at least {least}")
    rank = len(self.shape)
    if not -1 <= axis <= rank:
        raise invalid(f"axis is {axis}; for self of shape {list(self.shape)} it must be from -1 to {rank}")
    axis %= rank + 1
    require_shape(out, shape := (*self.shape[:axis], classes, *self.shape[axis:]))
    require_rank_within_limit(on, off, out)
    arguments = (self.view.repeated(axis), View.positions(shape, axis), on.view.permuted([]), off.view.permuted([]))
    return [mapping(_one_hot, out.view.broadcast_to(shape), *arguments)]


def _one_hot(hot: Value, position: Value, on: Value, off: Value) -> Value:
    return where(hot.cast(I64) == position, on, off)
