"""Connectionist temporal classification: a target's likelihood, summed over its alignments with the input."""

import math

from ...core.dtypes import U8
from ...core.scalars import Scalar
from ...formula import Store, Table, Value, exp, is_infinite, where
from ...steps import Indexed, LateIntegers, Step, View, copy, fill, mapping, scatter
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_rank, require_same_dtype, require_shape
from ..declaration import operator
from ..lists import require_alike
from .lattice import NEVER, SUPPORT, Lattice, by_sample, within

_INPUTS = "const aclTensor *logProbs, const aclTensor *targets, const aclIntArray *inputLengths"
_OPTIONS = "int64_t blank, bool zeroInfinity"


@operator(
    "CtcLoss",
    f"{_INPUTS}, const aclIntArray *targetlengths, {_OPTIONS}, aclTensor *negLogLikelihoodOut, aclTensor *logAlphaOut",
    SUPPORT,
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
    """Minus the log of each target's likelihood over all alignments; and the log of the forward variables."""
    lattice = Lattice(x, targets, durations, lengths, blank)
    times, count, _ = lattice.scores.shape
    require_same_dtype(out, x)
    require_same_dtype(alphas, x)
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
    SUPPORT,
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
    """The gradient of CtcLoss, as PyTorch defines it: for log probabilities that come from a softmax."""
    lattice = Lattice(x, targets, durations, lengths, blank, least_width=(rounded_alphas.shape or (0,))[-1])
    shape = lattice.scores.shape
    require_alike(x, out)
    require_rank(rounded_alphas, 3)
    for tensor in (gradient, rounded_losses, rounded_alphas):
        require_same_dtype(tensor, x)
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
