"""Parts of recurrent layers: the gates of an LSTM, and the decays of a state-space model."""

from ...core.dtypes import BF16, F32
from ...core.status import AclError, Status
from ...formula import Value, exp, logistic, tanh, total, where
from ...steps import Step, View, mapping, reduction, scan
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_like, require_rank, require_result
from ..declaration import operator
from ..support import A2_ON, FLOATS

_SUPPORT = FLOATS.on(*A2_ON)
_OF_CELLS = _SUPPORT.without(BF16)


@operator(
    "ThnnFusedLstmCell",
    "const aclTensor *inputGates, const aclTensor *hiddenGates, const aclTensor *cx, "
    "const aclTensor *inputBiasOptional, const aclTensor *hiddenBiasOptional, "
    "aclTensor *hyOut, aclTensor *cyOut, aclTensor *storageOut",
    _OF_CELLS,
)
def lstm_cell(
    from_input: TensorArgument,
    from_hidden: TensorArgument,
    cell: TensorArgument,
    input_bias: TensorArgument | None,
    hidden_bias: TensorArgument | None,
    new_hidden: TensorArgument,
    new_cell: TensorArgument,
    gates: TensorArgument,
) -> list[Step]:
    """One step of an LSTM, after its products: the new states, and the four gates."""
    _require_states(cell, new_hidden, new_cell)
    terms = [_gates(tensor, cell) for tensor in (from_input, from_hidden)]
    terms += [_gates(bias, cell, rank=1) for bias in (input_bias, hidden_bias) if bias]
    outs = [new_hidden.view, new_cell.view, *_gates(gates, cell)]
    return [mapping(_step, outs, cell.view, *(view for term in terms for view in term))]


@operator(
    "ThnnFusedLstmCellBackward",
    "const aclTensor *gradHyOptional, const aclTensor *gradCOptional, const aclTensor *cx, const aclTensor *cy, "
    "const aclTensor *storage, bool hasBias, aclTensor *gradGatesOut, aclTensor *gradCxOut, aclTensor *gradBiasOut",
    _OF_CELLS,
    optional="gradBiasOut",
)
def lstm_cell_backward(
    of_hidden: TensorArgument | None,
    of_new_cell: TensorArgument | None,
    cell: TensorArgument,
    new_cell: TensorArgument,
    gates: TensorArgument,
    has_bias: bool,
    of_gates: TensorArgument,
    of_cell: TensorArgument,
    of_bias: TensorArgument | None,
) -> list[Step]:
    """The gradients of ThnnFusedLstmCell."""
    _require_states(cell, new_cell, of_cell, *filter(None, (of_hidden, of_new_cell)))
    inputs = [tensor and tensor.view for tensor in (of_hidden, of_new_cell, cell, new_cell)]
    step = mapping(_step_back, [of_cell.view, *_gates(of_gates, cell)], *inputs, *_gates(gates, cell))
    if not has_bias:
        return [step]
    if not of_bias:
        raise AclError(Status.ACLNN_ERR_PARAM_NULLPTR, "gradBiasOut is NULL; with hasBias it must not be")
    return [step, reduction(_sum, require_result(of_bias, cell, gates.shape[1:]).repeated(0), [0], of_gates.view)]


def _require_states(cell: TensorArgument, *others: TensorArgument) -> None:
    require_dtypes(_OF_CELLS.here, cell)
    require_rank(cell, 2)
    require_like(cell, *others)


def _gates(tensor: TensorArgument, cell: TensorArgument, rank: int = 2) -> list[View]:
    """Input, forget, candidate and output."""
    batch, width = cell.shape
    view = require_result(tensor, cell, (batch, 4 * width)[-rank:])
    return [view.narrowed(rank - 1, k * width, width) for k in range(4)]


def _step(cell: Value, *terms: Value) -> list[Value]:
    i, f, g, o = (sum(terms[k + 4 :: 4], terms[k]) for k in range(4))
    i, f, g, o = logistic(i), logistic(f), tanh(g), logistic(o)
    cell = f * cell + i * g
    return [o * tanh(cell), cell, i, f, g, o]


def _step_back(of_hidden: Value | None, of_cell: Value | None, cell: Value, new: Value, *gates: Value) -> list[Value]:
    (i, f, g, o), squashed = gates, tanh(new)
    of_hidden, of_cell = (cell.like(0) if x is None else x for x in (of_hidden, of_cell))
    of_cell += of_hidden * o * (1 - squashed * squashed)
    return [
        of_cell * f,
        of_cell * g * i * (1 - i),
        of_cell * cell * f * (1 - f),
        of_cell * i * (1 - g * g),
        of_hidden * squashed * o * (1 - o),
    ]


def _sum(x: Value) -> Value:
    return total(x) + 0  # +0.0 for no terms


@operator("ExpSegsum", "const aclTensor *self, aclTensor *out", _SUPPORT, family="segsum")
def decays(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """For each row x, the matrix of exp(x[j + 1] + ... + x[i]), with 0 above its diagonal."""
    require_dtypes(_SUPPORT.here, self)
    require_rank(self, 3, 4)
    rank, target = len(self.shape), require_result(out, self, (*self.shape, self.shape[-1]))
    return [scan(_decay, target, rank - 1, self.view.repeated(rank, self.shape[-1]), *_rows_and_columns(target))]


@operator(
    "ExpSegsumBackward",
    "const aclTensor *gradOutput, const aclTensor *gradSelf, aclTensor *gradInput",
    _SUPPORT,
    writes="gradInput",
)
def decays_backward(gradient: TensorArgument, result: TensorArgument, out: TensorArgument) -> list[Step]:
    """The gradient of ExpSegsum, from its result."""
    require_dtypes(_SUPPORT.here, gradient)
    require_rank(gradient, 4, 5)
    shape, row = gradient.shape, len(gradient.shape) - 2
    require_result(gradient, gradient, (*shape[:-1], shape[row]))
    require_like(gradient, result)
    tails, target = View.scratch(F32, shape), require_result(out, gradient, shape[:-1])
    upwards = [view.sliced(row, slice(None, None, -1)) for view in (tails, gradient.view, result.view)]
    return [
        scan(_sum_of_products, upwards[0], row, *upwards[1:]),
        reduction(_sum_below_diagonal, target.repeated(row + 1), [row + 1], tails, *_rows_and_columns(tails)),
    ]


def _rows_and_columns(view: View) -> list[View]:
    return [View.positions(view.shape, len(view.shape) - k) for k in (2, 1)]


def _decay(x: Value, row: Value, column: Value) -> Value:
    return where(row < column, 0, exp(total(where(row > column, x, 0))))


def _sum_of_products(a: Value, b: Value) -> Value:
    return total(a * b)


def _sum_below_diagonal(x: Value, row: Value, column: Value) -> Value:
    return _sum(where(row > column, x, 0))
