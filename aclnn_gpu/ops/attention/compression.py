"""The compressed branch of native sparse attention: summaries of windows of keys, and attention over those.

Each sequence has steps of its own, so each set of lengths has a plan of its own.
"""

from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import F32, I32
from ...core.layout import Layout, Shape
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Table, Value, clamp, exp, minimum, where
from ...steps import Indexed, LateScalar, Step, View, copy, dense_output, fill, mapping, matmul, reduction, sort
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_view
from ..declaration import operator
from ..formulas import sum_of, sum_of_products
from ..indexing.places import size
from .arguments import COPIES, as_term, by_heads, misfit, pointers, require_matching, result_by_heads, spans
from .problem import Problem, Scoring

_WINDOW = "int64_t compressBlockSize, int64_t compressStride"
_FORCED_SCORE = 23333  # CANN's, for a block that must be chosen


class _Windows:
    """The whole windows of each packed sequence, which start `stride` tokens apart."""

    def __init__(self, x: TensorArgument, weight: TensorArgument, ends: Shape, length: int, stride: int) -> None:
        self.length, self.stride = length, stride
        self.weight = require_view(weight, (length, x.shape[1]))
        with found_in_tiling():
            require_overlap(length, stride)
            of_tokens = spans("actSeqLenOptional", ends, x.shape[0])
        self.sequences: list[tuple[range, range]] = []  # the tokens and the windows of each
        count = 0
        for tokens in of_tokens:
            self.sequences.append((tokens, range(count, count := count + len(tokens[length - 1 :: stride]))))
        self.shape = (count, *x.shape[1:])

    def of(self, x: View, tokens: range, count: int) -> View:
        """A sequence as (windows, tokens of each, heads, features)."""
        buffer, (dtype, shape, strides) = _part(x, tokens)
        return View(buffer, Layout(dtype, (count, self.length, *shape[1:]), (self.stride * strides[0], *strides)))


def require_overlap(length: int, stride: int) -> None:
    if stride > length:
        raise invalid(f"compressStride is {stride}; it must be at most compressBlockSize, {length}")


def require_blocks_fit(length: int, stride: int, block_size: int) -> None:
    require_overlap(length, stride)
    if block_size < length or block_size % stride:
        rule = f"it must be at least compressBlockSize, {length}, and a multiple of compressStride, {stride}"
        raise invalid(f"selectBlockSize is {block_size}; {rule}")


def _part(view: View, rows: range, dim: int = 0) -> View:
    return view.narrowed(dim, rows.start, len(rows))


@operator(
    "NsaCompress",
    "const aclTensor *input, const aclTensor *weight, const aclIntArray *actSeqLenOptional, char *layoutOptional, "
    f"{_WINDOW}, int64_t actSeqLenType, aclTensor *output",
    writes="output",
)
def compress(
    x: TensorArgument,
    weight: TensorArgument,
    ends: Shape,
    _layout: str | None,
    length: int,
    stride: int,
    _kind_of_lengths: int,
    out: TensorArgument,
) -> list[Step]:
    """The weighted sum of each window of tokens.

    Each new set of lengths is planned anew, and each sequence has launches of its own.
    """
    windows = _Windows(x, weight, ends, length, stride)
    target, weights = require_view(out, windows.shape), windows.weight.repeated(2)
    return [
        reduction(sum_of_products, _part(target, own).repeated(1), [1], windows.of(x.view, tokens, len(own)), weights)
        for tokens, own in windows.sequences
        if own
    ]


