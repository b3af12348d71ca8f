"""Long short-term memory."""

from collections.abc import Sequence

from ...core.status import invalid
from ...formula import Value, logistic, tanh
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..lists import Tensors
from .network import Cell, Network, require_no_dropout
from .passes import backwards, forwards

_OPTIONS = "bool hasBias, int64_t numLayers, double dropout, bool train, bool bidirectional, bool batchFirst"
_KEPT, _READ = "iOut jOut fOut oOut hOut cOut tanhCOut", "i g f o h c tanhc"


def gated(cell: Value, terms: Sequence[Value]) -> tuple[list[Value], Value]:
    """The input, forget, candidate and output gates, whose terms come in fours; and the new cell."""
    i, f, g, o = (sum(terms[k + 4 :: 4], terms[k]) for k in range(4))
    i, f, g, o = logistic(i), logistic(f), tanh(g), logistic(o)
    return [i, f, g, o], f * cell + i * g


def gated_back(of_hidden: Value, of_cell: Value, cell: Value, squashed: Value, gates: Sequence[Value]) -> list[Value]:
    """The gradients of the old cell and of each gate's terms. `squashed` is the tanh of the new cell."""
    i, f, g, o = gates
    of_cell += of_hidden * o * (1 - squashed * squashed)
    return [
        of_cell * f,
        of_cell * g * i * (1 - i),
        of_cell * cell * f * (1 - f),
        of_cell * i * (1 - g * g),
        of_hidden * squashed * o * (1 - o),
    ]


def _step(_: Value, cell: Value, *terms: Value) -> list[Value]:
    (i, f, g, o), cell = gated(cell, terms)
    return [i, g, f, o, o * (squashed := tanh(cell)), cell, squashed]


def _step_back(of_hidden: Value, of_cell: Value, _: Value, cell: Value, *records: Value) -> list[Value]:
    i, g, f, o, *_states, squashed = records
    of_cell, *of_gates = gated_back(of_hidden, of_cell, cell, squashed, (i, f, g, o))
    return [cell.like(0), of_cell, *of_gates, *of_gates]


CELL = Cell(4, 7, (4, 5), _step, _step_back)


@operator(
    "LSTM",
    "const aclTensor *input, const aclTensorList *params, const aclTensorList *hx, const aclTensor *batchSizes, "
    f"{_OPTIONS}, aclTensor *output, aclTensor *hy, aclTensor *cy, "
    + ", ".join(f"aclTensorList *{name}" for name in _KEPT.split()),
    family="lstm",
    writes="output hy cy",
    optional=f"hx batchSizes {_KEPT}",
)
def lstm(
    input: TensorArgument,
    params: Tensors,
    first: Tensors | None,
    batch_sizes: TensorArgument | None,
    has_bias: bool,
    layers: int,
    dropout: LateScalar,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    out: TensorArgument,
    last_hidden: TensorArgument,
    last_cell: TensorArgument,
    input_gates: Tensors | None,
    candidates: Tensors | None,
    forget_gates: Tensors | None,
    output_gates: Tensors | None,
    hiddens: Tensors | None,
    cells: Tensors | None,
    squashed_cells: Tensors | None,
) -> list[Step]:
    """Layers of LSTM cells over a sequence.

    It is computed in f32. The product of the numbers of time steps, layers and directions may be at most 2^16. Each of
    those steps takes two launches on a GPU. On the CPU, a small cell goes through all its time steps in one launch.

    Dropout between layers is refused. As in CANN, and unlike in PyTorch, an `input` that comes with `batchSizes` keeps
    the rows of its padding. The output is 0 in those rows.
    """
    network = Network.checked(CELL, input, params, batch_sizes, has_bias, layers, is_bidirectional, is_batch_first)
    require_no_dropout(dropout, layers, trains)
    kept = (input_gates, candidates, forget_gates, output_gates, hiddens, cells, squashed_cells)
    return forwards(
        network,
        network.weights("params", params),
        network.states(_pair(first)),
        network.sequence(out, layers),
        network.states([last_hidden, last_cell]),
        network.records(_KEPT, kept) if trains else [],
    )


@operator(
    "LstmBackward",
    "const aclTensor *input, const aclTensorList *hx, const aclTensorList *params, const aclTensor *dy, "
    "const aclTensor *dh, const aclTensor *dc, "
    + "".join(f"const aclTensorList *{name}, " for name in _READ.split())
    + f"const aclTensor *batchSizesOptional, {_OPTIONS}, const aclBoolArray *outputMask, aclTensor *dxOut, "
    "aclTensor *dhPrevOut, aclTensor *dcPrevOut, aclTensorList *dparamsOut",
    optional="dy dh dc outputMask",
)
def lstm_backward(
    input: TensorArgument,
    first: Tensors,
    params: Tensors,
    of_out: TensorArgument | None,
    of_last_hidden: TensorArgument | None,
    of_last_cell: TensorArgument | None,
    input_gates: Tensors,
    candidates: Tensors,
    forget_gates: Tensors,
    output_gates: Tensors,
    hiddens: Tensors,
    cells: Tensors,
    squashed_cells: Tensors,
    batch_sizes: TensorArgument | None,
    has_bias: bool,
    layers: int,
    dropout: LateScalar,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    output_mask: Sequence[bool] | None,
    of_input: TensorArgument,
    of_first_hidden: TensorArgument,
    of_first_cell: TensorArgument,
    of_params: Tensors,
) -> list[Step]:
    """The gradients of LSTM.

    `outputMask` is ignored, so every gradient is written. See aclnnLSTM.
    """
    network = Network.checked(CELL, input, params, batch_sizes, has_bias, layers, is_bidirectional, is_batch_first)
    require_no_dropout(dropout, layers, trains)
    kept = (input_gates, candidates, forget_gates, output_gates, hiddens, cells, squashed_cells)
    of_first = [of_first_hidden, of_first_cell]
    return backwards(
        network,
        network.weights("params", params),
        network.states(_pair(first)),
        network.records(_READ, kept),
        network.sequence(of_out, layers) if of_out else None,
        network.states([of_last_hidden, of_last_cell]),
        (network.sequence(of_input, 0), network.states(of_first), network.weights("dparamsOut", of_params)),
    )


def _pair(states: Tensors | None) -> Sequence[TensorArgument | None]:
    if states and len(states) != 2:
        raise invalid(f"hx has {len(states)} tensors; it must have the hidden state and the cell's, or none")
    return states or [None, None]
