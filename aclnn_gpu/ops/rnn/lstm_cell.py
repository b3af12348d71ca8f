"""One step of an LSTM, for callers that do its products themselves."""

from ...core.status import AclError, Status
from ...formula import Value, tanh
from ...steps import Step, View, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_like, require_result
from ..declaration import operator
from ..formulas import sum_of
from ..optional import present, view_of
from .lstm import gated, gated_back
from .network import gates_of


@operator(
    "ThnnFusedLstmCell",
    "const aclTensor *inputGates, const aclTensor *hiddenGates, const aclTensor *cx, "
    "const aclTensor *inputBiasOptional, const aclTensor *hiddenBiasOptional, "
    "aclTensor *hyOut, aclTensor *cyOut, aclTensor *storageOut",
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
    require_like(cell, new_hidden, new_cell)
    terms = [_gates(tensor, cell) for tensor in (from_input, from_hidden)]
    terms += [_gates(bias, cell, rank=1) for bias in (input_bias, hidden_bias) if bias]
    outs = [new_hidden.view, new_cell.view, *_gates(gates, cell)]
    return [mapping(_step, outs, cell.view, *(view for term in terms for view in term))]


@operator(
    "ThnnFusedLstmCellBackward",
    "const aclTensor *gradHyOptional, const aclTensor *gradCOptional, const aclTensor *cx, const aclTensor *cy, "
    "const aclTensor *storage, bool hasBias, aclTensor *gradGatesOut, aclTensor *gradCxOut, aclTensor *gradBiasOut",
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
    require_like(cell, new_cell, of_cell, *present(of_hidden, of_new_cell))
    inputs = map(view_of, (of_hidden, of_new_cell, cell, new_cell))
    step = mapping(_step_back, [of_cell.view, *_gates(of_gates, cell)], *inputs, *_gates(gates, cell))
    if not has_bias:
        return [step]
    if not of_bias:
        raise AclError(Status.ACLNN_ERR_PARAM_NULLPTR, "gradBiasOut is NULL; with hasBias it must not be")
    return [step, reduction(sum_of, require_result(of_bias, cell, gates.shape[1:]).repeated(0), [0], of_gates.view)]


def _gates(tensor: TensorArgument, cell: TensorArgument, rank: int = 2) -> list[View]:
    """The parts of `tensor` for the input, forget, candidate and output gates."""
    batch, width = cell.shape
    view = require_result(tensor, cell, (batch, 4 * width)[-rank:])
    return gates_of(view, 4)


def _step(cell: Value, *terms: Value) -> list[Value]:
    gates, cell = gated(cell, terms)
    return [gates[3] * tanh(cell), cell, *gates]


def _step_back(of_hidden: Value | None, of_cell: Value | None, cell: Value, new: Value, *gates: Value) -> list[Value]:
    of_hidden, of_cell = (cell.like(0) if x is None else x for x in (of_hidden, of_cell))
    return gated_back(of_hidden, of_cell, cell, tanh(new), gates)
