"""Tables of embeddings."""

import math

from ...core.dtypes import F32, I64
from ...core.status import invalid
from ...formula import Value, where
from ...steps import LateScalar, Step, View, dense_input, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_rank_within_limit, require_result
from ..declaration import operator
from ..reduction.vector_norms import norm, special_order
from ..support import BUT_310, FLOATS, INDICES, REAL, STANDARD
from .places import Places, size
from .writing import add, store, tally

_OF_TRAINING = FLOATS.on(*BUT_310)


@operator("Embedding", "const aclTensor *weight, const aclTensor *indices, const aclTensor *out", STANDARD)
def embedding(weight: TensorArgument, indices: TensorArgument, out: TensorArgument) -> list[Step]:
    """A row of weight for each index."""
    require_dtypes(STANDARD.here, weight)
    places = _rows_of(weight, indices)
    return places.read(require_result(out, weight, places.shape), weight.view)


def _rows_of(weight: TensorArgument, indices: TensorArgument) -> Places:
    require_dtypes(INDICES, indices)
    require_rank(weight, 2)
    return Places.of_slices(weight.shape, {0: indices.view}, "indices")


@operator(
    "EmbeddingDenseBackward",
    "const aclTensor *grad, const aclTensor *indices, uint64_t numWeights, uint64_t paddingIdx, "
    "bool scaleGradByFreq, const aclTensor *out",
    _OF_TRAINING,
)
def embedding_dense_backward(
    grad: TensorArgument, indices: TensorArgument, rows: int, padding: int, averages: bool, out: TensorArgument
) -> list[Step]:
    """The gradient of Embedding's weight."""
    require_dtypes(_OF_TRAINING.here, grad)
    require_dtypes(REAL.here, indices)
    require_rank_within_limit(indices)
    if not grad.shape or math.prod(grad.shape[:-1]) != indices.size:
        raise invalid(f"grad has shape {list(grad.shape)}; it must have a row for each of the {indices.size} indices")
    target = require_result(out, grad, (rows, grad.shape[-1]))
    numbers, steps = dense_input(indices.view, indices.dtype if indices.dtype in INDICES else I64)
    numbers, source = numbers.reshaped(*grad.shape[:-1]), grad.view
    if averages:
        places = Places.of_slices((rows,), {0: numbers}, "indices")
        counts, repeats = View.scratch(I64, (rows,)), View.scratch(I64, numbers.shape)
        source = View.scratch(F32, grad.shape)
        steps += tally(places, counts) + places.read(repeats, counts)
        steps.append(mapping(_share, source, grad.view, repeats.repeated(len(repeats.shape))))
    steps += add(Places.of_slices(target.shape, {0: numbers}, "indices"), target, source, None)
    return [*steps, fill(target.selected(0, padding), size(0))] if 0 <= padding < rows else steps


def _share(grad: Value, repeats: Value) -> Value:
    return grad / repeats.cast(F32)


@operator(
    "EmbeddingRenorm", "aclTensor *selfRef, const aclTensor *indices, double maxNorm, double normType", _OF_TRAINING
)
def embedding_renorm(self: TensorArgument, indices: TensorArgument, limit: LateScalar, order: LateScalar) -> list[Step]:
    """Scales the rows at these indices down to a norm, if they exceed it."""
    require_dtypes(_OF_TRAINING.here, self)
    require_rank_within_limit(indices)
    places = _rows_of(self, indices)
    rows, scaled = (View.scratch(self.dtype, places.shape) for _ in range(2))
    arguments = (limit.to(F32), order.decide(special_order), order.to(F32))
    scaling = reduction(_limited, scaled, [len(places.shape) - 1], rows, *arguments)
    return [*places.read(rows, self.view), scaling, *store(places, self.view, scaled)]


def _limited(x: Value, limit: Value, special: float | None, order: Value) -> Value:
    length = norm(x, special, order)
    return where(length > limit, x * (limit / (length + 1e-7)), x)
