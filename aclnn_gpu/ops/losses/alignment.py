"""Connectionist temporal classification: a target's likelihood, summed over its alignments with the input."""

import functools
import math
from collections.abc import Sequence

from ...core.dtypes import U8
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Table, Value, exp, is_infinite, where
from ...steps import Indexed, LateIntegers, Step, View, copy, fill, mapping, scatter
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_same_shape, require_shape
from ..declaration import operator
from .lattice import NEVER, Lattice, by_sample, within

_INPUTS = "const aclTensor *logProbs, const aclTensor *targets, const aclIntArray *inputLengths"
_OPTIONS = "int64_t blank, bool zeroInfinity"


@operator(
    "CtcLoss",
    f"{_INPUTS}, const aclIntArray *targetlengths, {_OPTIONS}, aclTensor *negLogLikelihoodOut, aclTensor *logAlphaOut",
    varying="inputLengths targetlengths",
)
def alignment_loss(
    x: TensorArgument,
    targets: TensorArgument,
    durations: LateIntegers,
    lengths: LateIntegers,
    blank: int,
    forgives: bool,
    out: TensorArgument,
    alphas: TensorArgument,
) -> list[Step]:
    """Minus the log of each target's likelihood over all alignments; and the log of the forward variables.

    There may be at most 2^16 time steps, and as many samples. On a GPU, each time step takes a launch. New lengths
    reuse the cached plan, as long as the shapes of the tensors stay the same. If a target is not a class, the stream's
    next synchronise fails.
    """
    lattice = Lattice(x, targets, durations, lengths, blank)
    times, count, _ = lattice.scores.shape
    require_shape(out, (count,))
    require_shape(alphas, (count, times, lattice.width))
    _, ways = lattice.walk(backwards=False)
    losses = lattice.losses(ways).selected(1, 0)
    return [
        *lattice.steps,
        mapping(_forgiven, out.view.broadcast_to((count,)), losses, forgives),
        fill(alphas.view, NEVER),
        copy(alphas.view.narrowed(2, 0, lattice.states), within(ways).permuted((1, 0, 2))),
    ]


def _forgiven(loss: Value, forgives: bool) -> Value:
    return where(is_infinite(loss), 0, loss) if forgives else loss


@operator(
    "CtcLossBackward",
    f"const aclTensor *gradOut, {_INPUTS}, const aclIntArray *targetLengths, const aclTensor *negLogLikelihood, "
    f"const aclTensor *logAlpha, {_OPTIONS}, aclTensor *out",
    reads="gradOut",
    varying="inputLengths targetLengths",
)
def alignment_gradient(
    gradient: TensorArgument,
    x: TensorArgument,
    targets: TensorArgument,
    durations: LateIntegers,
    lengths: LateIntegers,
    rounded_losses: TensorArgument,
    rounded_alphas: TensorArgument,
    blank: int,
    forgives: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of CtcLoss, as PyTorch defines it: for log probabilities that come from a softmax.

    It repeats the forward pass, so the values in `logAlpha` and `negLogLikelihood` are not read. See aclnnCtcLoss for
    the limits and the cost.
    """
    lattice = Lattice(x, targets, durations, lengths, blank, least_width=rounded_alphas.shape[2])
    shape = lattice.scores.shape
    require_same_shape(out, x)
    require_shape(rounded_alphas, (shape[1], shape[0], rounded_alphas.shape[2]))
    lengths.decide(functools.partial(_require_states, rounded_alphas.shape))
    for tensor in (gradient, rounded_losses):
        require_shape(tensor, shape[1:2])
    # The forward pass is done again, as 16 bits keep too little of a logarithm.
    (labels, forward), (_, backward) = lattice.walk(backwards=False), lattice.walk(backwards=True)
    losses, alphas, visits = lattice.losses(forward), within(forward), View.scratch(lattice.dtype, shape)
    table, scores = (Indexed(view.repeated(2), ("targets",)) for view in (visits, lattice.scores))
    places = (View.positions(alphas.shape, 0), View.positions(alphas.shape, 2), lattice.durations, lattice.lengths)
    sample = (gradient.view.broadcast_to(shape[1:2]).repeated(1), losses, lattice.durations, forgives)
    return [
        *lattice.steps,
        fill(visits, Scalar(U8, 0)),
        scatter(_visits, [table], alphas, by_sample(backward), scores, labels, losses, *places, adds=True),
        mapping(
            _gradient, with_unit_dimensions(out.view, shape), lattice.scores, visits, View.positions(shape, 0), *sample
        ),
    ]


def _require_states(alphas: Shape, lengths: Sequence[int]) -> None:
    if alphas[2] < (states := 2 * max(lengths, default=0) + 1):
        raise invalid(
            f"logAlpha has shape {list(alphas)}; for the longest target its last size must be at least {states}"
        )


def _visits(
    alpha: Value,
    betas: Table,
    scores: Table,
    label: Value,
    loss: Value,
    time: Value,
    state: Value,
    duration: Value,
    length: Value,
) -> Store:
    """The share of the alignments that are in this state at this time."""
    is_live = (time < duration) & (state <= 2 * length)
    beta = betas[duration - time, 2 * length - state + 2]
    return Store(exp(alpha + beta + loss - scores[label].cast(alpha.dtype)), where=is_live, at=label)


def _gradient(
    score: Value, visits: Value, time: Value, gradient: Value, loss: Value, duration: Value, forgives: bool
) -> Value:
    slope = where(is_infinite(loss), 0 if forgives else math.nan, (exp(score) - visits) * gradient)
    return where(time < duration, slope, 0)
