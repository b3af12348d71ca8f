"""Adam, with its weight decay taken apart from the gradient or not."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import F32, F64
from ...core.scalars import Scalar
from ...formula import Store, Value, maximum, power, sqrt
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument
from ..checks import require_one_element, require_same_shape
from ..declaration import operator
from ..lists import Tensors
from ..optional import view_of

_STATE = "aclTensor *varRef, aclTensor *mRef, aclTensor *vRef"
_FLAGS = "bool amsgrad, bool maximize"


class AdamRates(NamedTuple):
    """What is the same for all of a step's elements. A step of its own finds it, in f64."""

    decay: Value  # of the parameter
    new_in_mean: Value
    old_in_square: Value
    new_in_square: Value
    stride: Value
    root_scale: Value
    epsilon: Value


class _Hyperparameters(NamedTuple):
    """The caller's numbers, in the order in which `_rates_after_count` takes them."""

    rate: LateScalar
    beta1: LateScalar
    beta2: LateScalar
    decay: LateScalar | Scalar
    epsilon: LateScalar


def _rates(
    power1: Value, power2: Value, rate: Value, beta1: Value, beta2: Value, decay: Value, epsilon: Value
) -> AdamRates:
    rate, beta1, beta2, decay, epsilon = (setting.cast(F64) for setting in (rate, beta1, beta2, decay, epsilon))
    return AdamRates(1 - rate * decay, 1 - beta1, beta2, 1 - beta2, rate / (1 - power1), 1 / sqrt(1 - power2), epsilon)


def _rates_after_count(
    count: Value, more: int | None, rate: Value, beta1: Value, beta2: Value, decay: Value, epsilon: Value
) -> AdamRates:
    """The rates of step number `count + more`. With `more` None, the moments' bias is not corrected."""
    betas = (beta.cast(F64) for beta in (beta1, beta2))
    power1, power2 = (beta.like(0) if more is None else power(beta, count.cast(F64) + more) for beta in betas)
    return _rates(power1, power2, rate, beta1, beta2, decay, epsilon)


def _rates_after_powers(
    power1: Value, power2: Value, rate: Value, decay: Value, beta1: Value, beta2: Value, epsilon: Value
) -> AdamRates:
    power1, power2 = power1.cast(F64) * beta1.cast(F64), power2.cast(F64) * beta2.cast(F64)
    return _rates(power1, power2, rate, beta1, beta2, decay, epsilon)


def _room_for_rates(tensors: int = 1) -> list[list[View]]:
    room = View.scratch(F32, (tensors, len(AdamRates._fields)))
    return [[room.selected(0, tensor).selected(0, k) for k in range(room.shape[1])] for tensor in range(tensors)]


def stepped(x: Value, mean: Value, square: Value, peak: Value | None, gradient: Value, rates: AdamRates) -> list[Value]:
    """The parameter, its two moments, and the greatest of the second so far if that is kept."""
    mean += rates.new_in_mean * (gradient - mean)
    squares = [rates.old_in_square * square + rates.new_in_square * gradient * gradient]
    if peak is not None:
        squares.append(maximum(peak, squares[0]))
    return [
        x * rates.decay - rates.stride * mean / (sqrt(squares[-1]) * rates.root_scale + rates.epsilon),
        mean,
        *squares,
    ]


@operator(
    "ApplyAdamWV2",
    f"{_STATE}, aclTensor *maxGradNormOptionalRef, const aclTensor *grad, const aclTensor *step, float lr, "
    f"float beta1, float beta2, float weightDecay, float eps, {_FLAGS}",
    optional="maxGradNormOptionalRef",
)
def adam_w(
    x: TensorArgument,
    mean: TensorArgument,
    square: TensorArgument,
    peak: TensorArgument | None,
    gradient: TensorArgument,
    count: TensorArgument,
    rate: LateScalar,
    beta1: LateScalar,
    beta2: LateScalar,
    decay: LateScalar,
    epsilon: LateScalar,
    keeps_peak: bool,
    ascends: bool,
) -> list[Step]:
    """A step of AdamW, given how many came before.

    `step` counts the steps before this one, as in CANN's kernel. The bias corrections are computed in f64.
    """
    settings = _Hyperparameters(rate, beta1, beta2, decay, epsilon)
    return _steps(
        [x, mean, square, peak if keeps_peak else None], gradient, count, _room_for_rates()[0], settings, ascends
    )


@operator(
    "FusedAdamw",
    "const aclTensorList *paramsRef, const aclTensorList *grads, const aclTensorList *expAvgsRef, "
    "const aclTensorList *expAvgSqsRef, const aclTensorList *maxExpAvgSqsRef, const aclTensorList *stateSteps, "
    "const aclTensor *gradScaleOptional, const aclTensor *foundInfOptional, double lr, double beta1, double beta2, "
    f"double weightDecay, double eps, {_FLAGS}",
    optional="maxExpAvgSqsRef",
)
def adam_w_of_lists(
    xs: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors | None,
    counts: Tensors,
    scale: TensorArgument | None,
    overflowed: TensorArgument | None,
    rate: LateScalar,
    beta1: LateScalar,
    beta2: LateScalar,
    decay: LateScalar,
    epsilon: LateScalar,
    keeps_peak: bool,
    ascends: bool,
) -> list[Step]:
    """ApplyAdamWV2 for each place in the lists, with the gradients over a scale, unless foundInf is 1.

    Each tensor in `stateSteps` counts the steps before this one. As in CANN, only its first element is read. The bias
    corrections are computed in f64.
    """
    settings = _Hyperparameters(rate, beta1, beta2, decay, epsilon)
    peaks = peaks if keeps_peak else None
    for tensors in filter(None, (gradients, means, squares, peaks)):
        for tensor, x in zip(tensors, xs, strict=True):
            require_same_shape(tensor, x)
    scaling = [require_one_element(tensor) if tensor and tensor.size else None for tensor in (scale, overflowed)]
    pairs = []
    for k, rates in enumerate(_room_for_rates(len(xs))):
        state = [xs[k], means[k], squares[k], peaks[k] if peaks else None]
        pairs.append(_steps(state, gradients[k], counts[k], rates, settings, ascends, *scaling))
    return [step for alike in zip(*pairs, strict=True) for step in alike]  # like steps in a row can share launches


