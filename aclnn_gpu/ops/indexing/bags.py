"""Embeddings that are pooled in bags."""

from ...core.dtypes import BOOL, F32, I32, I64
from ...formula import Value, is_nan, maximum, minimum, where
from ...steps import LateScalar, Step, View, copy, dense_input, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_result, require_shape
from ..declaration import operator
from .bisection import search
from .places import Places, size
from .writing import add, combine, store, tally

_SUM, _MEAN = 0, 1  # any other mode takes maxima


@operator(
    "EmbeddingBag",
    "const aclTensor *weight, const aclTensor *indices, const aclTensor *offsets, bool scaleGradByFreq, int64_t mode, "
    "bool sparse, const aclTensor *perSampleWeights, bool includeLastOffset, int64_t paddingIdx, aclTensor *output, "
    "aclTensor *offset2bag, aclTensor *bagSize, aclTensor *maxIndices",
    writes="output offset2bag bagSize maxIndices",
    optional="perSampleWeights",
    varying="paddingIdx",
)
def embedding_bag(
    weight: TensorArgument,
    indices: TensorArgument,
    offsets: TensorArgument,
    _scales_gradient: bool,
    mode: int,
    _is_sparse: bool,
    factors: TensorArgument | None,
    has_end: bool,
    padding: LateScalar,
    out: TensorArgument,
    bag_numbers: TensorArgument,
    bag_sizes: TensorArgument,
    winners: TensorArgument,
) -> list[Step]:
    """The sum, mean or maximum of the rows of weight at each run of indices that offsets starts.

    If there are no indices, we still write the result, where a card may leave the output unwritten. For maxima, the
    rows that `indices` chooses may have at most 2^30 elements together, and `output` must have fewer than 2^32.
    """
    bags = offsets.size - has_end
    count, width, takes_maxima = indices.size, weight.shape[1], mode not in (_SUM, _MEAN)
    target = require_result(out, weight, (bags, width))
    scales = require_result(factors, weight, (count,)) if factors else None
    for tensor, shape in ((bag_numbers, (count,)), (bag_sizes, (bags,)), (winners, (bags, width)[: 1 + takes_maxima])):
        tensor.suggest(I64 if I64 in (indices.dtype, offsets.dtype) else I32, shape)
        if tensor is not bag_numbers or tensor.size:
            require_shape(tensor, shape)

    numbers, starts = (tensor.view.broadcast_to((tensor.size,)) for tensor in (indices, offsets))
    passed, owners, is_pooled = (View.scratch(dtype, (count,)) for dtype in (I64, I64, BOOL))
    rows, sizes = View.scratch(weight.dtype, (count, width)), View.scratch(I64, (bags,))
    members = Places.of_slices(target.shape, {0: owners})._replace(chosen=is_pooled.repeated(1))
    steps = [
        *search(passed, View.ordinals((count,)), starts, True, I64),
        mapping(_membership, [owners, is_pooled], passed, numbers, padding, size(bags)),
        *tally(Places.of_slices((bags,), {0: owners})._replace(chosen=is_pooled), sizes),
        *Places.of_slices(weight.shape, {0: numbers}, "indices").read(rows, weight.view),
        copy(bag_sizes.view.broadcast_to((bags,)), sizes),
        *([copy(bag_numbers.view.broadcast_to((count,)), owners)] if bag_numbers.size else []),
        fill(winners.view, size(0)),
    ]
    if takes_maxima:
        return steps + _maxima(members, target, winners.view, rows, numbers) if target.layout.size else steps
    if scales:
        steps.append(mapping(Value.__mul__, scaled := View.scratch(F32, rows.shape), rows, scales.repeated(1)))
        rows = scaled
    if mode == _SUM:
        return steps + add(members, target, rows, None)
    sums = View.scratch(F32, target.shape)
    return [*steps, *add(members, sums, rows, None), mapping(_mean, target, sums, sizes.repeated(1))]


def _membership(passed: Value, index: Value, padding: Value, bags: Value) -> list[Value]:
    is_inside = (passed > 0) & (passed <= bags)
    return [where(is_inside, passed - 1, 0), is_inside & (index.cast(I64) != padding)]


def _mean(total: Value, count: Value) -> Value:
    return total / maximum(count, 1).cast(F32)


def _maxima(members: Places, target: View, winners: View, rows: View, numbers: View) -> list[Step]:
    """Plans each bag's maxima, with the index that first gave each. An empty bag gets zeros."""
    kinds = (rows.dtype, BOOL, I64, BOOL)
    greatest, is_greatest, earliest, is_first = (View.scratch(dtype, rows.shape) for dtype in kinds)
    firsts, positions = View.scratch(I64, target.shape), View.positions(rows.shape, 0)
    indices, converting = dense_input(numbers, winners.dtype)
    return [
        fill(target, size(0)),
        *combine(members, target, rows, maximum, keeps=False),
        *members.read(greatest, target),
        mapping(_is_greatest, is_greatest, rows, greatest, members.chosen),
        fill(firsts, size(-1)),
        copy(earliest, positions),
        *combine(members._replace(chosen=is_greatest), firsts, earliest, minimum, keeps=False),
        *members.read(earliest, firsts),
        mapping(Value.__eq__, is_first, earliest, positions),
        *converting,
        *store(members._replace(chosen=is_first), winners, indices.repeated(1)),
    ]


def _is_greatest(x: Value, greatest: Value, is_pooled: Value) -> Value:
    return is_pooled & ((x == greatest) | is_nan(x))