@operator(
    "NsaCompressGrad",
    f"{pointers('Tensor', 'outputGrad input weight')}, const aclIntArray *actSeqLenOptionalOptional, {_WINDOW}, "
    f"int64_t actSeqLenType, char *layoutOptionalOptional, {pointers('Tensor', 'inputGradOut weightGradOut')}",
)
def compress_backward(
    gradient: TensorArgument,
    x: TensorArgument,
    weight: TensorArgument,
    ends: Shape,
    length: int,
    stride: int,
    _kind_of_lengths: int,
    _layout: str | None,
    of_x: TensorArgument,
    of_weight: TensorArgument,
) -> list[Step]:
    """The gradients of NsaCompress.

    Each new set of lengths is planned anew, and each sequence has launches of its own.
    """
    windows = _Windows(x, weight, ends, length, stride)
    given, target = require_view(gradient, windows.shape), require_view(of_x, x.shape)
    sums = View.scratch(F32, (sum(bool(own) for _, own in windows.sequences), *weight.shape))
    weights, steps, done = Indexed(windows.weight.transposed().repeated(1)), list[Step](), 0
    for tokens, own in windows.sequences:
        out, rows = _part(target, tokens), _part(given, own)
        if not own:
            steps.append(fill(out, Scalar(F32, 0)))
            continue
        sizes = size(len(own)), size(length), size(stride), ceil_div(length, stride)
        steps.append(mapping(_spread, out, Indexed(rows.moved_last(0)), weights, View.positions(out.shape, 0), *sizes))
        part, done = sums.narrowed(0, done, 1).repeated(3), done + 1
        steps.append(reduction(sum_of_products, part, [0, 3], windows.of(x.view, tokens, len(own)), rows.repeated(1)))
    return [*steps, reduction(sum_of, require_view(of_weight, weight.shape).repeated(0), [0], sums)]


def _spread(
    gradients: Table, weights: Table, token: Value, count: Value, length: Value, stride: Value, overlaps: int
) -> Value:
    """A token's gradient, from the windows that hold it."""
    terms = []
    for back in range(overlaps):
        window = token.quotient(stride) - back
        place = token - window * stride
        term = gradients[clamp(window, 0, count - 1)].cast(F32) * weights[minimum(place, length - 1)].cast(F32)
        terms.append(where((window >= 0) & (window < count) & (place < length), term, 0))
    return sum(terms[1:], terms[0])