def _first_of(count: TensorArgument) -> View:
    """The view of a step count's first element. CANN ignores any others."""
    return count.view.permuted([]) if count.size else require_one_element(count)


def _steps(
    state: Sequence[TensorArgument | None],
    gradient: TensorArgument,
    count: TensorArgument,
    rates: list[View],
    settings: _Hyperparameters,
    ascends: bool,
    scale: View | None = None,
    overflowed: View | None = None,
) -> list[Step]:
    views = list(map(view_of, state))
    return [
        mapping(_rates_after_count, rates, _first_of(count), 1, *settings),
        mapping(_adam_w, list(filter(None, views)), ascends, scale, overflowed, gradient.view, *views, *rates),
    ]


def _adam_w(
    ascends: bool,
    scale: Value | None,
    overflowed: Value | None,
    gradient: Value,
    x: Value,
    mean: Value,
    square: Value,
    peak: Value | None,
    *rates: Value,
) -> Store:
    gradient = gradient if scale is None else gradient / scale.cast(F32)
    results = stepped(x, mean, square, peak, -gradient if ascends else gradient, AdamRates(*rates))
    return Store(results, where=None if overflowed is None else overflowed != 1)


@operator(
    "ApplyAdamW",
    f"{_STATE}, const aclTensor *beta1Power, const aclTensor *beta2Power, const aclTensor *lr, "
    "const aclTensor *weightDecay, const aclTensor *beta1, const aclTensor *beta2, const aclTensor *eps, "
    f"const aclTensor *grad, const aclTensor *maxGradNormOptional, {_FLAGS}",
)
def adam_w_by_powers(
    x: TensorArgument,
    mean: TensorArgument,
    square: TensorArgument,
    power1: TensorArgument,
    power2: TensorArgument,
    rate: TensorArgument,
    decay: TensorArgument,
    beta1: TensorArgument,
    beta2: TensorArgument,
    epsilon: TensorArgument,
    gradient: TensorArgument,
    peak: TensorArgument | None,
    keeps_peak: bool,
    ascends: bool,
) -> list[Step]:
    """A step of AdamW, given the betas to the power of how many came before.

    This works here on the products listed below, although the vendor's page names only the Ascend 950.
    """
    peak = peak if keeps_peak else None
    settings = (power1, power2, rate, decay, beta1, beta2, epsilon)
    numbers = [require_one_element(setting) for setting in settings]
    (rates,), state = _room_for_rates(), [x.view, mean.view, square.view]
    return [
        mapping(_rates_after_powers, rates, *numbers),
        mapping(_adam_w_with_peak_as_square, state, ascends, gradient.view, *state, peak and peak.view, *rates),
    ]


def _adam_w_with_peak_as_square(
    ascends: bool, gradient: Value, x: Value, mean: Value, square: Value, peak: Value | None, *rates: Value
) -> list[Value]:
    x, mean, *squares = stepped(x, mean, square, peak, -gradient if ascends else gradient, AdamRates(*rates))
    return [x, mean, squares[-1]]


@operator(
    "ApplyFusedEmaAdam",
    f"const aclTensor *grad, {_STATE}, aclTensor *sRef, const aclTensor *step, double lr, double emaDecay, "
    "double beta1, double beta2, double eps, int64_t mode, bool biasCorrection, double weightDecay",
)
def averaged_adam(
    gradient: TensorArgument,
    x: TensorArgument,
    mean: TensorArgument,
    square: TensorArgument,
    average: TensorArgument,
    count: TensorArgument,
    rate: LateScalar,
    inertia: LateScalar,
    beta1: LateScalar,
    beta2: LateScalar,
    epsilon: LateScalar,
    mode: int,
    corrects: bool,
    decay: LateScalar,
) -> list[Step]:
    """A step of Adam (mode 0) or AdamW (mode 1), and of a moving average of the parameter.

    As in CANN, only the first element of `step` is read.
    """
    state = (x, mean, square, average)
    (rates,), views = _room_for_rates(), [tensor.view for tensor in state]
    settings = _Hyperparameters(rate, beta1, beta2, decay if mode else Scalar(F64, 0), epsilon)
    pull, penalty = inertia.derive(lambda kept: 1 - kept, F32), None if mode else decay.to(F32)
    return [
        mapping(_rates_after_count, rates, _first_of(count), 0 if corrects else None, *settings),
        mapping(_averaged_adam, views, pull, penalty, gradient.view, *views, *rates),
    ]


def _averaged_adam(
    pull: Value,
    penalty: Value | None,
    gradient: Value,
    x: Value,
    mean: Value,
    square: Value,
    average: Value,
    *rates: Value,
) -> list[Value]:
    results = stepped(x, mean, square, None, gradient if penalty is None else gradient + penalty * x, AdamRates(*rates))
    return [*results, average + pull * (results[0] - average)]
