"""A linear layer and its cross entropy, where each rank has a part of the vocabulary and the caller joins them."""

from ...core.division import ceil_div
from ...core.dtypes import BOOL, F32, I32, I64, U8, DType
from ...core.layout import Shape
from ...core.status import invalid
from ...formula import Table, Value, exp, log, total, where
from ...formula.folds import greatest
from ...steps import Indexed, LateScalar, Step, View, check, copy, dense_input, fill, mapping, matmul, reduction
from ...steps.building import identity
from ..arguments import TensorArgument
from ..checks import require_shape
from ..declaration import operator
from ..indexing.places import size
from ..optional import MaybeTensor

_BITS_PER_BYTE = 8


@operator(
    "FusedLinearOnlineMaxSum",
    "const aclTensor *input, const aclTensor *weight, const aclTensor *target, int64_t vocabStartIndex, "
    "int64_t vocabEndIndex, aclTensor *logitsMaxLocalOut, aclTensor *sumExpLogitsLocalOut, "
    "aclTensor *predictedLogitsLocalOut, aclTensor *targetMaskOut, aclTensor *maskedTargetOut, "
    "aclTensor *vocabParallelLogitsOutOptional",
)
def linear_max_sum(
    input: TensorArgument,
    weight: TensorArgument,
    target: TensorArgument,
    start: int,
    end: int,
    maxima: TensorArgument,
    sums: TensorArgument,
    predicted: TensorArgument,
    mask: TensorArgument,
    local_target: TensorArgument,
    logits_out: MaybeTensor,
) -> list[Step]:
    """The logits input @ weight^T, and what a cross entropy needs of each row of them.

    `vocabEndIndex` is the first target that is left out. That follows a card's kernel, while the vendor's page includes
    it. If a target is inside the range but past the rows of `weight`, the stream's next synchronise fails.

    Without `vocabParallelLogitsOutOptional` the logits are kept in the workspace, so leaving that output out saves no
    memory.
    """
    rows, classes = shape = _shape_of_logits(input, weight)
    require_shape(target, (rows,))
    if end < start:
        raise invalid(f"vocabEndIndex is {end}; it must be at least vocabStartIndex, {start}")
    maxima_view, sums_view, predicted_view = (_result(out, F32, (rows,)) for out in (maxima, sums, predicted))
    mask_view = _result(mask, U8, (count := ceil_div(rows, _BITS_PER_BYTE),))
    outs = [predicted_view, _result(local_target, target.dtype, (rows,))]
    logits = _result(logits_out, input.dtype, shape) if logits_out else View.scratch(F32, (rows, classes))
    if not rows:
        return []
    padded, bounds = View.scratch(I64, (count * _BITS_PER_BYTE,)), (size(start), size(end))
    octets, row = padded.reshaped(count, _BITS_PER_BYTE), Indexed(logits, ("target - vocabStartIndex",))
    return [
        fill(padded, size(0)),
        copy(targets := padded.narrowed(0, 0, rows), target.view),
        matmul(identity, logits, input.view, weight.view.transposed()),
        reduction(_max_and_sum, [maxima_view.repeated(1), sums_view.repeated(1)], [1], logits),
        mapping(_at_target, outs, row, maxima_view, targets, *bounds),
        reduction(_packed_mask, mask_view.repeated(1), [1], octets, View.positions(octets.shape, 1), *bounds),
    ]


@operator(
    "FusedCrossEntropyLossWithMaxSum",
    "const aclTensor *logitsMax, const aclTensor *sumExpLogits, const aclTensor *predictedLogits, "
    "float labelSmoothing, const aclTensor *inputOptional, const aclTensor *weightOptional, "
    "const aclTensor *vocabParallelLogitsOptional, aclTensor *lossOut, aclTensor *softMaxOutOptional",
)
def loss_from_max_sum(
    maxima: TensorArgument,
    sums: TensorArgument,
    predicted: TensorArgument,
    _smoothing: LateScalar,
    _input: MaybeTensor,
    _weight: MaybeTensor,
    logits: MaybeTensor,
    loss: TensorArgument,
    softmax: MaybeTensor,
) -> list[Step]:
    """Each row's cross entropy, and perhaps its softmax, from what FusedLinearOnlineMaxSum gives."""
    steps: list[Step] = [mapping(_loss, _result(loss, F32, maxima.shape), sums.view, predicted.view)]
    if logits and softmax:
        require_shape(logits, (maxima.size, logits.shape[1]))
        statistics = (maxima.view.repeated(1), sums.view.repeated(1))
        steps.append(mapping(_probability, _result(softmax, F32, logits.shape), logits.view, *statistics))
    elif softmax:
        softmax.suggest(shape=(0,))
    return steps