@operator(
    "NsaCompressAttention",
    f"{pointers('Tensor', 'query key value attenMaskOptional topkMaskOptional')}, "
    f"{pointers('IntArray', 'actualSeqQLen actualCmpSeqKvLen actualSelSeqKvLen', 'Optional')}, double scaleValue, "
    f"int64_t headNum, char *inputLayout, int64_t sparseMode, {_WINDOW}, int64_t selectBlockSize, "
    f"int64_t selectBlockCount, {pointers('Tensor', 'softmaxMaxOut softmaxSumOut attentionOutOut topkIndicesOut')}",
)
@found_in_tiling()
def attend_and_select(
    query: TensorArgument,
    key: TensorArgument,
    value: TensorArgument,
    mask: TensorArgument | None,
    forced: TensorArgument | None,
    query_ends: Shape,
    key_ends: Shape,
    block_ends: Shape,
    scale: LateScalar,
    heads: int,
    layout: str,
    _mode: int,
    length: int,
    stride: int,
    block_size: int,
    chosen: int,
    peaks: TensorArgument,
    totals: TensorArgument,
    out: TensorArgument,
    indices: TensorArgument,
) -> list[Step]:
    """Attention over the compressed keys, and the blocks of tokens to which each query gives the most weight.

    Each new set of lengths is planned anew, and each sequence has launches of its own. Time and workspace grow with the
    number of queries times the number of keys.
    """
    queries, keys, values = by_heads(query, layout, heads), by_heads(key, layout), by_heads(value, layout)
    require_matching(queries, keys, values)
    require_blocks_fit(length, stride, block_size)
    tokens, groups = query.shape[0], key.shape[1]
    if 128 % (heads // groups):
        raise declined(f"query has {heads} heads and key has {groups}; a card needs their ratio to divide 128")
    of_queries = spans("actualSeqQLenOptional", query_ends, tokens)
    of_keys = spans("actualCmpSeqKvLenOptional", key_ends, key.shape[0])
    of_blocks = spans("actualSelSeqKvLenOptional", block_ends, block_ends[-1])
    _require_lengths(of_queries, of_keys, of_blocks, block_size // stride, chosen, mask, forced)
    target = result_by_heads(out, layout, (1, heads, tokens, value.shape[2]))
    best = require_view(indices, (tokens, groups, chosen), I32).permuted([1, 0, 2])
    saved, copies = zip(*(dense_output(require_view(x, (tokens, heads, COPIES), F32)) for x in (peaks, totals)))  # noqa: B905

    steps: list[Step] = []
    for rows, columns, blocks in zip(of_queries, of_keys, of_blocks, strict=True):
        if not rows:
            continue
        factors = _part(queries, rows, 2), _part(keys, columns, 2), _part(values, columns, 2)
        problem = Problem(*factors, Scoring(scale.to(F32), Scalar.of(1, F32)))
        problem.hidden = as_term(mask.view, (1, heads, len(rows), len(columns))) if mask else None
        attending, found = problem.forward(_part(target, rows, 2))
        steps += attending
        # Each sequence's statistics have the heads first, whatever their tensor's shape says.
        steps += map(copy, (_part(x, rows).reshaped(1, heads, len(rows), COPIES) for x in saved), found)
        scores = View.scratch(F32, (groups, len(rows), len(blocks)))
        own = forced.view.narrowed(0, 0, len(rows)).narrowed(1, 0, len(blocks)) if forced else None
        steps += importances(scores, problem, found, own, block_size // stride, length // stride)
        steps += sort(scores, None, _part(best, rows, 1), descending=True)
    return [*steps, *copies[0], *copies[1]]


def _require_lengths(
    queries: list[range],
    keys: list[range],
    blocks: list[range],
    keys_per_block: int,
    chosen: int,
    mask: TensorArgument | None,
    forced: TensorArgument | None,
) -> None:
    if chosen > (fewest := min(map(len, blocks))):
        raise invalid(f"selectBlockCount is {chosen}; it must be at most the {fewest} blocks of the shortest sequence")
    if (counts := list(map(len, blocks))) != (wanted := [ceil_div(len(own), keys_per_block) for own in keys]):
        raise declined(f"actualSelSeqKvLenOptional gives {counts} blocks; a card needs those of the keys, {wanted}")
    for tensor, columns in ((mask, keys), (forced, blocks)):
        if tensor and list(tensor.shape) != (shape := [max(map(len, each)) for each in (queries, columns)]):
            raise misfit(tensor, f"it must fit the longest sequences, {shape}")


def importances(
    out: View, problem: Problem, statistics: Sequence[View], forced: View | None, per_block: int, per_window: int
) -> list[Step]:
    """The weight that each group of heads gives to each block. A block and a window are so many strides long."""
    groups, queries, _ = out.shape
    heads, keys = problem.query.shape[1] // groups, problem.key.shape[2]

    def grouped(view: View) -> View:
        return view.selected(0, 0).split(0, groups, heads)

    weights, sums = View.scratch(F32, (groups, heads, queries, keys)), View.scratch(F32, (groups, 1, queries, keys))
    factors = grouped(problem.query), problem.key.selected(0, 0).repeated(1).transposed()
    terms = problem.hidden and grouped(problem.hidden), *map(grouped, statistics)
    places = View.positions(out.shape, 2), size(keys)
    return [
        matmul(_weight, weights, *factors, problem.scoring.scale, *terms),
        reduction(sum_of, sums, [1], weights),
        mapping(_importance, out, Indexed(sums.selected(1, 0).repeated(2)), forced, *places, per_block, per_window),
    ]


def _weight(product: Value, scale: Value, hidden: Value | None, peak: Value, total: Value) -> Value:
    weight = exp(product * scale - peak) / total
    return weight if hidden is None else where(hidden != 0, 0, weight)


def _importance(
    weights: Table, forced: Value | None, block: Value, keys: Value, per_block: int, per_window: int
) -> Value:
    """Each window counts once for each stride that it shares with the block, which ends at CANN's place for it."""
    terms, reach = [], per_block + per_window - 1
    for back in range(reach):
        key = (block + 1) * per_block - back
        shared = min(back + 1, reach - back, per_window)
        terms.append(where((key >= 0) & (key < keys), weights[clamp(key, 0, keys - 1)] * shared, 0))
    score = sum(terms[1:], terms[0])
    return score if forced is None else where(forced != 0, _FORCED_SCORE, score)
