"""Watching a gradient's norm for the leaps that betray silent data corruption.

The vendor publishes no kernel for these, so what its pages leave open is marked as inferred.
"""

from ...core.dtypes import BOOL, F32, I32, I64
from ...core.status import declined, invalid
from ...formula import Value, is_finite, maximum, minimum, power, where
from ...steps import LateScalar, Step, View, check, copy, fill, mapping
from ..arguments import TensorArgument
from ..declaration import operator
from ..indexing.places import size

_SOUND, _FAULT, _WARNING = range(3)  # results, which are inferred
_ONLY_LOGS = 1  # as npuAsdDetect


@operator(
    "SilentCheck",
    "const aclTensor *val, aclTensor *inputGradRef, aclTensor *sfdaRef, aclTensor *stepRef, const int32_t cMinSteps, "
    "const float cThreshL1, const float cCoeffL1, const float cThreshL2, const float cCoeffL2, "
    "const int32_t npuAsdDetect, aclTensor *result",
)
def silent_check(
    value: TensorArgument,
    _grad: TensorArgument,
    history: TensorArgument,
    step: TensorArgument,
    least_steps: int,
    fault_bound: LateScalar,
    fault_leap: LateScalar,
    warning_bound: LateScalar,
    warning_leap: LateScalar,
    mode: int,
    result: TensorArgument,
) -> list[Step]:
    """Whether val is too great, or has leapt too far for the range of earlier values, which sfdaRef keeps.

    The vendor publishes no kernel, so some of this is inferred. `result` gets 0 if all is well, 1 for a fault, or 2 for
    a warning. A leap is the distance of `val` from the last value, divided by the range of all earlier values.

    Nothing is logged. Unless `npuAsdDetect` is 1, a fault makes the stream's next synchronise fail.
    """
    state = [*(history.view.selected(0, k) for k in range(3)), step.view.permuted([])]
    bounds = [x.to(F32) for x in (fault_bound, fault_leap, warning_bound, warning_leap)]
    updated, level = [View.scratch(view.dtype, ()) for view in state], View.scratch(I32, ())
    return [
        mapping(_against_range, [level, *updated], value.view, *state, size(least_steps), *bounds),
        *map(copy, state, updated),
        *_conclusion(level, result, mode, None),
    ]


@operator(
    "SilentCheckV2",
    "const aclTensor *val, const aclTensor *max, aclTensor *avgRef, aclTensor *inputGradRef, aclTensor *stepRef, "
    "aclIntArray *dstSize, aclIntArray *dstStride, aclIntArray *dstOffset, float cThreshL1, float cThreshL2, "
    "float beta1, int32_t npuAsdDetect, aclTensor *result",
)
def silent_check_v2(
    value: TensorArgument,
    _max: TensorArgument,
    average: TensorArgument,
    grad: TensorArgument,
    step: TensorArgument,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    offset: tuple[int, ...],
    fault_ratio: LateScalar,
    warning_ratio: LateScalar,
    decay: LateScalar,
    mode: int,
    result: TensorArgument,
) -> list[Step]:
    """Whether val is too many times the moving average of earlier values, which avgRef keeps.

    The moving average is divided by 1 - beta1^step, as in torch_npu's own detector. The values in `max`, `dstSize`,
    `dstStride` and `dstOffset` are not read. Unless `npuAsdDetect` is 1, a fault also clears `inputGradRef`. See
    aclnnSilentCheck for the rest.
    """
    fault_ratio.decide(_require_greater, warning_ratio)
    if not (sizes and strides and offset):
        return []
    for tensor in (value, average, step):
        if tensor.size != 1:
            raise declined(f"{tensor.name} has shape {list(tensor.shape)}; aclnn-gpu takes only one element here")
    x, *state = (tensor.view.permuted([]) for tensor in (value, average, step))
    updated, level = [View.scratch(dtype, ()) for dtype in (F32, I64)], View.scratch(I32, ())
    numbers = [number.to(F32) for number in (fault_ratio, warning_ratio, decay)]
    return [
        mapping(_against_average, [level, *updated], x, *state, *numbers),
        *map(copy, state, updated),
        *_conclusion(level, result, mode, grad.view),
    ]


def _require_greater(fault_ratio: float, warning_ratio: float) -> None:
    if fault_ratio <= warning_ratio:
        raise invalid(f"cThreshL1 is {fault_ratio}; it must be above cThreshL2, {warning_ratio}")


def _conclusion(level: View, result: TensorArgument, mode: int, grad: View | None) -> list[Step]:
    """Stores the level. Unless the mode only logs, a fault clears any `grad` and fails the task."""
    result.suggest(I32, (1,))
    steps: list[Step] = [copy(result.view.permuted([]), level)]
    if mode == _ONLY_LOGS:
        return steps
    steps.append(mapping(_is_fault, is_fault := View.scratch(BOOL, ()), level))
    if grad:
        steps.append(fill(grad, size(0), is_fault))
    message = f"val is not finite, or is past a bound of level 1; with npuAsdDetect {mode} that stops the training"
    return [*steps, check(is_fault, lambda _: message)]


def _is_fault(level: Value) -> Value:
    return level == _FAULT


def _level(x: Value, is_fault: Value, is_suspect: Value) -> Value:
    return where(is_fault | ~is_finite(x), _FAULT, where(is_suspect, _WARNING, x.like(_SOUND, I32)))


def _against_range(
    x: Value,
    last: Value,
    low: Value,
    high: Value,
    step: Value,
    least_steps: Value,
    fault_bound: Value,
    fault_leap: Value,
    warning_bound: Value,
    warning_leap: Value,
) -> list[Value]:
    """That a leap is the distance from the last value, in units of the range so far, is inferred."""

    def is_past(bound: Value, leap: Value) -> Value:
        return (x > bound) | (step >= least_steps) & (high > low) & (abs(x - last) > leap * (high - low))

    level = _level(x, is_past(fault_bound, fault_leap), is_past(warning_bound, warning_leap))
    return [level, x, where(step == 0, x, minimum(low, x)), where(step == 0, x, maximum(high, x)), step + 1]


def _against_average(
    x: Value, average: Value, step: Value, fault_ratio: Value, warning_ratio: Value, decay: Value
) -> list[Value]:
    """The average and the correction of its bias are those of torch_npu's own detector."""
    usual = where(step > 0, average / (1 - power(decay, step.cast(F32))), average)
    level = _level(x, x > usual * fault_ratio, x > usual * warning_ratio)
    return [level, decay * average + (1 - decay) * x, step + 1]
