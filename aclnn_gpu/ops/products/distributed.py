"""Products that a collective follows or precedes."""

import math

from ...core.dtypes import F32, I8, I32
from ...core.layout import Shape
from ...core.settings import product
from ...core.soc import Product
from ...core.status import AclError, Status, invalid
from ...formula import Value, clamp, nearest
from ...steps import Step, View, copy, dense_input, mapping, matmul
from ...steps.collectives import AllGather, AllReduce, ReduceScatter, exchanged
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..optional import MaybeTensor, present, view_of
from ..quantisation.products import restored

_FACTORS = "const aclTensor *x1, const aclTensor *x2"
_END = "int64_t commTurn, int64_t streamMode, const aclTensor *output"
_REDUCING = f"const char *group, const char *reduceOp, {_END}"
_QUANTISED = (
    f"{_FACTORS}, const aclTensor *biasOptional, const aclTensor *x3Optional, const aclTensor *dequantScale, "
    "const aclTensor *pertokenScaleOptional"
)
_RANKS_OF_ALL_REDUCE = (1, 2, 4, 8)


@operator(
    "MatmulAllReduceV2",
    f"{_FACTORS}, const aclTensor *bias, const aclTensor *x3, {_REDUCING}",
    writes="output",
    optional="bias x3",
)
def matmul_all_reduce_v2(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    addend: MaybeTensor,
    group: str | None,
    _reduction: str,
    _turn: int,
    _mode: int,
    out: TensorArgument,
) -> list[Step]:
    """The sum over all ranks of x1 @ x2 + bias + x3.

    See aclnnMatmulAllReduce.
    """
    require_shape(out, _shape_of_product(left, right, bias))
    own = exchanged(out.dtype, out.shape)
    step = matmul(_with_terms, own, left.view, right.view, view_of(bias), view_of(addend))
    return [step, AllReduce((own,), (own,), _named(group), _RANKS_OF_ALL_REDUCE), copy(out.view, own)]


@operator("MatmulAllReduce", f"{_FACTORS}, const aclTensor *bias, {_REDUCING}", writes="output", optional="bias")
def matmul_all_reduce(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    group: str | None,
    reduction: str,
    turn: int,
    mode: int,
    out: TensorArgument,
) -> list[Step]:
    """The sum over all ranks of x1 @ x2 + bias.

    The product and the collective run one after the other, so they do not overlap as they do on a card.
    docs/distributed.md has the rules for `group`, under "Products with collectives".
    """
    return matmul_all_reduce_v2(left, right, bias, None, group, reduction, turn, mode, out)


@operator(
    "QuantMatmulAllReduceV3",
    f"{_QUANTISED}, const aclTensor *commQuantScale1Optional, const aclTensor *commQuantScale2Optional, {_REDUCING}",
    writes="output",
)
def quant_matmul_all_reduce_v3(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    addend: MaybeTensor,
    scale: TensorArgument,
    row_scale: MaybeTensor,
    term_scale: MaybeTensor,
    sum_scale: MaybeTensor,
    group: str | None,
    _reduction: str,
    _turn: int,
    _mode: int,
    out: TensorArgument,
) -> list[Step]:
    """QuantMatmulAllReduceV2, where the ranks' terms and then their sum may each be rounded to 8 bits.

    See aclnnMatmulAllReduce.
    """
    require_shape(out, shape := _shape_of_product(left, right, bias))
    for tensor in present(scale, term_scale, sum_scale):
        if not (tensor is scale and scale.shape == (1,)):
            require_shape(tensor, (1, shape[-1])[-len(tensor.shape) :])
    row_scales, steps = None, list[Step]()
    if row_scale:
        require_shape(row_scale, (math.prod(shape[:-1]),))
        dense, steps = dense_input(row_scale.view)
        row_scales = dense.reshaped(*shape[:-1], 1)
    own = View.scratch(out.dtype, shape) if term_scale else exchanged(out.dtype, shape)
    terms = (scale.view, row_scales, view_of(bias), view_of(addend))
    steps.append(matmul(_restored_with_addend, own, left.view, right.view, *terms))
    if not (term_scale and sum_scale):
        return [*steps, AllReduce((own,), (own,), _named(group), _RANKS_OF_ALL_REDUCE), copy(out.view, own)]
    levels = exchanged(I32, shape)  # whose sum is exact, as on a card, which sends i8 and adds in f32
    return [
        *steps,
        mapping(_level_of_term, levels, own, term_scale.view),
        AllReduce((levels,), (levels,), _named(group), _RANKS_OF_ALL_REDUCE),
        mapping(_rounded_sum, out.view, levels, term_scale.view, sum_scale.view),
    ]


@operator("QuantMatmulAllReduceV2", f"{_QUANTISED}, {_REDUCING}", writes="output")
def quant_matmul_all_reduce_v2(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    addend: MaybeTensor,
    scale: TensorArgument,
    row_scale: MaybeTensor,
    group: str | None,
    reduction: str,
    turn: int,
    mode: int,
    out: TensorArgument,
) -> list[Step]:
    """QuantMatmulAllReduce with a scale for each row too.

    See aclnnMatmulAllReduce.
    """
    scales = (scale, row_scale, None, None)
    return quant_matmul_all_reduce_v3(left, right, bias, addend, *scales, group, reduction, turn, mode, out)