@operator(
    "FusedLinearCrossEntropyLossGrad",
    "const aclTensor *grad, const aclTensor *input, const aclTensor *weight, const aclTensor *targetMask, "
    "const aclTensor *maskedTarget, float labelSmoothing, const aclTensor *logitsMaxOptional, "
    "const aclTensor *sumExpLogitsOptional, const aclTensor *softmaxOptional, aclTensor *inputGradOut, "
    "aclTensor *weightGradOut",
)
def linear_cross_entropy_gradient(
    grad: TensorArgument,
    input: TensorArgument,
    weight: TensorArgument,
    mask: TensorArgument,
    local_target: TensorArgument,
    _smoothing: LateScalar,
    maxima: MaybeTensor,
    sums: MaybeTensor,
    softmax: MaybeTensor,
    input_grad: TensorArgument,
    weight_grad: TensorArgument,
) -> list[Step]:
    """The gradients of a linear layer under a cross entropy, from the softmax or else from its rows' statistics.

    A matrix of the logits' size is kept in the workspace, so the form without `softmaxOptional` saves no memory. If a
    target that is not masked is past the rows of `weight`, the stream's next synchronise fails.
    """
    rows, classes = shape = _shape_of_logits(input, weight)
    for tensor in filter(None, (grad, local_target) if softmax else (grad, local_target, maxima, sums)):
        require_shape(tensor, (rows,))
    if softmax:
        require_shape(softmax, shape)
    is_masked, steps = _require_mask(mask, rows)
    outs = _result(input_grad, input.dtype, input.shape), _result(weight_grad, input.dtype, weight.shape)
    if not (input.size and weight.size):
        return []
    columns, is_bad = View.scratch(I64, (rows,)), View.scratch(BOOL, (rows,))
    steps.append(mapping(_target_column, [columns, is_bad], local_target.view, is_masked, size(classes)))
    steps.append(check(is_bad, lambda row: f"maskedTarget[{row}] is no class; it must be from 0 to {classes - 1}"))
    of_logits = View.scratch(input.dtype, shape)
    terms = (View.positions(shape, 1), columns.repeated(1), grad.view.repeated(1))
    if softmax:
        steps.append(mapping(_from_softmax, of_logits, softmax.view, *terms))
    else:
        assert maxima and sums
        statistics = (maxima.view.repeated(1), sums.view.repeated(1))
        steps.append(matmul(_from_logit, of_logits, input.view, weight.view.transposed(), *statistics, *terms))
    return [
        *steps,
        matmul(identity, outs[0], of_logits, weight.view),
        matmul(identity, outs[1], of_logits.transposed(), input.view),
    ]


def _shape_of_logits(input: TensorArgument, weight: TensorArgument) -> tuple[int, int]:
    if input.shape[1] != weight.shape[1]:
        raise invalid(f"weight has shape {list(weight.shape)}; it must have the {input.shape[1]} columns of input")
    return input.shape[0], weight.shape[0]


def _result(out: TensorArgument, dtype: DType, shape: Shape) -> View:
    out.suggest(dtype)
    require_shape(out, shape)
    return out.view


def _require_mask(mask: TensorArgument, rows: int) -> tuple[View, list[Step]]:
    """A view with a bool for each row, and the steps to run before it is read."""
    if mask.dtype is BOOL:
        require_shape(mask, (rows,))
        return mask.view, []
    if mask.size * _BITS_PER_BYTE < rows:
        raise invalid(f"targetMask has shape {list(mask.shape)}; it must have a bit for each of {rows} rows")
    dense, steps = dense_input(mask.view)
    return dense.as_bits((rows,)), steps


def _max_and_sum(x: Value) -> list[Value]:
    top = greatest(x)
    return [top, total(exp(x - top))]


def _is_elsewhere(target: Value, start: Value, end: Value) -> Value:
    """CANN's kernel leaves `end` out, though its page says otherwise."""
    return (target < start) | (target >= end)


def _at_target(row: Table, top: Value, target: Value, start: Value, end: Value) -> list[Value]:
    is_elsewhere = _is_elsewhere(target, start, end)
    column = where(is_elsewhere, 0, target - start)
    return [where(is_elsewhere, 0, row[column].cast(F32) - top), column]


def _packed_mask(target: Value, bit: Value, start: Value, end: Value) -> Value:
    return total(_is_elsewhere(target, start, end).cast(I32) << bit.cast(I32))


def _loss(weight: Value, predicted: Value) -> Value:
    return log(weight) - predicted


def _probability(logit: Value, top: Value, weight: Value) -> Value:
    return exp(logit - top) / weight


def _target_column(target: Value, is_masked: Value, classes: Value) -> list[Value]:
    column = target.cast(I64)
    return [where(is_masked, -1, column), ~is_masked & ((column < 0) | (column >= classes))]


def _from_softmax(probability: Value, column: Value, target: Value, grad: Value) -> Value:
    return where(column == target, probability - 1, probability) * grad


def _from_logit(logit: Value, top: Value, weight: Value, column: Value, target: Value, grad: Value) -> Value:
    return _from_softmax(_probability(logit, top, weight), column, target, grad)
