"""The gradients of gating, of grouping the tokens by expert, and of mixing the answers."""

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Store, Value, total
from ...steps import Indexed, LateScalar, Step, View, dense_input, dense_output, fill, mapping, reduction, scatter
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import look_up
from ..indexing.places import size
from ..optional import MaybeTensor
from .choices import Choices, DropRule, is_beyond, is_unassigned
from .mixing import require_biases


@operator(
    "MoeGatingTopKBackward",
    "const aclTensor *xNorm, const aclTensor *gradY, const aclTensor *expertIdx, int64_t renorm, int64_t normType, "
    "double routedScalingFactor, double eps, const aclTensor *out",
    family="moe_gating_top_k_backward",
)
@found_in_tiling()
def choose_backward(
    shares: TensorArgument,
    gradient: TensorArgument,
    experts: TensorArgument,
    _renorm: int,
    _is_sigmoid: int,
    factor: LateScalar,
    epsilon: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of MoeGatingTopK by sigmoid, from all the shares that it found.

    As on an A2, `normType` must be 1, which is the sigmoid. The experts in a row of `expertIdx` must differ from one
    another. That is not checked.
    """
    (tokens, count), k = shares.shape, gradient.shape[1]
    if k > count:
        raise invalid(f"gradY has shape {list(gradient.shape)}; it may have at most the {count} columns of xNorm")
    given, chosen = (require_view(tensor, (tokens, k)) for tensor in (gradient, experts))
    target = require_view(out, shares.shape, gradient.dtype)
    picked, of_scores = (View.scratch(F32, (tokens, k)) for _ in range(2))
    return [
        mapping(look_up, picked, Indexed(shares.view.repeated(1), (experts.name,)), chosen),
        reduction(_of_scores, of_scores, [1], picked, given, factor.to(F32), epsilon.to(F32)),
        fill(target, size(0)),
        scatter(_at_expert, [Indexed(target.repeated(1))], of_scores, chosen, may_collide=True),
    ]


def _of_scores(share: Value, gradient: Value, factor: Value, epsilon: Value) -> Value:
    whole = total(share) + epsilon
    of_share = (gradient * factor - total(share / whole * (gradient * factor))) / whole
    return share * (1 - share) * of_share


def _at_expert(x: Value, expert: Value) -> Store:
    return Store(x, at=expert)


def require_choices(places: TensorArgument, k: int, is_dropped: DropRule) -> Choices:
    """For places that lie token by token."""
    if len(places.shape) != 1 or places.size % k:
        raise invalid(f"{places.name} has shape {list(places.shape)}; it must be a vector of {k} for each token")
    return Choices(places.view.split(0, places.size // k, k), places.name, is_dropped)


@operator(
    "MoeTokenPermuteGrad",
    "const aclTensor *permutedOutputGrad, const aclTensor *sortedIndices, int64_t numTopk, bool paddedMode, "
    "aclTensor *out",
)
@found_in_tiling()
def permute_backward(
    gradient: TensorArgument, places: TensorArgument, k: int, _is_padded: bool, out: TensorArgument
) -> list[Step]:
    """The gradient of MoeTokenPermute: the sum of each token's rows.

    A row that the forward operator dropped counts as zeros.
    """
    choices = require_choices(places, k, is_beyond)
    return choices.mix(require_view(out, (places.size // k, gradient.shape[1])), gradient.view, None)


@operator(
    "MoeInitRoutingV2Grad",
    "const aclTensor *gradExpandedX, const aclTensor *expandedRowIdx, int64_t topK, int64_t dropPadMode, "
    "int64_t activeNum, const aclTensor *out",
)
@found_in_tiling()
def route_backward(
    gradient: TensorArgument, places: TensorArgument, k: int, drops: int, most_rows: int, out: TensorArgument
) -> list[Step]:
    """The gradient of MoeInitRoutingV2: the sum of each token's rows.

    A row that the forward operator dropped counts as zeros.
    """
    choices, width = require_choices(places, k, is_unassigned if drops else is_beyond), gradient.shape[-1]
    target = require_view(out, (places.size // k, width))
    if not drops:
        return choices.mix(target, require_view(gradient, (most_rows or places.size, width)), None)
    rows, steps = dense_input(gradient.view)
    return steps + choices.mix(target, rows.reshaped(gradient.shape[0] * gradient.shape[1], width), None)


@operator(
    "MoeTokenUnpermuteGrad",
    "const aclTensor *permuteTokens, const aclTensor *unpermutedTokensGrad, const aclTensor *sortedIndices, "
    "const aclTensor *probsOptional, bool paddedMode, const aclIntArray *restoreShapeOptional, "
    "aclTensor *permutedTokensGradOut, aclTensor *probsGradOut",
    optional="permuteTokens probsGradOut",
)
@found_in_tiling()
def unpermute_backward(
    answers: MaybeTensor,
    gradient: TensorArgument,
    places: TensorArgument,
    weights: MaybeTensor,
    _is_padded: bool,
    _restore_shape: Shape | None,
    of_answers: TensorArgument,
    of_weights: MaybeTensor,
) -> list[Step]:
    """The gradients of MoeTokenUnpermute for its rows and their weights.

    A dropped row counts as zeros, as in the forward operator. A row that no token has chosen gets the gradient 0.
    """
    (tokens, width), k = gradient.shape, weights.shape[1] if weights else 1
    require_view(places, (tokens * k,))
    of_answers.suggest(gradient.dtype, answers.shape if answers else (places.size, width))
    target = require_view(of_answers, ((answers or of_answers).shape[0], width))
    choices = require_choices(places, k, is_beyond)
    steps = choices.gradient_of_rows(target, gradient.view, require_view(weights, (tokens, k)) if weights else None)
    if weights and answers and of_weights:
        shares = require_view(of_weights, weights.shape, weights.dtype)
        steps += choices.gradient_of_weights(shares, gradient.view, require_view(answers, target.shape))
    elif of_weights:
        of_weights.suggest(shape=(0,))
    return steps


@operator(
    "MoeFinalizeRoutingV2Grad",
    "const aclTensor *gradY, const aclTensor *expandedRowIdx, const aclTensor *expandedXOptional, "
    "const aclTensor *scalesOptional, const aclTensor *expertIdxOptional, const aclTensor *biasOptional, "
    "int64_t dropPadMode, int64_t activeNum, int64_t expertNum, int64_t expertCapacity, "
    "const aclTensor *gradExpandedXOut, const aclTensor *gradScalesOut",
)
@found_in_tiling()
def finalise_backward(
    gradient: TensorArgument,
    places: TensorArgument,
    answers: MaybeTensor,
    weights: MaybeTensor,
    experts: MaybeTensor,
    bias: MaybeTensor,
    drops: int,
    most_rows: int,
    count: int,
    capacity: int,
    of_answers: TensorArgument,
    of_weights: TensorArgument,
) -> list[Step]:
    """The gradients of MoeFinalizeRoutingV2 for its rows and their scales, where places lie token by token.

    A dropped row counts as zeros, as in the forward operator. A row that no token has chosen gets the gradient 0.
    """
    (tokens, width), k = gradient.shape, weights.shape[1] if weights else 1
    slots = require_view(places, (tokens * k,)).split(0, tokens, k)
    choices = Choices(slots, places.name, is_unassigned if drops else is_beyond)
    rows = count * capacity if drops else most_rows if 0 < most_rows < places.size else places.size
    shape = (count, capacity, width) if drops else (rows, width)
    target, afterwards = dense_output(require_view(of_answers, shape))
    steps = choices.gradient_of_rows(
        target.reshaped(rows, width), gradient.view, require_view(weights, slots.shape) if weights else None
    )
    if weights and answers:
        source, copying = dense_input(require_view(answers, shape))
        terms = gradient.view, source.reshaped(rows, width), require_biases(bias, experts, slots.shape, width)
        steps += copying + choices.gradient_of_weights(require_view(of_weights, slots.shape), *terms)
    else:
        of_weights.suggest(shape=(0,))
    return steps + afterwards
