"""Mixing the experts' answers for each token."""

from ...core.layout import Shape
from ...steps import Step, dense_input
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..optional import present, view_of
from .choices import Biases, Choices, is_beyond, is_unassigned
from .rows import rows_of


@operator(
    "MoeTokenUnpermute",
    "const aclTensor *permutedTokens, const aclTensor *sortedIndices, const aclTensor *probsOptional, bool paddedMode, "
    "const aclIntArray *restoreShapeOptional, aclTensor *out",
)
def unpermute(
    answers: TensorArgument,
    places: TensorArgument,
    weights: TensorArgument | None,
    _is_padded: bool,
    _restore_shape: Shape | None,
    out: TensorArgument,
) -> list[Step]:
    """Each token's rows, weighted and summed. A row that MoeTokenPermute dropped counts as 0.

    An entry of `sortedIndices` that is past the last row of `permutedTokens` stands for such a dropped row, and is no
    error.
    """
    (tokens, k), width = weights.shape if weights else (places.size, 1), answers.shape[1]
    choices = Choices(require_view(places, (tokens * k,)).split(0, tokens, k), places.name, is_beyond)
    return choices.mix(require_view(out, (tokens, width)), answers.view, view_of(weights))


@operator(
    "MoeFinalizeRoutingV2",
    "const aclTensor *expandedX, const aclTensor *expandedRowIdx, const aclTensor *x1Optional, "
    "const aclTensor *x2Optional, const aclTensor *biasOptional, const aclTensor *scalesOptional, "
    "const aclTensor *expertIdxOptional, int64_t dropPadMode, const aclTensor *out",
    family="moe_finalize_routing_v2",
)
@found_in_tiling()
def finalise(
    answers: TensorArgument,
    places: TensorArgument,
    skip: TensorArgument | None,
    other_skip: TensorArgument | None,
    bias: TensorArgument | None,
    weights: TensorArgument | None,
    experts: TensorArgument | None,
    mode: int,
    out: TensorArgument,
    may_drop: bool = True,
) -> list[Step]:
    """x1 + x2 + the weighted sum of each token's rows, each with its expert's bias. The place -1 gives a row of 0.

    The expert's bias is still added for a choice whose entry in `expandedRowIdx` is -1.
    """
    (tokens, k), width = weights.shape if weights else (places.size, 1), answers.shape[-1]
    slots = require_view(places, (tokens * k,))
    slots = slots.split(0, tokens, k) if mode >= 2 else slots.split(0, k, tokens).transposed()
    source, steps = dense_input(answers.view) if mode % 2 else (answers.view, [])
    if mode % 2:
        source = source.reshaped(answers.shape[0] * answers.shape[1], width)
    biases = require_biases(bias, experts, (tokens, k), width)
    skips = [require_view(each, (tokens, width)) for each in present(skip, other_skip)]
    choices = Choices(slots, places.name, is_unassigned if may_drop else None)
    return steps + choices.mix(require_view(out, (tokens, width)), source, view_of(weights), biases, *skips)


def require_biases(
    bias: TensorArgument | None, experts: TensorArgument | None, shape: Shape, width: int
) -> Biases | None:
    """`shape` is that of the choices."""
    chosen = experts and require_view(experts, shape)
    if not (bias and experts and chosen):
        return None
    return Biases(rows_of(require_view(bias, (bias.shape[0], width)), experts.name), chosen.repeated(2))


@operator(
    "MoeFinalizeRouting",
    "const aclTensor *expandedX, const aclTensor *x1, const aclTensor *x2Optional, const aclTensor *bias, "
    "const aclTensor *scales, const aclTensor *expandedRowIdx, const aclTensor *expandedExpertIdx, "
    "const aclTensor *out",
)
@found_in_tiling()
def finalise_all_rows(
    answers: TensorArgument,
    skip: TensorArgument,
    other_skip: TensorArgument | None,
    bias: TensorArgument,
    weights: TensorArgument,
    places: TensorArgument,
    experts: TensorArgument,
    out: TensorArgument,
) -> list[Step]:
    """MoeFinalizeRoutingV2 in dropPadMode 0, with a row for each choice (inferred).

    The vendor publishes no header for this operator, so the names of its parameters, and which of them are const, are
    inferred.
    """
    require_view(places, answers.shape[:1])
    return finalise(answers, places, skip, other_skip, bias, weights, experts, 0, out, may_drop=False)
