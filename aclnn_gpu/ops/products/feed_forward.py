"""Two products with an activation between them, for all rows or with weights for each expert's."""

import itertools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ...core.dtypes import BF16, F16, F32
from ...core.status import invalid
from ...formula import Value
from ...steps import LateIntegers, Step, View, dense_input, dense_output, mapping, matmul, stored
from ...steps.grouped_products import Grouping, grouped_matmul
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_exact_shape
from ..declaration import operator
from ..formulas import rounded_to_f16, with_bias
from ..optional import MaybeTensor
from ..pointwise.activation import fast_gelu, gelu, swish
from ..pointwise.rectifiers import relu
from ..quantisation.levels import loosened, saturated
from ..quantisation.products import restored

Activation = Callable[[Value], Value]

_PLAIN: dict[str, Activation] = {"fastgelu": fast_gelu, "gelu": gelu, "relu": relu, "silu": swish}
_GATED: dict[str, Activation] = {"geglu": gelu, "reglu": relu, "swiglu": swish}
_TERMS = (
    "bias1 bias2 scale offset deqScale1 deqScale2 antiquantScale1 antiquantScale2 antiquantOffset1 antiquantOffset2"
)


class _Layer(NamedTuple):
    """The tensors of one product. With experts, each has a first dimension for those."""

    weight: TensorArgument
    bias: MaybeTensor
    sum_scale: MaybeTensor
    weight_scale: MaybeTensor
    weight_offset: MaybeTensor

    def require_terms(self) -> list[View | None]:
        """The scale of the sums and the bias, as rows."""
        *experts, _, n = self.weight.shape
        terms = (self.sum_scale, self.bias)
        return [require_exact_shape(each, (*experts, n)).repeated(len(experts)) if each else None for each in terms]

    def require_factor(self, steps: list[Step]) -> View:
        """The weight, dequantised if it has scales. Any steps that must come first go to `steps`."""
        weight, scale, offset = self.weight, self.weight_scale, self.weight_offset
        if not (scale and offset):
            return weight.view
        (*experts, k, n), dim = weight.shape, len(weight.shape) - 2
        groups = scale.shape[-2] if len(scale.shape) == len(weight.shape) else 1
        require_exact_shape(scale, (*experts, n), (*experts, groups, n))
        if not groups or k % groups:
            raise invalid(f"{scale.name} has {groups} groups; they must divide the rows of {weight.name}, {k}")
        factor, terms = View.scratch(scale.dtype, weight.shape), (scale.view, offset.view)
        target, levels = (view.split(dim, groups, k // groups) for view in (factor, loosened(weight, steps)))
        rows = [with_unit_dimensions(view, (*experts, groups, 1, n)) for view in terms]
        steps.append(mapping(_dequantised, target, levels, *rows, scale.dtype is F16))
        return factor


@operator(
    "FFNV2",
    "const aclTensor *x, const aclTensor *weight1, const aclTensor *weight2, const aclIntArray *expertTokens, "
    + "".join(f"const aclTensor *{name}, " for name in _TERMS.split())
    + "const char *activation, int64_t innerPrecise, bool tokensIndexFlag, const aclTensor *y",
    family="ffn_v2",
    writes="y",
    optional=f"expertTokens {_TERMS}",
    varying="expertTokens",
)
def feed_forward(
    x: TensorArgument,
    weight1: TensorArgument,
    weight2: TensorArgument,
    tokens: LateIntegers | None,
    bias1: MaybeTensor,
    bias2: MaybeTensor,
    scale: MaybeTensor,
    offset: MaybeTensor,
    sum_scale1: MaybeTensor,
    sum_scale2: MaybeTensor,
    weight_scale1: MaybeTensor,
    weight_scale2: MaybeTensor,
    weight_offset1: MaybeTensor,
    weight_offset2: MaybeTensor,
    name: str,
    _precision: int,
    are_ends: bool,
    out: TensorArgument,
) -> list[Step]:
    """activation(x @ weight1 + bias1) @ weight2 + bias2. The weights may be quantised, and x too.

    A gated activation is applied to the right half of the first product, and multiplies the left half. GELU has its
    tanh form. `innerPrecise` changes nothing here.

    If `x` is floating and the weights are quantised, each call first dequantises them into the workspace. New values in
    `expertTokens` reuse the cached plan.
    """
    m, k, n = math.prod(x.shape[:-1]), x.shape[-1], weight1.shape[-1]
    experts, is_gated = (len(tokens),) if tokens else (), name in _GATED
    require_exact_shape(weight1, (*experts, k, n))
    require_exact_shape(weight2, (*experts, n // 2 if is_gated else n, k))
    out.suggest(x.dtype if not sum_scale1 else BF16 if sum_scale1.dtype is BF16 else F16)
    (source, steps), (target, afterwards) = dense_input(x.view), dense_output(require_exact_shape(out, x.shape))
    entries = None
    if tokens:
        tokens.decide(lambda values: _require_cover(values, are_ends, m))
        entries, storing = stored(tokens)
        steps += storing

    def add_product(function: Callable[..., Value], result: View, a: View, layer: _Layer, *others: Hashable) -> None:
        terms, b = (*layer.require_terms(), *others), layer.require_factor(steps)
        if entries:
            grouping = Grouping("expertTokens", are_ends, is_of_depth=False)
            steps.append(grouped_matmul(function, result, a, b, entries, grouping, *terms))
        else:
            steps.append(matmul(function, result, a, b, *terms))

    first = _Layer(weight1, bias1, sum_scale1, weight_scale1, weight_offset1)
    second = _Layer(weight2, bias2, sum_scale2, weight_scale2, weight_offset2)
    hidden, rows = View.scratch(x.dtype, (m, weight2.shape[-2])), source.reshaped(m, k)
    if is_gated:
        add_product(_linear, both := View.scratch(F32, (m, n)), rows, first)
        halves = [both.narrowed(1, start, n // 2) for start in (n // 2, 0)]
        steps.append(mapping(_gated, hidden, *halves, _GATED[name]))
    elif scale and offset:
        requantising = _require_requantising(scale, offset, experts, n)
        add_product(_requantised, hidden, rows, first, _PLAIN[name], *requantising, out.dtype is F16)
    else:
        add_product(_activated, hidden, rows, first, _PLAIN[name])
    add_product(_linear, target.reshaped(m, k), hidden, second)
    return [*steps, *afterwards] if x.size else []


def _require_cover(tokens: tuple[int, ...], are_ends: bool, rows: int) -> None:
    counts = [end - start for start, end in itertools.pairwise((0, *tokens))] if are_ends else tokens
    if min(counts) < 0 or sum(counts) != rows:
        raise invalid(f"expertTokens is {list(tokens)}; it must divide just the {rows} rows of x among the experts")


def _require_requantising(
    scale: TensorArgument, offset: TensorArgument, experts: tuple[int, ...], n: int
) -> tuple[View, ...]:
    views = require_exact_shape(scale, experts or (1,), (*experts, n)), require_exact_shape(offset, experts or (1,))
    return tuple(with_unit_dimensions(view, (*experts, 1, view.layout.size // math.prod(experts))) for view in views)


def _rounded(x: Value, is_half: bool = True) -> Value:
    return rounded_to_f16(x) if is_half else x


def _dequantised(level: Value, scale: Value, offset: Value, is_half: bool) -> Value:
    return _rounded(level.cast(F32) + offset, is_half) * scale


def _linear(sums: Value, scale: Value | None, bias: Value | None) -> Value:
    return with_bias(sums, bias) if scale is None else restored(sums, scale, None, bias)


def _activated(sums: Value, scale: Value | None, bias: Value | None, activation: Activation) -> Value:
    return activation(_linear(sums, scale, bias))


def _requantised(
    sums: Value,
    sum_scale: Value,
    bias: Value | None,
    activation: Activation,
    scale: Value,
    offset: Value,
    is_half: bool,
) -> Value:
    y = activation(_rounded(_linear(sums, sum_scale, bias), is_half))
    y, scale, offset = map(_rounded, (y, scale, offset))
    return saturated(_rounded(_rounded(y * scale) + offset))


def _gated(gate: Value, linear: Value, activation: Activation) -> Value:
    return activation(gate) * linear
