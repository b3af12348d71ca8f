"""Gated recurrent units."""

from ...core.status import invalid
from ...formula import Value, logistic, tanh
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..declaration import operator
from ..lists import Tensors
from .network import Cell, Network, require_no_dropout
from .passes import backwards, forwards

_INPUTS = "const aclTensor *input, const aclTensorList *params, const aclTensor *hx"
_KEPT, _READ = "rOut zOut nOut hnOut hOut", "r z n hn h"


def _step(hidden: Value, *terms: Value) -> list[Value]:
    reset, update, recalled = logistic(terms[0] + terms[3]), logistic(terms[1] + terms[4]), terms[5]
    new = tanh(terms[2] + reset * recalled)
    return [reset, update, new, recalled, (1 - update) * new + update * hidden]


def _step_back(of_hidden: Value, hidden: Value, *records: Value) -> list[Value]:
    reset, update, new, recalled, _ = records
    of_new = of_hidden * (1 - update) * (1 - new * new)
    of_gates = [of_new * recalled * reset * (1 - reset), of_hidden * (hidden - new) * update * (1 - update)]
    return [of_hidden * update, *of_gates, of_new, *of_gates, of_new * reset]


CELL = Cell(3, 5, (4,), _step, _step_back)


@operator(
    "GRU",
    f"{_INPUTS}, const aclTensor *batchSizes, bool hasBias, int64_t numLayers, double dropout, bool train, "
    "bool bidirection, bool batchFirst, aclTensor *output, aclTensor *hy, "
    + ", ".join(f"aclTensorList *{name}" for name in _KEPT.split()),
    family="gru",
    writes="output hy",
    optional=f"hx batchSizes {_KEPT}",
)
def gru(
    input: TensorArgument,
    params: Tensors,
    first: TensorArgument | None,
    batch_sizes: TensorArgument | None,
    has_bias: bool,
    layers: int,
    dropout: LateScalar,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    out: TensorArgument,
    last: TensorArgument,
    resets: Tensors | None,
    updates: Tensors | None,
    candidates: Tensors | None,
    recalled: Tensors | None,
    hiddens: Tensors | None,
) -> list[Step]:
    """Layers of GRU cells over a sequence.

    As in CANN, packed sequences are not taken, so `batchSizes` must be NULL or empty. See aclnnLSTM for the precision,
    the limits and the cost.
    """
    _require_unpacked(batch_sizes)
    network = Network.checked(CELL, input, params, batch_sizes, has_bias, layers, is_bidirectional, is_batch_first)
    require_no_dropout(dropout, layers, trains)
    kept = (resets, updates, candidates, recalled, hiddens)
    return forwards(
        network,
        network.weights("params", params),
        network.states([first]),
        network.sequence(out, layers),
        network.states([last]),
        network.records(_KEPT, kept) if trains else [],
    )


@operator(
    "GRUBackward",
    f"{_INPUTS}, const aclTensor *dy, const aclTensor *dh, "
    + "".join(f"const aclTensorList *{name}, " for name in _READ.split())
    + "const aclTensor *batchSizes, bool hasBias, int64_t numLayers, bool bidirection, bool batchFirst, "
    "aclTensor *dxOut, aclTensor *dhPrevOut, aclTensorList *dparamsOut",
    family="gru_backward",
    optional="batchSizes",
)
def gru_backward(
    input: TensorArgument,
    params: Tensors,
    first: TensorArgument,
    of_out: TensorArgument,
    of_last: TensorArgument,
    resets: Tensors,
    updates: Tensors,
    candidates: Tensors,
    recalled: Tensors,
    hiddens: Tensors,
    batch_sizes: TensorArgument | None,
    has_bias: bool,
    layers: int,
    is_bidirectional: bool,
    is_batch_first: bool,
    of_input: TensorArgument,
    of_first: TensorArgument,
    of_params: Tensors,
) -> list[Step]:
    """The gradients of GRU.

    As in CANN, packed sequences are not taken, so `batchSizes` must be NULL or empty. See aclnnLSTM for the precision,
    the limits and the cost.
    """
    _require_unpacked(batch_sizes)
    network = Network.checked(CELL, input, params, batch_sizes, has_bias, layers, is_bidirectional, is_batch_first)
    return backwards(
        network,
        network.weights("params", params),
        network.states([first]),
        network.records(_READ, (resets, updates, candidates, recalled, hiddens)),
        network.sequence(of_out, layers),
        network.states([of_last]),
        (network.sequence(of_input, 0), network.states([of_first]), network.weights("dparamsOut", of_params)),
    )


def _require_unpacked(batch_sizes: TensorArgument | None) -> None:
    if batch_sizes and batch_sizes.size:
        raise invalid(f"{batch_sizes.name} is given; as in CANN, a GRU takes no packed sequences, so it must be NULL")