@operator(
    "QuantMatmulAllReduce",
    f"{_FACTORS}, const aclTensor *bias, const aclTensor *x3, const aclTensor *dequantScale, {_REDUCING}",
    writes="output",
    optional="bias x3",
)
def quant_matmul_all_reduce(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    addend: MaybeTensor,
    scale: TensorArgument,
    group: str | None,
    reduction: str,
    turn: int,
    mode: int,
    out: TensorArgument,
) -> list[Step]:
    """The sum over all ranks of (x1 @ x2 + bias) * dequantScale + x3, for factors of 8 bits.

    See aclnnMatmulAllReduce.
    """
    return quant_matmul_all_reduce_v2(left, right, bias, addend, scale, None, group, reduction, turn, mode, out)


@operator(
    "AllGatherMatmul",
    f"{_FACTORS}, const aclTensor *bias, const char *group, int64_t gatherIndex, {_END}, const aclTensor *gatherOut",
    writes="output",
    optional="bias gatherOut",
)
def all_gather_matmul(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    group: str | None,
    _index: int,
    _turn: int,
    _mode: int,
    out: TensorArgument,
    gathered_out: MaybeTensor,
) -> list[Step]:
    """All ranks' rows of x1, times x2, plus bias.

    See aclnnMatmulAllReduce.
    """
    rows, columns = _shape_of_product(left, right, bias)
    require_shape(out, (out.shape[0], columns))
    ranks = _count_ranks(out, out.shape[0], rows, f"the {rows} of x1 times the number of ranks")
    own, gathered = exchanged(left.dtype, left.shape), exchanged(left.dtype, (ranks * rows, left.shape[1]))
    steps = [
        copy(own, left.view),
        AllGather((gathered,), (own,), _named(group), [ranks]),
        matmul(_with_terms, out.view, gathered, right.view, view_of(bias), None),
    ]
    if gathered_out and gathered_out.size:
        require_shape(gathered_out, gathered.shape)
        steps.append(copy(gathered_out.view, gathered))
    return steps


@operator("MatmulReduceScatter", f"{_FACTORS}, const aclTensor *bias, {_REDUCING}", writes="output", optional="bias")
def matmul_reduce_scatter(
    left: TensorArgument,
    right: TensorArgument,
    bias: MaybeTensor,
    group: str | None,
    _reduction: str,
    _turn: int,
    _mode: int,
    out: TensorArgument,
) -> list[Step]:
    """This rank's rows of the sum over all ranks of x1 @ x2 + bias.

    See aclnnMatmulAllReduce.
    """
    rows, columns = shape = _shape_of_product(left, right, bias)
    require_shape(out, (out.shape[0], columns))
    ranks = _count_ranks(out, rows, out.shape[0], f"the {rows} of x1 over the number of ranks")
    own, part = exchanged(out.dtype, shape), exchanged(out.dtype, out.shape)
    return [
        matmul(_with_terms, own, left.view, right.view, view_of(bias), None),
        ReduceScatter((part,), (own,), _named(group), [ranks]),
        copy(out.view, part),
    ]


def _shape_of_product(left: TensorArgument, right: TensorArgument, bias: MaybeTensor) -> Shape:
    require_shape(right, (left.shape[-1], right.shape[1]))
    if bias:
        require_shape(bias, right.shape[1:])
    return *left.shape[:-1], right.shape[1]


def _count_ranks(out: TensorArgument, whole: int, part: int, rule: str) -> int:
    """The number of ranks that the rows imply. The communicator is held to it later."""
    counts = (2, 4, 8, 16, 32) if product() is Product.A3 else (2, 4, 8)
    if whole not in [count * part for count in counts]:
        with found_in_tiling():
            raise invalid(f"output has shape {list(out.shape)}; its rows must be {rule}, which is one of {counts}")
    return whole // part


def _named(group: str | None) -> str:
    if group is None:
        raise AclError(Status.ACLNN_ERR_PARAM_NULLPTR, "group is NULL; it must be a name from HcclGetCommName")
    return group


def _with_terms(x: Value, bias: Value | None, addend: Value | None) -> Value:
    x = x if bias is None else x + bias
    return x if addend is None else x + addend


def _restored_with_addend(
    sums: Value, scale: Value, row_scale: Value | None, bias: Value | None, addend: Value | None
) -> Value:
    return _with_terms(restored(sums, scale, row_scale, bias), None, addend)


def _level_of_term(x: Value, scale: Value) -> Value:
    return clamp(nearest(x / scale), *I8.limits)


def _rounded_sum(levels: Value, term_scale: Value, sum_scale: Value) -> Value:
    return clamp(nearest(levels.cast(F32) * (term_scale / sum_scale)), *I8.limits) * sum_scale
