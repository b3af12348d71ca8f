"""Gated linear units whose factors are clipped or squashed."""

from ...core.dtypes import F32, I64
from ...formula import Store, Value, logistic, maximum, minimum, tanh, total, where
from ...steps import LateScalar, Step, View, dense_input, dense_output, mapping, reduction
from ..arguments import TensorArgument
from ..checks import require_dimension, require_like
from ..declaration import operator
from .activation import swish
from .gates import gate_first, require_halves


@operator(
    "ClippedSwiglu",
    "const aclTensor *x, const aclTensor *groupIndexOptional, int64_t dim, double alpha, double limit, double bias, "
    "bool interleaved, const aclTensor *out",
)
def clipped_swiglu(
    x: TensorArgument,
    groups: TensorArgument | None,
    dim: int,
    alpha: LateScalar,
    limit: LateScalar,
    bias: LateScalar,
    is_interleaved: bool,
    out: TensorArgument,
) -> list[Step]:
    """SwiGlu with a limit on both factors and a bias on the second, which may be alternate elements.

    Every row is computed. CANN leaves the rows past the sum of `groupIndexOptional` undefined.
    """
    halves, scalars = require_halves(x, dim, out), [each.to(F32) for each in (alpha, limit, bias)]
    if not is_interleaved:
        return [mapping(clipped_product, out.view, *halves, *scalars)]
    (source, before), (target, after) = dense_input(x.view), dense_output(out.view)
    return [*before, mapping(clipped_product, target.reshaped(out.size), *_alternate(source), *scalars), *after]


def _alternate(dense: View) -> list[View]:
    return [dense.reshaped(dense.layout.size // 2, 2).selected(1, k) for k in range(2)]


def clipped_product(gate: Value, linear: Value, alpha: Value, limit: Value, bias: Value) -> Value:
    return swish(minimum(gate, limit), alpha) * (minimum(maximum(linear, -limit), limit) + bias)


@operator(
    "ClippedSwigluGrad",
    "const aclTensor *gradY, const aclTensor *x, const aclTensor *groupIndexOptional, int64_t dim, double alpha, "
    "double limit, double bias, bool interleaved, const aclTensor *gradXOut",
)
def clipped_swiglu_backward(
    gradient: TensorArgument,
    x: TensorArgument,
    groups: TensorArgument | None,
    dim: int,
    alpha: LateScalar,
    limit: LateScalar,
    bias: LateScalar,
    is_interleaved: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of ClippedSwiglu, and 0 in the rows beyond the sum of the groups."""
    halves, scalars = require_halves(x, dim, gradient), [each.to(F32) for each in (alpha, limit, bias)]
    require_like(x, out)
    if is_interleaved:
        (source, first), (slopes, second) = dense_input(x.view), dense_input(gradient.view)
        target, after = dense_output(out.view)
        inputs = (*_alternate(source), slopes.reshaped(gradient.size))
        steps = [*first, *second, mapping(_clipped_gradients, _alternate(target), *inputs, *scalars), *after]
    else:
        steps = [mapping(_clipped_gradients, require_halves(out, dim), *halves, gradient.view, *scalars)]
    if not groups:
        return steps
    dim, count = require_dimension("dim", dim, x), View.scratch(I64, (1,))
    rows = View.ordinals((*x.shape[:dim], *[1] * (len(x.shape) - dim)))
    return [reduction(total, count, [0], groups.view), *steps, mapping(_cleared_beyond, out.view, rows, count)]


def _clipped_gradients(
    gate: Value, linear: Value, gradient: Value, alpha: Value, limit: Value, bias: Value
) -> list[Value]:
    held, factor = minimum(gate, limit), minimum(maximum(linear, -limit), limit) + bias
    opened = logistic(alpha * held)
    return [
        where(gate <= limit, gradient * factor * opened * (1 + alpha * held * (1 - opened)), 0),
        where(abs(linear) <= limit, gradient * held * opened, 0),
    ]


def _cleared_beyond(row: Value, count: Value) -> Store:
    return Store(row.like(0), where=row >= count)


_SITU = "const aclTensor *x, int64_t dim, double beta, double linearBeta, bool activateLeft, const aclTensor *out"


@operator("SituGlu", _SITU)
def situ_glu(
    x: TensorArgument, dim: int, beta: LateScalar, linear_beta: LateScalar, is_left: bool, out: TensorArgument
) -> list[Step]:
    """SwiGlu in which tanh bounds the gate's own factor by beta, and the other half by linearBeta if that is over 0."""
    halves = gate_first(require_halves(x, dim, out), is_left)
    return [mapping(_situ, out.view, *halves, beta.to(F32), linear_beta.to(F32))]


@operator("SituGluGrad", f"const aclTensor *gradY, {_SITU}")
def situ_glu_backward(
    gradient: TensorArgument,
    x: TensorArgument,
    dim: int,
    beta: LateScalar,
    linear_beta: LateScalar,
    is_left: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of SituGlu."""
    halves = gate_first(require_halves(x, dim, gradient), is_left)
    require_like(x, out)
    outs = gate_first(require_halves(out, dim), is_left)
    return [mapping(_situ_gradients, outs, *halves, gradient.view, beta.to(F32), linear_beta.to(F32))]


def _bounded(x: Value, bound: Value) -> tuple[Value, Value]:
    """bound * tanh(x / bound), and its slope."""
    squashed = tanh(x / bound)
    return bound * squashed, 1 - squashed * squashed


def _situ(gate: Value, linear: Value, beta: Value, linear_beta: Value) -> Value:
    return _bounded(gate, beta)[0] * logistic(gate) * where(linear_beta > 0, _bounded(linear, linear_beta)[0], linear)


def _situ_gradients(gate: Value, linear: Value, gradient: Value, beta: Value, linear_beta: Value) -> list[Value]:
    (held, slope), (factor, factor_slope) = _bounded(gate, beta), _bounded(linear, linear_beta)
    gradient *= logistic(gate)
    return [
        gradient * where(linear_beta > 0, factor, linear) * (slope + held * logistic(-gate)),
        gradient * held * where(linear_beta > 0, factor_slope, 1),
    ]
