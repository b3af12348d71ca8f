"""DeepSeek-V4's hyper-connections, where each token has several residual streams that a layer's input is mixed from."""

from ...core.dtypes import F32
from ...core.status import declined
from ...formula import Value, exp, logistic, sqrt, total
from ...formula.folds import greatest
from ...steps import LateScalar, Step, View, copy, loop, mapping, matmul, reduction
from ...steps.building import identity
from ..arguments import TensorArgument
from ..checks import require_exact_shape, require_view
from ..declaration import operator
from ..formulas import sum_of_products
from ..indexing.places import size

_MIXING = "int64_t hcMult, int64_t hcSinkhornIters, double hcEps"
_RESULTS = "aclTensor *yOut, aclTensor *postOut, aclTensor *combFragOut"


@operator("HcPreInvRms", "const aclTensor *x, double epsilon, aclTensor *out")
def inverse_rms(x: TensorArgument, epsilon: LateScalar, out: TensorArgument) -> list[Step]:
    """The reciprocal of the root mean square over the last two dimensions (vllm-ascend's)."""
    return [_measuring(require_view(out, (*x.shape[:-2], 1), F32), x, epsilon)]


def _measuring(out: View, x: TensorArgument, epsilon: LateScalar) -> Step:
    rank, count = len(x.shape), size(x.shape[-2] * x.shape[-1])
    return reduction(_inverse_rms, out.repeated(rank - 1), [rank - 2, rank - 1], x.view, count, epsilon.to(F32))


def _inverse_rms(x: Value, count: Value, epsilon: Value) -> Value:
    return 1 / sqrt(total(x * x) / count.cast(F32) + epsilon)


@operator(
    "HcPreSinkhorn",
    "const aclTensor *mixes, const aclTensor *rsqrt, const aclTensor *hcScale, const aclTensor *hcBase, "
    f"const aclTensor *x, {_MIXING}, {_RESULTS}",
)
def mix(
    mixes: TensorArgument,
    factor: TensorArgument,
    scales: TensorArgument,
    bases: TensorArgument,
    x: TensorArgument,
    streams: int,
    rounds: int,
    epsilon: LateScalar,
    *outs: TensorArgument,
) -> list[Step]:
    """A weighted sum of x's streams, and the weights that spread a layer's result over them again (vllm-ascend's)."""
    tokens, count = x.shape[:-2], _count_of_mixes(x, streams)
    views = require_exact_shape(mixes, (*tokens, count)), require_exact_shape(factor, (*tokens, 1))
    return _mixing(*views, scales, bases, x, rounds, epsilon, *outs)


@operator(
    "HcPre",
    "const aclTensor *x, const aclTensor *hcFn, const aclTensor *hcScale, const aclTensor *hcBase, "
    f"{_MIXING}, double normEps, {_RESULTS}",
)
def project_and_mix(
    x: TensorArgument,
    weight: TensorArgument,
    scales: TensorArgument,
    bases: TensorArgument,
    streams: int,
    rounds: int,
    epsilon: LateScalar,
    norm_epsilon: LateScalar,
    *outs: TensorArgument,
) -> list[Step]:
    """HcPreSinkhorn of HcPreInvRms and of the product of each token's streams with hcFn (vllm-ascend's)."""
    tokens, count, depth = x.shape[:-2], _count_of_mixes(x, streams), streams * x.shape[-1]
    rows, mixes, factor = (View.scratch(F32, (*tokens, length)) for length in (depth, count, 1))
    return [
        copy(rows.reshaped(*x.shape), x.view),
        matmul(identity, mixes, rows, require_exact_shape(weight, (count, depth)).transposed()),
        _measuring(factor, x, norm_epsilon),
        *_mixing(mixes, factor, scales, bases, x, rounds, epsilon, *outs),
    ]


def _count_of_mixes(x: TensorArgument, streams: int) -> int:
    """Each stream has a weight before the layer, one after it, and one for each stream."""
    if streams != x.shape[-2]:
        raise declined(f"hcMult is {streams}; aclnn-gpu needs {x.shape[-2]}, the size of x's last dimension but one")
    return streams * (streams + 2)


def _mixing(
    mixes: View,
    factor: View,
    scales: TensorArgument,
    bases: TensorArgument,
    x: TensorArgument,
    rounds: int,
    epsilon: LateScalar,
    *outs: TensorArgument,
) -> list[Step]:
    (*tokens, streams, features), eps = x.shape, epsilon.to(F32)
    rows, columns = len(tokens), len(tokens) + 1
    y = require_view(outs[0], (*tokens, features), x.dtype)
    post, combination = (require_view(outs[k], (*tokens, *[streams] * k), F32) for k in (1, 2))
    base, scale = require_exact_shape(bases, mixes.shape[-1:]), require_exact_shape(scales, (3,))

    def terms(part: int, length: int) -> list[View]:
        start = part * streams
        return [mixes.narrowed(rows, start, length), factor, scale.selected(0, part), base.narrowed(0, start, length)]

    pre, logits, other = (View.scratch(F32, view.shape) for view in (post, combination, combination))
    # Sinkhorn's iteration makes the columns and the rows add up to 1 in turn, and ends with the columns.
    by_columns = reduction(_normalised, logits, [rows], other, eps)
    return [
        mapping(_weight_before, pre, *terms(0, streams), eps),
        reduction(sum_of_products, y.repeated(rows), [rows], x.view, pre.repeated(columns)),
        mapping(_weight_after, post, *terms(1, streams)),
        mapping(_logit, logits.reshaped(*tokens, streams**2), *terms(2, streams**2)),
        reduction(_softmax, other, [columns], logits, eps),
        by_columns,
        *([loop(rounds - 1, [reduction(_normalised, other, [columns], logits, eps), by_columns])] * (rounds > 1)),
        copy(combination, logits),
    ]


def _logit(mix: Value, factor: Value, scale: Value, base: Value) -> Value:
    return mix * factor * scale + base


def _weight_before(mix: Value, factor: Value, scale: Value, base: Value, epsilon: Value) -> Value:
    return logistic(_logit(mix, factor, scale, base)) + epsilon


def _weight_after(mix: Value, factor: Value, scale: Value, base: Value) -> Value:
    return 2 * logistic(_logit(mix, factor, scale, base))


def _softmax(x: Value, epsilon: Value) -> Value:
    powers = exp(x - greatest(x))
    return powers / total(powers) + epsilon


def _normalised(x: Value, epsilon: Value) -> Value:
    return x / (total(x) + epsilon)
