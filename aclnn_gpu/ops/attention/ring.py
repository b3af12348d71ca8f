"""Merges the results of attention over several sets of keys, as ring attention does at each step."""

import math

from ...core.dtypes import F32
from ...formula import Value, exp, log, maximum, total, where
from ...formula.folds import greatest
from ...steps import Step, View, copy, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_view
from ..declaration import operator
from ..formulas import sum_of_products
from ..lists import Tensors, require_length
from .arguments import by_heads, pointers, statistic_by_heads
from .packing import regroup


@operator(
    "RingAttentionUpdateV2",
    f"{pointers('Tensor', 'prevAttnOut prevSoftmaxMax prevSoftmaxSum curAttnOut curSoftmaxMax curSoftmaxSum')}, "
    "const aclTensor *actualSeqQlenOptional, char *inputLayoutOptional, char *inputSoftmaxLayoutOptional, "
    f"{pointers('Tensor', 'attnOutOut softmaxMaxOut softmaxSumOut')}",
    family="ring_attention_update",
    reads="prevAttnOut curAttnOut",
)
def merge(
    earlier: TensorArgument,
    earlier_peaks: TensorArgument,
    earlier_totals: TensorArgument,
    later: TensorArgument,
    later_peaks: TensorArgument,
    later_totals: TensorArgument,
    ends: TensorArgument | None,
    layout: str,
    layout_of_statistics: str | None,
    out: TensorArgument,
    peaks: TensorArgument,
    totals: TensorArgument,
) -> list[Step]:
    """The result and the statistics of attention over two sets of keys, from those over each.

    In layout TND, each sequence's statistics are taken to lie with the heads first, as aclnnFlashAttentionVarLenScore
    stores them. If `inputSoftmaxLayoutOptional` is "TND" too, they lie with the tokens first.
    """
    require_view(out, earlier.shape)
    target, *results = (by_heads(tensor, layout, earlier_peaks.shape[1]) for tensor in (out, earlier, later))
    tensors = earlier_peaks, earlier_totals, later_peaks, later_totals, peaks, totals
    statistics = [statistic_by_heads(tensor, layout, target) for tensor in tensors]
    shares = [View.scratch(F32, (*target.shape[:3], 1)) for _ in results]
    steps: list[Step] = [mapping(_shares, shares, *(view.narrowed(3, 0, 1) for view in statistics[:4]))]
    if ends and layout == "TND" != layout_of_statistics:
        sources, shares = [x.permuted([2, 1]) for x in shares], [View.scratch(F32, x.shape) for x in shares]
        steps += regroup([x.permuted([2, 1, 3]) for x in shares], sources, ends.view, to_heads_first=False)
    return [*steps, mapping(_mixed, target, *results, *shares), mapping(_merged, statistics[4:], *statistics[:4])]


def _rescaled(peak_a: Value, total_a: Value, peak_b: Value, total_b: Value) -> tuple[Value, Value, Value]:
    """The greater peak, and both totals as counted from it. A query that saw no key has the peak -inf."""
    peak = maximum(peak_a, peak_b)
    a, b = (where(own == peak, part, part * exp(own - peak)) for own, part in ((peak_a, total_a), (peak_b, total_b)))
    return peak, a, b


def _merged(*statistics: Value) -> list[Value]:
    peak, a, b = _rescaled(*statistics)
    return [peak, a + b]


def _shares(*statistics: Value) -> list[Value]:
    _, a, b = _rescaled(*statistics)
    return [where(a + b == 0, 0, part / (a + b)) for part in (a, b)]


def _mixed(a: Value, b: Value, share_a: Value, share_b: Value) -> Value:
    return a * share_a + b * share_b


@operator(
    "AttentionUpdate",
    f"{pointers('TensorList', 'lse localOut')}, int64_t updateType, aclTensor *out, aclTensor *lseOut",
    reads="localOut",
    optional="lseOut",
)
def merge_all(
    logarithms: Tensors, results: Tensors, _keeps: int, out: TensorArgument, merged: TensorArgument | None
) -> list[Step]:
    """The result and the log-sum-exp of attention over several sets of keys, from those over each.

    A part whose `lse` is infinite has no weight, because attention gives +inf there for a query that saw no key. If no
    part has weight, the result is 0 and `lseOut` is -inf.
    """
    require_length("localOut", results, logarithms)
    count, (rows, features) = len(results), results[0].shape
    stacks = View.scratch(F32, (count, rows)), View.scratch(results[0].dtype, (count, rows, features))
    steps: list[Step] = [
        copy(stack.selected(0, k), require_view(tensor, stack.shape[1:]))
        for stack, tensors in zip(stacks, (logarithms, results), strict=True)
        for k, tensor in enumerate(tensors)
    ]
    shares = View.scratch(F32, (count, rows))
    whole = require_view(merged, (rows,), F32) if merged else View.scratch(F32, (rows,))
    target = require_view(out, (rows, features), results[0].dtype).repeated(0)
    return [
        *steps,
        reduction(_shares_and_logarithm, [shares, whole.repeated(0)], [0], stacks[0]),
        reduction(sum_of_products, target, [0], stacks[1], shares.repeated(2)),
    ]


def _shares_and_logarithm(logarithm: Value) -> list[Value]:
    """Attention gives +inf for a query that saw no key."""
    own = where(logarithm == math.inf, -math.inf, logarithm)
    peak = greatest(own)
    power = where(own == -math.inf, 0, exp(own - peak))
    whole = total(power)
    return [where(whole == 0, 0, power / whole), peak + log(whole)]
